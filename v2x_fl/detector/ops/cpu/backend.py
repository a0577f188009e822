"""The layers on rows of features. No empty cell is ever computed twice."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.transfer import HOST
from v2x_fl.detector.anchor_config import AnchorDetectorConfig
from v2x_fl.detector.ops.cpu import winograd
from v2x_fl.detector.ops.cpu.maps import Map
from v2x_fl.detector.ops.cpu.maxima import linear_maxima
from v2x_fl.detector.ops.cpu.norm import norm_relu
from v2x_fl.detector.ops.cpu.products import convolve
from v2x_fl.detector.ops.cpu.sites import Sites
from v2x_fl.detector.ops.inputs import pillars_of, voxels_of
from v2x_fl.detector.ops.layers import Backend, Norm, Pillars, SparseConv

Volume = tuple[Tensor, Sites]
Plane = tuple[Tensor, Map]


class NumbaBackend(Backend):
    """The `Backend` for a CPU. Its `x` is (rows, channels) features, with their Sites or Map."""

    def __init__(
        self, config: AnchorDetectorConfig, device: torch.device, dtype: torch.dtype
    ) -> None:
        self._config, self._dtype = config, dtype

    def voxels(self, scans: Sequence[FloatArray], max_voxels: int) -> Volume:
        """The features of each occupied voxel of a batch of scans, and their sites."""
        features, cells = voxels_of(scans, self._config, max_voxels)
        return features, Sites(cells, self._config.sparse_shape)

    def sparse_unit(self, x: Volume, conv: SparseConv, norm: Norm) -> Volume:
        """Sparse convolution, batch norm and ReLU, over the rulebook of the sites."""
        features, sites = x
        if conv.stride is None:
            rules = sites.neighbours
        else:
            sites, rules = sites.strided(conv.size, conv.stride, conv.padding)
        dtype = conv.precision(self._dtype)
        features = convolve(features, conv.weight.flatten(1, 3).permute(1, 2, 0), rules, dtype)
        return norm_relu(features, np.ones(len(features), np.float32), norm), sites

    def birds_eye(self, x: Volume, batch_size: int) -> Plane:
        """Fold height into channels, with a row for each cell of the map that is not empty."""
        features, sites = x
        (depth, *size), (batch, z, y, column) = sites.shape, sites.cells.T
        rows = np.full((batch_size, *size), -1, np.int32)
        rows[batch, y, column] = 0
        count = int(np.count_nonzero(occupied := rows == 0))
        rows[occupied] = np.arange(count)
        stacked = features.new_zeros(count, features.shape[1], depth)
        stacked[torch.from_numpy(rows[batch, y, column]), :, torch.from_numpy(z.copy())] = features
        return stacked.flatten(1), Map(rows, np.ones(count, np.float32))

    def pillars(self, scans: Sequence[FloatArray], max_voxels: int) -> Pillars:
        """The points in each occupied pillar of a batch of scans."""
        return pillars_of(scans, self._config, max_voxels, HOST)

    def linear_maxima(
        self, features: Tensor, weight: Tensor, counts: Tensor, padded: Tensor
    ) -> Tensor:
        """The largest of `features @ weight.T` in each group, and at least 0 in a padded one."""
        return linear_maxima(features, weight, counts, padded)

    def scatter(self, features: Tensor, pillars: Pillars, batch_size: int) -> Plane:
        """A map whose rows are the pillars' own."""
        batch, _, y, x = pillars.cells.numpy().T
        rows = np.full((batch_size, *self._config.grid_shape[1:]), -1, np.int32)
        rows[batch, y, x] = np.arange(len(features))
        return features, Map(rows, np.ones(len(features), np.float32))

    def plane_unit(self, x: Plane, conv: nn.Conv2d | nn.ConvTranspose2d, norm: Norm) -> Plane:
        """2D convolution, batch norm and ReLU, computed once for each distinct window."""
        features, source = x
        if isinstance(conv, nn.Conv2d):
            (plane, rules), order = source.convolved(conv.stride[0]), (2, 1, 0)
        else:
            (plane, rules), order = source.upsampled(conv.stride[0]), (2, 0, 1)
        # Winograd's transforms would magnify the rounding of bfloat16.
        is_wide = conv.in_channels >= self._config.WINOGRAD_CHANNELS
        if is_wide and self._dtype == torch.float32 and winograd.suits(conv):
            features = winograd.convolve_in_patches(features, conv.weight, source, plane)
        else:
            features = convolve(features, conv.weight.flatten(2).permute(order), rules, self._dtype)
        return norm_relu(features, plane.cells_per_row, norm), plane

    def head(self, scales: Sequence[Plane], weight: Tensor, bias: Tensor) -> Tensor:
        """(batch, y, x, out) from a 1 × 1 convolution, applied to each scale's distinct rows."""
        out = bias
        for (features, plane), part in zip(scales, weight.chunk(len(scales), dim=1), strict=True):
            rows = convolve(features, part.T[None], plane.upsampled(1)[1], self._dtype)
            out = out + rows.index_select(0, torch.from_numpy(plane.rows).flatten())
        return out.unflatten(0, scales[0][1].rows.shape)
