"""SUMO's road network: generated, or imported from OpenDRIVE."""

import logging
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import shapely

from v2x_fl.errors import UserError

from ..roads import Roads, without_dead_ends
from .dead_ends import add_return_roads, add_u_turns, join_carriageways
from .net_file import NetFile, read_net_file
from .opendrive import rewrite_opendrive
from .sumo import SumoError, add_element, run_sumo

log = logging.getLogger(__name__)

NETWORK_FILE = "roads.net.xml"
_SIDE_M, _CORNER_RADIUS_M, _LANE_WIDTH_M = 200.0, 12.0, 4.0
_GUTTER_M = 0.3
_TURN_CLEARANCE_M = 2.5  # paved beyond a U-turn's path, for the corners of what turns there
_NO_LANES = 'It has no road with a driving lane. Give a lane type="driving".'
_PATCH_OPTIONS = {
    "nodes": "--node-files",
    "edges": "--edge-files",
    "connections": "--connection-files",
}


@dataclass(frozen=True)
class Network:
    """A map that SUMO can drive on. No route on it ends."""

    roads: Roads  # each of its lanes is a SUMO edge, drawn along the lane at the kerb
    carriageway: shapely.Geometry  # all that is paved, from above
    kerb_lanes: dict[str, int]  # by edge, SUMO's index of that lane
    lane_length_m: float  # in all, of the lanes that traffic uses
    is_imported: bool


def build_network(map_name: str | None, folder: Path, rng: np.random.Generator) -> Network:
    """Import an OpenDRIVE file, or with None generate a town. NETWORK_FILE stays in the folder."""
    if map_name is None:
        return _network(_convert(folder, *_write_town(folder, rng)), False, None)
    if not map_name.lower().endswith(".xodr"):
        raise UserError(
            f"scenario.map={map_name}: the embedded simulator takes "
            "the path of an OpenDRIVE file that ends in .xodr, or null for a generated town."
        )
    try:
        return _import_map(map_name, folder)
    except SumoError as error:
        cause = (
            _NO_LANES
            if "No edges loaded" in str(error)
            else (
                f"{error}\nThe likely cause is an attribute that is missing or no number, "
                "a link to a road or lane that does not exist, or a feature newer than "
                "OpenDRIVE 1.4. Mend what netconvert names, or export the map as OpenDRIVE 1.4."
            )
        )
    except UserError as error:
        cause = str(error)
    raise UserError(f"Cannot build roads from scenario.map={map_name}. {cause}")


def _import_map(map_name: str, folder: Path) -> Network:
    left_hand = rewrite_opendrive(Path(map_name), folder / "map.xodr")
    net = _convert(
        folder, "--opendrive-files=map.xodr", "--tls.discard-loaded", "--geometry.remove"
    )
    if not net.edges:
        raise UserError(_NO_LANES)
    if (rise_m := np.ptp(np.concatenate([lane.line_m[:, 2] for lane in net.lanes]))) > 1:
        log.warning("%s rises by %.0f m. The embedded simulator lays it flat.", map_name, rise_m)
    own_edges = set(net.edges)
    # A network without junctions would else get no lanes within them, and its vehicles would jump.
    reload = (f"--sumo-net-file={NETWORK_FILE}", "--flatten", "--no-internal-links=false")
    for step in (join_carriageways, add_u_turns, add_return_roads, add_u_turns):
        if len(patch := step(net)):
            ElementTree.ElementTree(patch).write(folder / "patch.xml")
            net = _convert(folder, *reload, f"{_PATCH_OPTIONS[patch.tag]}=patch.xml")
    if added := net.edges.keys() - own_edges:
        log.warning(
            "%s has one-way roads that end. Traffic comes back on %d added beside them.",
            map_name,
            len(added),
        )
    if left_hand:  # back from the mirror image, which makes SUMO's traffic keep left
        net = _convert(folder, *reload, "--flip-y-axis")
    return _network(net, left_hand, map_name)


def _convert(folder: Path, *options: str) -> NetFile:
    run_sumo(
        "netconvert",
        folder,
        *options,
        "--keep-edges.by-vclass=passenger",
        "--no-turnarounds",
        "--offset.disable-normalization",
        f"--output-file={NETWORK_FILE}",
    )
    return read_net_file(folder / NETWORK_FILE)


def _write_town(folder: Path, rng: np.random.Generator) -> list[str]:
    """A ring road, two streets across and one down: six T-junctions and two crossroads."""
    xs = [0, rng.uniform(0.38, 0.62) * _SIDE_M, _SIDE_M]
    ys = [0, rng.uniform(0.28, 0.38) * _SIDE_M, rng.uniform(0.62, 0.72) * _SIDE_M, _SIDE_M]
    nodes, edges = ElementTree.Element("nodes"), ElementTree.Element("edges")
    for i, x_m in enumerate(xs):
        for j, y_m in enumerate(ys):
            is_corner = x_m in (0, _SIDE_M) and y_m in (0, _SIDE_M)
            radius_m = _CORNER_RADIUS_M if is_corner else 6
            add_element(nodes, "node", id=f"{i}{j}", x=x_m, y=y_m, type="priority", radius=radius_m)
            neighbours = [(i + 1, j), (i - 1, j), (i, j + 1), (i, j - 1)]
            for k, m in neighbours:
                if 0 <= k < len(xs) and 0 <= m < len(ys):
                    add_element(edges, "edge", id=f"{i}{j}-{k}{m}", from_=f"{i}{j}", to=f"{k}{m}")
    ElementTree.ElementTree(nodes).write(folder / "town.nod.xml")
    ElementTree.ElementTree(edges).write(folder / "town.edg.xml")
    return [
        "--node-files=town.nod.xml",
        "--edge-files=town.edg.xml",
        f"--default.lanewidth={_LANE_WIDTH_M}",
    ]


def _network(net: NetFile, left_hand: bool, map_name: str | None) -> Network:
    endless = without_dead_ends(net.edges, net.successors)
    if not (edges := {name: edge for name, edge in net.edges.items() if name in endless}):
        raise UserError(
            "Every route on it ends on a one-way road, with no room to turn round. "
            "Add a lane in the other direction, or a road that leads back."
        )
    if unused := sorted(net.edges.keys() - endless):
        log.warning(
            "No traffic enters the one-way dead ends of %s, such as road %s.",
            map_name,
            unused[0].lstrip("-").partition("#")[0],
        )
    roads = Roads(
        {name: edge.lanes[0].line_m * [1, 1, 0] for name, edge in edges.items()},
        {name: [onward for onward in net.successors[name] if onward in endless] for name in edges},
        left_hand,
    )
    return Network(
        roads,
        _carriageway(net),
        kerb_lanes={name: edge.lanes[0].index for name, edge in edges.items()},
        lane_length_m=sum(lane.length_m for edge in edges.values() for lane in edge.lanes),
        is_imported=map_name is not None,
    )


def _carriageway(net: NetFile) -> shapely.Geometry:
    pieces = [
        shapely.LineString(lane.line_m[:, :2]).buffer(lane.width_m / 2, cap_style="flat")
        for lane in net.lanes
    ]
    pieces += [shapely.Polygon(edge[:, :2]).buffer(0) for edge in net.junctions_m if len(edge) > 2]
    pieces += [
        shapely.LineString(path[:, :2]).convex_hull.buffer(_TURN_CLEARANCE_M)
        for path in net.u_turns_m
    ]
    # Growing and shrinking closes the slivers between lanes.
    return shapely.union_all(pieces).buffer(1 + _GUTTER_M).buffer(-1).simplify(0.05)
