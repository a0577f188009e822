"""Upright boxes: rows of centre x, y, z, length, width, height and heading.

Length lies along the heading, which turns from x towards y.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from v2x_fl.common.arrays import BoolArray, FloatArray, IntArray, kernel

_MOST_PAIRS = 50_000_000  # of a box and a point, at a byte each
# Corner i is at the far end of length, width or height where bit 4, 2 or 1 of i is set.
_UNIT_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
EDGES = np.array([(i, i | bit) for i in range(8) for bit in (1, 2, 4) if not i & bit])


def wrap_angle(angle_rad: FloatArray) -> FloatArray:
    """Into [-π, π)."""
    return (angle_rad + np.pi) % (2 * np.pi) - np.pi


def corners(boxes: FloatArray) -> FloatArray:
    """(boxes, 8, 3); `EDGES` joins them."""
    along, across, up = np.moveaxis(boxes[:, None, 3:6] * _UNIT_CORNERS, -1, 0)
    cos, sin = np.cos(boxes[:, 6:]), np.sin(boxes[:, 6:])
    turned = np.stack([cos * along - sin * across, sin * along + cos * across, up], axis=-1)
    return turned + boxes[:, None, :3]


def enlarged(boxes: FloatArray, margin_m: float) -> FloatArray:
    """With every face moved out by the margin."""
    return boxes + 2 * margin_m * np.array([0, 0, 0, 1, 1, 1, 0])


def contain(boxes: FloatArray, points: FloatArray) -> BoolArray:
    """(boxes, points): which points lie in which box. Columns past x, y, z are not read."""
    xyz = np.ascontiguousarray(points[:, :3].T, dtype=np.float32)
    return _contain(np.ascontiguousarray(boxes, dtype=np.float32), xyz)


def covers_origin(boxes: FloatArray) -> BoolArray:
    """(boxes,) true where a box, seen from above, holds the origin: it is the sensor's vehicle."""
    offset_m = (boxes[:, 0] + 1j * boxes[:, 1]) * np.exp(-1j * boxes[:, 6])
    return (2 * np.abs(offset_m.real) < boxes[:, 3]) & (2 * np.abs(offset_m.imag) < boxes[:, 4])


def points_inside(boxes: FloatArray, points: FloatArray) -> Iterator[IntArray]:
    """For each box, the rising numbers of its points. Unlike `contain`, for any number of both."""
    if len(boxes) * len(points) <= _MOST_PAIRS:
        yield from map(np.flatnonzero, contain(boxes, points))
        return
    order = np.argsort(points[:, 0])
    by_x = points[order, :3]
    x_m, reach_m = by_x[:, 0].astype(float), np.hypot(boxes[:, 3], boxes[:, 4]) / 2 + 0.01
    for box, reach in zip(boxes, reach_m, strict=True):
        low, high = np.searchsorted(x_m, [box[0] - reach, box[0] + reach])
        yield np.sort(order[low:high][contain(box[None], by_x[low:high])[0]])


def count_inside(boxes: FloatArray, points: FloatArray) -> IntArray:
    """(boxes,) how many points each holds."""
    return np.fromiter(map(len, points_inside(boxes, points)), int, len(boxes))


@kernel
def _contain(boxes: FloatArray, xyz: FloatArray) -> BoolArray:
    inside = np.empty((len(boxes), xyz.shape[1]), np.bool_)
    for b in range(len(boxes)):
        x, y, z, length, width, height, heading = boxes[b]
        cos, sin = math.cos(heading), math.sin(heading)
        for p in range(xyz.shape[1]):
            dx, dy, dz = xyz[0, p] - x, xyz[1, p] - y, xyz[2, p] - z
            along, across = cos * dx + sin * dy, cos * dy - sin * dx
            inside[b, p] = (
                (abs(along + along) <= length)
                & (abs(across + across) <= width)
                & (abs(dz + dz) <= height)
            )
    return inside
