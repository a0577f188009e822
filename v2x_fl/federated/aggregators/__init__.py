"""Ways to turn the vehicles' models into one model for each vehicle. No torch."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
