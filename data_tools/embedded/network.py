"""SUMO's road network: generated, or imported from OpenDRIVE."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import shapely

from v2x_fl.errors import UserError

from ..roads import Roads, without_dead_ends
from .dead_ends import add_return_roads, add_u_turns, join_carriageways
from .net_file import NetFile, read_net_file
from .opendrive import rewrite_opendrive
from .streets import GENERATED, Roadside
from .sumo import SumoError, run_sumo
from .terrain import Terrain, through_lanes

log = logging.getLogger(__name__)

NETWORK_FILE = "roads.net.xml"
_FLAT_M = 0.1  # a map that is no further from z = 0 is laid flat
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
    pace: float = 1.0  # multiplies a town's speeds
    roadside: Roadside = Roadside()  # noqa: RUF009
    terrain: Terrain | None = None  # from the map's elevation; `roads` are flat


def build_network(map_name: str | None, folder: Path, rng: np.random.Generator) -> Network:
    """Import an OpenDRIVE file, or generate a map. NETWORK_FILE stays in the folder."""
    if streets := GENERATED.get(map_name):
        network = _network(_convert(folder, *streets.write(folder, rng)), False, None)
        return replace(network, pace=streets.pace, roadside=streets.roadside)
    assert map_name is not None
    if not map_name.lower().endswith(".xodr"):
        raise UserError(
            f"scenario.map={map_name}: the embedded simulator takes "
            "the path of an OpenDRIVE file that ends in .xodr, null for a generated town, or "
            f"{', '.join(filter(None, GENERATED))}."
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
    terrain = _terrain(net, left_hand, map_name)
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
    return replace(_network(net, left_hand, map_name), terrain=terrain)


def _terrain(net: NetFile, left_hand: bool, map_name: str) -> Terrain | None:
    lines_m = [lane.line_m * [1, -1 if left_hand else 1, 1] for lane in net.lanes]
    if np.abs(np.concatenate(lines_m)[:, 2]).max() <= _FLAT_M:
        return None
    if not (terrain := through_lanes(lines_m)):
        log.warning("A road of %s passes over another, so the map is laid flat.", map_name)
    return terrain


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
