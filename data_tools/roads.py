"""A map as scenarios see it, whichever simulator it came from."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from v2x_fl.common.arrays import FloatArray


@dataclass(frozen=True)
class Roads:
    """A map as a directed graph of lanes, each named by a string.

    Lanes run between junctions. A lane's successors are those that it leads on to.
    """

    lines_m: dict[str, FloatArray]  # by lane, (points, 3) along its middle, in the world's frame
    successors: dict[str, list[str]]
    left_hand: bool = False  # whether traffic keeps left
    inner_lanes: Collection[str] = ()  # that have another lane between them and the kerb

    @property
    def kerb_side(self) -> int:
        """The sign of y, in a vehicle's frame, on which its kerb lies: +1 left, −1 right."""
        return 1 if self.left_hand else -1

    @cached_property
    def lanes(self) -> list[str]:
        """The names of all lanes."""
        return list(self.lines_m)

    @cached_property
    def predecessors(self) -> dict[str, list[str]]:
        """By lane, the lanes that lead to it."""
        before = defaultdict(list)
        for lane, onward in self.successors.items():
            for successor in onward:
                before[successor].append(lane)
        return before

    @cached_property
    def bounds_m(self) -> FloatArray:
        """(2, 2): the low and the high corner, from above."""
        points_m = np.concatenate(list(self.lines_m.values()))[:, :2]
        return np.array([points_m.min(axis=0), points_m.max(axis=0)])

    def length_m(self, lane: str) -> float:
        """A lane's length along its middle."""
        return float(self._stations_m[lane][-1])

    def at(self, lane: str, along_m: float) -> tuple[FloatArray, float]:
        """The position (3,) and the heading in radians, at a distance from a lane's start."""
        line_m, stations_m = self.lines_m[lane], self._stations_m[lane]
        end = int(np.clip(np.searchsorted(stations_m, along_m), 1, len(line_m) - 1))
        dx_m, dy_m, _ = line_m[end] - line_m[end - 1]
        position_m = np.array([np.interp(along_m, stations_m, axis) for axis in line_m.T])
        return position_m, float(np.arctan2(dy_m, dx_m))

    def middle_m(self, lane: str) -> FloatArray:
        """The position (3,) halfway along a lane."""
        return self.at(lane, self.length_m(lane) / 2)[0]

    def by_distance(self, point_m: FloatArray) -> list[str]:
        """The lanes, by how near their middles are to (x, y)."""
        return sorted(self.lanes, key=lambda lane: np.hypot(*(self.middle_m(lane)[:2] - point_m)))

    def random_lane(self, rng: np.random.Generator) -> str:
        """Draw a lane, with a probability in proportion to its length."""
        lengths_m = np.array([self.length_m(lane) for lane in self.lanes])
        return self.lanes[rng.choice(len(lengths_m), p=lengths_m / lengths_m.sum())]

    def walk(
        self, start: str, distance_m: float, rng: np.random.Generator, home: Collection[str] = ()
    ) -> list[str]:
        """A random route that goes this far past its first lane, unless it meets a dead end.

        With a `home`, it keeps to those lanes where it can, and else comes back by the fewest.
        """
        route, steps_home = [start], self._steps_to(home)
        while distance_m > 0 and (onward := self.successors[route[-1]]):
            steps = [steps_home.get(lane, np.inf) for lane in onward]
            if min(steps) == 0 or route[-1] not in home:
                onward = [lane for lane, n in zip(onward, steps, strict=True) if n == min(steps)]
            route.append(onward[rng.integers(len(onward))])
            distance_m -= max(self.length_m(route[-1]), 1)
        return route

    def _steps_to(self, lanes: Collection[str]) -> dict[str, int]:
        steps, queue = dict.fromkeys(lanes, 0), deque(lanes)
        while queue:
            lane = queue.popleft()
            for before in self.predecessors[lane]:
                if before not in steps:
                    steps[before] = steps[lane] + 1
                    queue.append(before)
        return steps

    @cached_property
    def _stations_m(self) -> dict[str, FloatArray]:
        return {
            lane: np.append(0, np.linalg.norm(np.diff(line_m, axis=0), axis=1).cumsum())
            for lane, line_m in self.lines_m.items()
        }


def without_dead_ends(lanes: Iterable[str], successors: Mapping[str, list[str]]) -> set[str]:
    """Those of the lanes from which a vehicle can drive for ever without leaving them."""
    kept = set(lanes)
    while ends := {lane for lane in kept if kept.isdisjoint(successors[lane])}:
        kept -= ends
    return kept
