"""The height of the road under a LiDAR, from a scan alone."""

import numpy as np

from v2x_fl.common.arrays import FloatArray

_OWN_BODY_M, _FARTHEST_M, _CELL_M = 3, 40, 2
_MOST_POINTS, _FEWEST_CELLS = 8000, 8


def road_z_m(points: FloatArray) -> float | None:
    """The road's z near the sensor, wherever the origin is. None if too little ground is seen.

    Most cells of a grid have their lowest point on the ground, which rules out roofs and walls.
    Near that level the commonest height is the road's, because returns are densest close by.

    Args:
        points: (points, 3 or more) of x, y and z in metres, z pointing up.
    """
    x, y, z = points[:: 1 + len(points) // _MOST_POINTS, :3].T.astype(float)
    range_m = np.hypot(x, y)
    near = (range_m > _OWN_BODY_M) & (range_m < _FARTHEST_M) & np.isfinite(z)
    order = np.argsort(z[near])
    x, y, z, range_m = (column[near][order] for column in (x, y, z, range_m))
    lowest = np.sort(np.unique(x // _CELL_M * 1000 + y // _CELL_M, return_index=True)[1])
    if len(lowest) < _FEWEST_CELLS:
        return None
    ground_m, _ = _mode(z[lowest], 1 / range_m[lowest] ** 2, width=0.4)
    low = z[np.abs(z - ground_m) <= 0.4]
    level_m, count = _mode(low, np.ones(len(low)), width=0.08)
    # A wide pavement can hold more points than the road, which then lies a kerb below it.
    if len(below := low[low < level_m - 0.1]):
        lower_m, lower_count = _mode(below, np.ones(len(below)), width=0.04)
        between = np.count_nonzero(np.abs(low - (level_m + lower_m) / 2) <= 0.02)
        if lower_count > max(0.3 * count, 3.0 * float(between)):
            return lower_m
    return level_m


def _mode(rising: FloatArray, weights: FloatArray, width: float) -> tuple[float, float]:
    """The median of the window that holds the most weight, and that weight."""
    ends, total = np.searchsorted(rising, rising + width, "right"), np.r_[0, weights.cumsum()]
    start = int(np.argmax(total[ends] - total[:-1]))
    return float(rising[(start + ends[start]) // 2]), total[ends[start]] - total[start]
