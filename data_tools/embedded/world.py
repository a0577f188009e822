"""The embedded world: what is where at each tick."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from v2x_fl.arrays import FloatArray, IntArray
from v2x_fl.seeding import generator

from ..scenario import TICK_S, Episode, Town
from . import actors
from .actors import Actor
from .meshes import Mesh
from .roads import build_roads
from .scenery import FOOTPATH_OFFSET_M, KERB_M, Placement, Scenery, along, rings_around
from .traffic import drive_traffic

_ROADSIDE_UNIT_HEIGHT_M = 5.0
_PARKED_VAN_SHARE = 0.1


@dataclass(frozen=True)
class Cast:
    """The actors of one episode. The fleet comes first."""

    episode: Episode
    actors: list[Actor]
    object_ids: IntArray


@dataclass(frozen=True)
class Moment:
    cast: Cast
    time_s: float
    placements: FloatArray  # (actors, 4): x, y, z, heading; NaN while off the map
    speeds_mps: FloatArray  # of the fleet


class World:
    def __init__(self, scenario: Town, folder: Path) -> None:
        """SUMO's files go into the folder."""
        self._scenario, self._folder = scenario, folder
        self._roads = build_roads(scenario.map, folder, generator(scenario.seed, "map"))
        self.scenery = Scenery(self._roads.surface, generator(scenario.seed, "scenery"))

    def fixtures(self) -> list[tuple[Mesh, Placement]]:
        ground = (self.scenery.ground(), Placement(0, 0, 0, 0))
        return [ground, *self.scenery.buildings, *self.scenery.props]

    def roadside_unit_m(self) -> FloatArray:
        """By default, above the kerb nearest to the middle of the map."""
        if self._scenario.roadside_unit_m:
            return np.array(self._scenario.roadside_unit_m)
        street = self.scenery.street
        x_m, y_m = shapely.shortest_line(street.boundary, street.envelope.centroid).coords[0]
        return np.array([x_m, y_m, _ROADSIDE_UNIT_HEIGHT_M])

    def moments(self, episodes: Sequence[Episode]) -> Iterator[Moment]:
        seed, traffic, fleet = self._scenario.seed, self._scenario.traffic, self._scenario.vehicles
        rng = generator(seed, "actors")
        mix = [
            (actors.fleet_car, fleet),
            (actors.car, traffic.cars),
            (actors.van, traffic.vans),
            (actors.truck, traffic.trucks),
            (actors.cyclist, traffic.cyclists),
        ]
        drivers = [make(rng) for make, count in mix for _ in range(count)]
        walkers = [actors.pedestrian(rng) for _ in range(traffic.pedestrians)]
        crowd = _Crowd(self.scenery, len(walkers), generator(seed, "walking"))
        ticks = [tick for episode in episodes for tick in episode.ticks]
        driven = drive_traffic(
            self._roads, drivers, ticks, self._folder, generator(seed, "traffic")
        )

        moving_ids = np.arange(len(drivers) + len(walkers))
        next_id = len(moving_ids)
        for index, episode in enumerate(episodes):
            parked, parked_at = self._park(generator(seed, "parking", index))
            object_ids = np.concatenate([moving_ids, next_id + np.arange(len(parked))])
            next_id += len(parked)
            cast = Cast(episode, drivers + walkers + parked, object_ids)
            for tick in episode.ticks:
                x_m, y_m, heading, speed_mps = next(driven).T
                driving = np.column_stack([x_m, y_m, np.zeros_like(x_m), heading])
                time_s = round(tick * TICK_S, 6)
                placements = np.vstack([driving, crowd.placements(time_s), parked_at])
                yield Moment(cast, time_s, placements, speed_mps[:fleet])

    def _park(self, rng: np.random.Generator) -> tuple[list[Actor], FloatArray]:
        share = self._scenario.traffic.parked_share
        places = [
            place.moved(*rng.uniform(-1, 1, 3) * [0.3, 0.12, 0.05])
            for place in self.scenery.parking
            if rng.random() < share
        ]
        makers = [actors.van if rng.random() < _PARKED_VAN_SHARE else actors.car for _ in places]
        return [make(rng) for make in makers], np.reshape(places, (-1, 4))


class _Crowd:
    """Pedestrians walk round the blocks, so a map needs no pavements of its own."""

    def __init__(self, scenery: Scenery, count: int, rng: np.random.Generator) -> None:
        paths = rings_around(scenery.street, FOOTPATH_OFFSET_M)
        lengths_m = shapely.length(paths)
        self._paths = np.array(paths)[rng.choice(len(paths), count, p=lengths_m / lengths_m.sum())]
        self._start_m = rng.uniform(0, shapely.length(self._paths))
        self._velocity_mps = rng.uniform(0.7, 1.7, count) * rng.choice([-1, 1], count)

    def placements(self, time_s: float) -> FloatArray:
        placements = along(self._paths, self._start_m + self._velocity_mps * time_s, KERB_M)
        placements[self._velocity_mps < 0, 3] += np.pi
        return placements
