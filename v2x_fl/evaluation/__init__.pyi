from .ap import ApRow, average_precision
from .folders import score_folders
from .frames import Comparison, ScoredFrame

__all__ = ["ApRow", "Comparison", "ScoredFrame", "average_precision", "score_folders"]
