"""Which of one vehicle's detections, over an episode, are of the same car."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from v2x_fl.common.arrays import BoolArray, FloatArray, IntArray
from v2x_fl.geometry.boxes import wrap_angle

FEWEST_VIEWS = 3  # of a track that is trusted to be of one car
_SAME_PLACE_M = (1.3, 0.8)  # along and across a standing car
_STANDING_GAP_S, _MOVING_GAP_S = 4.1, 2.1  # for which a track outlasts a miss
_SHORTEST_STAND_S, _MOST_DRIFT_M = 0.9, 0.8
_TOP_SPEED_MPS, _ACCELERATION_MPS2, _TURN_RADPS = 25.0, 1.5, 0.15
_SIZE_ERROR_M = (0.35, 0.12, 0.1)
_MOMENT_S = 0.51  # before and after a frame, over which a speed is measured
_GATE = 14.0  # of a sum of squared standard deviations


class Detected(NamedTuple):
    """A vehicle's n detections of cars in an episode, frame after frame.

    Attributes:
        frames: (n,) each one's place in the episode.
        times_s: (n,)
        boxes: (n, 7) in the world's frame.
        scores: (n,)
        errors_m: (n,) the standard deviation of each centre.
    """

    frames: IntArray
    times_s: FloatArray
    boxes: FloatArray
    scores: FloatArray
    errors_m: FloatArray

    def score(self, rows: IntArray) -> float:
        """The mean of these, in which the most exact views count most."""
        return float(np.average(self.scores[rows], weights=self.errors_m[rows] ** -2.0))

    def mean(self, rows: IntArray) -> FloatArray:
        """(7,) of these boxes."""
        return mean_box(self.boxes[rows], self.errors_m[rows])

    def means(self, tracks: Sequence[IntArray]) -> FloatArray:
        """(tracks, 7) of each track's boxes."""
        return np.reshape([self.mean(rows) for rows in tracks], (-1, 7))


def centre_errors_m(boxes_lidar: FloatArray, scores: FloatArray) -> FloatArray:
    """(n,) how far off detections typically are. Near and confident ones are the best."""
    return 0.05 + 0.003 * np.hypot(boxes_lidar[:, 0], boxes_lidar[:, 1]) + 0.4 * (1 - scores)


def mean_box(boxes: FloatArray, errors_m: FloatArray) -> FloatArray:
    """(7,) weighted by 1/error². It faces the way that most of the weight does."""
    weights, best = errors_m**-2.0, boxes[np.argmin(errors_m)]
    changes = boxes - best
    is_reversed = weights @ np.cos(changes[:, 6]) < 0
    changes[:, 6] = (
        wrap_angle(2 * changes[:, 6]) / 2
    )  # a box that faces backwards lies the same way
    mean = best + weights @ changes / weights.sum()
    mean[6] = wrap_angle(mean[6] + np.pi * is_reversed)
    return mean


def in_motion(found: Detected, noise_m: float) -> BoolArray:
    """(n,) which cars are seen to move, where frames follow each other within half a second.

    At such a rate, cars that pass one place in turn would otherwise look like one that stands.
    """
    is_moving = np.zeros(len(found.boxes), bool)
    if (np.diff(np.unique(found.times_s)) > _MOMENT_S).all():
        return is_moving
    for rows in moving_tracks(found, np.arange(len(found.boxes)), noise_m):
        times_s = found.times_s[rows]
        first = rows[np.searchsorted(times_s, times_s - _MOMENT_S)]
        last = rows[np.searchsorted(times_s, times_s + _MOMENT_S, "right") - 1]
        errors_m = np.hypot(np.hypot(found.errors_m[first], found.errors_m[last]), 1.5 * noise_m)
        is_moving[rows] = (
            np.hypot(*(found.boxes[last] - found.boxes[first])[:, :2].T) > 2 * errors_m
        )
    return is_moving


def standing_tracks(found: Detected, among: IntArray, noise_m: float) -> list[IntArray]:
    """Of these rows, those of each car that stays in one place, under this much pose noise."""
    tracks, reach_m = list[list[int]](), np.add(_SAME_PLACE_M, 2.5 * noise_m)
    means, last_s = np.empty_like(found.boxes), np.full(len(found.boxes), -np.inf)
    for rows in _by_frame(found, among):
        now_s = found.times_s[rows[0]]
        open_ = np.flatnonzero(last_s[: len(tracks)] > now_s - _STANDING_GAP_S)
        offsets_m = _offsets_m(means[open_], found.boxes[rows])
        costs = (offsets_m.real / reach_m[0]) ** 2 + (offsets_m.imag / reach_m[1]) ** 2
        for k, row in _assigned(costs, 1.0, open_, rows, len(tracks)):
            tracks += [[]] * (k == len(tracks))
            tracks[k] = [*tracks[k], row]
            means[k], last_s[k] = found.mean(np.array(tracks[k])), now_s
    return [rows for rows in map(np.array, tracks) if _stands(found, rows, noise_m)]


