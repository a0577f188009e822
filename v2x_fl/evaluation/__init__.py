"""Average precision, by KITTI's rules and by the LiDAR's own view. No torch."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
