"""Precision at easy, moderate and hard, by the rules of the KITTI devkit."""

from collections.abc import Sequence

import numpy as np

from v2x_fl.arrays import BoolArray, FloatArray, IntArray, kernel
from v2x_fl.evaluation.frames import COUNTED, IGNORED, IRRELEVANT, ScoredFrame
from v2x_fl.kitti.labels import LOOKALIKES

# Image height above (px), occlusion at most, truncation at most.
DIFFICULTIES = {"easy": (40, 0, 0.15), "moderate": (25, 1, 0.30), "hard": (25, 2, 0.50)}
RECALL_STEPS = 40


class DevkitCurves:
    """One class at one difficulty."""

    def __init__(self, frames: Sequence[ScoredFrame], name: str, difficulty: str) -> None:
        self._frames = [(frame, *_states(frame, name, difficulty)) for frame in frames]
        self.objects = sum(int((truth == COUNTED).sum()) for _, truth, _ in self._frames)

    def curves(self, metric: str, min_iou: float) -> tuple[FloatArray, FloatArray]:
        """Precision and orientation similarity in the 41 slots. Unreached slots stay 0."""
        found = [
            _true_positive_scores(frame.overlaps[metric], min_iou, truth, detected, frame.scores)
            for frame, truth, detected in self._frames
        ]
        thresholds = _thresholds(np.concatenate(found), self.objects)
        totals = np.zeros((3, RECALL_STEPS + 1))
        for frame, truth, detected in self._frames:
            forgiven = (frame.dont_care_share > min_iou) & (metric == "2d")
            turn_rad = frame.truth.alpha_rad[:, None] - frame.detections.alpha_rad
            above = frame.scores >= thresholds[:, None]
            _count(
                frame.overlaps[metric], min_iou, truth, detected, above, forgiven, turn_rad, totals
            )
        true, false, similarity = totals
        curves = np.array([true, similarity]) / np.maximum(true + false, 1)
        precision, orientation = np.maximum.accumulate(curves[:, ::-1], axis=1)[:, ::-1]
        return precision, orientation


def _states(frame: ScoredFrame, name: str, difficulty: str) -> tuple[IntArray, IntArray]:
    min_height_px, max_occluded, max_truncated = DIFFICULTIES[difficulty]
    truth, detections = frame.truth, frame.detections
    truth_states = np.full(len(truth.names), IRRELEVANT)
    truth_states[(truth.names == name) | (truth.names == LOOKALIKES.get(name, name))] = IGNORED
    truth_states[
        (truth.names == name)
        & (truth.image_boxes_px[:, 3] - truth.image_boxes_px[:, 1] > min_height_px)
        & (truth.occluded <= max_occluded)
        & (truth.truncated <= max_truncated)
    ] = COUNTED
    detection_states = np.where(detections.names == name, COUNTED, IRRELEVANT)
    height_px = np.abs(detections.image_boxes_px[:, 3] - detections.image_boxes_px[:, 1])
    detection_states[height_px < min_height_px] = IGNORED  # whatever the class
    return truth_states, detection_states


def _thresholds(scores: FloatArray, objects: int) -> FloatArray:
    """The scores nearest to recalls 0, 1/40, …, each used at most once."""
    thresholds, wanted = [], 0.0
    for rank, score in enumerate(np.sort(scores)[::-1], start=1):
        next_is_nearer = (rank + 1) / objects - wanted < wanted - rank / objects
        if rank == len(scores) or not next_is_nearer:
            thresholds.append(score)
            wanted += 1 / RECALL_STEPS
    return np.array(thresholds[: RECALL_STEPS + 1])


@kernel
def _true_positive_scores(
    overlap: FloatArray, min_iou: float, truth: IntArray, detected: IntArray, scores: FloatArray
) -> FloatArray:
    """Pass one: each object, in file order, takes its highest-scoring detection."""
    free = detected != IRRELEVANT
    true = np.zeros(len(detected), np.bool_)
    for i in range(len(truth)):
        if truth[i] == IRRELEVANT:
            continue
        best = -1
        for j in range(len(detected)):
            if free[j] and overlap[i, j] > min_iou and (best < 0 or scores[j] > scores[best]):
                best = j
        if best >= 0:
            free[best] = False
            true[best] = truth[i] == COUNTED and detected[best] == COUNTED
    return scores[true]


@kernel
def _count(
    overlap: FloatArray,
    min_iou: float,
    truth: IntArray,
    detected: IntArray,
    above: BoolArray,
    forgiven: BoolArray,
    turn_rad: FloatArray,
    totals: FloatArray,
) -> None:
    """Pass two: at each threshold, each object takes its closest detection.

    Adds true positives, false positives and orientation similarity to the rows of `totals`.
    The devkit lets an object fall back on an ignored detection, which changes none of the three.
    """
    free = np.empty(len(detected), np.bool_)
    for slot in range(len(above)):
        for j in range(len(detected)):
            free[j] = above[slot, j] and detected[j] == COUNTED
        for i in range(len(truth)):
            if truth[i] == IRRELEVANT:
                continue
            best, best_overlap = -1, min_iou
            for j in range(len(detected)):
                if free[j] and overlap[i, j] > best_overlap:
                    best, best_overlap = j, overlap[i, j]
            if best >= 0:
                free[best] = False
                if truth[i] == COUNTED:
                    totals[0, slot] += 1
                    totals[2, slot] += (1 + np.cos(turn_rad[i, best])) / 2
        for j in range(len(detected)):
            totals[1, slot] += free[j] and not forgiven[j]
