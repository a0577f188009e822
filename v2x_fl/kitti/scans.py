"""LiDAR scans: rows of little-endian float32 that begin with x, y, z and intensity."""

from pathlib import Path

import numpy as np

from v2x_fl.common.arrays import FloatArray
from v2x_fl.errors import UserError

POINT_BYTES = 16  # as we write them
MOST_POINTS = 5_000_000
MOST_FLOATS = 16  # a point
_SAMPLE_POINTS, _FEWEST_ROWS = 300, 30
_CURE = "Export it again as rows of x, y, z and intensity, in little-endian float32."


def read_scan(
    path: Path, floats_per_point: int = 4, intensity_scale: float | None = 1
) -> FloatArray:
    """(points, 4) of x, y, z in metres and intensity, without the NaN of a missed return.

    Args:
        floats_per_point: columns past the fourth are dropped. With three, the intensity is 0.
        intensity_scale: intensities are divided by it and capped at 1. None keeps them as stored.
    """
    if path.stat().st_size % (4 * floats_per_point):
        check_scan(path, floats_per_point)
    points = np.fromfile(path, "<f4").reshape(-1, floats_per_point)
    if floats_per_point != 4:
        points = np.pad(points[:, :4], ((0, 0), (0, floats_per_point == 3)))
    if not (finite := np.isfinite(points)).all():
        points = points[finite.all(axis=1)]
    if intensity_scale and (intensity_scale != 1 or points[:, 3].max(initial=0) > 1):
        points[:, 3] = np.minimum(points[:, 3] / np.float32(intensity_scale), 1)
    return points


def scan_digest(points: FloatArray) -> int:
    """Names a scan by its points' x and y, whatever their order, its id or its file's format."""
    x, y = points[:, :2].view(np.uint32).T.astype(np.uint64)
    return int((x * (y | np.uint64(1)) + y).sum())  # modulo 2⁶⁴


def check_scan(path: Path, floats_per_point: int = 4) -> None:
    """Refuse a file that is no such scan, by its size and a few points from its middle."""
    size, point_bytes = path.stat().st_size, 4 * floats_per_point
    if size > MOST_POINTS * point_bytes:
        raise UserError(f"{path} has over {MOST_POINTS:,} points, the limit. Thin it out.")
    count = min(_SAMPLE_POINTS, size // point_bytes) * floats_per_point
    sample = np.fromfile(
        path, "<f4", count, offset=(size - 4 * count) // 2 // point_bytes * point_bytes
    )
    _require_float32(sample, path)
    # Read at the wrong width, coordinates turn up as negative or wild intensities.
    intensities = sample[3::floats_per_point] if floats_per_point > 3 else sample[:0]
    is_odd = size % point_bytes or np.count_nonzero(intensities < -0.1) > 0.02 * len(intensities)
    if is_odd and (found := count_floats(path)) not in (None, floats_per_point):
        raise UserError(
            f"{path} has {found} floats a point, and its folder is read with {floats_per_point} "
            f"(dataset.floats_per_point). {_CURE}"
        )
    if size % point_bytes:
        raise UserError(
            f"{path} has {size} bytes, which is no whole number of points of {floats_per_point} "
            f"floats. It is cut off, or has other columns. {_CURE}"
        )


def count_floats(path: Path) -> int | None:
    """How many floats a point has, by the file's values. None for a scan too small to tell.

    The columns differ in their signs and sizes, so those repeat with the width or a multiple of
    it. A multiple is told from the width because its rows split into points that look alike.
    """
    values = np.fromfile(path, "<f4", 1 << 20)
    if len(values) < _FEWEST_ROWS * MOST_FLOATS:
        return None
    rng, tables = np.random.default_rng(0), []
    for width in range(MOST_FLOATS // 2 + 1, MOST_FLOATS + 1):  # each width divides one of these
        rows = values[: len(values) // width * width].reshape(-1, width)
        tables.append(rows[rng.integers(len(rows), size=_SAMPLE_POINTS)])
    _require_float32(tables[0].ravel(), path)
    with np.errstate(all="ignore"):
        tables = [rows.astype(float) for rows in tables]
    if max(contrast := [_contrast(np.where(np.isfinite(rows), rows, 0)) for rows in tables]) < 0.05:
        return None
    rows = tables[int(np.argmax(contrast))]
    widths = (width for width in range(3, rows.shape[1]) if rows.shape[1] % width == 0)
    return next((w for w in widths if _are_alike(rows.reshape(len(rows), -1, w))), rows.shape[1])


def _require_float32(sample: FloatArray, path: Path) -> None:
    """A column of time stamps may be huge, but its neighbours are not also tiny."""
    with np.errstate(all="ignore"):
        sizes = np.abs(sample[np.isfinite(sample) & (sample != 0)])
    if min(np.count_nonzero(sizes > 1e7), np.count_nonzero(sizes < 1e-7)) > 0.05 * len(sample):
        raise UserError(f"{path} does not hold float32 coordinates. Is it float64? {_CURE}")


def _contrast(rows: FloatArray) -> float:
    """The share of the variance in sign and in size that lies between the columns."""
    features = np.sign(rows), np.log(np.abs(rows).clip(1e-2, 1e3))
    return float(np.mean([f.mean(axis=0).var() / (f.var() or 1) for f in features]))


def _are_intensities(groups: FloatArray) -> bool:
    """Whether the fourth floats of each group, (groups, rows), agree in sign and in scale."""
    peaks = np.quantile(np.abs(groups), 0.8, axis=1)
    is_one_scale = peaks.max() <= max(1.5, 20 * peaks[0])
    return bool(is_one_scale and np.ptp((groups < 0).mean(axis=1)) < 0.15)


def _are_alike(points: FloatArray) -> bool:
    """Whether each group of (rows, groups, floats) has the ranges and bearings of the first."""
    with np.errstate(all="ignore"):
        groups = [xy[np.isfinite(xy)] for xy in (points[..., 0] + 1j * points[..., 1]).T]
    if points.shape[2] > 3 and not _are_intensities(
        np.nan_to_num(points[..., 3].T, posinf=0, neginf=0)
    ):
        return False
    # A dead laser's returns are all NaN, and tell nothing.
    groups = [xy[xy != 0] for xy in groups if len(xy) >= 0.1 * max(map(len, groups))]
    if min(map(len, groups)) <= 0.1 * max(map(len, groups)):
        return False
    ranges_m = [np.quantile(np.abs(xy), 0.9) for xy in groups]
    edges_rad = np.quantile(np.angle(groups[0]), np.linspace(0.1, 0.9, 9))
    below = [(np.angle(xy)[:, None] < edges_rad).mean(axis=0) for xy in groups]
    # A laser that points down reaches a few metres, and a normal or a colour stays within one.
    is_near_alike = min(ranges_m) > 1.5 or max(ranges_m) < 8 * min(ranges_m)
    return (
        is_near_alike and max(ranges_m) < 100 * min(ranges_m) and np.ptp(below, axis=0).max() < 0.25
    )
