"""Labels that a fleet makes for itself, from its own boxes and its detectors' consensus."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
