"""Read an OpenDRIVE file, and rewrite it in the part of the format that netconvert takes.

netconvert ignores a road's `rule`, and knows no direct junctions.
"""

import logging
import math
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from v2x_fl.errors import UserError

from .sumo import add_element

log = logging.getLogger(__name__)

_MOST_FILE_MB = 200
_MOST_ROAD_KM = 200
_SIDES = {"left": "right", "right": "left"}
_RAMPS = {"connectingRamp", "slipLane"}  # unknown to netconvert
_DRIVEN = {"driving", "entry", "exit", "onRamp", "offRamp", "mwyEntry", "mwyExit", *_RAMPS}
_IGNORED = {
    ".//lane/border": "lane widths that a <border> gives",
    ".//lane[@direction='reversed']": 'a lane\'s direction="reversed"',
}
# By tag, the attributes whose sign a mirror in y changes.
_ODD_IN_Y = {
    "geometry": ("y", "hdg"),
    "arc": ("curvature",),
    "spiral": ("curvStart", "curvEnd"),
    "poly3": ("a", "b", "c", "d"),
    "paramPoly3": ("aV", "bV", "cV", "dV"),
    "laneOffset": ("a", "b", "c", "d"),
    "lane": ("id",),
    "predecessor": ("id",),  # of a lane; a road's has an elementId
    "successor": ("id",),
    "laneLink": ("from", "to"),
}


def rewrite_opendrive(source: Path, target: Path) -> bool:
    """Write the map with right-hand traffic and ordinary junctions.

    Returns whether its traffic keeps left. `target` is then its mirror image in y.
    Raises a UserError that gives the cause, but not the file's name.
    """
    root = _parse(source)
    _check_roads(root)
    if ignored := [words for path, words in _IGNORED.items() if root.find(path) is not None]:
        log.warning("The import of %s ignores %s.", source, " and ".join(ignored))
    if left_hand := _keeps_left(root):
        _mirror(root)
    for side in (*root.iter("left"), *root.iter("right")):  # netconvert reads lanes left to right
        side[:] = sorted(side.findall("lane"), key=lambda lane: -_number(lane, "id"))
        _retype_lanes(side)
    for junction in root.findall("junction"):
        _rewrite_connections(junction)
    ElementTree.ElementTree(root).write(target, encoding="utf-8")
    return left_hand


def _parse(path: Path) -> Element:
    if path.stat().st_size > _MOST_FILE_MB * 1e6:
        raise UserError(f"It is over the limit of {_MOST_FILE_MB} MB. Export a part of the map.")
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(
            f"It is not well-formed XML ({error}). Export it again as OpenDRIVE, in UTF-8."
        ) from None
    for element in root.iter():  # OpenDRIVE 1.8 has a namespace
        element.tag = element.tag.rpartition("}")[2]
    if root.tag != "OpenDRIVE":
        raise UserError(f"It starts with <{root.tag}>, not <OpenDRIVE>. Export it as OpenDRIVE.")
    return root


def _check_roads(root: Element) -> None:
    """On these faults netconvert crashes, hangs, or leaves the road out without a word."""
    ids, length_m = set(), 0.0
    for road in root.findall("road"):
        if (name := road.get("id")) in ids:
            raise UserError(f"Two roads have the id {name}. Give each its own.")
        ids.add(name)
        for part in ("planView/geometry", "lanes/laneSection"):
            if road.find(part) is None:
                raise UserError(f"Road {name} has no {part}. Add it, or delete the road.")
        for geometry in road.findall("planView/geometry"):
            for key in ("x", "y", "hdg"):
                _number(geometry, key)
            length_m += abs(_number(geometry, "length"))
    if length_m > 1000 * _MOST_ROAD_KM:
        raise UserError(
            f"Its {length_m / 1000:.0f} km of road are over the limit of {_MOST_ROAD_KM} km. "
            "Export a part of the map."
        )


def _keeps_left(root: Element) -> bool:
    roads: dict[str, str | None] = {}  # by rule, the first that has it
    for road in root.findall("road"):
        if (rule := road.get("rule", "RHT").strip().upper()) not in ("LHT", "RHT"):
            raise UserError(f'Road {road.get("id")} has rule="{rule}". Write "LHT" or "RHT".')
        lanes = (lane for side in _SIDES for lane in road.iterfind(f".//{side}/lane"))
        if any(lane.get("type") in _DRIVEN for lane in lanes):
            roads.setdefault(rule, road.get("id"))
    if len(roads) > 1:
        raise UserError(
            f'It mixes left-hand traffic (road {roads["LHT"]}, rule="LHT") with right-hand traffic '
            f'(road {roads["RHT"]}, rule="RHT" or none). Give every road the same rule.'
        )
    return "LHT" in roads


def _mirror(root: Element) -> None:
    for element in root.iter():
        element.tag = _SIDES.get(element.tag, element.tag)
        for key in _ODD_IN_Y.get(element.tag, ()):
            if key in element.attrib:
                element.set(key, f"{0 - _number(element, key):.17g}")
    for road in root.findall("road"):
        road.set("rule", "RHT")


def _retype_lanes(side: Element) -> None:
    """A `restricted` lane is paved and closed to cars.

    netconvert would let them into parking lanes and hard shoulders, and leave out other kinds with
    their widths.
    """
    driven = [index for index, lane in enumerate(side) if lane.get("type") in _DRIVEN]
    between = range(driven[0], driven[-1]) if driven else ()
    closed = {"parking", "stop", "bidirectional"} if driven else {"parking", "stop"}
    for index, lane in enumerate(side):
        if lane.get("type") in _RAMPS:
            lane.set("type", "driving")
        elif lane.get("type") in closed or (index in between and index not in driven):
            lane.set("type", "restricted")


def _rewrite_connections(junction: Element) -> None:
    """netconvert takes any road as a `connectingRoad`, if each link runs with the traffic.

    A direct junction's links hold both ways, so those that run against it are turned round.
    """
    for connection in junction.findall("connection"):
        if "connectingRoad" in connection.attrib:
            continue
        roads = [connection.get(key) for key in ("incomingRoad", "linkedRoad")]
        if None in roads or connection.get("contactPoint") not in ("start", "end"):
            raise UserError(
                f"A connection of {junction.get('type', 'default')} junction {junction.get('id')} "
                "has no connectingRoad, nor a direct junction's incomingRoad, linkedRoad and "
                "contactPoint. Export it as an ordinary or a direct junction."
            )
        junction.remove(connection)
        for link in connection.findall("laneLink"):
            ends = list(zip(roads, (int(_number(link, k)) for k in ("from", "to")), strict=True))
            # A lane with a negative id runs from its road's start to its end.
            leaves = (ends[1][1] < 0) == (connection.get("contactPoint") == "start")
            (from_road, from_lane), (to_road, to_lane) = ends if leaves else reversed(ends)
            directed = add_element(
                junction,
                "connection",
                id=len(junction),
                incomingRoad=from_road,
                connectingRoad=to_road,
                contactPoint="start" if to_lane < 0 else "end",
            )
            add_element(directed, "laneLink", from_=from_lane, to=to_lane)


def _number(element: Element, key: str) -> float:
    text = element.get(key, "")
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise UserError(f'A <{element.tag}> has {key}="{text}". Write a number such as 12.5.')
