"""What one vehicle makes of its own detections over an episode: its cars, refitted and judged."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from v2x_fl.common.arrays import BoolArray, FloatArray, IntArray
from v2x_fl.cooperation.alignment import Sightings, correct
from v2x_fl.cooperation.labelling import faces
from v2x_fl.cooperation.labelling.gathering import Detect, detect_gathered
from v2x_fl.cooperation.labelling.messages import WorldBoxes
from v2x_fl.cooperation.labelling.options import Labelling
from v2x_fl.cooperation.labelling.own_frames import OwnFrames
from v2x_fl.cooperation.labelling.tracks import (
    Detected,
    centre_errors_m,
    mean_box,
    moving_tracks,
    standing_tracks,
)
from v2x_fl.geometry.pose import Pose

_POSE_STEPS = 4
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
    poses = [own.frames[k].world_from_lidar for k in episode]
    times_s = np.array([own.frames[k].time_s for k in episode])[cars.frames]
    errors_m = centre_errors_m(cars.boxes, cars.scores)

    def in_world() -> Detected:
        boxes = _moved(cars.boxes, cars.frames, poses)
        return Detected(cars.frames, times_s, boxes, errors_m)

    found, rows = in_world(), np.arange(len(cars.boxes))
    noise_m = float(np.hypot(options.pose_noise_m, 30 * np.radians(options.pose_noise_deg)))
    if own.frames[episode[0]].episode is None:
        standing, moving = list[IntArray](), list(rows[:, None])
    else:
        standing = standing_tracks(found, noise_m)
        for _ in range(_POSE_STEPS if noise_m else 0):
            poses = _corrected(own, episode, cars, found, standing, options)
            standing = standing_tracks(found := in_world(), noise_m / 2)
        noise_m /= 3
        moving = moving_tracks(found, np.setdiff1d(rows, _joined(standing)), noise_m)

    # Each view of a standing car is measured in the car's one box, and any other in its own.
    means, gathered = detect_gathered(
        found, standing, poses, lambda k: own.points(episode[k]), detect
    )
    rows, inverses = _joined(standing), [pose.inverse() for pose in poses]
    boxes = cars.boxes.copy()
    boxes[rows] = _moved(means.repeat(list(map(len, standing)), 0), cars.frames[rows], inverses)
    seen = _measured(own, episode, cars.frames, boxes)
    view_errors_m, scores = faces.view_error_m(boxes), np.empty(len(boxes))

    def score(size_m: FloatArray, track: IntArray, known: float = np.nan) -> float:
        """The mean of a track's views, by their precision."""
        mean = np.average(cars.scores[track], weights=errors_m[track] ** -2.0)
        return float(mean if np.isnan(known) else known) * _could_be_a_car(size_m, seen, track)

    sighted = np.zeros((len(standing), len(episode)), bool)
    for k, track in enumerate(standing):
        limits = seen.least_m[track], seen.most_m[track], np.hypot(view_errors_m[track], noise_m)
        faces_m = faces.likeliest_m(faces.faces_of(means[k]), _FACE_SPREAD_M, *limits)
        means[k], sighted[k, cars.frames[track]] = faces.with_faces(means[k], faces_m), True
        scores[track] = score(means[k, 3:6], track, gathered[k])
    for track in moving:
        size_m = _size_m(boxes[track], errors_m[track], seen, track)
        scores[track] = score(size_m, track)
        for row in track:
            limits = seen.least_m[row], seen.most_m[row]
            boxes[row] = faces.placed(boxes[row], size_m, limits, errors_m[row])

    firsts, rest = [track[0] for track in standing], np.sort(_joined(moving))
    least_errors_m = np.array([errors_m[track].min() for track in standing])
    return Survey(
        poses,
        WorldBoxes(means, scores[firsts], least_errors_m),
        sighted,
        Cars(cars.frames[rest], boxes[rest], scores[rest]),
    )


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


def _corrected(
    own: OwnFrames,
    episode: Sequence[int],
    cars: Cars,
    found: Detected,
    standing: Sequence[IntArray],
    options: Labelling,
) -> list[Pose]:
    """Each believed pose, moved so that its frame's cars lie on the standing cars' means."""
    poses = [own.frames[k].world_from_lidar for k in episode]
    believed, owners = _moved(cars.boxes, cars.frames, poses), np.full(len(cars.boxes), -1)
    means = np.reshape([found.mean(track) for track in standing], (-1, 7))
    for k, track in enumerate(standing):
        owners[track] = k
    for frame, pose in enumerate(poses):
        if len(rows := np.flatnonzero((cars.frames == frame) & (owners >= 0))):
            pairs = Sightings(
                np.vstack([means[owners[rows]], believed[rows]]),
                np.zeros(2 * len(rows), np.int64),
                np.concatenate([found.errors_m[rows] / 2, found.errors_m[rows]]),
                np.array([0, len(rows), 2 * len(rows)]),
                np.tile(pose.translation_m[:2], (2, 1)),
            )
            noise = options.pose_noise_m, np.radians(options.pose_noise_deg)
            x_m, y_m, turn_rad = correct(pairs, *noise).changes[1]
            change = Pose.upright(x_m, y_m, 0, turn_rad)
            place_m = pose.translation_m + change.translation_m
            poses[frame] = Pose(change.rotation @ pose.rotation, place_m)
    return poses


def _measured(
    own: OwnFrames, episode: Sequence[int], frames: IntArray, boxes: FloatArray
) -> faces.Bounds:
    parts = [faces.bounds(boxes[frames == k], own.points(i)) for k, i in enumerate(episode)]
    return faces.Bounds(*map(np.concatenate, zip(*parts, strict=True)))


def _moved(boxes: FloatArray, frames: IntArray, poses: Sequence[Pose]) -> FloatArray:
    moved = np.empty_like(boxes)
    for frame in np.unique(frames):
        moved[frames == frame] = poses[frame].apply_to_boxes(boxes[frames == frame])
    return moved


def _joined(tracks: Sequence[IntArray]) -> IntArray:
    return np.concatenate([np.empty(0, int), *tracks])
