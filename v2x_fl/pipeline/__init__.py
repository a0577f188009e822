"""The use cases: options in, a result out. `v2x_fl` exports each as a function."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
