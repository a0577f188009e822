"""The figures of the UM-AirComp paper, recomputed. docs/paper.md lists the settings we chose."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
