"""The embedded world: what is where at each tick."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import shapely

from v2x_fl.common.arrays import BoolArray, FloatArray, IntArray
from v2x_fl.common.seeding import generator
from v2x_fl.errors import UserError
from v2x_fl.geometry.pose import Pose
from v2x_fl.kitti.world import VEHICLE_CLASSES, Bodies, Surfaces

from ..lidar import Lidar
from ..optics import BRIGHT, DARK_PAINT, PAVEMENT
from ..recording import TICK_S, Episode
from ..scenarios.town import Town, Traffic
from . import actors
from .actors import Actor
from .meshes import join
from .network import Network, build_network
from .raycast import Scene, mesh_poses
from .scenery import FOOTPATH_OFFSET_M, KERB_M, Placement, Scenery, placements_along, rings_around
from .terrain import Terrain, hills
from .traffic import drive_traffic

log = logging.getLogger(__name__)

_PARKED_VAN_SHARE = 0.1
_QUEUING_M, _FLOWING_M = 7.0, 15.0  # of lane, that a vehicle needs to stand and to keep moving
_CROSSING_M = 25.0  # of road in one direction; in denser traffic a side road never gets its turn
_IDS_PER_EPISODE = 100_000


class World:
    """The roads and the scenery, which are the same in every episode."""

    def __init__(self, scenario: Town, folder: Path) -> None:
        """SUMO's files go into the folder."""
        self.scenario, self.folder = scenario, folder
        self.network = build_network(scenario.map, folder, generator(scenario.seed, "map"))
        network, self.terrain = self.network, _terrain(scenario, self.network)
        self.roads, self.traffic = network.roads, _traffic_that_fits(scenario, network)
        self.scenery = scenery = Scenery(
            *(network.carriageway, self.roads.left_hand, network.roadside, scenario.vegetation),
            generator(scenario.seed, "scenery"),
        )
        if scenario.roadside_lidar:  # or it may hang inside a tree
            unit_m = scenario.locate_roadside_unit_m(self.roads)[:2]
            scenery.props = [own for own in scenery.props if math.dist(own[1][:2], unit_m) > 4]
        meshes, placements = zip(*scenery.buildings, *scenery.props, strict=True)
        self.world_from_static = mesh_poses(np.array([*placements, Placement(0, 0, 0, 0)]))
        self.static_meshes = [*meshes, scenery.ground(self.terrain)]
        self._blockers = list(range(len(scenery.buildings)))
        if self.terrain:
            self._raise_onto(self.terrain)
        self._blocking = Scene([self.static_meshes[k] for k in self._blockers])

    def _raise_onto(self, terrain: Terrain) -> None:
        """Each corner rises by the height under it, so walls stay upright and on the ground."""
        lines_m = {lane: terrain.draped(_dense(line)) for lane, line in self.roads.lines_m.items()}
        self.roads = replace(self.roads, lines_m=lines_m)
        for k, pose in enumerate(self.world_from_static[:-1]):
            mesh, base_m = self.static_meshes[k], terrain.height_m(pose[None, :, 3])[0]
            rises_m = terrain.height_m(Pose.from_matrix(pose).apply(mesh)) - base_m
            self.static_meshes[k] = mesh + rises_m[..., None] * [0, 0, 1]
            pose[2, 3] += base_m
        self._blockers.append(len(self.static_meshes) - 1)

    def line_of_sight(self, start_m: FloatArray, end_m: FloatArray) -> bool:
        """Whether the straight path between two (3,) points is clear.

        Buildings block it, as in the urban model of 3GPP TR 37.885, and so do hills.
        """
        x_m, y_m, z_m = path_m = end_m - start_m
        facing = Pose(Pose.upright(0, 0, 0, np.arctan2(y_m, x_m)).rotation, start_m)
        ray = (np.arctan2([z_m], np.hypot(x_m, y_m)), np.zeros(1), float(np.linalg.norm(path_m)))
        poses = self.world_from_static[self._blockers]
        return bool(np.isinf(self._blocking.cast(poses, facing, *ray)).all())


def _terrain(scenario: Town, network: Network) -> Terrain | None:
    if not scenario.hill_grade:
        return network.terrain
    if network.terrain:
        raise UserError(f"{scenario.map} has its own elevation. Set scenario.hill_grade=0.")
    return hills(network.carriageway, scenario.hill_grade, generator(scenario.seed, "hills"))


def _dense(line_m: FloatArray) -> FloatArray:
    return shapely.get_coordinates(shapely.LineString(line_m).segmentize(4), include_z=True)


