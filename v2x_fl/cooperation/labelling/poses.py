"""Correct a vehicle's own noisy poses, from the standing cars that it sees again and again."""

from collections.abc import Sequence

import numpy as np

from v2x_fl.common.arrays import FloatArray, IntArray
from v2x_fl.cooperation.alignment import Sightings, correct
from v2x_fl.cooperation.labelling.options import Labelling
from v2x_fl.cooperation.labelling.tracks import Detected
from v2x_fl.geometry.pose import Pose


def corrected_poses(
    believed: Sequence[Pose],
    boxes_lidar: FloatArray,
    found: Detected,
    standing: Sequence[IntArray],
    options: Labelling,
) -> list[Pose]:
    """Each believed pose, moved so that its frame's cars lie on the standing cars' means.

    Args:
        boxes_lidar: the boxes of `found`, each in its own frame.
        found: under the best poses so far.
    """
    poses, boxes = list(believed), moved(boxes_lidar, found.frames, believed)
    means, owners = found.means(standing), np.full(len(boxes), -1)
    for k, track in enumerate(standing):
        owners[track] = k
    for frame, pose in enumerate(believed):
        if len(rows := np.flatnonzero((found.frames == frame) & (owners >= 0))):
            pairs = Sightings(
                np.vstack([means[owners[rows]], boxes[rows]]),
                np.zeros(2 * len(rows), np.int64),
                np.concatenate([found.errors_m[rows] / 2, found.errors_m[rows]]),
                np.array([0, len(rows), 2 * len(rows)]),
                np.tile(pose.translation_m[:2], (2, 1)),
            )
            x_m, y_m, turn_rad = correct(pairs, *options.assumed_noise).changes[1]
            poses[frame] = pose.nudged(x_m, y_m, turn_rad)
    return poses


def moved(boxes: FloatArray, frames: IntArray, poses: Sequence[Pose]) -> FloatArray:
    """(n, 7) boxes, each under the pose of its frame."""
    result = np.empty_like(boxes)
    for frame in np.unique(frames):
        result[frames == frame] = poses[frame].apply_to_boxes(boxes[frames == frame])
    return result
