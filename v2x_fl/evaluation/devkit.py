"""Precision at easy, moderate and hard, by the rules of the KITTI devkit."""

from typing import NamedTuple

import numpy as np

from v2x_fl.common.arrays import BoolArray, FloatArray, IntArray, kernel
from v2x_fl.evaluation.frames import Comparison, Pairs
from v2x_fl.evaluation.intervals import STRETCHES, by_stretch, half_width_percent

# Image height above (px), occlusion at most, truncation at most.
DIFFICULTIES = {"easy": (40, 0, 0.15), "moderate": (25, 1, 0.30), "hard": (25, 2, 0.50)}
RECALL_STEPS = 40


class Curve(NamedTuple):
    """Precision at recalls 0, 1/40, …, 1, and half of the 95% interval of its mean, in percent."""

    precision: FloatArray
    half_width_percent: float | None


class DevkitCurves:
    """The KITTI devkit's precision–recall curves, for one class at one difficulty.

    A match with an object or a detection that does not count is neither true nor false.

    Attributes:
        objects: how many labels count.
    """

    def __init__(self, comparison: Comparison, name: str, difficulty: str) -> None:
        min_height_px, max_occluded, max_truncated = DIFFICULTIES[difficulty]
        self._comparison, truth, detections = comparison, comparison.truth, comparison.detections
        self._relevant = comparison.relevant(name)
        self._object_counts = (
            (truth.names == name)
            & (truth.image_boxes_px[:, 3] - truth.image_boxes_px[:, 1] > min_height_px)
            & (truth.occluded <= max_occluded)
            & (truth.truncated <= max_truncated)
        )
        # A low detection is ignored whatever its class, and so can take an object from another.
        self._too_low = (
            np.abs(detections.image_boxes_px[:, 3] - detections.image_boxes_px[:, 1])
            < min_height_px
        )
        self._detection_counts = (detections.names == name) & ~self._too_low
        self.objects = int(self._object_counts.sum())

    def curves(self, metric: str, min_iou: float) -> tuple[Curve, Curve]:
        """Precision and orientation similarity at recalls 0, 1/40, …, 1. Unreached ones are 0."""
        comparison, scores = self._comparison, self._comparison.scores
        # Pass one: each object, in file order, takes its highest-scoring detection.
        pairs = comparison.pairs(
            metric, min_iou, self._relevant, self._detection_counts | self._too_low
        )
        i, j = _by_priority(pairs, scores[pairs.detections])
        true = greedy_matches(i, j) & self._object_counts[i] & self._detection_counts[j]
        thresholds = _thresholds(scores[j[true]], self.objects)

        # Pass two: at each threshold, each takes its closest. The devkit lets it fall back on an
        # ignored detection, which changes neither the true nor the false positives.
        pairs = comparison.pairs(metric, min_iou, self._relevant, self._detection_counts)
        i, j = _by_priority(pairs, pairs.overlaps)
        may_be_false = self._detection_counts & ~(
            (comparison.dont_care_share > min_iou) & (metric == "2d")
        )
        turn_rad = comparison.truth.alpha_rad[i] - comparison.detections.alpha_rad[j]
        credit = self._object_counts[i] * np.array([np.ones(len(i)), (1 + np.cos(turn_rad)) / 2])
        stretches, pair_scores = comparison.detection_stretches, scores[j]
        alarm_scores, alarm_stretches = scores[may_be_false], stretches[may_be_false]
        # For each threshold and stretch: true positives, their orientation's credit, false ones.
        tallies = np.zeros((3, len(thresholds), STRETCHES))
        for slot, threshold in enumerate(thresholds):
            above = np.flatnonzero(pair_scores >= threshold)
            matched = above[greedy_matches(i[above], j[above])]
            sums = (*credit[:, matched], may_be_false[j[matched]])
            tallies[:, slot] = [by_stretch(stretches[j[matched]], weights) for weights in sums]
            tallies[2, slot] = (
                by_stretch(alarm_stretches[alarm_scores >= threshold]) - tallies[2, slot]
            )
        found, _, false = totals = tallies.sum(axis=2)
        curves = np.zeros((2, RECALL_STEPS + 1))
        curves[:, : len(thresholds)] = totals[:2] / np.maximum(found + false, 1)
        best = np.maximum.accumulate(curves[:, ::-1], axis=1)[:, ::-1]
        objects = by_stretch(comparison.truth_stretches[self._object_counts])
        precision, orientation = (
            Curve(best[k], half_width_percent(objects, tallies[0], tallies[2], tallies[k]))
            for k in (0, 1)
        )
        return precision, orientation


def _by_priority(pairs: Pairs, priority: FloatArray) -> tuple[IntArray, IntArray]:
    """Sort pairs by object, then by falling priority, then in file order."""
    order = np.lexsort((-priority, pairs.objects))
    return pairs.objects[order], pairs.detections[order]


def _thresholds(scores: FloatArray, objects: int) -> list[float]:
    """The scores nearest to recalls 0, 1/40, …, each used at most once."""
    thresholds, wanted = [], 0.0
    for rank, score in enumerate(np.sort(scores)[::-1].tolist(), start=1):
        next_is_nearer = (rank + 1) / objects - wanted < wanted - rank / objects
        if rank == len(scores) or not next_is_nearer:
            thresholds.append(score)
            wanted += 1 / RECALL_STEPS
    return thresholds[: RECALL_STEPS + 1]


@kernel
def greedy_matches(objects: IntArray, detections: IntArray) -> BoolArray:
    """A mask of the pairs taken, in order, while their object and detection are both free."""
    matched, rows = np.zeros(len(objects), np.bool_), 0
    for p in range(len(objects)):
        rows = max(rows, objects[p] + 1, detections[p] + 1)
    taken = np.zeros((2, rows), np.bool_)
    for p in range(len(objects)):
        if not (taken[0, objects[p]] or taken[1, detections[p]]):
            matched[p] = taken[0, objects[p]] = taken[1, detections[p]] = True
    return matched
