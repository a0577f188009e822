"""One box for each object, from every member's sightings of it."""

import math

import numpy as np

from v2x_fl.common.arrays import FloatArray, IntArray, kernel
from v2x_fl.cooperation.alignment import Corrections, Sightings, between_axes
from v2x_fl.geometry.boxes import wrap_angle
from v2x_fl.geometry.overlap import suppress

_SAME_IOU = 0.1  # two objects never overlap by more
_AGREEMENT = 0.5  # of a further sighting's score, as the chance that it proves the object


def merged(
    sightings: Sightings, corrections: Corrections, scores: FloatArray, drifts_m: FloatArray
) -> tuple[FloatArray, IntArray, FloatArray]:
    """Boxes, classes and scores, the best first.

    Args:
        drifts_m: (n,) the standard deviation that a delay has added along each heading.
    """
    boxes, classes, errors_m, starts, places_m = sightings
    boxes, variances, worth = boxes.copy(), np.empty(len(boxes)), scores.copy()
    _apply(boxes, variances, worth, errors_m, starts, places_m, *corrections, drifts_m)
    order = np.argsort(-worth, kind="stable")
    boxes, rows, scores = _merged(boxes, variances, worth, classes, errors_m, starts, order)
    order = np.argsort(-scores, kind="stable")
    kept = order[suppress(boxes[order], _SAME_IOU)]
    boxes[:, 6] = wrap_angle(boxes[:, 6])
    return boxes[kept], classes[rows[kept]], scores[kept]


@kernel
def _apply(
    boxes: FloatArray,
    variances: FloatArray,
    worth: FloatArray,
    errors_m: FloatArray,
    starts: IntArray,
    places_m: FloatArray,
    changes: FloatArray,
    covariances: FloatArray,
    drifts_m: FloatArray,
) -> None:
    """Move the boxes by the corrections, and lower their worth by what stays unsure."""
    for m in range(len(places_m)):
        cos, sin, p = math.cos(changes[m, 2]), math.sin(changes[m, 2]), covariances[m]
        for i in range(starts[m], starts[m + 1]):
            x, y = boxes[i, 0] - places_m[m, 0], boxes[i, 1] - places_m[m, 1]
            x, y = cos * x - sin * y, sin * x + cos * y
            boxes[i, 0] = places_m[m, 0] + changes[m, 0] + x
            boxes[i, 1] = places_m[m, 1] + changes[m, 1] + y
            boxes[i, 6] += changes[m, 2]
            along = _variance(p, x, y, boxes[i, 6]) + drifts_m[i] ** 2
            across = _variance(p, x, y, boxes[i, 6] + math.pi / 2) + (drifts_m[i] / 4) ** 2
            variances[i] = errors_m[i] ** 2 + (along + across) / 2
            worth[i] *= _expected_iou(along**0.5 / boxes[i, 3], across**0.5 / boxes[i, 4])


@kernel
def _merged(
    boxes: FloatArray,
    variances: FloatArray,
    worth: FloatArray,
    classes: IntArray,
    errors_m: FloatArray,
    starts: IntArray,
    order: IntArray,
) -> tuple[FloatArray, IntArray, FloatArray]:
    """Each best remaining box takes each other member's nearest, and they are averaged."""
    fused, rows, totals = (
        np.zeros(boxes.shape),
        np.empty(len(boxes), np.int64),
        np.empty(len(boxes)),
    )
    is_used, count, weights = np.zeros(len(boxes), np.bool_), 0, np.empty(7)
    for i in order:
        if is_used[i]:
            continue
        weights[:], doubt = 0.0, 1 - worth[i]
        for m in range(len(starts) - 1):
            is_own = starts[m] <= i < starts[m + 1]
            j = i if is_own else _nearest(boxes, classes, is_used, i, starts[m], starts[m + 1])
            if j < 0:
                continue
            is_used[j] = True
            doubt *= 1.0 if is_own else 1 - _AGREEMENT * worth[j]
            for field in range(7):
                # A wrong pose moves a box, and leaves its height and size.
                weight = 1 / (errors_m[j] ** 2 if 2 <= field < 6 else variances[j])
                change = boxes[j, field] - boxes[i, field]
                if field == 6:
                    change = between_axes(change)
                weights[field] += weight
                fused[count, field] += weight * change
        for field in range(7):
            fused[count, field] = boxes[i, field] + fused[count, field] / weights[field]
        rows[count], totals[count] = i, 1 - doubt
        count += 1
    return fused[:count], rows[:count], totals[:count]


@kernel
def _nearest(
    boxes: FloatArray, classes: IntArray, is_used: np.ndarray, i: int, first: int, end: int
) -> int:
    """The free row of this range whose centre lies deepest within box i, or −1."""
    cos, sin, nearest, least = math.cos(boxes[i, 6]), math.sin(boxes[i, 6]), -1, 0.5**2
    for j in range(first, end):
        x, y = boxes[j, 0] - boxes[i, 0], boxes[j, 1] - boxes[i, 1]
        depth = ((cos * x + sin * y) / boxes[i, 3]) ** 2 + ((cos * y - sin * x) / boxes[i, 4]) ** 2
        if depth < least and classes[j] == classes[i] and not is_used[j]:
            nearest, least = j, depth
    return nearest


@kernel
def _variance(p: FloatArray, x: float, y: float, bearing_rad: float) -> float:
    """Of the point (x, y) along a bearing, under a pose's covariance P: uᵀ J P Jᵀ u."""
    cos, sin = math.cos(bearing_rad), math.sin(bearing_rad)
    lever = sin * x - cos * y
    shift = cos * cos * p[0, 0] + 2 * cos * sin * p[0, 1] + sin * sin * p[1, 1]
    return max(shift + 2 * lever * (cos * p[0, 2] + sin * p[1, 2]) + lever * lever * p[2, 2], 0.0)


@kernel
def _expected_iou(along: float, across: float) -> float:
    """Roughly, of a box with itself after shifts of these standard deviations, in its own sides."""
    shared = math.exp(-0.8 * (along + across))  # a normal shift's mean size is 0.8 σ
    return shared / (2 - shared)
