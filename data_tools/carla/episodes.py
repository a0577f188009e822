"""Run episodes on a CARLA server."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import carla
import numpy as np

from v2x_fl.common.seeding import generator
from v2x_fl.errors import UserError
from v2x_fl.geometry.pose import Pose

from ..recording import TICK_S, Episode
from ..scenarios.town import Town
from ..simulator import NO_CARRIER, Scan, Tick
from .bodies import LabelledActor, read_bodies
from .frames import from_location, from_matrices, from_points, to_location, to_transform
from .incidents import IncidentWatch
from .lanes import read_roads
from .options import CarlaOptions
from .parked import clear_parked
from .paths import Paths
from .sensors import SensorQueue, spawn_collision_sensors, spawn_sensors
from .server import STEP_S, Server
from .spawner import Spawner
from .traffic_manager import TrafficManager

log = logging.getLogger(__name__)

_STEPS_PER_TICK = round(TICK_S / STEP_S)
_LOSSES_IN_A_ROW = 3  # make a sensor silent; together they make one wait
_BLOCKERS = [getattr(carla.CityObjectLabel, own) for own in ("Buildings", "Terrain", "Ground")]


def run_episodes(
    options: CarlaOptions, scenario: Town, episodes: Sequence[Episode]
) -> Iterator[Tick]:
    """Connect to the server, and yield the recorded ticks. Each episode reloads the town."""
    idle = [*scenario.model_dump(include={"cars", "hill_grade", "vegetation"})]
    if idle := idle + ["glass and dark paint"] * bool(scenario.optics.weather):
        log.warning("CARLA's towns are as they are, so these have no effect: %s.", ", ".join(idle))
    server = Server(options)
    for episode in episodes:
        with server.fresh_world(scenario.map) as world:
            yield from _EpisodeRun(server, world, scenario, episode).ticks()


class _EpisodeRun:
    """One episode in a newly loaded world."""

    def __init__(self, server: Server, world: Any, scenario: Town, episode: Episode) -> None:
        self._server, self._world, self._episode = server, world, episode
        self._optics = (
            scenario.optics.in_episode(episode.index) if scenario.optics.weather else None
        )
        self._weather_rng = generator(scenario.seed, "weather", episode.stream)
        rng, traffic = generator(scenario.seed, "carla", episode.stream), scenario.traffic
        spawner = Spawner(server, world, rng)  # first, so that it is destroyed last
        self._traffic_manager = TrafficManager(server, int(rng.integers(2**31)))
        world.set_pedestrians_seed(int(rng.integers(2**31)))
        self._roads = read_roads(town := world.get_map())
        self._paths = Paths(town, self._roads)
        self._roadside_unit_m = scenario.locate_roadside_unit_m(self._roads)
        parking = clear_parked(world)

        drives = scenario.plan(self._roads, episode)
        fleet = spawner.spawn_fleet(drives, self._roads)
        others = spawner.spawn_traffic(traffic)
        parked = spawner.spawn_parked(parking, traffic.parked_share)
        walkers = spawner.spawn_walkers(traffic.pedestrians)
        self._first_frame = world.tick()  # until now, every new actor is at the origin
        self._drives = {i: drive for i, drive in zip(fleet, drives, strict=True) if drive}
        self._traffic_manager.set_hand_brake([*parked, *self._drives])
        self._traffic_manager.set_autopilot([i for i in fleet + others if i not in self._drives])
        self._bodies = [
            LabelledActor(actor) for actor in world.get_actors(fleet + others + parked + walkers)
        ]
        self._fleet = dict(zip(scenario.vehicle_names, fleet, strict=True))
        self._others = others
        self._watch = IncidentWatch(town, self._roads, self._fleet)
        self._bumpers = [world.get_actor(i) for i in spawn_collision_sensors(spawner, fleet)]
        for vehicle_id, sensor in zip(fleet, self._bumpers, strict=True):
            sensor.listen(partial(self._watch.note_collision, vehicle_id))
            server.add_cleanup(sensor.stop)

        places: list[tuple[Any, ...]] = []
        for index, vehicle_id in enumerate(fleet):
            box, height_m = (
                world.get_actor(vehicle_id).bounding_box,
                scenario.lidar_of(index).height_m,
            )
            if (roof_m := box.location.z + box.extent.z) + 0.1 > height_m:
                raise UserError(
                    f"The fleet's roof is {roof_m:.2f} m high. Raise scenario.lidar.height_m."
                )
            places.append((carla.Transform(carla.Location(z=height_m)), vehicle_id))
        if scenario.roadside_lidar:
            pose = scenario.roadside_lidar_pose(self._roads, self._roadside_unit_m)
            places.append((to_transform(pose.translation_m, pose.heading_rad),))
        # The weather decides which weak returns are lost, so the server must lose none.
        changes = {"dropoff_zero_intensity": 0.0} if self._optics else {}
        self._lidars = {
            name: lidar.model_copy(update=changes) for name, lidar in scenario.lidars.items()
        }
        sensors = {
            name: spawn_sensors(spawner, lidar, server.options.camera, *place)
            for (name, lidar), place in zip(self._lidars.items(), places, strict=True)
        }
        spawner.set_walking(walkers)
        wanted = set(map(self._frame_of, episode.ticks))
        self._queues = {
            name: [SensorQueue(world.get_actor(i), wanted) for i in ids]
            for name, ids in sensors.items()
        }
        for queues in self._queues.values():
            for sensor_queue in queues:
                server.add_cleanup(sensor_queue.sensor.stop)
        self._losses: Counter[str] = Counter()

    def ticks(self) -> Iterator[Tick]:
        """Step the server through the episode, and yield the ticks that are recorded."""
        frame, recorded = self._first_frame, self._episode.ticks
        for tick in range(recorded[0], recorded[-1] + 1):
            while frame < self._frame_of(tick):
                frame = self._world.tick()
            snapshot = self._world.get_snapshot()
            if snapshot.frame != self._frame_of(tick):
                raise UserError(
                    f"Another client ticks the CARLA server at {self._server.address}. Stop it."
                )
            self._watch.look(snapshot, tick * TICK_S)
            if tick not in recorded:
                continue
            deadline_s = time.monotonic() + self._server.wait_s / _LOSSES_IN_A_ROW
            scans = {
                name: scan
                for name in self._queues
                if (scan := self._scan(name, snapshot, deadline_s))
            }
            yield Tick(
                self._episode,
                tick,
                read_bodies(self._bodies, snapshot),
                self._roadside_unit_m,
                scans,
                incidents=self._watch.counts(),
            )
            while self._drives:  # the warm-up is over
                vehicle_id, drive = self._drives.popitem()
                vehicle, path = self._world.get_actor(vehicle_id), self._paths.along(drive.route)
                self._traffic_manager.follow_route(vehicle, path, drive.speed_mps)
                self._watch.expect_route(vehicle_id, drive.route)
        if removed := sum(not snapshot.has_actor(i) for i in self._others):
            log.warning(
                "In episode %d the Traffic Manager removed %d other vehicles that were stuck.",
                self._episode.index + 1,
                removed,
            )

    def _frame_of(self, tick: int) -> int:
        return int(self._first_frame + _STEPS_PER_TICK * tick)

    def _scan(self, name: str, snapshot: Any, deadline_s: float) -> Scan | None:
        carrier = self._fleet.get(name, NO_CARRIER)
        if carrier != NO_CARRIER and snapshot.find(carrier) is None:
            raise UserError(
                f"{name} vanished from the CARLA server. Run the same command to resume."
            )
        sweep, *images = data = [
            sensor_queue.take(snapshot.frame, deadline_s) for sensor_queue in self._queues[name]
        ]
        for sensor_queue, datum in zip(self._queues[name], data, strict=True):
            if datum is None:
                self._note_loss(name, sensor_queue.sensor.type_id, snapshot.frame)
                return None
        self._losses[name] = 0
        pose = Pose.from_matrix(from_matrices(sweep.transform.get_matrix()))
        hits = self._world.cast_ray(sweep.transform.location, to_location(self._roadside_unit_m))
        velocity = (
            carla.Vector3D() if carrier == NO_CARRIER else snapshot.find(carrier).get_velocity()
        )
        points = from_points(sweep.raw_data)
        if self._optics:
            misses = (
                self._lidars[name].misses(points) if self._optics.has_echoes else np.zeros((0, 3))
            )
            points = self._optics.applied_to(points, misses, self._weather_rng)
        return Scan(
            object_id=carrier,
            points=points,
            world_from_lidar=pose,
            speed_mps=velocity.length(),
            line_of_sight=all(hit.label not in _BLOCKERS for hit in hits),
            image=_rgb(images[0]) if images else None,
            velocity_mps=from_location(velocity),
        )

    def _note_loss(self, name: str, sensor: str, frame: int) -> None:
        self._losses[name] += 1
        if self._losses[name] == _LOSSES_IN_A_ROW:
            raise UserError(
                f"{name}'s {sensor} is silent. Check that port {self._server.options.port + 1}, on "
                "which the server streams, is open. If it is only slow, raise simulator.timeout_s."
            )
        log.warning(
            "%s's %s sent nothing for the server's frame %d, which is left out.",
            name,
            sensor,
            frame,
        )


def _rgb(image: Any) -> Any:
    bgra = np.frombuffer(image.raw_data, np.uint8).reshape(image.height, image.width, 4)
    return bgra[..., 2::-1].copy()
