from .bound import figure2
from .driving import Driving
from .schemes import figure4
from .setting import Setting
from .solving import figure3, figure5

__all__ = ["Driving", "Setting", "figure2", "figure3", "figure4", "figure5"]
