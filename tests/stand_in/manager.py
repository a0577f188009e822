"""Where CARLA's Traffic Manager steers a vehicle that was given a path, by the rules in its source.

It knows a map as nodes at most 5 m apart, and moves each point of a path to the nearest node.
"""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from .scene import vector

_SPACING_M, _MOST_TURN_RAD = 5.0, 0.087
_REACHED_M2, _CLEAR_OF_FORK_M2 = 30, 50


def lane_of(waypoint):
    return f"{waypoint.road_id}.{waypoint.section_id}.{waypoint.lane_id}"


@dataclass(eq=False)
class Node:
    waypoint: object
    onward: list = field(default_factory=list)

    def __post_init__(self):
        self.place_m, self.lane = vector(self.waypoint.transform.location), lane_of(self.waypoint)

    def squared_m2(self, other):
        return ((self.place_m - other.place_m) ** 2).sum()


class Graph:
    def __init__(self, town):
        coarse, following = defaultdict(list), defaultdict(dict)
        for waypoint in town.generate_waypoints(_SPACING_M):
            coarse[lane_of(waypoint)].append(waypoint)
        lanes = {lane: [*map(Node, _refined(own))] for lane, own in coarse.items()}
        for start, end in town.get_topology():
            if lane_of(start) != lane_of(end):
                following[lane_of(start)][lane_of(end)] = None

        def first_nodes(lane):
            for onward in following[lane]:
                yield from lanes[onward][:1] if onward in lanes else first_nodes(onward)

        for lane, nodes in lanes.items():
            for node, onward in itertools.pairwise(nodes):
                node.onward = [onward]
            nodes[-1].onward = list(first_nodes(lane))
        self.nodes = [node for nodes in lanes.values() for node in nodes]
        self._places_m = np.array([node.place_m for node in self.nodes], np.float32)

    def nearest(self, location):
        return self.nodes[((self._places_m - vector(location)) ** 2).sum(axis=1).argmin()]

    def driven(self, start, path, most=2000):
        """The nodes passed from the location `start` until the path is used up."""
        passed = [self.nearest(start)]
        for goal in map(self.nearest, path):
            while passed[-1].onward and len(passed) < most:
                step = _branch(passed[-1].onward, goal)
                # From any lane, the opposite one included, it then heads straight for the goal.
                is_reached = step.squared_m2(goal) < _REACHED_M2
                passed.append(goal if is_reached else step)
                if is_reached:
                    break
        return passed


def _refined(waypoints):
    line = sorted(waypoints, key=lambda own: own.s if own.lane_id < 0 else -own.s)
    for here, there in itertools.pairwise(line):
        turn_rad = np.radians(
            (there.transform.rotation.yaw - here.transform.rotation.yaw + 180) % 360 - 180
        )
        parts = int(abs(turn_rad) / _MOST_TURN_RAD) + 1
        yield here
        for part in range(1, parts):
            yield here.next(abs(there.s - here.s) * part / parts)[0]
    yield line[-1]


def _branch(branches, goal):
    """The first that comes out on the goal's road, or else the one that comes out nearest to it."""
    if len(branches) == 1:
        return branches[0]
    exits = [_exit(branch) for branch in branches]
    for branch, end in zip(branches, exits, strict=True):
        if end.waypoint.road_id == goal.waypoint.road_id:
            return branch
    return branches[np.argmin([end.squared_m2(goal) for end in exits])]


def _exit(branch):
    end = branch
    for goes_on in (
        lambda node: not node.waypoint.is_junction,
        lambda node: node.waypoint.is_junction,
        lambda node: node.squared_m2(branch) < _CLEAR_OF_FORK_M2,
    ):
        while goes_on(end) and end.onward:
            end = end.onward[0]
    return end
