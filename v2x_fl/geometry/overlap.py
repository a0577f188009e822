"""Overlap of rotated boxes, and non-maximum suppression."""

import math

import numpy as np

from v2x_fl.common.arrays import FloatArray, IntArray, kernel
from v2x_fl.geometry.boxes import wrap_angle


def iou(first: FloatArray, second: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Bird's-eye and 3D intersection over union, each (first, second)."""
    shape = len(first), len(second)
    bev, full = paired_iou(first, second, *np.indices(shape).reshape(2, -1))
    return bev.reshape(shape), full.reshape(shape)


def paired_iou(
    first: FloatArray, second: FloatArray, i: IntArray, j: IntArray
) -> tuple[FloatArray, FloatArray]:
    """The same for the pairs first[i[p]] and second[j[p]]."""
    boxes = np.ascontiguousarray(first, float), np.ascontiguousarray(second, float)
    return _iou(*boxes, np.ascontiguousarray(i), np.ascontiguousarray(j))


def suppress(boxes: FloatArray, max_iou: float, most: int | None = None) -> IntArray:
    """The first boxes that no earlier kept one overlaps, from above, by more than `max_iou`."""
    return _survivors(np.ascontiguousarray(boxes, float), float(max_iou), most or len(boxes))


def vote(kept: FloatArray, boxes: FloatArray, weights: FloatArray, min_iou: float) -> FloatArray:
    """Move each kept box to the mean of those that overlap it, by weights of (kept, boxes)."""
    i, j = np.nonzero(iou(kept, boxes)[0] > min_iou)
    change = boxes[j] - kept[i]
    change[:, 6] = wrap_angle(2 * change[:, 6]) / 2  # a box that faces backwards lies the same way
    total = np.zeros_like(kept)
    np.add.at(total, i, weights[i, j, None] * change)
    moved = kept + total / np.maximum(np.bincount(i, weights[i, j], len(kept)), 1e-300)[:, None]
    return np.column_stack([moved[:, :6], wrap_angle(moved[:, 6])])


@kernel
def _iou(
    first: FloatArray, second: FloatArray, i: IntArray, j: IntArray
) -> tuple[FloatArray, FloatArray]:
    bev, full = np.zeros(len(i)), np.zeros(len(i))
    scratch = np.empty((2, 16, 2))
    for p in range(len(i)):
        if not _near(first, i[p], second, j[p]):
            continue
        a, b = first[i[p]], second[j[p]]
        area = _shared_area(a, b, scratch)
        if area > 0:
            bev[p] = area / (a[3] * a[4] + b[3] * b[4] - area)
            top = min(a[2] + a[5] / 2, b[2] + b[5] / 2)
            volume = area * max(top - max(a[2] - a[5] / 2, b[2] - b[5] / 2), 0.0)
            full[p] = volume / (a[3] * a[4] * a[5] + b[3] * b[4] * b[5] - volume)
    return bev, full


@kernel
def _survivors(boxes: FloatArray, max_iou: float, most: int) -> IntArray:
    kept, count = np.empty(most, np.int64), 0
    scratch = np.empty((2, 16, 2))
    for j in range(len(boxes)):
        if count == most:
            break
        for i in kept[:count]:
            if _near(boxes, i, boxes, j):
                a, b = boxes[i], boxes[j]
                area = _shared_area(a, b, scratch)
                if area > max_iou * (a[3] * a[4] + b[3] * b[4] - area):
                    break
        else:
            kept[count] = j
            count += 1
    return kept[:count]


@kernel
def _near(a: FloatArray, i: int, b: FloatArray, j: int) -> bool:
    """False only where the boxes' circumcircles are apart."""
    reach = a[i, 3] ** 2 + a[i, 4] ** 2 + b[j, 3] ** 2 + b[j, 4] ** 2
    return 2 * ((a[i, 0] - b[j, 0]) ** 2 + (a[i, 1] - b[j, 1]) ** 2) <= reach


@kernel
def _shared_area(a: FloatArray, b: FloatArray, scratch: FloatArray) -> float:
    """Clip b's outline by the four sides of a (Sutherland and Hodgman), in a's frame.

    No two edges are ever intersected, so equal and touching boxes need no special case.
    """
    dx, dy = b[0] - a[0], b[1] - a[1]
    if min(a[3], a[4], b[3], b[4]) <= 0:
        return 0.0
    cos, sin = math.cos(a[6]), math.sin(a[6])
    x, y = cos * dx + sin * dy, cos * dy - sin * dx
    cos, sin = math.cos(b[6] - a[6]), math.sin(b[6] - a[6])
    outline, clipped = scratch[0], scratch[1]
    for i in range(4):
        along = b[3] / 2 if i < 2 else -b[3] / 2
        across = b[4] / 2 if i in (1, 2) else -b[4] / 2
        outline[i, 0] = x + cos * along - sin * across
        outline[i, 1] = y + sin * along + cos * across
    count = 4
    for side in range(4):
        axis, sign = side % 2, 1.0 if side < 2 else -1.0
        kept = 0
        for i in range(count):
            j = (i + 1) % count
            depth_i = a[3 + axis] / 2 - sign * outline[i, axis]
            depth_j = a[3 + axis] / 2 - sign * outline[j, axis]
            if depth_i >= 0:
                clipped[kept, 0], clipped[kept, 1] = outline[i, 0], outline[i, 1]
                kept += 1
            if (depth_i >= 0) != (depth_j >= 0):
                share = depth_i / (depth_i - depth_j)
                for c in range(2):
                    clipped[kept, c] = outline[i, c] + share * (outline[j, c] - outline[i, c])
                kept += 1
        outline, clipped, count = clipped, outline, kept
    twice_area = 0.0
    for i in range(count):
        j = (i + 1) % count
        twice_area += outline[i, 0] * outline[j, 1] - outline[j, 0] * outline[i, 1]
    return abs(twice_area) / 2
