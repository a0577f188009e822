"""The fleet meets at one junction, from different arms."""

from typing import Annotated

import numpy as np
from pydantic import Field

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.settings import Real
from v2x_fl.errors import UserError

from ..roads import Roads
from .town import Drive, Town, start_positions

_QUEUE_GAP_M = 9.0
_SAME_ARM_RAD = np.radians(30)


class Intersection(Town):
    """The scenario in which the fleet starts on the arms of one junction, and returns to it."""

    junction_m: tuple[Real, Real] | None  # near this; None takes the one with the most arms
    approach_m: Annotated[Real, Field(ge=3)]  # how far from it the first on each arm starts

    def drives(self, roads: Roads, distance_m: float, rng: np.random.Generator) -> list[Drive]:
        """Each crosses the junction, comes back by the fewest lanes, and crosses it again."""
        arms = self._arms(roads)
        arms = [arms[index] for index in rng.permutation(len(arms))]
        drives = []
        for vehicle in range(self.vehicles):
            rank, arm = divmod(vehicle, len(arms))
            backwards = _way_back(roads, arms[arm], arms)
            # Measured against the traffic, from the junction. A short arm starts nearer.
            queue_m = _QUEUE_GAP_M * ((self.vehicles - 1) // len(arms) + 0.5)
            room_m = sum(map(roads.length_m, backwards)) - queue_m
            places = list(
                start_positions(roads, backwards, min(self.approach_m, room_m), _QUEUE_GAP_M)
            )
            if rank >= len(places):
                raise UserError(
                    "The fleet does not fit the junction's arms. Lower scenario.vehicles."
                )
            lane, back_m = places[rank]
            route = backwards[lane:0:-1] + roads.walk(arms[arm], distance_m, rng, home=arms)
            drives.append(Drive(route, roads.length_m(route[0]) - back_m))
        return drives

    def landmark_m(self, roads: Roads) -> FloatArray:
        """(x, y) of the junction's centre."""
        return _centre_m(roads, self._arms(roads))

    def _arms(self, roads: Roads) -> list[str]:
        """A lane into the chosen junction from each direction."""
        junctions = [
            arms for lanes in _junctions(roads) if len(arms := _one_per_direction(roads, lanes)) > 2
        ]
        if not junctions:
            raise UserError(
                "scenario=intersection needs a map with a junction of three arms or more."
            )
        near_m = roads.bounds_m.mean(axis=0) if self.junction_m is None else self.junction_m
        if self.junction_m is None:
            junctions = [arms for arms in junctions if len(arms) == max(map(len, junctions))]
        return min(junctions, key=lambda arms: np.hypot(*(_centre_m(roads, arms) - near_m)))


def _junctions(roads: Roads) -> list[list[str]]:
    """Lanes that lead on to the same lane end at the same junction."""
    groups = {lane: {lane} for lane in roads.lanes}
    for lanes in list(roads.predecessors.values()):
        merged = set().union(*(groups[lane] for lane in lanes))
        groups |= dict.fromkeys(merged, merged)
    return [sorted(group) for lane, group in groups.items() if lane == min(group)]


def _one_per_direction(roads: Roads, lanes: list[str]) -> list[str]:
    headings: dict[str, float] = {}
    for lane in lanes:
        heading = roads.at(lane, roads.length_m(lane))[1]
        if all(np.cos(heading - other) < np.cos(_SAME_ARM_RAD) for other in headings.values()):
            headings[lane] = heading
    return list(headings)


def _way_back(roads: Roads, arm: str, arms: list[str]) -> list[str]:
    """The arm, and the lanes before it as far as the last junction."""
    way = [arm]
    while len(before := roads.predecessors[way[-1]]) == 1 and before[0] not in way + arms:
        way.append(before[0])
    return way


def _centre_m(roads: Roads, arms: list[str]) -> FloatArray:
    return np.mean([roads.lines_m[lane][-1, :2] for lane in arms], axis=0)
