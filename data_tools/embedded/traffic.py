"""SUMO drives the cars, vans, trucks and cyclists."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from v2x_fl.arrays import FloatArray

from ..scenario import TICK_S
from .actors import Actor
from .roads import NETWORK_FILE, Roads
from .sumo import add, run_sumo

_TOP_SPEED_MPS = {"Car": (8, 13), "Van": (8, 12), "Truck": (7, 10), "Cyclist": (4, 7)}


def drive_traffic(
    roads: Roads,
    actors: Sequence[Actor],
    ticks: Sequence[int],
    folder: Path,
    rng: np.random.Generator,
) -> Iterator[FloatArray]:
    """Per tick, (actors, 4): centre x, y, heading and speed; NaN for one that is off the map.

    Earlier actors get a place first.
    """
    end_s = (ticks[-1] + 1) * TICK_S
    routes = ElementTree.Element("routes")
    for index, actor in enumerate(actors):
        _add_driver(routes, index, actor, roads, end_s, rng)
    routes[:] = sorted(routes, key=lambda element: float(element.get("depart", -1)))
    ElementTree.ElementTree(routes).write(folder / "traffic.rou.xml")
    run_sumo(
        "sumo",
        folder,
        f"--net-file={NETWORK_FILE}",
        "--route-files=traffic.rou.xml",
        f"--seed={rng.integers(2**31)}",
        f"--step-length={TICK_S}",
        f"--end={end_s:.1f}",
        "--collision.action=none",
        "--time-to-teleport=60",
        "--eager-insert",
        "--no-step-log",
        "--fcd-output=traffic.fcd.xml",
        "--fcd-output.attributes=x,y,angle,speed",
        f"--device.fcd.period={np.gcd.reduce(ticks) * TICK_S:.1f}",
        "--precision=4",
    )
    wanted = set(ticks)
    # SUMO gives the front bumper, in the middle of the lane. Nobody drives exactly there.
    centres_m = np.array([[-actor.size_m[0] / 2, rng.uniform(-0.3, 0.3)] for actor in actors])
    centres_m[[actor.name == "Cyclist" for actor in actors], 1] -= 1
    for _, step in ElementTree.iterparse(folder / "traffic.fcd.xml"):
        if step.tag == "timestep":
            if round(float(step.attrib["time"]) / TICK_S) in wanted:
                yield _states(step, centres_m)
            step.clear()


def _add_driver(
    routes: ElementTree.Element,
    index: int,
    actor: Actor,
    roads: Roads,
    end_s: float,
    rng: np.random.Generator,
) -> None:
    speed_mps = rng.uniform(*_TOP_SPEED_MPS[actor.name])
    add(
        routes,
        "vType",
        id=index,
        length=actor.size_m[0],
        width=actor.size_m[1],
        maxSpeed=speed_mps,
        minGap=rng.uniform(1.5, 4),
        # SUMO's default drivers give way so meekly that the fleet stands for a third of the time.
        accel=3,
        tau=0.8,
        impatience=1,
        jmTimegapMinor=0.2,
    )
    depart_s = 0.0
    # Where the map ends, the driver leaves it and comes back elsewhere, as a new SUMO vehicle.
    for leg in itertools.count():
        edges, length_m = _random_walk(roads, speed_mps * (end_s - depart_s), rng)
        vehicle = add(
            routes,
            "vehicle",
            id=f"{index}.{leg}",
            type=index,
            depart=f"{depart_s:.1f}",
            departPos="base" if leg else "random_free",
            departSpeed="max" if leg else 0,
            departLane="best",
        )
        add(vehicle, "route", edges=" ".join(edges))
        depart_s += length_m / speed_mps
        if depart_s >= end_s:
            return


def _random_walk(
    roads: Roads, distance_m: float, rng: np.random.Generator
) -> tuple[list[str], float]:
    """Edges, and their length, which falls short of the distance only at a dead end."""
    lengths_m = np.array(list(roads.length_m.values()))
    edges = [list(roads.length_m)[rng.choice(len(lengths_m), p=lengths_m / lengths_m.sum())]]
    walked_m = 0.0  # without the first edge, at whose far end it may start
    while walked_m < distance_m and (onward := roads.successors[edges[-1]]):
        edges.append(onward[rng.integers(len(onward))])
        walked_m += roads.length_m[edges[-1]]
    return edges, walked_m + roads.length_m[edges[0]]


def _states(step: ElementTree.Element, centres_m: FloatArray) -> FloatArray:
    states = np.full((len(centres_m), 4), np.nan)
    vehicles = {tuple(map(int, vehicle.attrib["id"].split("."))): vehicle for vehicle in step}
    for (index, _), vehicle in sorted(vehicles.items()):  # a later leg takes over
        states[index] = [vehicle.get(key) for key in ("x", "y", "angle", "speed")]
    heading = states[:, 2] = np.radians(90 - states[:, 2])  # from degrees clockwise of north
    cos, sin, (ahead_m, left_m) = np.cos(heading), np.sin(heading), centres_m.T
    states[:, :2] += np.column_stack([cos * ahead_m - sin * left_m, sin * ahead_m + cos * left_m])
    return states
