"""Precision at difficulty `all`: the LiDAR's own view, from the full curve."""

from dataclasses import dataclass

import numpy as np

from v2x_fl.common.arrays import BoolArray, FloatArray, IntArray
from v2x_fl.evaluation.devkit import RECALL_STEPS, Curve, greedy_matches
from v2x_fl.evaluation.frames import Comparison, Pairs
from v2x_fl.evaluation.intervals import STRETCHES, by_stretch, half_width_percent


@dataclass(frozen=True)
class Matching:
    """What became of each detection. One that is neither true nor false is ignored.

    Attributes:
        scores: (detections,)
        object_of: (detections,) the row of the object that it took, or -1.
        is_true: (detections,) true positives.
        is_false: (detections,) false positives.
        objects: how many count.
    """

    scores: FloatArray
    object_of: IntArray
    is_true: BoolArray
    is_false: BoolArray
    objects: int

    def precision(self, credit: FloatArray | None = None) -> FloatArray:
        """(41,) interpolated precision: the best at a recall of at least 0, 1/40, …, 1.

        Args:
            credit: (detections,) what each true positive earns in place of 1.
        """
        true, best = self._envelope(credit)
        first = np.searchsorted(true * RECALL_STEPS, np.arange(RECALL_STEPS + 1) * self.objects)
        return np.append(best, 0)[first]

    @property
    def ap_percent(self) -> float:
        """At 40 recall points."""
        return 100 * float(self.precision()[1:].mean())

    @property
    def area_percent(self) -> float:
        """All-point AP: the whole area under the interpolated precision."""
        true, best = self._envelope(None)
        return 100 * float(best @ np.diff(true, prepend=0)) / self.objects

    def _envelope(self, credit: FloatArray | None) -> tuple[FloatArray, FloatArray]:
        """At each falling threshold: the true positives, and the best precision from there on."""
        rows = np.flatnonzero(self.is_true | self.is_false)
        order = rows[np.argsort(-self.scores[rows])]
        # No threshold parts equal scores, so they enter the curve together.
        last_of_score = np.diff(self.scores[order], append=-np.inf) < 0
        earned = self.is_true if credit is None else self.is_true * credit
        true, false, gained = (
            np.cumsum(flags[order], dtype=float)[last_of_score]
            for flags in (self.is_true, self.is_false, earned)
        )
        return true, np.maximum.accumulate((gained / (true + false))[::-1])[::-1]


class LidarCurves:
    """The precision–recall curves of difficulty `all`, for one class in one band of distance.

    A match belongs to its object's band, and a false positive to its own.

    Attributes:
        relevant: (labels,) those on which a detection of the class is no false positive.
        counts: (labels,) those that count.
        kept: (detections,) those of the class that lie in the region.
        objects: how many labels count.
    """

    def __init__(
        self, comparison: Comparison, name: str, band_m: tuple[float, float] = (0, np.inf)
    ) -> None:
        def in_band(distance_m: FloatArray) -> BoolArray:
            return (distance_m >= band_m[0]) & (distance_m < band_m[1])

        view = comparison.lidar_view
        assert view is not None
        self._comparison, self.relevant = comparison, comparison.relevant(name)
        self.counts = (
            (comparison.truth.names == name) & view.truth_counts & in_band(view.truth_distance_m)
        )
        self.kept = (comparison.detections.names == name) & view.detection_in_region
        self._may_be_false = self.kept & in_band(view.detection_distance_m)
        self.objects = int(self.counts.sum())

    def match(self, pairs: Pairs, scores: FloatArray) -> Matching:
        """By falling score, each detection takes its closest free object, a counted one first."""
        i, j, overlaps = pairs
        order = np.lexsort((-overlaps, ~self.counts[i], j, -scores[j]))
        matched = order[greedy_matches(i[order], j[order])]
        object_of, is_true = np.full(len(scores), -1), np.zeros(len(scores), bool)
        object_of[j[matched]], is_true[j[matched]] = i[matched], self.counts[i[matched]]
        is_false = self._may_be_false & (object_of < 0)
        return Matching(scores, object_of, is_true, is_false, self.objects)

    def matching(self, metric: str, min_iou: float) -> Matching:
        """Of the detections as they are, in `3d` or `bev`."""
        pairs = self._comparison.pairs(metric, min_iou, self.relevant, self.kept)
        return self.match(pairs, self._comparison.scores)

    def curve(self, metric: str, min_iou: float, by_heading: bool = False) -> Curve:
        """With `by_heading`, a true positive earns 1 − |error of its heading|/π."""
        comparison, found = self._comparison, self.matching(metric, min_iou)
        true, credit = np.flatnonzero(found.is_true), found.is_true.astype(float)
        if by_heading:
            turn_rad = comparison.heading_errors_rad(found.object_of[true], true)
            credit[true] = 1 - np.abs(turn_rad) / np.pi
        # Precision can peak only at the score of a true positive.
        rising = np.unique(found.scores[true])
        level = len(rising) - np.searchsorted(rising, found.scores, "right")
        cells, size = level * STRETCHES + comparison.detection_stretches, len(rising) * STRETCHES
        tallies = (
            np.bincount(cells, weights, size)[:size].reshape(-1, STRETCHES).cumsum(axis=0)
            for weights in (found.is_true, found.is_false, credit)
        )
        objects = by_stretch(comparison.truth_stretches[self.counts])
        return Curve(found.precision(credit), half_width_percent(objects, *tallies))