def _traffic_that_fits(scenario: Town, network: Network) -> Traffic:
    """The counts suit the generated town. On a smaller map they shrink in proportion."""
    length_m, traffic = network.lane_length_m, scenario.traffic
    if scenario.vehicles > (most := int(length_m / _QUEUING_M)):
        raise UserError(
            f"The map's {length_m:.0f} m of lanes have room for only {most} of the fleet's "
            f"{scenario.vehicles} vehicles. Lower scenario.vehicles, or take a larger map."
        )
    roads, room = network.roads, int(length_m / _FLOWING_M)
    if any(len(set(before)) > 1 for before in roads.predecessors.values()):
        room = min(room, int(sum(map(roads.length_m, roads.lanes)) / _CROSSING_M))
    counts = traffic.model_dump(include={"cars", "vans", "trucks", "cyclists"})
    room, wanted = max(room - scenario.vehicles, 0), sum(counts.values())
    if wanted <= room or not network.is_imported:
        return traffic
    log.warning("%s has room for only %d of the %d other vehicles.", scenario.map, room, wanted)
    running = np.cumsum([0, *counts.values()]) * room / wanted
    return traffic.model_copy(
        update=dict(zip(counts, np.diff(running.round()).astype(int).tolist(), strict=True))
    )


@dataclass(frozen=True)
class Snapshot:
    """Where every actor is at one tick."""

    tick: int
    world_from_actor: FloatArray  # (actors, 3, 4); NaN while off the map
    speeds_mps: FloatArray  # of all but the parked cars
    grades: FloatArray  # (actors,) the rise of the road ahead of each, over its run


