from .recipe import Training
from .task import Detection, DetectionTask

__all__ = ["Detection", "DetectionTask", "Training"]
