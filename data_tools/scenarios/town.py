"""The paper's scenario, and the base of every other."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, StrictBool, field_validator, model_validator

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.seeding import generator
from v2x_fl.common.settings import (
    Count,
    Positive,
    PositiveCount,
    Real,
    Settings,
    Share,
    as_value_error,
    validated,
)
from v2x_fl.geometry.pose import Pose

from ..lidar import Lidar
from ..optics import Optics
from ..recording import TICK_S, Episode, Recording
from ..roads import Roads

TOP_SPEED_MPS = 18.0  # no vehicle of the fleet drives faster
_END_MARGIN_M = 3.0  # keeps a waiting car out of the junction
_ROADSIDE_UNIT_M = (3.0, 5.0)  # from a lane's middle towards its kerb, and above it
_LIDAR_BELOW_ANTENNA_M = 1.0
ROADSIDE_NAME = "roadside_0"

RoadUsers = Annotated[Count, Field(le=2000)]


class Traffic(Settings):
    """How many road users there are beside the fleet."""

    cars: RoadUsers
    vans: RoadUsers
    trucks: RoadUsers
    cyclists: RoadUsers
    pedestrians: RoadUsers
    parked_share: Share  # of the parking places


CarStyle = Literal["saloon", "hatchback", "estate", "suv", "coupe", "city", "pickup"]
_MeanSize = tuple[
    Annotated[Real, Field(ge=3, le=6)],
    Annotated[Real, Field(ge=1.5, le=2.5)],
    Annotated[Real, Field(ge=1.2, le=2.2)],
]


class Cars(Settings):
    """The cars around the fleet: shares by body style, and their mean length, width and height."""

    styles: Annotated[dict[CarStyle, Positive], Field(min_length=1)] | None = None
    mean_size_m: _MeanSize | None = None


def _stored_if_not[Value](default: Value) -> Value:
    """So that data which does not use an option is known by the settings that it always had."""
    return Field(default, exclude_if=lambda value: value == default)


class Leg(NamedTuple):
    """Episodes in one town.

    Attributes:
        names: the dataset's folder for each of the town's LiDARs.
        region: its name, where there are several.
        residents: the folders of the vehicles that live there.
    """

    town: "Town"
    episodes: Sequence[Episode]
    names: Mapping[str, str]
    region: str = ""
    residents: Sequence[str] = ()


@dataclass(frozen=True)
class Drive:
    """One vehicle's planned route. It waits through the warm-up, follows it, and then roams."""

    route: Sequence[str]  # lanes
    start_m: float  # of its centre, along the first
    speed_mps: float | None = None  # at most; None leaves it to the driver


