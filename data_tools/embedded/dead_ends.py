"""Give traffic a way to turn round where a road ends.

Each step reads a network with right-hand traffic, and returns a patch for netconvert, which is
empty if there is nothing to do. Points on the ground are complex numbers x + iy, in metres, so
that multiplying a direction by i turns it to the left.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
import shapely
from shapely.ops import substring

from v2x_fl.common.arrays import ComplexArray, FloatArray

from .net_file import Lane, NetFile
from .scenery import rings_around
from .sumo import add_element

_TURN_RADIUS_M = 5.0  # about a car's tightest
_TURN_SPEED_MPS = 4.5
_FLARE = 3.0  # metres ahead for each metre that a turning loop swings out
_WIDEST_MEDIAN_M = 30.0
_ON_RING_M = 3.0


class _End(NamedTuple):
    """One end of a lane."""

    point_m: complex
    direction: complex  # of the traffic; of length 1

    def local_m(self, point_m: complex) -> complex:
        """How far a point is ahead (real) and to the left (imaginary)."""
        return (point_m - self.point_m) / self.direction


def join_carriageways(net: NetFile) -> Element:
    """Where two one-way roads end side by side, let them share a junction, as one road would."""
    patch, joined = Element("nodes"), set[str]()
    for _, last, first in sorted(_opposite_pairs(net, _dead_ends(net), _entries(net))):
        nodes = {net.edges[last].to_node, net.edges[first].from_node}
        if len(nodes) == 2 and joined.isdisjoint(nodes):
            joined |= nodes
            add_element(patch, "join", nodes=" ".join(sorted(nodes)))
    return patch


def add_u_turns(net: NetFile) -> Element:
    """Where one direction of a two-way road ends or begins, connect the two, lane by lane."""
    patch, dead_ends, entries = Element("connections"), _dead_ends(net), _entries(net)
    pairs = {*_opposite_pairs(net, dead_ends, list(net.edges))}
    pairs |= {*_opposite_pairs(net, list(net.edges), entries)}
    lines = {name: _line(edge.lanes[-1]) for name, edge in net.edges.items()}
    for _, last, first in sorted(pairs):
        if net.edges[last].to_node != net.edges[first].from_node:
            continue
        lanes = list(
            zip(net.edges[last].lanes[::-1], net.edges[first].lanes[::-1], strict=False)
        )  # the innermost first
        end, start = _end(lanes[0][0]), _start(lanes[0][1])
        swing_m = max(_TURN_RADIUS_M - end.local_m(start.point_m).imag / 2, 0)
        loop = shapely.LineString(_xy(_u_turn_m(end, start.point_m, swing_m))).convex_hull
        if any(loop.distance(lines[name]) < 3 for name in lines.keys() - {last, first}):
            swing_m = 0  # another road is in the way, so turn on the spot
        for inward, outward in lanes:
            add_element(
                patch,
                "connection",
                from_=last,
                to=first,
                fromLane=inward.index,
                toLane=outward.index,
                speed=_TURN_SPEED_MPS,
                # The loops differ in length, so a change of lane would also jump ahead.
                changeLeft="emergency",
                changeRight="emergency",
                shape=_shape(_u_turn_m(_end(inward), _start(outward).point_m, swing_m)),
            )
    return patch


def add_return_roads(net: NetFile) -> Element:
    """Lay a road from a one-way road's dead end back to its start, a U-turn away to its left.

    It follows the outline of all roads, so it crosses none.
    """
    patch, gap_m = Element("edges"), 2 * _TURN_RADIUS_M
    if not (_dead_ends(net) and _entries(net)):
        return patch
    rings = rings_around(shapely.MultiLineString([_line(lane) for lane in net.lanes]), gap_m)
    ways = []
    for first, ring in itertools.product(_entries(net), rings):
        for last in _reachable(net, first).intersection(_dead_ends(net)):
            ends = _end(net.edges[last].lanes[-1]), _start(net.edges[first].lanes[-1])
            beside = shapely.points(_xy(np.array([p + 1j * gap_m * ahead for p, ahead in ends])))
            if (shapely.distance(ring, beside) < _ON_RING_M).all():
                from_m, to_m = shapely.line_locate_point(ring, beside)
                twice = shapely.LineString([*ring.coords, *ring.coords[1:]])
                way = substring(twice, from_m, from_m + (to_m - from_m) % ring.length)
                ways.append((way.length, last, first, way))
    laid: list[shapely.LineString] = []
    for length_m, last, first, way in sorted(ways, key=lambda way: way[:3]):
        if length_m > 1 and all(way.distance(other) > gap_m for other in laid):
            laid.append(way)
            inward, outward = net.edges[last], net.edges[first]
            add_element(
                patch,
                "edge",
                id=f"return.{last}",
                from_=inward.to_node,
                to=outward.from_node,
                numLanes=min(len(inward.lanes), len(outward.lanes)),
                width=inward.lanes[-1].width_m,
                shape=_shape(shapely.get_coordinates(way.simplify(0.05)) @ [1, 1j]),
            )
    return patch


def _dead_ends(net: NetFile) -> list[str]:
    return [name for name, onward in net.successors.items() if not onward]


def _entries(net: NetFile) -> list[str]:
    """The edges that nothing leads to."""
    return sorted(net.edges.keys() - {*itertools.chain(*net.successors.values())})


def _reachable(net: NetFile, first: str) -> set[str]:
    found, front = set[str](), {first}
    while front:
        found |= front
        front = {onward for name in front for onward in net.successors[name]} - found
    return found


def _opposite_pairs(
    net: NetFile, lasts: list[str], firsts: list[str]
) -> Iterator[tuple[float, str, str]]:
    """(gap, last, first), where `first` starts to the left of `last`'s end and runs back."""
    starts = {first: _start(net.edges[first].lanes[-1]) for first in firsts}
    for last in lasts:
        end = _end(net.edges[last].lanes[-1])
        for first, start in starts.items():
            gap_m, turn = end.local_m(start.point_m), start.direction / end.direction
            if abs(gap_m) < _WIDEST_MEDIAN_M and gap_m.imag > 1 and turn.real < -0.7:
                yield abs(gap_m), last, first


