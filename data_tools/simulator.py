"""What a simulator gives the collector."""

from collections import Counter
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from v2x_fl.common.arrays import FloatArray
from v2x_fl.geometry.pose import Pose
from v2x_fl.kitti.world import Bodies, Surfaces

from .recording import Episode
from .scenarios.town import Town

NO_CARRIER = -1  # of the roadside LiDAR
Incident = Literal["collisions", "stuck", "lost_routes"]


@dataclass(frozen=True)
class Scan:
    """One sweep of one vehicle's LiDAR, with the sensor's pose and the vehicle's state."""

    object_id: int  # of the vehicle that carries the sensor, or NO_CARRIER
    points: FloatArray  # (points, 4) in the LiDAR's frame, the vehicle's own body included
    world_from_lidar: Pose
    speed_mps: float
    line_of_sight: bool  # to the roadside unit
    image: NDArray[np.uint8] | None = None  # (rows, columns, RGB), from `Calibration.virtual`
    velocity_mps: FloatArray | None = None  # (3,) in the world's frame; None is along the LiDAR's x


@dataclass(frozen=True)
class Tick:
    """One recorded instant: every object's box, and each vehicle's scan."""

    episode: Episode
    index: int  # one of the episode's ticks
    bodies: Bodies
    roadside_unit_m: FloatArray  # (3,), in the world's frame
    scans: dict[str, Scan]  # by vehicle; one that is off the map, or whose sweep was lost, has none
    surfaces: Surfaces | None = None  # the episode's meshes, for channel=raytraced
    incidents: dict[str, Counter[Incident]] = field(default_factory=dict)  # by vehicle, so far


@runtime_checkable
class Simulator(Protocol):
    """The interface of a simulator: it plays a scenario, and yields scans and boxes."""

    def describe(self) -> dict[str, Any]:
        """Its `name`, the settings that shape the data, and `camera` if it gives images."""
        ...

    def drive(self, scenario: Town, episodes: Sequence[Episode]) -> Generator[Tick, None, None]:
        """The episodes' ticks, in order. An episode must not depend on those before it."""
        ...
