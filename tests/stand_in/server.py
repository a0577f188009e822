"""The calls that the collector makes, answered from the embedded world.

A spawn takes over the next embedded actor of its kind, which then moves as SUMO drove it.
"""

import struct
import threading
import time
import traceback
from dataclasses import dataclass, field, replace

import carla
import msgpack
import numpy as np

from v2x_fl.data_tools.recording import TICK_S

from . import assets
from .scene import MIRROR, listed, picture, simulated_episode, sweep, town, transform_of
from .wire import Bare, Wire

_WORLD_STREAM = 1
_VERSION = carla.Client("127.0.0.1", 1).get_client_version()
_COLLISION, _LIDAR, _CAMERA, _WORLD_STATE = 0, 11, 13, 16 if _VERSION == "0.9.15" else 17
_BUILDINGS, _POLES, _CAR = 3, 6, 14
_MANAGERS_STEP_S, _WEAVE_M = 0.05, 0.3
_CAPSULE_M, _LIMB_RADIUS_M = 0.375, 0.08
_SPAWN, _DESTROY = 0, 1
_ORIGIN = [[0, 0, 0], [0, 0, 0]]
_DEFAULT_SETTINGS = [False, False, [False], True, 0.01, 10, 0.0, False, 3000.0, 2000.0, True]
_ACKNOWLEDGED = {"set_actor_simulate_physics", "set_actor_collisions", "set_actor_dead"}
_EMPTY = {"query_lights_state", "get_vehicle_light_states"}


@dataclass(frozen=True)
class Quirks:
    """Ticks are of 0.1 s, and count from the step after the spawning."""

    version: str = _VERSION
    first_episode: int = 0
    stranger: bool = False
    left_frozen: bool = False  # as by a collector that was killed
    failing_spawns: int = 0
    broken_bikes: bool = False
    late_s: float = 0.0
    lost_ticks: tuple = ()  # of the first LiDAR
    stale_ticks: tuple = ()  # the first LiDAR's data comes only with the next tick's
    silent: bool = False
    dies_at: tuple | None = None  # episode, tick
    drops_a_car_at: int | None = None
    collides_at: tuple = ()  # the first of the fleet, with a pole
    canned: bool = False  # repeats each LiDAR's first sweep, so that the client is what is timed


@dataclass
class Actor:
    id: int
    name: str
    attributes: list
    row: int | None = None  # among the episode's actors
    origin_m: tuple = (0, 0, 0)  # of CARLA's actor, in the embedded one's frame
    box: list = field(default_factory=lambda: [[0, 0, 0], [0, 0, 0], [0, 0, 0]])
    parent: int = 0
    mount: list | None = None
    kept: bytes = b""

    @property
    def values(self):
        return {key: value for key, _, value in self.attributes}


