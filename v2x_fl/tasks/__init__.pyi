from .detection.task import Detection
from .interface import DataFacts, LocalUpdate, Task, TaskSettings
from .mnist import Mnist
from .regression import Regression

__all__ = ["DataFacts", "Detection", "LocalUpdate", "Mnist", "Regression", "Task", "TaskSettings"]
