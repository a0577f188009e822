"""From words, keywords and YAML files to checked options. The library's only use of Hydra."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
