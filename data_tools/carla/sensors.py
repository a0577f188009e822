"""A vehicle's LiDAR and camera, and their data matched to ticks by frame number."""

import queue
import time
from collections.abc import Container, Sequence
from contextlib import suppress
from typing import Any

import carla

from v2x_fl.errors import UserError
from v2x_fl.kitti.calibration import KITTI_IMAGE_PX, VIRTUAL_FOV_DEG

from ..lidar import Lidar
from .server import STEP_S
from .spawner import Spawner


def spawn_sensors(spawner: Spawner, lidar: Lidar, camera: bool, *place: Any) -> list[int]:
    """Spawn a LiDAR, and on request a camera at its pose. Return their ids.

    Args:
        place: a transform, in the world or else on the vehicle whose id follows it.
    """
    blueprints = [
        spawner.blueprint(
            "sensor.lidar.ray_cast",
            channels=lidar.channels,
            range=lidar.range_m,
            upper_fov=lidar.upper_fov_deg,
            lower_fov=lidar.lower_fov_deg,
            horizontal_fov=lidar.horizontal_fov_deg,
            rotation_frequency=1 / STEP_S,  # one whole sweep a step
            points_per_second=round(lidar.channels * len(lidar.azimuths_rad) / STEP_S),
            atmosphere_attenuation_rate=lidar.attenuation_per_m,
            dropoff_general_rate=lidar.dropoff_general_rate,
            dropoff_intensity_limit=lidar.dropoff_intensity_limit,
            dropoff_zero_intensity=lidar.dropoff_zero_intensity,
            noise_stddev=lidar.noise_stddev_m,
        )
    ]
    if camera:
        width, height = KITTI_IMAGE_PX
        blueprints.append(
            spawner.blueprint(
                "sensor.camera.rgb", image_size_x=width, image_size_y=height, fov=VIRTUAL_FOV_DEG
            )
        )
    return _spawn_all(spawner, [(model, *place) for model in blueprints])


def spawn_collision_sensors(spawner: Spawner, vehicle_ids: Sequence[int]) -> list[int]:
    """Spawn one on each vehicle. Return their ids."""
    blueprint = spawner.blueprint("sensor.other.collision")
    return _spawn_all(spawner, [(blueprint, carla.Transform(), i) for i in vehicle_ids])


def _spawn_all(spawner: Spawner, orders: Sequence[tuple[Any, ...]]) -> list[int]:
    ids = list(filter(None, spawner.spawn(orders)))
    if len(ids) < len(orders):
        raise UserError("The CARLA server failed to spawn a sensor. See the server's log.")
    return ids


class SensorQueue:
    """Queues a sensor's data for the wanted frames of the server.

    It keeps a reference to the sensor, which would else stop listening.
    """

    def __init__(self, sensor: Any, wanted_frames: Container[int]) -> None:
        self.sensor = sensor
        arrived: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._arrived = arrived
        sensor.listen(lambda data: arrived.put(data) if data.frame in wanted_frames else None)

    def take(self, frame: int, deadline_s: float) -> Any:
        """A frame's data, or None if it has not come by `deadline_s` on `time.monotonic`.

        Data of earlier frames is dropped.
        """
        with suppress(queue.Empty):
            while True:
                data = self._arrived.get(timeout=max(deadline_s - time.monotonic(), 0))
                if data.frame == frame:
                    return data
        return None
