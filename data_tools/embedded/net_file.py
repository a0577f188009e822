"""Read SUMO's network file."""

from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from v2x_fl.common.arrays import FloatArray


@dataclass(frozen=True)
class Lane:
    """A lane of a road, or a way through a junction."""

    index: int  # within its edge, from the kerb
    line_m: FloatArray  # (points, 3) along its middle
    width_m: float
    length_m: float


@dataclass(frozen=True)
class Edge:
    """One direction of a road, between two junctions."""

    from_node: str
    to_node: str
    lanes: list[Lane]  # those open to cars, from the kerb


@dataclass(frozen=True)
class NetFile:
    """What a .net.xml holds. Edges are keyed by their ids."""

    edges: dict[str, Edge]
    successors: dict[str, list[str]]  # for cars, once for each pair of connected lanes
    lanes: list[Lane]  # all of them, also those within junctions or closed to cars
    junctions_m: list[FloatArray]  # outlines, each (points, 3)
    u_turns_m: list[FloatArray]  # the paths that were given to netconvert, each (points, 3)


def read_net_file(path: Path) -> NetFile:
    """Parse a .net.xml that netconvert wrote."""
    root = ElementTree.parse(path).getroot()
    edges = {
        edge.attrib["id"]: Edge(edge.attrib["from"], edge.attrib["to"], lanes)
        for edge in root.findall("edge")
        if edge.get("function") is None
        and (lanes := [_lane(lane) for lane in edge.findall("lane") if _takes_cars(lane)])
    }
    for_cars = {(name, str(lane.index)) for name, edge in edges.items() for lane in edge.lanes}
    successors: dict[str, list[str]] = {name: [] for name in edges}
    for link in root.findall("connection"):
        if {(link.get(end), link.get(f"{end}Lane")) for end in ("from", "to")} <= for_cars:
            successors[link.attrib["from"]].append(link.attrib["to"])
    return NetFile(
        edges,
        successors,
        [_lane(lane) for lane in root.iter("lane")],
        [_shape_m(junction) for junction in root.findall("junction[@shape]")],
        [_shape_m(link) for link in root.findall("connection[@shape]")],
    )


def _lane(lane: Element) -> Lane:
    width_m, length_m = float(lane.get("width", 3.2)), float(lane.attrib["length"])
    return Lane(int(lane.attrib["index"]), _shape_m(lane), width_m, length_m)


def _takes_cars(lane: Element) -> bool:
    cars = {"passenger", "all"}
    allowed, barred = lane.get("allow", "all").split(), lane.get("disallow", "").split()
    return not cars.isdisjoint(allowed) and cars.isdisjoint(barred)


def _shape_m(element: Element) -> FloatArray:
    """(points, 3). SUMO leaves out a z of 0."""
    points = [[*point.split(","), "0"][:3] for point in element.attrib["shape"].split()]
    return np.array(points, dtype=float).reshape(-1, 3)
