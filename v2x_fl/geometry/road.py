"""The road under a LiDAR, from a scan alone."""

import math

import numpy as np

from v2x_fl.common.arrays import FloatArray, IntArray, kernel

_OWN_BODY_M, _FARTHEST_M, _CELL_M = 3, 40, 2
_MOST_POINTS, _FEWEST_CELLS = 8000, 8
_PLANE_SCALES_M = np.geomspace(2, 0.05, 12).tolist()
_ABOVE_WEIGHT = 0.08
_DAMPING = np.diag([1, 1, 1e-3])


def road_z_m(points: FloatArray) -> float | None:
    """The road's z near the sensor, wherever the origin is. None if no road is seen.

    Most cells of a grid have their lowest point on the ground, which rules out roofs and walls.
    Near that level the commonest height is the road's, because returns are densest close by.

    Args:
        points: (points, 3 or more) of x, y and z in metres, z pointing up.
    """
    near = _near(points)
    rising = near[np.argsort(near[:, 2])]
    z, (x_low, y_low, z_low) = rising[:, 2], _lowest(rising).T
    if len(z_low) < _FEWEST_CELLS:
        return None
    ground_m, _ = _mode(z_low, 1 / (x_low**2 + y_low**2), width=0.4)
    low = z[np.abs(z - ground_m) <= 0.4]
    level_m, count = _mode(low, np.ones(len(low)), width=0.08)
    # Where the ground has been cut away, no level is much denser than those above it.
    if count < 2 * np.count_nonzero(np.abs(z - level_m - 0.5) <= 0.2) / 5:
        return None
    # A wide pavement can hold more points than the road, which then lies a kerb below it.
    if len(below := low[low < level_m - 0.1]):
        lower_m, lower_count = _mode(below, np.ones(len(below)), width=0.04)
        between = np.count_nonzero(np.abs(low - (level_m + lower_m) / 2) <= 0.02)
        if lower_count > max(0.3 * count, 3.0 * float(between)):
            return lower_m
    return level_m


def road_plane(points: FloatArray) -> FloatArray | None:
    """(3,) dz/dx, dz/dy and z at the origin, of the road within 40 m. None if little is seen.

    It is a robust fit to the lowest point in each cell of a grid. Far cells weigh less, and so do
    those above the plane, because pavements, cars and walls all lie above the road.
    """
    lowest = _lowest(_near(points))
    return _lower_plane(lowest) if len(lowest) >= 2 * _FEWEST_CELLS else None


def raised(rows: FloatArray, plane: FloatArray) -> FloatArray:
    """Points or boxes, (n, 3 or more), with the plane's height at each added to its z."""
    if not plane.any():
        return rows
    rows, (x_slope, y_slope, z_m) = rows.copy(), plane.tolist()
    rows[:, 2] += x_slope * rows[:, 0] + y_slope * rows[:, 1] + z_m
    return rows


@kernel
def _near(points: FloatArray) -> FloatArray:
    """(n, 3) an even sample of the points that are neither too far nor on the vehicle itself."""
    near, count = np.empty((_MOST_POINTS, 3)), 0
    for p in range(0, len(points), 1 + len(points) // _MOST_POINTS):
        x, y, z = np.float64(points[p, 0]), np.float64(points[p, 1]), np.float64(points[p, 2])
        if _OWN_BODY_M**2 < x * x + y * y < _FARTHEST_M**2 and math.isfinite(z):
            near[count, 0], near[count, 1], near[count, 2] = x, y, z
            count += 1
    return near[:count]


def _lowest(near: FloatArray) -> FloatArray:
    """(cells, 3) the lowest of the points in each cell, in the points' order."""
    _find_lowest(near, best := np.full((2 * (_FARTHEST_M // _CELL_M),) * 2, -1))
    return near[np.sort(best[best >= 0])]


@kernel
def _find_lowest(near: FloatArray, best: IntArray) -> None:
    half = len(best) // 2
    for p in range(len(near)):
        cell = math.floor(near[p, 0] / _CELL_M) + half, math.floor(near[p, 1] / _CELL_M) + half
        if best[cell] < 0 or near[p, 2] < near[best[cell], 2]:
            best[cell] = p


def _lower_plane(lowest: FloatArray) -> FloatArray:
    design, z = np.column_stack([lowest[:, :2], np.ones(len(lowest))]).T.copy(), lowest[:, 2]
    plane = np.array([0, 0, np.median(z)])
    nearness = _FARTHEST_M / np.hypot(design[0], design[1])
    for scale_m in _PLANE_SCALES_M:  # ever less weight for cells that are off the plane
        above_m = z - plane @ design
        share = np.where(above_m > 0, _ABOVE_WEIGHT, 1) / (1 + (above_m / scale_m) ** 2) ** 2
        weighed = design * (nearness * share)
        # The damping keeps a slope at 0 where the cells lie in a line, and do not show it.
        plane += np.linalg.solve(weighed @ design.T + _DAMPING, weighed @ above_m)
    return plane


def _mode(rising: FloatArray, weights: FloatArray, width: float) -> tuple[float, float]:
    """The median of the window that holds the most weight, and that weight."""
    ends, total = np.searchsorted(rising, rising + width, "right"), np.r_[0, weights.cumsum()]
    start = int(np.argmax(total[ends] - total[:-1]))
    return float(rising[(start + ends[start]) // 2]), total[ends[start]] - total[start]
