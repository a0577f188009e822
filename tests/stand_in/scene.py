"""The embedded world as CARLA would show it.

The world is mirrored once, as points. All angles come from `carla.Transform`, and none from the
product's conversions, so that a wrong sign there cannot cancel here.
"""

import functools
import math
import struct
import tempfile
from pathlib import Path
from types import SimpleNamespace

import carla
import numpy as np

from v2x_fl.data_tools.embedded.network import NETWORK_FILE
from v2x_fl.data_tools.embedded.sumo import run_sumo
from v2x_fl.data_tools.embedded.world import EpisodeWorld, World
from v2x_fl.geometry.pose import Pose

MIRROR = np.array([1, -1, 1])


@functools.cache
def town(scenario):
    """The world, its OpenDRIVE text, and the folder that must outlive both."""
    folder = tempfile.TemporaryDirectory()
    world = World(scenario, Path(folder.name))
    run_sumo(
        "netconvert",
        world.folder,
        f"--sumo-net-file={NETWORK_FILE}",
        "--opendrive-output=town.xodr",
    )
    world.line_of_sight(
        np.zeros(3), np.ones(3)
    )  # compiles the ray caster before a client waits on it
    return world, (world.folder / "town.xodr").read_text(), folder


@functools.cache
def simulated_episode(world, episode, sway_deg):
    episode_world = EpisodeWorld(world, episode)
    return episode_world, list(episode_world.snapshots(range(episode.ticks.stop), sway_deg))


def vector(v):
    return np.array([v.x, v.y, v.z])


def listed(transform):
    place, rotation = transform.location, transform.rotation
    return [[place.x, place.y, place.z], [rotation.pitch, rotation.yaw, rotation.roll]]


def transform_of(world_from_actor, origin_m=(0, 0, 0)):
    """The Transform whose forward and up vectors are the actor's, at a point fixed to it."""
    forward, _, up, _ = (world_from_actor.T * MIRROR).tolist()
    location = carla.Location(*(world_from_actor @ [*origin_m, 1] * MIRROR).tolist())
    return carla.Transform(location, _rotation(tuple(forward), tuple(up)))


@functools.lru_cache(4096)  # most actors stand still, and each pose is sent in two steps
def _rotation(forward, up):
    yaw, pitch = map(math.degrees, (math.atan2(forward[1], forward[0]), math.asin(forward[2])))
    level, rolled = (carla.Rotation(pitch, yaw, roll).get_up_vector() for roll in (0, 90))
    up = carla.Vector3D(*up)
    rotation = carla.Rotation(pitch, yaw, math.degrees(math.atan2(up.dot(rolled), up.dot(level))))
    assert rotation.get_forward_vector().distance(carla.Vector3D(*forward)) < 1e-5
    return rotation


def sweep(episode_world, snapshot, transform, attributes, step_s, ticks_before):
    """A LiDAR message's body, by CARLA's ray layout. It has no noise and no drop-off."""
    value = SimpleNamespace(**{k: float(v) for k, v in attributes.items() if k != "role_name"})
    channels, fov = int(value.channels), value.horizontal_fov
    rays = int(value.points_per_second * step_s / channels + 0.5)
    swept = round(value.rotation_frequency * fov * step_s, 3)
    azimuths = np.radians(
        np.sort((ticks_before * swept + np.arange(rays) * swept / rays) % fov - fov / 2)
    )
    elevations = np.radians(np.linspace(value.upper_fov, value.lower_fov, channels))[:, None]
    forward, right, up = (
        vector(axis) * MIRROR
        for axis in (
            transform.get_forward_vector(),
            transform.get_right_vector(),
            transform.get_up_vector(),
        )
    )
    pose = Pose(np.column_stack([forward, -right, up]), vector(transform.location) * MIRROR)
    grid = SimpleNamespace(
        elevations_rad=elevations[:, 0], azimuths_rad=-azimuths, range_m=value.range
    )
    ranges_m = episode_world.ranges_m(snapshot, pose, grid)
    hit = np.isfinite(ranges_m)
    ranges_m[~hit] = 0
    ground_m = ranges_m * np.cos(elevations)
    columns = [
        ground_m * np.cos(azimuths),
        ground_m * np.sin(azimuths),
        ranges_m * np.sin(elevations),
    ]
    columns.append(np.exp(-value.atmosphere_attenuation_rate * ranges_m))
    points = np.column_stack([column[hit] for column in columns]).astype("<f4")
    return struct.pack(f"<fI{channels}I", 0, channels, *hit.sum(axis=1)) + points.tobytes()


def picture(attributes, frame):
    """Red on the left, and the frame's number in the blue."""
    width, height = int(attributes["image_size_x"]), int(attributes["image_size_y"])
    bgra = np.zeros((height, width, 4), np.uint8)
    bgra[..., 0], bgra[:, : width // 2, 2] = frame % 256, 255
    return struct.pack("<IIf", width, height, float(attributes["fov"])) + bgra.tobytes()
