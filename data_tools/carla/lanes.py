"""A CARLA map's lanes, as scenarios take them."""

from collections import defaultdict
from typing import Any

import numpy as np

from ..roads import Roads
from .frames import from_location

_STEP_M = 1.0
_MOST_JUNCTION_STEPS = 1000


def read_roads(town: Any) -> Roads:
    """The driving lanes of a `carla.Map` outside its junctions, with a point each metre."""
    waypoints = defaultdict(list)
    for waypoint in town.generate_waypoints(_STEP_M):
        if not waypoint.is_junction:
            waypoints[lane_of(waypoint)].append(waypoint)
    # A stretch of under two steps is passed through, as a junction is.
    lanes = {
        lane: in_driving_order(points)
        for lane, points in sorted(waypoints.items())
        if len(points) > 1
    }
    return Roads(
        {
            lane: np.array([from_location(w.transform.location) for w in line])
            for lane, line in lanes.items()
        },
        {lane: _successors(line[-1], lanes) for lane, line in lanes.items()},
        inner_lanes=_inner_lanes({lane: line[0] for lane, line in lanes.items()}),
    )


def lane_of(waypoint: Any) -> str:
    """The name of a waypoint's lane: ROAD.SECTION.LANE."""
    return f"{waypoint.road_id}.{waypoint.section_id}.{waypoint.lane_id}"


def in_driving_order(waypoints: list[Any]) -> list[Any]:
    """Waypoints of one lane, sorted the way that its traffic goes."""
    line = sorted(waypoints, key=lambda waypoint: waypoint.s)
    first, second = line[0].transform, line[:2][-1].transform
    along = first.get_forward_vector().dot(second.location - first.location)
    return line if along > 0 else line[::-1]


def _inner_lanes(waypoints: dict[str, Any]) -> set[str]:
    """Lanes are numbered outwards, with a sign for each side."""
    sides = defaultdict(list)
    for lane, own in sorted(waypoints.items(), key=lambda item: abs(item[1].lane_id)):
        sides[own.road_id, own.section_id, own.lane_id > 0].append(lane)
    return {lane for side in sides.values() for lane in side[:-1]}


def _successors(last: Any, lanes: dict[str, list[Any]]) -> list[str]:
    found, front = set(), [last]
    for _ in range(_MOST_JUNCTION_STEPS):
        ahead = {
            waypoint.id: waypoint for here in front for waypoint in here.next(_STEP_M)
        }.values()
        front = [w for w in ahead if lane_of(w) not in lanes or lane_of(w) == lane_of(last)]
        found |= {lane_of(w) for w in ahead if lane_of(w) in lanes} - {lane_of(last)}
        if not front:
            break
    return sorted(found)
