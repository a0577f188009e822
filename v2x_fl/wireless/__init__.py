"""Channels, the UM-AirComp link, its solvers and the ledger of its costs. No torch."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
