"""The fewest bits that deliver an unbiased gradient, and a real code to set beside them.

Brackets cite "Sum-Rate-Distortion Function for Indirect Multiterminal Source Coding in Federated
Learning". Logarithms are natural inside, and every rate that is taken or returned is in bits.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
