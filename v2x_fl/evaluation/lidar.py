"""Precision at difficulty `all`: the LiDAR's own view, from the full curve."""

import numpy as np

from v2x_fl.common.arrays import BoolArray, FloatArray
from v2x_fl.evaluation.devkit import RECALL_STEPS, greedy_matches
from v2x_fl.evaluation.frames import Comparison


class LidarCurves:
    """The precision–recall curves of difficulty `all`, for one class in one band of distance.

    A match belongs to its object's band, and a false positive to its own.

    Attributes:
        objects: how many labels count.
    """

    def __init__(
        self, comparison: Comparison, name: str, band_m: tuple[float, float] = (0, np.inf)
    ) -> None:
        def in_band(distance_m: FloatArray) -> BoolArray:
            return (distance_m >= band_m[0]) & (distance_m < band_m[1])

        view = comparison.lidar_view
        assert view is not None
        self._comparison, self._relevant = comparison, comparison.relevant(name)
        self._counts = (
            (comparison.truth.names == name) & view.truth_counts & in_band(view.truth_distance_m)
        )
        self._kept = (comparison.detections.names == name) & view.detection_in_region
        self._may_be_false = self._kept & in_band(view.detection_distance_m)
        self.objects = int(self._counts.sum())

    def precision(self, metric: str, min_iou: float) -> FloatArray:
        """(41,) interpolated precision: the best at a recall of at least 0, 1/40, …, 1."""
        scores = self._comparison.scores
        # By falling score, each detection takes the closest free object, a counted one if it can.
        i, j, overlaps = self._comparison.pairs(metric, min_iou, self._relevant, self._kept)
        order = np.lexsort((-overlaps, ~self._counts[i], j, -scores[j]))
        matched = order[greedy_matches(i[order], j[order])]
        is_true, is_false = np.zeros(len(scores), bool), self._may_be_false.copy()
        is_true[j[matched]], is_false[j[matched]] = self._counts[i[matched]], False

        order = np.argsort(-scores)
        # No threshold parts equal scores, so they enter the curve together.
        last_of_score = np.diff(scores[order], append=-np.inf) < 0
        true, false = (np.cumsum(flags[order])[last_of_score] for flags in (is_true, is_false))
        reached = true * RECALL_STEPS >= np.arange(RECALL_STEPS + 1)[:, None] * self.objects
        return (reached * true / np.maximum(true + false, 1)).max(axis=1, initial=0)
