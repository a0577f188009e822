"""Where a box's faces lie, by a scan alone.

An object reaches at least as far as its points do, and no further than where a ray has passed.
Faces are numbered front, back, left, right and top. Each is given by its distance from the centre.
"""

import math
from typing import NamedTuple

import numpy as np

from v2x_fl.common.arrays import FloatArray, IntArray, kernel

FACES = 5
_CLEARANCE_M = 0.3  # above a box's bottom, below which points may be the road's or a kerb's
_REACH_M = (1.2, 0.6, 1.2)  # how far beyond its length, width and top a box may grow
_GAP_M = (0.35, 0.2, 0.3)  # between points, that parts two objects
_BIN_M, _BINS = 0.02, 400
_NEAR_M = 0.1  # of a box, where a point still counts as its own
# Rays are followed where any car is solid: under its windows, and between its rounded corners.
_BODY_M, _CORE = (0.38, 0.85), 0.3
_BUMPER_M = 0.55  # above this a car's nose may slope back, at 45°
# A face may lie so far beyond a ray: mirrors stand out from a flank, and a roof is arched.
_BEYOND_RAYS_M = np.array([0.03, 0.03, 0.1, 0.1, 0.08])
_RANGE_NOISE_M = 0.02  # by which the outermost point lies outside its face
_ROOF = (0.06, 0.2)  # the shares of the length and width, from the middle, where it is highest
_GRID_M = np.linspace(-1.5, 1.5, 151)
_OUTLIER = 9.0  # the most that one bound can cost, in squared standard deviations


class Bounds(NamedTuple):
    """What one scan says of n boxes.

    Attributes:
        least_m: (n, 5) how far each face reaches at least. −∞ without points.
        most_m: (n, 5) and at most. ∞ where no ray passed.
        points: (n,) on each object.
        through: (n,) rays that passed through the middle of its body, so that none can be there.
    """

    least_m: FloatArray
    most_m: FloatArray
    points: IntArray
    through: IntArray


def bounds(boxes: FloatArray, points: FloatArray, sensor_z_m: float) -> Bounds:
    """Of (n, 7) boxes, in a scan whose rays begin that far above its origin."""
    xyz = np.array(points[:, :3].T, np.float32, order="C")
    xyz[2] -= sensor_z_m
    boxes = np.ascontiguousarray(boxes - sensor_z_m * np.eye(7)[2])
    least_m, most_m, *counts = _bounds(boxes, xyz)
    return Bounds(least_m - _RANGE_NOISE_M, most_m + _BEYOND_RAYS_M, *counts)


def likeliest_m(
    prior_m: FloatArray,
    spread_m: FloatArray,
    least_m: FloatArray,
    most_m: FloatArray,
    errors_m: FloatArray,
) -> FloatArray:
    """(k,) lengths x that best suit a Gaussian prior, and bounds that may be outliers.

        x = argmin ((x − prior)/spread)² + Σ_views min(miss², 9)

    A miss is how far x lies outside a view's bounds, in its errors.

    Args:
        prior_m: (k,), as is `spread_m`.
        least_m: (views, k), as is `most_m`.
        errors_m: (views,) the standard deviation of each view's bounds.
    """
    x = prior_m[:, None] + _GRID_M
    least, most, error = least_m[..., None], most_m[..., None], np.tile(errors_m, 2)[:, None, None]
    cost = np.minimum((np.vstack([least - x, x - most]).clip(0) / error) ** 2, _OUTLIER)
    return (
        prior_m + _GRID_M[np.argmin(cost.sum(axis=0) + (_GRID_M / spread_m[:, None]) ** 2, axis=1)]
    )


def with_faces(box: FloatArray, faces_m: FloatArray) -> FloatArray:
    """The box (7,) with its faces at these distances from its old centre. Its bottom stays."""
    front, back, left, right, top = faces_m
    shift = (front - back + 1j * (left - right)) / 2 * np.exp(1j * box[6])
    height_m = top + box[5] / 2
    centre_m = box[:3] + np.array([shift.real, shift.imag, (height_m - box[5]) / 2])
    return np.array([*centre_m, front + back, left + right, height_m, box[6]])


def faces_of(box: FloatArray) -> FloatArray:
    """(5,) of a box as it is."""
    return box[[3, 3, 4, 4, 5]] / 2


def placed(
    box: FloatArray, size_m: FloatArray, seen: tuple[FloatArray, FloatArray], spread_m: float
) -> FloatArray:
    """The box with a known size (3,), moved along the ground to suit one view of it.

    Args:
        seen: the least and the most of each face, (5,) each.
        spread_m: the standard deviation of its centre, as far as that was known.
    """
    (least, most), half_m = seen, size_m[:2] / 2
    # A front face at f puts the centre at f − half, and a back face at b puts it at half − b.
    low = np.array([least[0:4:2] - half_m, half_m - most[1:4:2]])
    high = np.array([most[0:4:2] - half_m, half_m - least[1:4:2]])
    errors_m = np.full(2, view_error_m(box))
    x_m, y_m = likeliest_m(np.zeros(2), np.full(2, spread_m + 1e-6), low, high, errors_m)
    sides_m = np.repeat(half_m, 2) + np.array([x_m, -x_m, y_m, -y_m])
    return with_faces(box, np.append(sides_m, size_m[2] - box[5] / 2))


