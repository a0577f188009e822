"""training/state/ID.json: where the vehicle was, which KITTI itself does not record."""

import json
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.files import read_text
from v2x_fl.errors import UserError
from v2x_fl.geometry.pose import Pose


class State(NamedTuple):
    time_s: float
    world_from_lidar: Pose
    roadside_unit_m: FloatArray  # (3,)
    speed_mps: float
    line_of_sight: bool  # to the roadside unit, as far as buildings go
    velocity_mps: FloatArray  # (3,); along the LiDAR's x where none was recorded
    blocker_top_m: float  # of the tallest vehicle in the direct path; NaN for none
    episode: int


def read_state(path: Path) -> State:
    try:
        stored = json.loads(read_text(path))
        time_s, matrix, unit_m, speed_mps, clear = (_finite(stored[k]) for k in State._fields[:5])
        pose, top_m = Pose.from_matrix(matrix.reshape(4, 4)), stored.get("blocker_top_m")
        return State(
            time_s.item(),
            pose,
            unit_m.reshape(3),
            speed_mps.item(),
            bool(clear.item()),
            _finite(stored.get("velocity_mps", speed_mps * pose.forward)).reshape(3),
            np.nan if top_m is None else _finite(top_m).item(),
            int(stored.get("episode", 0)),
        )
    except (ValueError, LookupError, TypeError):
        raise UserError(
            f"{path} must be JSON with finite time_s, world_from_lidar (4 × 4), roadside_unit_m, "
            "speed_mps and line_of_sight. If present, velocity_mps is three numbers, and "
            "blocker_top_m one or null."
        ) from None


def _finite(value: object) -> FloatArray:
    return np.asarray_chkfinite(np.array(value, float))


def read_origin(path: Path) -> tuple[Pose | None, PurePosixPath | None]:
    """A frame's world_from_lidar, and the file that it was imported from. Either may be absent."""
    try:
        stored = json.loads(read_text(path)) if path.exists() else {}
        matrix, source = stored.get("world_from_lidar"), stored.get("source")
        pose = matrix and Pose.from_matrix(np.asarray_chkfinite(matrix, float).reshape(4, 4))
        return pose, source and PurePosixPath(source)
    except (ValueError, TypeError, AttributeError):
        raise UserError(f"{path} must be JSON, with a finite world_from_lidar (4 × 4).") from None
