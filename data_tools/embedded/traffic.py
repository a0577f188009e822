"""SUMO drives the cars, vans, trucks and cyclists."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from v2x_fl.common.arrays import FloatArray

from ..recording import TICK_S, Episode
from ..scenarios.town import Drive
from .actors import Actor
from .network import NETWORK_FILE, Network
from .sumo import add_element, run_sumo

_TOP_SPEED_MPS = {"Car": (8, 13), "Van": (8, 12), "Truck": (7, 10), "Cyclist": (4, 7)}


def drive_traffic(
    network: Network,
    actors: Sequence[Actor],
    drives: Sequence[Drive | None],
    episode: Episode,
    ticks: range,
    folder: Path,
    rng: np.random.Generator,
) -> Iterator[FloatArray]:
    """At each tick, (actors, 4): centre x, y, heading and speed; NaN for one that is off the map.

    The drives are those of the first actors, which also get a place first.
    """
    routes = ElementTree.Element("routes")
    for index, (actor, drive) in enumerate(itertools.zip_longest(actors, drives)):
        _add_driver(routes, index, actor, drive, network, episode, rng)
    ElementTree.ElementTree(routes).write(folder / "traffic.rou.xml")
    run_sumo(
        "sumo",
        folder,
        f"--net-file={NETWORK_FILE}",
        "--route-files=traffic.rou.xml",
        f"--seed={rng.integers(2**31)}",
        f"--step-length={TICK_S}",
        f"--end={ticks.stop * TICK_S:.1f}",
        "--collision.action=none",
        # A jump would show on a small map, where a queue can last and all are in view.
        f"--time-to-teleport={-1 if network.is_imported else 60}",
        # SUMO changes lanes in one step, and frames this close would show the jump.
        # In an imported map's queues, a gradual change would turn cars across their lanes.
        *["--lanechange.duration=3"]
        * (episode.ticks.step * TICK_S < 1 and not network.is_imported),
        "--eager-insert",
        "--no-step-log",
        "--fcd-output=traffic.fcd.xml",
        "--fcd-output.attributes=type,x,y,angle,speed",
        f"--device.fcd.period={math.gcd(ticks.start, ticks.step) * TICK_S:.1f}",
        "--precision=4",
    )
    # SUMO gives the front bumper, in the middle of the lane. Nobody drives exactly there.
    centres_m = np.array([[-actor.size_m[0] / 2, rng.uniform(-0.3, 0.3)] for actor in actors])
    centres_m[[actor.name == "Cyclist" for actor in actors], 1] += network.roads.kerb_side
    with (folder / "traffic.fcd.xml").open("rb") as file:
        for _, step in ElementTree.iterparse(file):
            if step.tag == "timestep":
                if round(float(step.attrib["time"]) / TICK_S) in ticks:
                    yield _states(step, centres_m)
                step.clear()


def _add_driver(
    routes: ElementTree.Element,
    index: int,
    actor: Actor,
    drive: Drive | None,
    network: Network,
    episode: Episode,
    rng: np.random.Generator,
) -> None:
    pace = 1 if actor.name == "Cyclist" else network.pace
    speed_mps = (drive and drive.speed_mps) or pace * rng.uniform(*_TOP_SPEED_MPS[actor.name])
    add_element(
        routes,
        "vType",
        id=index,
        length=actor.size_m[0],
        width=actor.size_m[1],
        maxSpeed=speed_mps,
        minGap=1.5 if drive else rng.uniform(1.5, 4),
        # SUMO's default drivers give way so meekly that the fleet stands for a third of the time.
        accel=3,
        tau=0.8,
        impatience=1,
        jmTimegapMinor=0.2,
        lcSpeedGain=0 if drive else 1,  # or a platoon would overtake its leader
    )
    roads, distance_m = network.roads, speed_mps * (episode.ticks.stop * TICK_S)
    # SUMO's random draws depend on the id.
    vehicle = add_element(routes, "vehicle", id=f"{index}.0", type=index, depart=0)
    if drive:
        route = [*drive.route[:-1], *roads.walk(drive.route[-1], distance_m, rng)]
        lane = network.kerb_lanes[route[0]]
        vehicle.attrib |= {"departPos": "stop", "departLane": str(lane)}
        add_element(vehicle, "route", edges=" ".join(route))
        add_element(
            vehicle,
            "stop",
            lane=f"{route[0]}_{lane}",
            endPos=f"{drive.start_m + actor.size_m[0] / 2:.2f}",
            friendlyPos="true",
            until=f"{episode.ticks.start * TICK_S:.1f}",
        )
    else:
        vehicle.attrib |= {"departPos": "random_free", "departLane": "best"}
        add_element(
            vehicle, "route", edges=" ".join(roads.walk(roads.random_lane(rng), distance_m, rng))
        )


def _states(step: ElementTree.Element, centres_m: FloatArray) -> FloatArray:
    states = np.full((len(centres_m), 4), np.nan)
    for vehicle in step:
        states[int(vehicle.attrib["type"])] = [vehicle.get(k) for k in ("x", "y", "angle", "speed")]
    heading = states[:, 2] = np.radians(90 - states[:, 2])  # from degrees clockwise of north
    cos, sin, (ahead_m, left_m) = np.cos(heading), np.sin(heading), centres_m.T
    states[:, :2] += np.column_stack([cos * ahead_m - sin * left_m, sin * ahead_m + cos * left_m])
    return states