class Town(Settings):
    """The scenario in which the fleet roams in traffic, and the base class of all scenarios.

    A subclass overrides `drives`, `lidar_of` or `landmark_m`.
    """

    seed: Count
    map: str | None
    vehicles: Annotated[PositiveCount, Field(le=1000)]
    roadside_unit_m: tuple[Real, Real, Real] | None
    traffic: Traffic
    lidar: Lidar
    roadside_lidar: StrictBool = _stored_if_not(False)
    vehicle_lidars: tuple[dict[str, Any], ...] = _stored_if_not(())
    optics: Optics = _stored_if_not(Optics())
    cars: Cars = _stored_if_not(Cars())
    hill_grade: Annotated[Real, Field(ge=0, le=0.3)] = _stored_if_not(0.0)
    vegetation: Annotated[Real, Field(ge=1, le=10)] = _stored_if_not(1.0)

    @field_validator("map")
    @classmethod
    def _file_exists(cls, name: str | None) -> str | None:
        if name and name.lower().endswith(".xodr") and not Path(name).is_file():
            raise ValueError("there is no such file")
        return name

    @model_validator(mode="after")
    def _check_vehicle_lidars(self) -> Self:
        with as_value_error():
            for vehicle in range(len(self.vehicle_lidars)):
                Town.lidar_of(self, vehicle)
        return self

    def legs(self, recording: Recording, simulator: str) -> list[Leg]:
        """The towns that the simulator of this name is to drive, in order."""
        return [Leg(self, recording.episodes, {name: name for name in self.lidars})]

    def drives(
        self, roads: Roads, distance_m: float, rng: np.random.Generator
    ) -> Sequence[Drive | None]:
        """A route for each vehicle, or None for one that roams from a random place.

        No vehicle can go further than `distance_m` in the episode.
        """
        return [None] * self.vehicles

    def lidar_of(self, vehicle: int) -> Lidar:
        """The LiDAR of the vehicle with this index."""
        if not self.vehicle_lidars:
            return self.lidar
        number = vehicle % len(self.vehicle_lidars)
        values = self.lidar.model_dump() | self.vehicle_lidars[number]
        return validated(Lidar, values, f"scenario.vehicle_lidars.{number}")

    def landmark_m(self, roads: Roads) -> FloatArray:
        """(x, y) that the roadside unit stands near, unless it is placed."""
        return roads.bounds_m.mean(axis=0)

    @property
    def vehicle_names(self) -> list[str]:
        """The names of the fleet's folders: vehicle_0, vehicle_1 and so on."""
        digits = len(str(self.vehicles - 1))
        return [f"vehicle_{index:0{digits}d}" for index in range(self.vehicles)]

    @property
    def lidars(self) -> dict[str, Lidar]:
        """By folder: each vehicle's, then any roadside one, which scans all round."""
        lidars = {name: self.lidar_of(index) for index, name in enumerate(self.vehicle_names)}
        if self.roadside_lidar:
            lidars[ROADSIDE_NAME] = self.lidar.model_copy(update={"horizontal_fov_deg": 360.0})
        return lidars

    def roadside_lidar_pose(self, roads: Roads, roadside_unit_m: FloatArray) -> Pose:
        """world_from_lidar: under the unit's antenna, facing `landmark_m`."""
        x_m, y_m, z_m = roadside_unit_m
        east_m, north_m = self.landmark_m(roads) - (x_m, y_m)
        return Pose.upright(x_m, y_m, z_m - _LIDAR_BELOW_ANTENNA_M, np.arctan2(north_m, east_m))

    def plan(self, roads: Roads, episode: Episode) -> Sequence[Drive | None]:
        """The episode's `drives`, drawn from the scenario's seed."""
        distance_m = TOP_SPEED_MPS * TICK_S * episode.ticks.stop
        return self.drives(roads, distance_m, generator(self.seed, "plan", episode.stream))

    def locate_roadside_unit_m(self, roads: Roads) -> FloatArray:
        """(3,) position of the antenna: as set, or above the kerb nearest to `landmark_m`."""
        if self.roadside_unit_m:
            return np.array(self.roadside_unit_m)
        landmark_m = self.landmark_m(roads)
        places = [
            roads.at(lane, along_m)
            for lane in roads.lanes
            if lane not in roads.inner_lanes
            for along_m in np.arange(0, roads.length_m(lane), 4.0)
        ]
        position_m, heading = min(places, key=lambda place: np.hypot(*(place[0][:2] - landmark_m)))
        left_m, up_m = roads.kerb_side * _ROADSIDE_UNIT_M[0], _ROADSIDE_UNIT_M[1]
        return position_m + np.array([-left_m * np.sin(heading), left_m * np.cos(heading), up_m])


def start_positions(
    roads: Roads, lanes: Sequence[str], first_m: float, gap_m: float
) -> Iterator[tuple[int, float]]:
    """Places `gap_m` apart along consecutive lanes, from `first_m` on, clear of their ends.

    Yields an index into `lanes`, and the metres from that lane's start.
    """
    along_m = first_m
    for index, lane in enumerate(lanes):
        along_m = max(along_m, _END_MARGIN_M)
        while along_m <= roads.length_m(lane) - _END_MARGIN_M:
            yield index, along_m
            along_m += gap_m
        along_m -= roads.length_m(lane)
