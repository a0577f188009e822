"""LiDAR scans: rows of x, y, z and intensity, as little-endian float32."""

from pathlib import Path

import numpy as np

from v2x_fl.arrays import FloatArray
from v2x_fl.errors import UserError

POINT_BYTES = 16


def check_scan(path: Path) -> None:
    if (size := path.stat().st_size) % POINT_BYTES:
        raise UserError(
            f"{path} has {size} bytes, which is no whole number of points. It is cut off, or has "
            "other columns than x, y, z and intensity as float32. Export it again."
        )


def read_scan(path: Path) -> FloatArray:
    """(points, 4), without the points that some drivers write as NaN for a missed return."""
    check_scan(path)
    points = np.fromfile(path, "<f4").reshape(-1, 4)
    finite = np.isfinite(points)
    return points if finite.all() else points[finite.all(axis=1)]
