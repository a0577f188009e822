"""What a vehicle adds to local training, and what the server does with the mean update."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
