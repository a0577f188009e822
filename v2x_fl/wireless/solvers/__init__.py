"""Solvers, which choose the server's phase shifts F and the vehicles' coefficients t and r."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
