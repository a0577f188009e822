"""From points to the occupied voxels: the points in each, and their mean."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from v2x_fl.common.arrays import FloatArray, IntArray, kernel
from v2x_fl.detector.anchor_config import AnchorDetectorConfig, Zyx


class Voxels(NamedTuple):
    """The occupied voxels of a batch of scans.

    Attributes:
        means: (voxels, 4) each one's mean point.
        cells: (voxels, 4) its batch, z, y and x.
        counts: (voxels,) how many points it keeps.
        points: (points, 4) those points, voxel after voxel. Empty unless asked for.
    """

    means: FloatArray
    cells: IntArray
    counts: IntArray
    points: FloatArray


def voxelise(
    scans: Sequence[FloatArray],
    config: AnchorDetectorConfig,
    max_voxels: int,
    with_points: bool = False,
) -> Voxels:
    """Group the points of (points, 4) scans by voxel.

    Under the caps on voxels and on points in a voxel, earlier points win.
    """
    low_m, voxel_m = config.bounds_m[0].astype(np.float32), np.array(config.grid_step_m, np.float32)
    caps, parts = (max_voxels, config.max_points_per_voxel), []
    for batch_index, points in enumerate(scans):
        bits = len(points).bit_length()
        assert math.prod(config.grid_shape) << bits < 2**63
        entries = _entries(points, low_m, voxel_m, config.grid_shape, bits)
        entries.sort()  # by NumPy's vectorised sort; neighbours in space become so in memory
        parts.append(
            _grouped(points, entries, bits, config.grid_shape, batch_index, *caps, with_points)
        )
    return Voxels(*map(np.concatenate, zip(*parts, strict=True)))


@kernel
def _entries(
    points: FloatArray, low_m: FloatArray, voxel_m: FloatArray, shape: Zyx, bits: int
) -> IntArray:
    """For each point in range, its voxel's number above its own in the low bits."""
    entries, count = np.empty(len(points), np.int64), 0
    depth, rows, columns = shape
    (x0, y0, z0), (dx, dy, dz) = low_m, voxel_m
    for p in range(len(points)):
        x, y, z = (points[p, 0] - x0) / dx, (points[p, 1] - y0) / dy, (points[p, 2] - z0) / dz
        if 0 <= x < columns and 0 <= y < rows and 0 <= z < depth:
            entries[count] = ((int(z) * rows + int(y)) * columns + int(x)) << bits | p
            count += 1
    return entries[:count]


@kernel
def _grouped(
    points: FloatArray,
    entries: IntArray,
    bits: int,
    shape: Zyx,
    batch_index: int,
    max_voxels: int,
    max_points: int,
    with_points: bool,
) -> tuple[FloatArray, IntArray, IntArray, FloatArray]:
    starts, voxels, mask = np.zeros(len(entries) + 1, np.uint64), 0, (1 << bits) - 1
    for i in range(len(entries)):
        starts[voxels] = i
        voxels += i == 0 or entries[i] >> bits != entries[i - 1] >> bits
    starts[voxels], last = len(entries), len(points)
    if voxels > max_voxels:  # the last point that may open a voxel
        opens = np.zeros(len(points), np.bool_)
        for voxel in range(voxels):
            opens[entries[starts[voxel]] & mask] = True
        last, opened = -1, 0
        while opened < max_voxels:
            last += 1
            opened += opens[last]

    means = np.empty((min(voxels, max_voxels), 4), np.float32)
    sites, row = np.empty((len(means), 4), np.int32), 0
    counts, members, kept = (
        np.empty(len(means), np.int64),
        np.empty((len(points) * with_points, 4), np.float32),
        0,
    )
    for voxel in range(voxels):
        first = entries[starts[voxel]]
        if first & mask > last:
            continue
        line, x = divmod(np.uint64(first >> bits), np.uint64(shape[2]))
        z, y = divmod(line, np.uint64(shape[1]))
        sites[row, 0], sites[row, 1], sites[row, 2], sites[row, 3] = batch_index, z, y, x
        counts[row] = min(int(starts[voxel + 1] - starts[voxel]), max_points)
        for column in range(4):
            means[row, column] = points[np.uint64(first & mask), column]
        for count in range(2, counts[row] + 1):
            p = np.uint64(entries[starts[voxel] + np.uint64(count - 1)] & mask)
            for column in range(4):
                means[row, column] += (points[p, column] - means[row, column]) / count
        for rank in range(counts[row] * with_points):
            p = np.uint64(entries[starts[voxel] + np.uint64(rank)] & mask)
            for column in range(4):
                members[kept, column] = points[p, column]
            kept += 1
        row += 1
    return means, sites, counts, members[:kept]
