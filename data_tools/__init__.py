"""Scenarios, simulators and labelling; installed as v2x_fl.data_tools."""

from v2x_fl.kitti.world import Bodies

from .collector import Collector
from .labelling import LabelledFrame, label
from .lidar import Lidar
from .recording import TICK_S, Episode, Recording
from .roads import Roads
from .simulator import Scan, Simulator, Tick

__all__ = [
    "TICK_S",
    "Bodies",
    "Collector",
    "Episode",
    "LabelledFrame",
    "Lidar",
    "Recording",
    "Roads",
    "Scan",
    "Simulator",
    "Tick",
    "label",
]
