"""What a simulator gives the collector."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from v2x_fl.arrays import FloatArray, IntArray
from v2x_fl.geometry.pose import Pose
from v2x_fl.kitti.labels import Names

from .scenario import Episode, Town


@dataclass(frozen=True)
class Scan:
    object_id: int  # of the vehicle that carries the sensor
    points: FloatArray  # (points, 4) in the LiDAR's frame, the vehicle's own body included
    world_from_lidar: Pose
    speed_mps: float
    line_of_sight: bool  # to the roadside unit


@dataclass(frozen=True)
class Tick:
    """The world at one instant: every object, the fleet among them, and the fleet's scans."""

    episode: Episode
    time_s: float
    object_ids: IntArray
    names: Names  # KITTI classes
    boxes_world: FloatArray
    roadside_unit_m: FloatArray
    scans: dict[str, Scan]  # by vehicle; one that is off the map has none


@runtime_checkable
class Simulator(Protocol):
    name: str

    def drive(self, scenario: Town, episodes: Sequence[Episode]) -> Generator[Tick]:
        """The episodes' ticks, in order."""
        ...
