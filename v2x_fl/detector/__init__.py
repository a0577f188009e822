"""3D object detectors: their interface, their files, SECOND and PointPillars."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
