"""CARLA's y points right and ours left, so everything is mirrored in y on its way in or out."""

from typing import Any

import carla
import numpy as np

from v2x_fl.common.arrays import FloatArray

_MIRROR = np.array([1.0, -1.0, 1.0, 1.0])


def from_matrices(matrices: Any) -> FloatArray:
    """(…, 3, 4) from what `Transform.get_matrix` returns."""
    return (np.asarray(matrices) * _MIRROR[:, None] * _MIRROR)[..., :3, :]


def from_location(location: Any) -> FloatArray:
    """(3,) in metres in our frame, from a `carla.Location`."""
    return np.array([location.x, -location.y, location.z])


def from_points(raw_data: memoryview) -> FloatArray:
    """(points, 4) of x, y, z and intensity in our frame, from a LiDAR's buffer.

    It is a copy, because the buffer dies with its measurement.
    """
    points = np.frombuffer(raw_data, "<f4").reshape(-1, 4).copy()
    points[:, 1] *= -1
    return points


def to_location(position_m: FloatArray) -> Any:
    """A `carla.Location`, from (3,) in our frame."""
    x_m, y_m, z_m = position_m.tolist()
    return carla.Location(x_m, -y_m, z_m)


def to_transform(position_m: FloatArray, heading_rad: float) -> Any:
    """An upright `carla.Transform`, from a (3,) position and a heading in our frame."""
    return carla.Transform(
        to_location(position_m), carla.Rotation(yaw=-float(np.degrees(heading_rad)))
    )
