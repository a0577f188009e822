"""What the first layer reads: a batch of scans as voxels, or as pillars."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from v2x_fl.common.arrays import FloatArray, IntArray
from v2x_fl.common.transfer import upload
from v2x_fl.detector.anchor_config import AnchorDetectorConfig
from v2x_fl.detector.ops.cpu.voxels import voxelise
from v2x_fl.detector.ops.layers import Pillars


def voxels_of(
    scans: Sequence[FloatArray], config: AnchorDetectorConfig, max_voxels: int
) -> tuple[Tensor, IntArray]:
    """Each occupied voxel's `feature_count` features, and its batch, z, y and x. On the host."""
    means, cells, *_ = voxelise(scans, config, max_voxels)
    if not config.shift_invariant:
        return torch.from_numpy(means), cells
    low_m, high_m, step_m = np.array([*config.bounds_m, config.grid_step_m], np.float32)
    features = np.ones((len(means), 5), np.float32)  # the last says that the voxel is occupied
    features[:, :3] = (means[:, :3] - low_m) / step_m - cells[:, :0:-1].astype(np.float32) - 0.5
    features[:, 3] = means[:, 2] - (low_m[2] + high_m[2]) / 2
    return torch.from_numpy(features), cells


def pillars_of(
    scans: Sequence[FloatArray], config: AnchorDetectorConfig, max_voxels: int, device: torch.device
) -> Pillars:
    """The points in each occupied pillar, on a device."""
    means, cells, counts, points = voxelise(scans, config, max_voxels, with_points=True)
    owners = np.arange(len(counts)).repeat(counts)
    return Pillars(*(upload(own, device) for own in (points, owners, counts, means[:, :3], cells)))
