"""SUMO's road network: generated, or imported from OpenDRIVE."""

import logging
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import shapely

from v2x_fl.arrays import FloatArray
from v2x_fl.errors import UserError

from ..roads import Roads
from .sumo import add, run_sumo

log = logging.getLogger(__name__)

NETWORK_FILE = "roads.net.xml"
_SIDE_M, _CORNER_RADIUS_M, _LANE_WIDTH_M = 200.0, 12.0, 4.0
_GUTTER_M = 0.3


def build_network(
    map_name: str | None, folder: Path, rng: np.random.Generator
) -> tuple[Roads, shapely.Geometry]:
    """The roads, with a SUMO edge for a lane, and the carriageway from above.

    The network's file stays in the folder.
    """
    if map_name is None:
        source = _write_town(folder, rng)
    elif map_name.lower().endswith(".xodr"):
        shutil.copyfile(map_name, folder / "map.xodr")
        source = ["--opendrive-files=map.xodr", "--tls.discard-loaded", "--geometry.remove"]
    else:
        raise UserError(
            f"scenario.map={map_name}: the embedded simulator takes "
            "the path of an OpenDRIVE file that ends in .xodr, or null for a generated town."
        )
    try:
        run_sumo(
            "netconvert",
            folder,
            *source,
            "--keep-edges.by-vclass=passenger",
            "--no-turnarounds",
            "--offset.disable-normalization",
            f"--output-file={NETWORK_FILE}",
        )
    except UserError as error:
        raise UserError(f"Cannot build roads from scenario.map={map_name}. {error}") from None
    return _read_network(folder / NETWORK_FILE, map_name)


def _write_town(folder: Path, rng: np.random.Generator) -> list[str]:
    """A ring road, two streets across and one down: six T-junctions and two crossroads."""
    xs = [0, rng.uniform(0.38, 0.62) * _SIDE_M, _SIDE_M]
    ys = [0, rng.uniform(0.28, 0.38) * _SIDE_M, rng.uniform(0.62, 0.72) * _SIDE_M, _SIDE_M]
    nodes, edges = ElementTree.Element("nodes"), ElementTree.Element("edges")
    for i, x_m in enumerate(xs):
        for j, y_m in enumerate(ys):
            is_corner = x_m in (0, _SIDE_M) and y_m in (0, _SIDE_M)
            radius_m = _CORNER_RADIUS_M if is_corner else 6
            add(nodes, "node", id=f"{i}{j}", x=x_m, y=y_m, type="priority", radius=radius_m)
            neighbours = [(i + 1, j), (i - 1, j), (i, j + 1), (i, j - 1)]
            for k, m in neighbours:
                if 0 <= k < len(xs) and 0 <= m < len(ys):
                    add(edges, "edge", id=f"{i}{j}-{k}{m}", from_=f"{i}{j}", to=f"{k}{m}")
    ElementTree.ElementTree(nodes).write(folder / "town.nod.xml")
    ElementTree.ElementTree(edges).write(folder / "town.edg.xml")
    return [
        "--node-files=town.nod.xml",
        "--edge-files=town.edg.xml",
        f"--default.lanewidth={_LANE_WIDTH_M}",
    ]


def _read_network(path: Path, map_name: str | None) -> tuple[Roads, shapely.Geometry]:
    network = ElementTree.parse(path).getroot()
    lines_m: dict[str, FloatArray] = {
        edge.attrib["id"]: _shape_m(edge[0]) * [1, 1, 0]  # the lane at the kerb
        for edge in network.findall("edge")
        if edge.get("function") is None
    }
    if not lines_m:
        raise UserError(f"scenario.map={map_name} has no road with a driving lane.")
    successors: dict[str, list[str]] = {edge: [] for edge in lines_m}
    for link in network.findall("connection"):
        if link.attrib["from"] in successors:
            successors[link.attrib["from"]].append(link.attrib["to"])

    lanes = [(_shape_m(lane), float(lane.get("width", 3.2))) for lane in network.iter("lane")]
    if (rise_m := np.ptp(np.concatenate([line[:, 2] for line, _ in lanes]))) > 1:
        log.warning("%s rises by %.0f m. The embedded simulator lays it flat.", map_name, rise_m)
    pieces = [
        shapely.LineString(line[:, :2]).buffer(width_m / 2, cap_style="flat")
        for line, width_m in lanes
    ]
    outlines = (_shape_m(junction)[:, :2] for junction in network.findall("junction[@shape]"))
    pieces += [shapely.Polygon(outline).buffer(0) for outline in outlines if len(outline) > 2]
    # Growing and shrinking closes the slivers between lanes.
    surface = shapely.union_all(pieces).buffer(1 + _GUTTER_M).buffer(-1).simplify(0.05)
    return Roads(lines_m, successors), surface


def _shape_m(element: ElementTree.Element) -> FloatArray:
    """(points, 3). SUMO leaves out a z of 0."""
    points = [[*point.split(","), "0"][:3] for point in element.attrib["shape"].split()]
    return np.array(points, dtype=float).reshape(-1, 3)