def moving_tracks(found: Detected, rows: IntArray, noise_m: float) -> list[IntArray]:
    """These rows in tracks, each of a car that drives on along its heading. Some have one row."""
    tracks = list[list[int]]()
    last, speeds_mps = np.zeros(len(rows), int), np.full(len(rows), np.nan)
    for now in _by_frame(found, rows):
        ages_s = found.times_s[now[0]] - found.times_s[last[: len(tracks)]]
        open_ = np.flatnonzero(ages_s < _MOVING_GAP_S)
        before, after, age_s = found.boxes[last[open_]], found.boxes[now], ages_s[open_, None]
        turn_rad = wrap_angle(2 * (after[:, 6] - before[:, 6:])) / 2
        # On an arc, the chord lies half way between the two headings.
        moves_m = _offsets_m(before, after) * np.exp(-0.5j * turn_rad)
        error_m = np.hypot(found.errors_m[last[open_], None], found.errors_m[now]) + 1.5 * noise_m
        expected_m, went_m = speeds_mps[open_, None] * age_s, np.abs(moves_m)
        along = (went_m - expected_m) / (error_m + _ACCELERATION_MPS2 * age_s**2)
        unknown = 4 + _GATE * (went_m > _TOP_SPEED_MPS * age_s + error_m)
        costs = (
            np.where(np.isnan(along), unknown, along**2)
            + (moves_m.imag / (error_m + 0.03 * went_m)) ** 2
            + np.minimum((turn_rad / (0.05 + _TURN_RADPS * age_s)) ** 2, 6)
            + (((after[:, 3:6] - before[:, None, 3:6]) / _SIZE_ERROR_M) ** 2).sum(axis=2) / 2
        )
        for k, row in _assigned(costs, _GATE, open_, now, len(tracks)):
            if k < len(tracks):
                speeds_mps[k] = np.hypot(*(found.boxes[row] - found.boxes[last[k]])[:2]) / ages_s[k]
            tracks += [[]] * (k == len(tracks))
            tracks[k], last[k] = [*tracks[k], row], row
    # Two boxes in line are too often two cars.
    return [
        part
        for own in map(np.array, tracks)
        for part in ([own] if len(own) >= FEWEST_VIEWS else own[:, None])
    ]


def _stands(found: Detected, rows: IntArray, noise_m: float) -> bool:
    times_s = found.times_s[rows] - found.times_s[rows[0]]
    if len(rows) < FEWEST_VIEWS or times_s[-1] < _SHORTEST_STAND_S:
        return False
    along_m = _offsets_m(found.mean(rows)[None], found.boxes[rows])[0].real
    weights = 1 / np.hypot(found.errors_m[rows], noise_m)
    (speed_mps, _), covariance = np.polyfit(times_s, along_m, 1, w=weights, cov="unscaled")
    return bool((abs(speed_mps) - covariance[0, 0] ** 0.5) * times_s[-1] < _MOST_DRIFT_M)


def _by_frame(found: Detected, rows: IntArray) -> list[IntArray]:
    return np.split(rows, np.flatnonzero(np.diff(found.frames[rows])) + 1) if len(rows) else []


def _offsets_m(boxes: FloatArray, others: FloatArray) -> np.ndarray:
    """(boxes, others) each other centre in each box's frame, as x + iy."""
    apart_m = others[:, 0] - boxes[:, :1] + 1j * (others[:, 1] - boxes[:, 1:2])
    return apart_m * np.exp(-1j * boxes[:, 6:])


def _assigned(
    costs: FloatArray, gate: float, tracks: IntArray, rows: IntArray, count: int
) -> list[tuple[int, int]]:
    """Each row with its track's number. A row that suits none gets a new one, from `count` on."""
    i, j = linear_sum_assignment(np.minimum(costs, gate))
    i, j = i[costs[i, j] < gate], j[costs[i, j] < gate]
    pairs = zip(tracks[i].tolist(), rows[j].tolist(), strict=True)
    return [*pairs, *enumerate(np.delete(rows, j).tolist(), start=count)]