class StandIn:
    def __init__(self, scenario, episodes, sway_deg, quirks):
        self._world, self._xodr, _ = town(scenario)
        self._episodes, self._sway_deg, self._quirks = episodes, sway_deg, quirks
        self._settings = list(_DEFAULT_SETTINGS)
        if quirks.left_frozen:
            self._settings[:6] = [True, True, [True, 0.05], True, 0.01, 16]
        self._lock, self._calls, self._sensors_made = threading.RLock(), [], []
        self._frame, self._loads, self._next_id, self._failing = 1000, 0, 100, quirks.failing_spawns
        self._loaded = []
        self._actors, self._snapshots, self._step, self._hidden = {}, None, -1, set()
        self._add("spectator")
        if quirks.stranger:
            self._add("vehicle.tesla.model3")
        self._wire = Wire(self._answer)
        threading.Thread(target=self._run_freely, daemon=True).start()

    def port(self):
        return self._wire.port

    @property
    def _step_s(self):
        return self._settings[2][-1] or _MANAGERS_STEP_S

    @property
    def _tick(self):
        return round(self._step * self._step_s / TICK_S, 6)

    def close(self):
        self._wire.close()

    def report(self):
        return {
            "actors": [actor.name for actor in self._actors.values() if actor.name != "spectator"],
            "settings_restored": self._settings[:3] == _DEFAULT_SETTINGS[:3]
            and self._settings[5] == 10,
            "loads": self._loads,
            "loaded": self._loaded,
            "calls": self._calls,
            "sensors": self._sensors_made,
        }

    def _answer(self, method, arguments):
        with self._lock:
            self._calls.append(method)
            if method in _ACKNOWLEDGED | _EMPTY:
                return [] if method in _EMPTY else None
            try:
                return getattr(self, f"_on_{method}")(*arguments)
            except Exception:
                traceback.print_exc()
                raise

    def _on_version(self):
        return self._quirks.version

    def _on_get_episode_info(self):
        return [self._loads + 1, [self._wire.token(_WORLD_STREAM)]]

    def _on_get_sensor_token(self, stream):
        return [self._wire.token(stream)]

    def _on_get_episode_settings(self):
        return self._settings

    def _on_set_episode_settings(self, settings):
        self._settings = settings
        return self._frame

    def _on_get_available_maps(self):
        return ["/Game/Carla/Maps/Town01", "/Game/Carla/Maps/Town02"]

    def _on_load_new_episode(self, name, reset_settings, layers):
        if reset_settings:
            self._settings = _DEFAULT_SETTINGS
        episode = self._episodes[self._quirks.first_episode + self._loads]
        self._episode, self._loaded = episode, [*self._loaded, name]
        self._episode_world, self._snapshots = simulated_episode(
            self._world, episode, self._sway_deg
        )
        self._parked_rows = range(len(self._episode_world.actors))[
            -len(self._episode_world.parked) :
        ]
        self._loads, self._step, self._actors, self._hidden = self._loads + 1, -1, {}, set()
        self._add("spectator")

    def _on_get_required_files(self, folder):
        return ["StandIn/Nav/Town.bin"] if folder == "Nav" else []

    def _on_request_file(self, name):
        return assets.navigation_mesh()

    def _on_get_map_info(self):
        return ["Carla/Maps/Town02", [[[x, 0, 0.5], [0, 0, 0]] for x in range(100)]]

    def _on_get_map_data(self):
        return self._xodr

    def _on_get_actor_definitions(self):
        return assets.definitions()

    def _on_get_actors_by_id(self, ids):
        return [self._described(actor) for actor in map(self._actors.get, ids) if actor]

    def _described(self, a):
        stream = self._wire.token(a.id) if a.name.startswith("sensor.") else b""
        return [a.id, a.parent, [0, a.name, a.attributes], [*a.box, a.id], b"", stream]

    def _on_get_bones_transform(self, actor_id):
        """Joints lie a limb's radius inside the body's surface, and one bone is left behind."""
        row = self._actors[actor_id].row
        body, pose = (
            self._episode_world.actors[row],
            self._snapshot(self._tick).world_from_actor[row],
        )
        half_m = body.size_m[:2] / 2 - _LIMB_RADIUS_M
        ends_m = [(*half_m, 0.1), (*-half_m, 0.1), (0, 0, 1.5)]
        joints = [_ORIGIN, *(listed(transform_of(pose, end_m)) for end_m in ends_m)]
        return [[[f"bone {k}", joint, _ORIGIN, _ORIGIN] for k, joint in enumerate(joints)]]

    def _on_get_actor_bounding_box(self, actor_id):
        return [*self._actors[actor_id].box, actor_id]

    def _on_get_environment_objects(self, tag):
        """Each parked car is a body and a wheel, and every other body lies across its own axes."""
        meshes = []
        for row in self._parked_rows if tag == _CAR else []:
            half_m = self._episode_world.actors[row].size_m / 2
            centre, (_, yaw, _) = listed(
                transform_of(self._snapshots[0].world_from_actor[row], (0, 0, half_m[2]))
            )
            body = (
                [half_m[[1, 0, 2]].tolist(), [0, yaw - 90, 0]]
                if row % 2
                else [half_m.tolist(), [0, yaw, 0]]
            )
            meshes.append(
                [_ORIGIN, [centre, [0.3, 0.1, 0.3], [0, 0, 0], 0], 10_000 + row, "wheel", tag]
            )
            meshes.append([_ORIGIN, [centre, *body, 0], row, "body", tag])
        return meshes

    def _on_enable_environment_objects(self, ids, enable):
        self._hidden = self._hidden - set(ids) if enable else self._hidden | set(ids)

    def _on_cast_ray(self, start, end):
        clear = self._world.line_of_sight(np.array(start) * MIRROR, np.array(end) * MIRROR)
        return [[start, _CAR], [end, _POLES], *([] if clear else [[end, _BUILDINGS]])]

    def _on_apply_batch(self, commands, do_tick):
        responses = Bare()
        for ((kind, fields),) in commands:
            if kind == _SPAWN:
                actor = self._spawn(*fields[:3])
                responses.append(
                    [[1, actor.id]] if actor else [[0, ["Spawn failed because of collision"]]]
                )
            elif kind == _DESTROY and not self._actors.pop(fields[0], None):
                responses.append([[0, ["unable to destroy actor: not found"]]])
            else:
                responses.append([[1, 0]])
        return responses

    def _on_destroy_actor(self, actor_id):
        """The client destroys the controller of a walker that a car runs over."""
        return self._actors.pop(actor_id, None) is not None

    def _on_tick_cue(self):
        self._frame += 1
        if self._step >= 0 or any(actor.row is not None for actor in self._actors.values()):
            self._step += 1
        if self._snapshots and (self._episode.index, self._tick) == self._quirks.dies_at:
            self._wire.close()
        if self._tick == self._quirks.drops_a_car_at:
            del self._actors[
                next(a.id for a in self._actors.values() if a.values["role_name"] == "autopilot")
            ]
        self._publish_world()
        if self._tick in self._quirks.collides_at:
            self._publish_collision()
        sensors = [actor for actor in self._actors.values() if actor.mount]
        if not all(self._wire.subscribers[sensor.id] for sensor in sensors):
            time.sleep(0.02)  # a real tick takes long enough for a listener to connect
        threading.Timer(
            self._quirks.late_s,
            self._publish_sensors,
            [sensors, self._frame, self._step, self._tick],
        ).start()
        return self._frame

    def _add(self, name, attributes=None, **fields):
        self._next_id += 1
        actor = Actor(self._next_id, name, attributes or assets.attributes(name), **fields)
        self._actors[actor.id] = actor
        return actor

    def _spawn(self, description, transform, parent):
        _, name, attributes = description
        if name.startswith(("sensor.", "controller.")):
            mount = transform if name.startswith(("sensor.lidar", "sensor.camera")) else None
            actor = self._add(name, attributes, parent=parent[1] if parent[0] else 0, mount=mount)
            self._sensors_made += [actor.values] if actor.mount else []
            return actor
        role = next(value for key, _, value in attributes if key == "role_name")
        if role != "parked" and self._failing:
            self._failing -= 1
            return None
        taken = {actor.row for actor in self._actors.values()}
        row = next((row for row in self._rows_for(name, role, transform) if row not in taken), None)
        if row is None:
            return None
        body = self._episode_world.actors[row]
        if body.name == "Van" and role == "parked":
            name = "vehicle.mercedes.sprinter"
            attributes = assets.attributes(name)
        half_m = (body.size_m / 2).tolist()
        origin_m = (
            (0, 0, half_m[2])
            if body.name == "Pedestrian"
            else (-0.3 * (role != "hero" and body.name != "Cyclist"), 0, 0)
        )
        box = [[-origin_m[0], 0, half_m[2] - origin_m[2]], half_m, [0, 0, 0]]
        if body.name == "Pedestrian":  # the capsule that it collides with
            box[1] = [_CAPSULE_M / 2, _CAPSULE_M / 2, half_m[2]]
        if body.name == "Cyclist" and self._quirks.broken_bikes:
            box = [[0, 1.5, 40], [half_m[0], 0, 40], [0, 0, 0]]
        return self._add(name, attributes, row=row, origin_m=origin_m, box=box)

    def _rows_for(self, name, role, transform):
        fleet = self._world.scenario.vehicles
        if role == "hero":
            return range(fleet)
        if role == "parked":
            places_m = self._snapshots[0].world_from_actor[:, :, 3] * MIRROR
            row = int(np.nanargmin(np.linalg.norm(places_m - transform[0], axis=1)))
            return [row] if row in self._hidden and self._stands_at(row, transform) else []
        kind = assets.VEHICLES[name][2] if name in assets.VEHICLES else "Pedestrian"
        return [
            row
            for row in range(fleet, self._parked_rows.start)
            if self._episode_world.actors[row].name == kind
        ]

    def _stands_at(self, row, transform):
        location, (_, yaw, _) = listed(
            transform_of(self._snapshots[0].world_from_actor[row], (0, 0, 0.3))
        )
        return (
            np.allclose(location, transform[0], atol=0.1)
            and abs(np.sin(np.radians(yaw - transform[1][1]))) < 0.01
        )

    def _snapshot(self, tick):
        """At a longer step than its controller assumes, the Traffic Manager's vehicles weave."""
        snapshot = self._snapshots[min(int(tick), len(self._snapshots) - 1)]
        if self._step_s > _MANAGERS_STEP_S:
            poses = snapshot.world_from_actor.copy()
            moving = np.flatnonzero(snapshot.speeds_mps > 0)
            poses[moving, :, 3] += _WEAVE_M * np.sin(tick) * poses[moving, :, 1]
            return replace(snapshot, world_from_actor=poses)
        return snapshot

    def _header(self, kind, frame, transform=_ORIGIN):
        return struct.pack(
            "<QQd6f", kind, frame, frame * self._step_s, *transform[0], *transform[1]
        )

    def _publish_world(self):
        records = []
        for actor in self._actors.values():
            transform, velocity = _ORIGIN, [0, 0, 0]
            if actor.row is not None:
                snapshot = self._snapshot(self._tick)
                if np.isnan(pose := snapshot.world_from_actor[actor.row]).any():
                    continue
                transform = listed(transform_of(pose, actor.origin_m))
                if actor.row < len(snapshot.speeds_mps):
                    velocity = pose[:, 0] * MIRROR * snapshot.speeds_mps[actor.row]
            records.append(
                struct.pack("<IB9f78x", actor.id, 1, *transform[0], *transform[1], *velocity)
            )
        body = struct.pack("<Qdf3iI", self._loads + 1, time.time(), self._step_s, 0, 0, 0, 0)
        self._wire.send(
            _WORLD_STREAM, self._header(_WORLD_STATE, self._frame) + body + b"".join(records)
        )

    def _publish_collision(self):
        sensor = next(a for a in self._actors.values() if a.name == "sensor.other.collision")
        pair = self._actors[sensor.parent], Actor(0, "static.pole", [])
        event = msgpack.packb([*map(self._described, pair), [1.0, 0.0, 0.0]])
        self._wire.send(sensor.id, self._header(_COLLISION, self._frame) + event)

    def _publish_sensors(self, sensors, frame, step, tick):
        actors, quirks = dict(self._actors), self._quirks
        if not sensors or quirks.silent:
            return
        if tick % 1:  # the embedded world has no such instant, so these hold nothing
            for sensor in (own for own in sensors if "lidar" in own.name):
                self._wire.send(
                    sensor.id, self._header(_LIDAR, frame) + struct.pack("<f2I", 0, 1, 0)
                )
            return
        snapshot = self._snapshot(tick)
        shown = {actor.row for actor in actors.values()} | {*self._parked_rows} - self._hidden
        absent = np.array([row not in shown for row in range(len(self._episode_world.actors))])
        snapshot = replace(
            snapshot,
            world_from_actor=np.where(absent[:, None, None], np.nan, snapshot.world_from_actor),
        )
        for number, sensor in enumerate(sensors):
            if sensor.parent not in (0, *actors) or not self._wire.subscribers[sensor.id]:
                continue
            location, rotation = carla.Location(*sensor.mount[0]), carla.Rotation(*sensor.mount[1])
            if sensor.parent:
                carrier = transform_of(snapshot.world_from_actor[actors[sensor.parent].row])
                location, rotation = carla.Location(carrier.transform(location)), carrier.rotation
            transform = carla.Transform(location, rotation)
            if "camera" in sensor.name:
                kind, body = _CAMERA, picture(sensor.values, frame)
            elif quirks.canned and sensor.kept:
                kind, body = _LIDAR, sensor.kept
            else:
                kind, body = (
                    _LIDAR,
                    sweep(
                        self._episode_world,
                        snapshot,
                        transform,
                        sensor.values,
                        self._step_s,
                        step,
                    ),
                )
            message = self._header(kind, frame, listed(transform)) + body
            if quirks.canned:
                sensor.kept = body
            elif number == 0 and tick in quirks.lost_ticks + quirks.stale_ticks:
                sensor.kept = message if tick in quirks.stale_ticks else b""
                continue
            elif sensor.kept:
                self._wire.send(sensor.id, sensor.kept)
                sensor.kept = b""
            self._wire.send(sensor.id, message)

    def _run_freely(self):
        while not self._wire.closed.wait(0.01):
            with self._lock:
                if not self._settings[0]:
                    self._frame += 1
                    self._publish_world()
