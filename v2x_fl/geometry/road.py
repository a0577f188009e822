"""The road under a LiDAR, from a scan alone."""

import numpy as np

from v2x_fl.common.arrays import FloatArray

_OWN_BODY_M, _FARTHEST_M, _CELL_M = 3, 40, 2
_MOST_POINTS, _FEWEST_CELLS = 8000, 8


def road_z_m(points: FloatArray) -> float | None:
    """The road's z near the sensor, wherever the origin is. None if no road is seen.

    Most cells of a grid have their lowest point on the ground, which rules out roofs and walls.
    Near that level the commonest height is the road's, because returns are densest close by.

    Args:
        points: (points, 3 or more) of x, y and z in metres, z pointing up.
    """
    z, (x_low, y_low, z_low) = _heights_and_lowest(points)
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


def road_slope(points: FloatArray) -> FloatArray | None:
    """(2,) dz/dx and dz/dy of a plane through the ground within 20 m. None if little is seen."""
    x, y, z = _heights_and_lowest(points)[1]
    if (near := np.hypot(x, y) < 20).sum() < 2 * _FEWEST_CELLS:
        return None
    design, z, weights = (
        np.column_stack([x, y, np.ones_like(x)])[near],
        z[near],
        np.ones(near.sum()),
    )
    for scale_m in np.geomspace(1, 0.05, 8):  # ever less weight for cells that are off the plane
        plane = np.linalg.lstsq(design * weights[:, None], z * weights)[0]
        weights = 1 / (1 + ((design @ plane - z) / scale_m) ** 2)
    return plane[:2]


def _heights_and_lowest(points: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The near points' z, and (3, cells) each cell's lowest point, both by rising z."""
    xyz = points[:: 1 + len(points) // _MOST_POINTS, :3].astype(float)
    range_m = np.hypot(xyz[:, 0], xyz[:, 1])
    xyz = xyz[(range_m > _OWN_BODY_M) & (range_m < _FARTHEST_M) & np.isfinite(xyz[:, 2])]
    x, y, z = rising = xyz[np.argsort(xyz[:, 2])].T
    lowest = np.unique(x // _CELL_M * 1000 + y // _CELL_M, return_index=True)[1]
    return z, rising[:, np.sort(lowest)]


def _mode(rising: FloatArray, weights: FloatArray, width: float) -> tuple[float, float]:
    """The median of the window that holds the most weight, and that weight."""
    ends, total = np.searchsorted(rising, rising + width, "right"), np.r_[0, weights.cumsum()]
    start = int(np.argmax(total[ends] - total[:-1]))
    return float(rising[(start + ends[start]) // 2]), total[ends[start]] - total[start]
