"""Precision at difficulty `all`: the LiDAR's own view, from the full curve."""

from collections.abc import Sequence

import numpy as np

from v2x_fl.arrays import BoolArray, FloatArray, IntArray, kernel
from v2x_fl.evaluation.devkit import RECALL_STEPS
from v2x_fl.evaluation.frames import ScoredFrame
from v2x_fl.kitti.labels import LOOKALIKES


class LidarCurves:
    """One class, in one band of distances.

    A match belongs to its object's band, and a false alarm to its own.
    """

    def __init__(
        self, frames: Sequence[ScoredFrame], name: str, band_m: tuple[float, float] = (0, np.inf)
    ) -> None:
        def in_band(distance_m: FloatArray) -> BoolArray:
            return (distance_m >= band_m[0]) & (distance_m < band_m[1])

        blamed = []
        self._frames = []
        self.objects = 0
        for frame in frames:
            view, names = frame.lidar_view, frame.truth.names
            assert view is not None
            counted = (names == name) & view.truth_counts & in_band(view.truth_distance_m)
            relevant = (names == name) | (names == LOOKALIKES.get(name, name))
            kept = np.flatnonzero((frame.detections.names == name) & view.detection_in_region)
            order = kept[np.argsort(-frame.scores[kept], kind="stable")]
            self._frames.append((frame, counted, relevant, order))
            self.objects += int(counted.sum())
            blamed.append(in_band(view.detection_distance_m[order]))
        self._blamed = np.concatenate(blamed)

    def precision(self, metric: str, min_iou: float) -> FloatArray:
        """The best precision at a recall of 0, 1/40, …, 1 or more."""
        outcomes = np.concatenate(
            [
                _match(frame.overlaps[metric], min_iou, counted, relevant, order)
                for frame, counted, relevant, order in self._frames
            ]
        )
        scores = np.concatenate([frame.scores[order] for frame, _, _, order in self._frames])
        order = np.argsort(-scores)
        # No threshold parts equal scores, so they enter the curve together.
        last_of_score = np.diff(scores[order], append=-np.inf) < 0
        true = np.cumsum(outcomes[order] > 0)[last_of_score]
        false = np.cumsum((outcomes[order] < 0) & self._blamed[order])[last_of_score]
        reached = true * RECALL_STEPS >= np.arange(RECALL_STEPS + 1)[:, None] * self.objects
        return (reached * true / np.maximum(true + false, 1)).max(axis=1, initial=0)


@kernel
def _match(
    overlap: FloatArray, min_iou: float, counted: BoolArray, relevant: BoolArray, order: IntArray
) -> IntArray:
    """By falling score, each detection takes the closest free object, a counted one if it can.

    Returns 1 for a true positive, -1 for a false one and 0 for a match with an ignored object.
    """
    outcomes = np.full(len(order), -1)
    free = relevant.copy()
    for rank in range(len(order)):
        best, best_merit = -1, 0.0
        for i in range(len(free)):
            merit = overlap[i, order[rank]] + counted[i]
            if free[i] and overlap[i, order[rank]] > min_iou and merit > best_merit:
                best, best_merit = i, merit
        if best >= 0:
            free[best] = False
            outcomes[rank] = counted[best]
    return outcomes