def _u_turn_m(end: _End, goal_m: complex, swing_m: float) -> ComplexArray:
    """A half circle to the left. It first swings out by `swing_m`, and afterwards back in."""
    goal_m = end.local_m(goal_m)
    share = np.linspace(0, 1, 7)[:-1]
    flare_m = _FLARE * swing_m * share - 1j * swing_m * share**2 * (3 - 2 * share)
    radius_m = goal_m.imag / 2 + swing_m
    angles = np.linspace(-np.pi / 2, 0, 7)
    arc_m = _FLARE * swing_m + 0.5j * goal_m.imag + radius_m * np.exp(1j * angles)
    half_m = np.append(flare_m, arc_m) + max(goal_m.real, 0)
    path_m = np.concatenate([[0], half_m, half_m[::-1].conj() + 1j * goal_m.imag, [goal_m]])
    path_m = path_m[np.append(True, np.abs(np.diff(path_m)) > 0.01)]
    return end.point_m + end.direction * path_m


def _start(lane: Lane) -> _End:
    here_m, *later_m = lane.line_m[:, :2] @ [1, 1j]
    step_m = next((point_m - here_m for point_m in later_m if point_m != here_m), 1)
    return _End(here_m, step_m / abs(step_m))


def _end(lane: Lane) -> _End:
    point_m, backwards = _start(replace(lane, line_m=lane.line_m[::-1]))
    return _End(point_m, -backwards)


def _line(lane: Lane) -> shapely.LineString:
    return shapely.LineString(lane.line_m[:, :2])


def _xy(points_m: ComplexArray) -> FloatArray:
    return np.column_stack([points_m.real, points_m.imag])


def _shape(points_m: ComplexArray) -> str:
    return " ".join(f"{point.real:.2f},{point.imag:.2f}" for point in points_m)
