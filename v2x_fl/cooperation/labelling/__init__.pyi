from .options import Labelling

__all__ = ["Labelling"]