def view_error_m(boxes: FloatArray) -> FloatArray:
    """Of a bound, from range noise and from errors in the box's heading and height."""
    return 0.03 + 0.0015 * np.hypot(boxes[..., 0], boxes[..., 1])


@kernel
def _bounds(
    boxes: FloatArray, xyz: FloatArray
) -> tuple[FloatArray, FloatArray, IntArray, IntArray]:
    least, most = np.full((len(boxes), FACES), -np.inf), np.full((len(boxes), FACES), np.inf)
    points, through = np.zeros(len(boxes), np.int64), np.zeros(len(boxes), np.int64)
    farthest, aimed = np.empty((FACES, _BINS)), np.empty(xyz.shape[1], np.bool_)
    for b in range(len(boxes)):
        x, y, z, length, width, height, heading = boxes[b]
        cos, sin, half = math.cos(heading), math.sin(heading), (length / 2, width / 2, height / 2)
        origin = (-cos * x - sin * y, sin * x - cos * y, -z)
        radius2 = np.float32((half[0] + _REACH_M[0]) ** 2 + (half[1] + _REACH_M[1]) ** 2)
        bx, by, is_far = np.float32(x), np.float32(y), x * x + y * y > radius2
        for p in range(xyz.shape[1]):  # without branches, so that it is vectorised
            px, py = xyz[0, p], xyz[1, p]
            aimed[p] = ((px * by - py * bx) ** 2 < radius2 * (px * px + py * py)) & (
                (px * bx + py * by > 0) | (not is_far)
            )
        farthest[:] = -np.inf
        for q in np.flatnonzero(aimed):
            px, py = xyz[0, q], xyz[1, q]
            ray = (cos * px + sin * py, cos * py - sin * px, np.float64(xyz[2, q]))
            end = (origin[0] + ray[0], origin[1] + ray[1], origin[2] + ray[2])
            if end[2] > _CLEARANCE_M - half[2]:
                points[b] += _note_point(end, half, farthest)
            through[b] += _note_ray(origin, ray, half, most[b])
        for face in range(FACES):
            edge, gap = half[face // 2], _GAP_M[face // 2]
            for reach in farthest[face]:
                if -np.inf < reach < max(least[b, face], edge) + gap:
                    least[b, face] = reach
    return least, most, points, through


@kernel
def _note_point(
    end: tuple[float, float, float], half: tuple[float, float, float], farthest: FloatArray
) -> bool:
    """Keep each bin's farthest point towards each face. True if it lies in the box."""
    within = (
        abs(end[0]) < half[0] + _NEAR_M,
        abs(end[1]) < half[1] + _NEAR_M,
        end[2] < half[2] + _NEAR_M,
    )
    for face in range(FACES):
        axis = face // 2
        reach = end[axis] * (1 - 2 * (face % 2))
        if within[(axis + 1) % 3] and within[(axis + 2) % 3]:
            place = int(reach / _BIN_M + _BINS / 2)
            if -half[axis] < reach < half[axis] + _REACH_M[axis] and 0 <= place < _BINS:
                farthest[face, place] = max(farthest[face, place], reach)
    return within[0] and within[1] and within[2]


@kernel
def _note_ray(
    origin: tuple[float, float, float],
    ray: tuple[float, float, float],
    half: tuple[float, float, float],
    most: FloatArray,
) -> bool:
    """Lower each face to where the ray has passed. True if it went through the middle."""
    is_through = False
    for axis in range(3):
        if axis == 2:
            x, y = 2 * _ROOF[0] * half[0], 2 * _ROOF[1] * half[1]
            first, last = _between(origin[0], ray[0], -x, x, 0.0, 1.0)
            first, last = _between(origin[1], ray[1], -y, y, first, last)
        else:
            (low, high), core = _BODY_M, 2 * _CORE * half[1 - axis]
            first, last = _between(origin[2], ray[2], low - half[2], high - half[2], 0.0, 1.0)
            first, last = _between(origin[1 - axis], ray[1 - axis], -core, core, first, last)
        if first < last:
            a, b = origin[axis] + first * ray[axis], origin[axis] + last * ray[axis]
            # What counts is the ray's point nearest to the middle, and its height there.
            inner = first + (last - first) * min(max(a / (a - b + 1e-12), 0.0), 1.0)
            reach = abs(origin[axis] + inner * ray[axis])
            if axis == 0:
                reach += max(origin[2] + inner * ray[2] + half[2] - _BUMPER_M, 0)
            if max(a, b) > 0:
                most[2 * axis] = min(most[2 * axis], reach)
            if min(a, b) < 0 and axis < 2:
                most[2 * axis + 1] = min(most[2 * axis + 1], reach)
            if axis == 0:
                is_through = min(a, b) < 2 * _CORE * half[0] and max(a, b) > -2 * _CORE * half[0]
    return is_through


@kernel
def _between(
    start: float, step: float, low: float, high: float, first: float, last: float
) -> tuple[float, float]:
    """The part of [first, last] where start + t·step lies between low and high."""
    a, b = (low - start) / step, (high - start) / step
    return max(first, min(a, b)), min(last, max(a, b))
