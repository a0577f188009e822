"""What a simulator gives the collector."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from v2x_fl.common.arrays import FloatArray, IntArray
from v2x_fl.geometry.pose import Pose
from v2x_fl.kitti.labels import Names
from v2x_fl.kitti.world import Motion, Surfaces

from .recording import Episode
from .scenarios.town import Town

VEHICLE_CLASSES = ("Car", "Van", "Truck")


@dataclass(frozen=True)
class Scan:
    """One sweep of one vehicle's LiDAR, with the sensor's pose and the vehicle's state."""

    object_id: int  # of the vehicle that carries the sensor
    points: FloatArray  # (points, 4) in the LiDAR's frame, the vehicle's own body included
    world_from_lidar: Pose
    speed_mps: float
    line_of_sight: bool  # to the roadside unit
    image: NDArray[np.uint8] | None = None  # (rows, columns, RGB), from `Calibration.virtual`
    velocity_mps: FloatArray | None = None  # (3,) in the world's frame; None is along the LiDAR's x


@dataclass(frozen=True)
class Bodies:
    """The true 3D box of every object at one tick, the fleet included. A box may tilt."""

    ids: IntArray
    names: Names  # KITTI classes
    world_from_box: FloatArray  # (objects, 3, 4): the rotation, then the centre
    sizes_m: FloatArray  # (objects, 3): length, width, height


@dataclass(frozen=True)
class Tick:
    """One recorded instant: every object's box, and each vehicle's scan."""

    episode: Episode
    index: int  # one of the episode's ticks
    bodies: Bodies
    roadside_unit_m: FloatArray  # (3,), in the world's frame
    scans: dict[str, Scan]  # by vehicle; one that is off the map, or whose sweep was lost, has none
    # For channel=raytraced: the episode's meshes, and where its vehicles are now.
    meshes: tuple[Surfaces, Motion] | None = None


@runtime_checkable
class Simulator(Protocol):
    """The interface of a simulator: it plays a scenario, and yields scans and boxes."""

    def describe(self) -> dict[str, Any]:
        """Its `name`, the settings that shape the data, and `camera` if it gives images."""
        ...

    def drive(self, scenario: Town, episodes: Sequence[Episode]) -> Generator[Tick, None, None]:
        """The episodes' ticks, in order. An episode must not depend on those before it."""
        ...
