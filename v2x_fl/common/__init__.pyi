from .compute import Compute
from .seeding import generator
from .settings import Settings
from .tensors import read_tensors, write_tensors

__all__ = ["Compute", "Settings", "generator", "read_tensors", "write_tensors"]
