"""What one vehicle makes of its own detections over an episode: its cars, refitted and judged."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from v2x_fl.common.arrays import BoolArray, FloatArray, IntArray
from v2x_fl.cooperation.labelling import faces
from v2x_fl.cooperation.labelling.gathering import Detect, detect_gathered
from v2x_fl.cooperation.labelling.messages import WorldBoxes
from v2x_fl.cooperation.labelling.options import Labelling
from v2x_fl.cooperation.labelling.own_frames import OwnFrame, OwnFrames
from v2x_fl.cooperation.labelling.poses import corrected_poses, moved
from v2x_fl.cooperation.labelling.tracks import (
    Detected,
    centre_errors_m,
    in_motion,
    mean_box,
    moving_tracks,
    standing_tracks,
)
from v2x_fl.geometry.pose import Pose

_POSE_STEPS, _CORRECTED_SHARE = 4, 1 / 3  # of the noise, that those steps leave
_HOLLOW_SHARE, _STRAY_RAYS = 0.05, 2  # of its points, that rays through a body may number
_SPILL_M, _SPILL_SHARE = 0.4, 0.3
_FACE_SPREAD_M = np.array([0.25, 0.25, 0.1, 0.1, 0.1])  # how far off a detector's faces are
_SMALLEST_CAR_M, _LARGEST_VAN_M = (2.0, 1.25, 1.05), (6.3, 2.5, 2.8)


class Cars(NamedTuple):
    """n cars that a detector found in an episode's frames, frame after frame.

    Attributes:
        frames: (n,) each one's place in the episode.
        boxes: (n, 7) in that frame's LiDAR coordinates.
        scores: (n,)
    """

    frames: IntArray
    boxes: FloatArray
    scores: FloatArray


class Survey(NamedTuple):
    """A vehicle's account of one episode.

    Attributes:
        poses: world_from_lidar of each frame, corrected by the cars that stand.
        standing: those cars. One that has no car's shape has a score of 0.
        sighted: (standing, frames) where the detector found each.
        passing: every other detection, refitted and scored by its track.
    """

    poses: Sequence[Pose]
    standing: WorldBoxes
    sighted: BoolArray
    passing: Cars


def survey(
    own: OwnFrames, episode: Sequence[int], cars: Cars, detect: Detect, options: Labelling
) -> Survey:
    """Of the frames with these places in `own`. Without poses, each stands alone."""

    def points_of(frame: int) -> FloatArray:
        return own.points(episode[frame])

    poses, found, standing, moving = _tracked([own.frames[k] for k in episode], cars, options)
    means, scores = detect_gathered(found, standing, poses, points_of, detect)

    # Each view of a standing car is measured in the car's one box, and any other in its own.
    boxes, rows, inverses = cars.boxes.copy(), _joined(standing), [own.inverse() for own in poses]
    boxes[rows] = moved(means.repeat(list(map(len, standing)), 0), cars.frames[rows], inverses)
    views = (
        faces.bounds(boxes[cars.frames == k], points_of(k), own.sensor_z_m)
        for k in range(len(episode))
    )
    seen = faces.Bounds(*map(np.concatenate, zip(*views, strict=True)))

    errors_m = np.hypot(faces.view_error_m(boxes), _CORRECTED_SHARE * options.box_noise_m)
    sighted = np.zeros((len(standing), len(episode)), bool)
    for k, track in enumerate(standing):
        limits = seen.least_m[track], seen.most_m[track], errors_m[track]
        faces_m = faces.likeliest_m(faces.faces_of(means[k]), _FACE_SPREAD_M, *limits)
        means[k], sighted[k, cars.frames[track]] = faces.with_faces(means[k], faces_m), True
        scores[k] *= _could_be_a_car(means[k, 3:6], seen, track)
    least_errors_m = np.array([found.errors_m[track].min() for track in standing])

    track_scores, rest = np.empty(len(boxes)), np.sort(_joined(moving))
    for track in moving:
        size_m = _size_m(boxes[track], found.errors_m[track], seen, track)
        track_scores[track] = found.score(track) * _could_be_a_car(size_m, seen, track)
        for row in track:
            view = seen.least_m[row], seen.most_m[row]
            boxes[row] = faces.placed(boxes[row], size_m, view, found.errors_m[row])
    passing = Cars(cars.frames[rest], boxes[rest], track_scores[rest])
    return Survey(poses, WorldBoxes(means, scores, least_errors_m), sighted, passing)


def _tracked(
    frames: Sequence[OwnFrame], cars: Cars, options: Labelling
) -> tuple[Sequence[Pose], Detected, list[IntArray], list[IntArray]]:
    """The best poses, the cars in the world under those, and the standing and the moving tracks."""
    poses = believed = [frame.world_from_lidar for frame in frames]
    times_s = np.array([frame.time_s for frame in frames])[cars.frames]
    errors_m, noise_m = centre_errors_m(cars.boxes, cars.scores), options.box_noise_m
    boxes, rows = moved(cars.boxes, cars.frames, poses), np.arange(len(cars.boxes))
    found = Detected(cars.frames, times_s, boxes, cars.scores, errors_m)
    if frames[0].episode is None:
        return poses, found, [], list(rows[:, None])
    still = rows[~in_motion(found, noise_m)]
    standing = standing_tracks(found, still, noise_m)
    for _ in range(_POSE_STEPS if noise_m else 0):
        poses = corrected_poses(believed, cars.boxes, found, standing, options)
        found = found._replace(boxes=moved(cars.boxes, cars.frames, poses))
        standing = standing_tracks(found, still, noise_m / 2)
    rest = np.setdiff1d(rows, _joined(standing))
    return poses, found, standing, moving_tracks(found, rest, _CORRECTED_SHARE * noise_m)


def _size_m(
    boxes: FloatArray, errors_m: FloatArray, seen: faces.Bounds, rows: IntArray
) -> FloatArray:
    """(3,) of a car that moves. Opposite faces' bounds add up, wherever each box's centre is."""
    least_m, most_m = (
        np.column_stack([own[:, 0:4:2] + own[:, 1:4:2], own[:, 4] + boxes[:, 5] / 2])
        for own in (seen.least_m[rows], seen.most_m[rows])
    )
    spreads_m, prior_m = _FACE_SPREAD_M[::2] * (1.4, 1.4, 1), mean_box(boxes, errors_m)[3:6]
    return faces.likeliest_m(prior_m, spreads_m, least_m, most_m, 1.4 * faces.view_error_m(boxes))


def _could_be_a_car(size_m: FloatArray, seen: faces.Bounds, rows: IntArray) -> bool:
    """A fence lets rays through, a wall goes on beyond the box, and a bin is too small."""
    least_m, points = seen.least_m[rows], seen.points[rows]
    spills = (least_m[:, 0:4:2] + least_m[:, 1:4:2] > size_m[:2] + _SPILL_M).any(axis=1)
    return bool(
        (size_m > _SMALLEST_CAR_M).all()
        and (size_m < _LARGEST_VAN_M).all()
        and seen.through[rows].sum() <= _HOLLOW_SHARE * points.sum() + _STRAY_RAYS
        and spills.mean() <= _SPILL_SHARE
    )


def _joined(tracks: Sequence[IntArray]) -> IntArray:
    return np.concatenate([np.empty(0, int), *tracks])
