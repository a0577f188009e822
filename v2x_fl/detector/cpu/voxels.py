"""From points to the mean of each occupied voxel."""

from collections.abc import Sequence

import numpy as np

from v2x_fl.arrays import FloatArray, IntArray, kernel
from v2x_fl.detector.config import SecondConfig
from v2x_fl.detector.cpu.hashing import new_table, number_of


def voxelise(
    scans: Sequence[FloatArray], config: SecondConfig, max_voxels: int
) -> tuple[FloatArray, IntArray]:
    """Means (voxels, 4), and sites (voxels, 4) of batch, z, y, x, in that order.

    Under the caps on voxels and on points in a voxel, earlier points win.
    """
    low_m, voxel_m = config.bounds_m[0].astype(np.float32), np.array(config.voxel_m, np.float32)
    caps = (max_voxels, config.max_points_per_voxel)
    all_means, all_sites = [], []
    for batch_index, points in enumerate(scans):
        means, keys = _means(points, low_m, voxel_m, config.grid_shape, *caps)
        order = np.argsort(keys)  # neighbours in space become neighbours in memory
        means, (z, y, x) = (
            means.take(order, axis=0),
            np.unravel_index(keys[order], config.grid_shape),
        )
        all_means.append(means)
        all_sites.append(np.column_stack([np.full_like(z, batch_index), z, y, x]))
    return np.concatenate(all_means, dtype=np.float32), np.concatenate(all_sites, dtype=np.int32)


@kernel
def _means(
    points: FloatArray,
    low_m: FloatArray,
    voxel_m: FloatArray,
    shape: tuple[int, int, int],
    max_voxels: int,
    max_points: int,
) -> tuple[FloatArray, IntArray]:
    table = new_table(len(points))
    means = np.zeros((min(max_voxels, len(points)), 4), np.float32)
    counts, keys = np.zeros(len(means), np.int64), np.empty(len(means), np.int64)
    voxels = 0
    for p in range(len(points)):
        x = (points[p, 0] - low_m[0]) / voxel_m[0]
        y = (points[p, 1] - low_m[1]) / voxel_m[1]
        z = (points[p, 2] - low_m[2]) / voxel_m[2]
        if not (0 <= x < shape[2] and 0 <= y < shape[1] and 0 <= z < shape[0]):
            continue
        key = (int(z) * shape[1] + int(y)) * shape[2] + int(x)
        voxel = number_of(table, key, voxels if voxels < max_voxels else -1)
        if voxel == voxels:
            keys[voxel] = key
            voxels += 1
        if voxel >= 0 and counts[voxel] < max_points:
            counts[voxel] += 1
            for column in range(4):
                means[voxel, column] += (points[p, column] - means[voxel, column]) / counts[voxel]
    return means[:voxels], keys[:voxels]
