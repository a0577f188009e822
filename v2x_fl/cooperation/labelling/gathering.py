"""Detect standing cars again, each with the points of all its views.

A car that one scan crosses with a single line then shows its whole shape, and so does a hedge.
"""

from collections.abc import Callable, Sequence

import numpy as np

from v2x_fl.common.arrays import FloatArray, IntArray
from v2x_fl.cooperation.labelling.tracks import Detected, centre_errors_m, mean_box
from v2x_fl.geometry.boxes import contain
from v2x_fl.geometry.overlap import iou
from v2x_fl.geometry.pose import Pose

# The boxes (n, 7) and scores (n,) of the cars in (points, 4).
Detect = Callable[[FloatArray], tuple[FloatArray, FloatArray]]

_AROUND_M = np.array([0, 0, 0.3, 3.0, 1.6, 1.2, 0])  # added to a box, for what it is part of
_MOST_VIEWS, _MOST_POINTS = 10, 600  # of a car, and of each view
_SPACING_S = 1.9  # between the frames that are detected again
_SAME_IOU = 0.25


def detect_gathered(
    found: Detected,
    tracks: Sequence[IntArray],
    poses: Sequence[Pose],
    points_of: Callable[[int], FloatArray],
    detect: Detect,
) -> tuple[FloatArray, FloatArray]:
    """Each standing track's box in the world, (tracks, 7), and its score.

    A track that lies between the frames that are detected again keeps its box and its score.

    Args:
        poses: world_from_lidar of each frame.
    """
    means = found.means(tracks)
    clouds = _gathered(found, tracks, means, poses, points_of)
    views, last_s = [list[tuple[FloatArray, float, float]]() for _ in tracks], -np.inf
    for frame, time_s in zip(found.frames.tolist(), found.times_s, strict=True):
        if time_s < last_s + _SPACING_S:
            continue
        last_s, lidar_from_world = time_s, poses[frame].inverse()
        if not (here := [k for k, rows in enumerate(tracks) if frame in found.frames[rows]]):
            continue
        added = np.vstack([clouds[k] for k in here])
        added[:, :3] = lidar_from_world.apply(added[:, :3])
        points = np.vstack([points_of(frame), added]).astype(np.float32)
        # Mixed, because a detector's caps keep whatever comes first.
        boxes, scores = detect(points[np.random.default_rng(0).permutation(len(points))])
        expected = lidar_from_world.apply_to_boxes(means[here])
        for k, box, is_same in zip(
            here, expected, iou(expected, boxes)[0] > _SAME_IOU, strict=True
        ):
            best = np.flatnonzero(is_same)[:1]
            box, score = (boxes[best], scores[best]) if len(best) else (box[None], np.zeros(1))
            error_m = centre_errors_m(box, score)[0]
            views[k].append((poses[frame].apply_to_boxes(box)[0], score[0], error_m))
    agreed = np.array([found.score(rows) for rows in tracks])
    for k in (k for k, own in enumerate(views) if own):
        boxes, scores, errors_m = map(np.array, zip(*views[k], strict=True))
        means[k], agreed[k] = mean_box(boxes, errors_m), np.average(scores, weights=errors_m**-2.0)
    return means, agreed


def _gathered(
    found: Detected,
    tracks: Sequence[IntArray],
    means: FloatArray,
    poses: Sequence[Pose],
    points_of: Callable[[int], FloatArray],
) -> list[FloatArray]:
    """Each track's (points, 4) in the world, from views that are spread over it."""
    chosen = [found.frames[rows[:: 1 + (len(rows) - 1) // _MOST_VIEWS]] for rows in tracks]
    clouds = [list[FloatArray]() for _ in tracks]
    for frame, pose in enumerate(poses):
        if here := [k for k, frames in enumerate(chosen) if frame in frames]:
            points, boxes = points_of(frame), pose.inverse().apply_to_boxes(means[here])
            for k, inside in zip(here, contain(boxes + _AROUND_M, points), strict=True):
                own = points[inside][:: 1 + inside.sum() // _MOST_POINTS]
                clouds[k].append(np.column_stack([pose.apply(own[:, :3]), own[:, 3]]))
    return list(map(np.vstack, clouds))