class EpisodeWorld:
    """The world with one episode's actors: the fleet, other drivers, walkers, then parked cars."""

    def __init__(self, world: World, episode: Episode) -> None:
        self._world, self._episode = world, episode
        traffic, rng = world.traffic, self._rng("actors")
        self._car = partial(actors.car, cars=world.scenario.cars)
        mix: list[tuple[Callable[[np.random.Generator], Actor], int]] = [
            (actors.fleet_car, world.scenario.vehicles),
            (self._car, traffic.cars),
            (actors.van, traffic.vans),
            (actors.truck, traffic.trucks),
            (actors.cyclist, traffic.cyclists),
        ]
        self.drivers = [make(rng) for make, count in mix for _ in range(count)]
        self.walkers = [actors.pedestrian(rng) for _ in range(traffic.pedestrians)]
        self.parked, self._parked_at = self._park(self._rng("parking"))
        self.actors = self.drivers + self.walkers + self.parked
        self.ids = episode.index * _IDS_PER_EPISODE + np.arange(len(self.actors))
        self._names = np.array([actor.name for actor in self.actors])
        self._sizes_m = np.array([actor.size_m for actor in self.actors])
        self._scene = Scene([*world.static_meshes, *(actor.mesh for actor in self.actors)])

    def snapshots(self, ticks: range, sway_deg: float) -> Iterator[Snapshot]:
        """Run the traffic, and yield its state at each tick.

        Vehicles pitch and roll on their springs by up to `sway_deg`.
        """
        world, episode = self._world, self._episode
        pedestrians = _Pedestrians(world.scenery, len(self.walkers), self._rng("walking"))
        drives = world.scenario.plan(world.roads, episode)
        driven = drive_traffic(
            world.network, self.drivers, drives, episode, ticks, world.folder, self._rng("traffic")
        )
        rates_rad_s = self._rng("sway").uniform(3, 9, (len(self.drivers), 2))
        tilts_rad = np.zeros((len(self.actors), 2))
        for tick, states in zip(ticks, driven, strict=True):
            driving = np.insert(states[:, :3], 2, 0, axis=1)
            placements = np.vstack(
                [driving, pedestrians.placements(tick * TICK_S), self._parked_at]
            )
            tilts_rad[: len(states)] = np.radians(sway_deg) * np.sin(rates_rad_s * tick * TICK_S)
            speeds_mps = np.concatenate([states[:, 3], pedestrians.speeds_mps])
            slopes_rad: FloatArray = np.zeros_like(tilts_rad)
            if world.terrain:
                heights_m, slopes_rad = world.terrain.under_wheels(placements)
                placements[:, 2] += heights_m
            leans = (self._names != "Pedestrian")[:, None]
            poses = mesh_poses(placements, tilts_rad + leans * slopes_rad)
            yield Snapshot(tick, poses, speeds_mps, np.tan(0 - slopes_rad[:, 0]))

    def bodies(self, snapshot: Snapshot) -> Bodies:
        """The boxes and velocities of the actors that are on the map."""
        world_from_box = snapshot.world_from_actor.copy()
        world_from_box[:, :, 3] += world_from_box[:, :, 2] * self._sizes_m[:, 2:] / 2
        here = np.isfinite(world_from_box[:, 0, 3])
        speeds_mps = np.pad(snapshot.speeds_mps, (0, len(self.parked)))
        velocities_mps = speeds_mps[:, None] * world_from_box[:, :, 0] * [1, 1, 0]
        velocities_mps[:, 2] += speeds_mps * snapshot.grades
        sizes_m, velocities_mps = self._sizes_m[here], velocities_mps[here]
        return Bodies(
            self.ids[here], self._names[here], world_from_box[here], sizes_m, velocities_mps
        )

    @cached_property
    def surfaces(self) -> Surfaces:
        """The meshes of the buildings, the ground and the vehicles."""
        world = self._world
        buildings = [
            Pose.from_matrix(pose).apply(mesh)
            for mesh, pose, _ in zip(
                world.static_meshes, world.world_from_static, world.scenery.buildings, strict=False
            )
        ]
        vehicles = {
            number: actor.mesh - [0, 0, actor.size_m[2] / 2]
            for number, actor in zip(self.ids.tolist(), self.actors, strict=True)
            if actor.name in VEHICLE_CLASSES
        }
        return Surfaces(join(np.empty((0, 3, 3)), *buildings), world.static_meshes[-1], vehicles)

    def ranges_m(
        self, snapshot: Snapshot, world_from_lidar: Pose, lidar: Lidar, hits: IntArray | None = None
    ) -> FloatArray:
        """(channels, rays) of true distances to the first hit, infinite for a miss."""
        poses = np.concatenate([self._world.world_from_static, snapshot.world_from_actor])
        rays = (lidar.elevations_rad, lidar.azimuths_rad, lidar.range_m)
        return self._scene.cast(poses, world_from_lidar, *rays, hits)

    def scan(
        self, snapshot: Snapshot, world_from_lidar: Pose, lidar: Lidar, rng: np.random.Generator
    ) -> FloatArray:
        """(points, 4) as the LiDAR measures them, under the scenario's optics."""
        optics = self._world.scenario.optics
        if not optics.weather:
            return lidar.measure(self.ranges_m(snapshot, world_from_lidar, lidar), rng)
        hits = np.zeros((lidar.channels, len(lidar.azimuths_rad)), np.int64)
        ranges_m = self.ranges_m(snapshot, world_from_lidar, lidar, hits)
        reflectances, is_glass = self._materials[0][hits], self._materials[1][hits]
        reflectances[is_glass & (rng.random(hits.shape) < optics.glass_loss)] = 0
        optics = optics.in_episode(self._episode.index)
        return lidar.measure_by_power(ranges_m, reflectances, optics, rng)

    @cached_property
    def _materials(self) -> tuple[FloatArray, BoolArray]:
        """Each triangle's reflectance, and whether it is glass."""
        static, dark_share = self._world.static_meshes, self._world.scenario.optics.dark_share
        is_dark = self._rng("paint").random(len(self.actors)) < dark_share
        paint = np.where(is_dark & np.isin(self._names, VEHICLE_CLASSES), DARK_PAINT, BRIGHT)
        counts = [*map(len, static), *(len(actor.mesh) for actor in self.actors)]
        reflectances = np.repeat([*[BRIGHT] * (len(static) - 1), PAVEMENT, *paint], counts)
        glass = np.concatenate([actors.windows(actor) for actor in self.actors])
        return reflectances, np.pad(glass, (len(reflectances) - len(glass), 0))

    def _rng(self, purpose: str) -> np.random.Generator:
        return generator(self._world.scenario.seed, purpose, self._episode.stream)

    def _park(self, rng: np.random.Generator) -> tuple[list[Actor], FloatArray]:
        places = [
            place.moved(*rng.uniform(-1, 1, 3) * [0.3, 0.12, 0.05])
            for place in self._world.scenery.parking
            if rng.random() < self._world.scenario.traffic.parked_share
        ]
        makers = [actors.van if rng.random() < _PARKED_VAN_SHARE else self._car for _ in places]
        return [make(rng) for make in makers], np.reshape(places, (-1, 4))


class _Pedestrians:
    """Pedestrians walk round the blocks, so a map needs no pavements of its own."""

    def __init__(self, scenery: Scenery, count: int, rng: np.random.Generator) -> None:
        paths = rings_around(scenery.street, FOOTPATH_OFFSET_M)
        lengths_m = shapely.length(paths)
        self._paths = np.array(paths)[rng.choice(len(paths), count, p=lengths_m / lengths_m.sum())]
        self._start_m = rng.uniform(0, shapely.length(self._paths))
        self._velocity_mps = rng.uniform(0.7, 1.7, count) * rng.choice([-1, 1], count)
        self.speeds_mps = np.abs(self._velocity_mps)

    def placements(self, time_s: float) -> FloatArray:
        """(pedestrians, 4) of x, y, z in metres and heading in radians."""
        placements = placements_along(
            self._paths, self._start_m + self._velocity_mps * time_s, KERB_M
        )
        placements[self._velocity_mps < 0, 3] += np.pi
        return placements
