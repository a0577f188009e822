"""The layers in plain torch, for any device. Points are grouped into voxels on the host."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.transfer import upload
from v2x_fl.detector.anchor_config import AnchorDetectorConfig, Zyx
from v2x_fl.detector.ops.gather import Sites, convolve
from v2x_fl.detector.ops.inputs import pillars_of, voxels_of
from v2x_fl.detector.ops.layers import Backend, Norm, Pillars, SparseConv
from v2x_fl.detector.ops.padded_norm import padded_norm


class TorchBackend(Backend):
    """The `Backend` for any device. A volume is (sites, channels) features with their Sites."""

    def __init__(
        self, config: AnchorDetectorConfig, device: torch.device, dtype: torch.dtype
    ) -> None:
        self._config, self._device, self._dtype = config, device, dtype

    def voxels(self, scans: Sequence[FloatArray], max_voxels: int) -> Any:
        """The features of each occupied voxel of a batch of scans, and their sites."""
        features, cells = voxels_of(scans, self._config, max_voxels)
        sites = Sites.of(cells, len(scans), self._config.sparse_shape, self._device)
        return upload(features, self._device), sites

    def sparse_unit(self, x: Any, conv: SparseConv, norm: Norm) -> Any:
        """Sparse convolution as a gather and one matrix product, then batch norm and ReLU."""
        features, sites = x
        if conv.stride is None:
            tables = sites.neighbours
        else:
            sites, tables = sites.strided(conv.size, conv.stride, conv.padding)
        features = convolve(features, conv.weight, tables, conv.precision(self._dtype))
        if sites.capacities and norm.training:
            return padded_norm(features, sites.counts[-1], norm).relu_(), sites
        return norm(features).relu_(), sites

    def birds_eye(self, x: Any, batch_size: int) -> Tensor:
        """Scatter a volume into a dense (batch, channels × depth, y, x) map."""
        features, sites = x
        return self._dense(features, sites.cells, sites.shape, batch_size)

    def pillars(self, scans: Sequence[FloatArray], max_voxels: int) -> Pillars:
        """The points in each occupied pillar of a batch of scans."""
        return pillars_of(scans, self._config, max_voxels, self._device)

    def linear_maxima(
        self, features: Tensor, weight: Tensor, counts: Tensor, padded: Tensor
    ) -> Tensor:
        """The largest of `features @ weight.T` in each group, and at least 0 in a padded one."""
        products = features @ weight.T
        owners = torch.repeat_interleave(counts, output_size=len(features))
        floor = padded.float().log()[:, None].expand(-1, len(weight))  # 0, or −∞
        return floor.scatter_reduce(0, owners[:, None].expand_as(products), products, "amax")

    def scatter(self, features: Tensor, pillars: Pillars, batch_size: int) -> Tensor:
        """Scatter pillars into a dense (batch, channels, y, x) map."""
        return self._dense(features, pillars.cells, self._config.grid_shape, batch_size)

    def plane_unit(self, x: Tensor, conv: nn.Conv2d | nn.ConvTranspose2d, norm: Norm) -> Tensor:
        """Dense 2D convolution, batch norm and ReLU."""
        operation: Any = (
            functional.conv2d if isinstance(conv, nn.Conv2d) else functional.conv_transpose2d
        )
        weight = conv.weight.to(self._dtype, memory_format=torch.channels_last)
        return norm(operation(x, weight, None, conv.stride, conv.padding)).relu_()

    def head(self, scales: Sequence[Tensor], weight: Tensor, bias: Tensor) -> Tensor:
        """(batch, y, x, out) from a 1 × 1 convolution. In float32, as bfloat16 scores would tie."""
        return functional.linear(
            torch.cat(list(scales), dim=1).permute(0, 2, 3, 1).float(), weight, bias
        )

    def _dense(self, features: Tensor, cells: Tensor, shape: Zyx, batch_size: int) -> Tensor:
        (depth, *size), (batch, z, y, column) = shape, cells.T
        dense = features.new_zeros(batch_size, *size, features.shape[1], depth, dtype=self._dtype)
        dense[batch, y, column, :, z] = features.to(self._dtype)
        return dense.flatten(3).permute(0, 3, 1, 2)  # channels last
