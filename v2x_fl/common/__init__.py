"""Plumbing that every layer uses: typed settings, seeding, devices, files and locks."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
