from .algorithms.interface import Algorithm
from .exchange import Exchange
from .interface import Aggregation, Aggregator, Round
from .layout import Segment
from .masked import Masked
from .payloads import Payload, Superpose, Update, WholeModel
from .rounds import Federation

__all__ = [
    "Aggregation",
    "Aggregator",
    "Algorithm",
    "Exchange",
    "Federation",
    "Masked",
    "Payload",
    "Round",
    "Segment",
    "Superpose",
    "Update",
    "WholeModel",
]
