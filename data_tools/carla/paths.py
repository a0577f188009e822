"""A route as the points that keep CARLA's Traffic Manager on it."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from ..roads import Roads
from .frames import from_location
from .lanes import in_driving_order, lane_of

_NODE_SPACING_M = 5.0  # the manager's own
_SAME_PLACE_M = 0.05


class Paths:
    """The manager moves each point to the nearest node of its own map, and steers there.

    The middle of a short lane is nearer to a junction's node, of any branch. So the points are
    nodes that no other lane shares. One in each junction also leads past lanes that have none.
    """

    def __init__(self, town: Any, roads: Roads) -> None:
        self._roads = roads
        nodes = town.generate_waypoints(_NODE_SPACING_M)
        places_m = np.array([from_location(node.transform.location) for node in nodes])
        to_nearest_m = KDTree(places_m).query(places_m, [2])[0][:, 0]
        self._nodes, self._onward = defaultdict(list), defaultdict(list)
        for node in itertools.compress(nodes, to_nearest_m > _SAME_PLACE_M):
            self._nodes[lane_of(node)].append(node)
        for start, end in town.get_topology():
            self._onward[lane_of(start)].append(lane_of(end))

    def along(self, route: Sequence[str]) -> list[Any]:
        """A `carla.Location` for each lane after the first, and for the junctions between."""
        lanes = (lane for pair in itertools.pairwise(route) for lane in self._way(*pair))
        lines = (in_driving_order(self._nodes[lane]) for lane in lanes if self._nodes[lane])
        # At a fork it takes the branch that comes out nearest to the next point.
        return [
            line[-1 if line[0].is_junction else len(line) // 2].transform.location for line in lines
        ]

    def _way(self, start: str, end: str) -> Iterator[str]:
        ways, seen = [[start]], {start}
        for way in ways:
            if end in self._onward[way[-1]]:
                yield from way[1:]
                break
            for lane in self._onward[way[-1]]:
                if lane not in seen and lane not in self._roads.lines_m:
                    seen.add(lane)
                    ways.append([*way, lane])
        yield end
