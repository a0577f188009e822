from .early import Early
from .interface import Earlier, Ego, Fusion, Observation
from .late import Late
from .messages import BoxMessage

__all__ = ["BoxMessage", "Earlier", "Early", "Ego", "Fusion", "Late", "Observation"]
