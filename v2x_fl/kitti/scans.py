"""LiDAR scans: rows of x, y, z and intensity, as little-endian float32."""

from pathlib import Path

import numpy as np

from v2x_fl.arrays import FloatArray
from v2x_fl.errors import UserError

POINT_BYTES = 16
MOST_POINTS = 5_000_000
_OTHER_WIDTHS = (5, 3, 6)  # floats a point in other formats
_SAMPLE_BYTES = 20 * 240  # whole points at any of those widths
MOST_UNIT_INTENSITY = 1.5  # a scan that goes above this counts from 0 to 255
_CURE = "Export it again as rows of x, y, z and intensity, in little-endian float32."


def check_scan(path: Path) -> None:
    """By its size, and by a few points from its middle."""
    if (size := path.stat().st_size) > MOST_POINTS * POINT_BYTES:
        raise UserError(f"{path} has over {MOST_POINTS:,} points, the limit. Thin it out.")
    offset = size // 2 // _SAMPLE_BYTES * _SAMPLE_BYTES
    sample = np.fromfile(path, "<f4", min(_SAMPLE_BYTES, size - offset) // 4, offset=offset)
    sample = sample[: len(sample) // 60 * 60]
    with np.errstate(all="ignore"):
        if len(sample) and (np.abs(sample[np.isfinite(sample)]) > 1e7).sum() > 0.1 * len(sample):
            raise UserError(f"{path} does not hold float32 coordinates. Is it float64? {_CURE}")
        # Read at the wrong width, coordinates turn up as negative intensities.
        mixed = len(sample) and (sample[3::4] < -0.1).mean() > 0.02
        for width in _OTHER_WIDTHS if mixed or (len(sample) and size % POINT_BYTES) else ():
            unmixed = mixed and width > 4 and not (sample[3::width] < 0).any()
            smoother = _spread(sample, width) < 0.5 * _spread(sample, 4)
            if size % (4 * width) == 0 and (unmixed or smoother):
                raise UserError(f"{path} has {width} floats a point, not 4. {_CURE}")
    if size % POINT_BYTES:
        raise UserError(
            f"{path} has {size} bytes, which is no whole number of points. It is cut off, or has "
            f"other columns. {_CURE}"
        )


def read_scan(path: Path, scales_intensity: bool = True) -> FloatArray:
    """(points, 4) with intensity from 0 to 1, and without the NaN of a missed return."""
    if path.stat().st_size % POINT_BYTES:
        check_scan(path)
    points = np.fromfile(path, "<f4").reshape(-1, 4)
    if not (finite := np.isfinite(points)).all():
        points = points[finite.all(axis=1)]
    if scales_intensity and points[:, 3].max(initial=0) > MOST_UNIT_INTENSITY:
        points[:, 3] /= 255
    return points


def _spread(values: FloatArray, width: int) -> float:
    """How much each column varies, which is least at the true width."""
    rows = np.nan_to_num(values, posinf=0, neginf=0).reshape(-1, width)
    return float(np.abs(np.diff(rows, axis=0)).mean())
