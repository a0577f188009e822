from .anchor_config import AnchorDetectorConfig
from .base_config import AnchorShape, DetectorConfig, Objects
from .interface import Detections, Detector, LossOptions
from .pointpillars.config import PointPillarsConfig
from .pointpillars.network import PointPillars
from .second.config import SecondConfig
from .second.network import Second
from .storage import load_detector, save_detector

__all__ = [
    "AnchorDetectorConfig",
    "AnchorShape",
    "Detections",
    "Detector",
    "DetectorConfig",
    "LossOptions",
    "Objects",
    "PointPillars",
    "PointPillarsConfig",
    "Second",
    "SecondConfig",
    "load_detector",
    "save_detector",
]
