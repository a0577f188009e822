"""The layers in plain torch, for any device: voxels and neighbour tables stay on it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from v2x_fl.common.arrays import FloatArray
from v2x_fl.detector.anchor_config import AnchorDetectorConfig, Zyx, strided_shape
from v2x_fl.detector.ops.layers import Norm, Pillars, SparseConv, voxel_features


@dataclass(frozen=True)
class Sites:
    """The active cells of a batch of sparse volumes.

    Attributes:
        cells: (sites, 4) of batch, z, y and x, sorted.
        shape: of one volume.
    """

    cells: Tensor
    shape: Zyx

    @cached_property
    def neighbours(self) -> Tensor:
        """(sites, 27) the rows in each site's 3 × 3 × 3 window, shared by all layers here."""
        return self._rows_at(self.cells[:, None] + self._offsets((3, 3, 3), (1, 1, 1)))

    def strided(self, size: Zyx, stride: Zyx, padding: Zyx) -> tuple["Sites", Tensor]:
        """A strided convolution's output sites, and (sites, offsets) the input rows of each.

        Output o reads input o·stride − padding + offset.
        """
        shape, offsets = (
            strided_shape(self.shape, size, stride, padding),
            self._offsets(size, padding),
        )
        step = self.cells.new_tensor([1, *stride])
        scaled = self.cells[:, None] - offsets
        readers = scaled // step
        valid = (readers * step == scaled).all(dim=-1) & _inside(readers, shape)
        cells = _cells_of(_keys_of(readers, shape)[valid].unique(), shape)
        return Sites(cells, shape), self._rows_at(cells[:, None] * step + offsets)

    def _offsets(self, size: Zyx, padding: Zyx) -> Tensor:
        ranges = (
            range(-before, count - before) for count, before in zip(size, padding, strict=True)
        )
        return self.cells.new_tensor(list(itertools.product([0], *ranges)))

    def _rows_at(self, cells: Tensor) -> Tensor:
        """An inactive cell gets the row after the last."""
        known, wanted = _keys_of(self.cells, self.shape), _keys_of(cells, self.shape)
        rows = torch.searchsorted(known, wanted)
        found = (functional.pad(known, (0, 1))[rows] == wanted) & _inside(cells, self.shape)
        return rows.where(found, len(known))


class TorchBackend:
    """The `Backend` for any device. A volume is (sites, channels) features with their Sites."""

    def __init__(
        self, config: AnchorDetectorConfig, device: torch.device, dtype: torch.dtype
    ) -> None:
        self._config, self._device, self._dtype = config, device, dtype

    def voxels(self, scans: Sequence[FloatArray], max_voxels: int) -> Any:
        """The features of each occupied voxel of a batch of scans, and their sites."""
        members, used, cells = self._voxelise(scans, max_voxels)
        means = _means(members, used)
        return voxel_features(means, cells, self._config), Sites(cells, self._config.sparse_shape)

    def sparse_unit(self, x: Any, conv: SparseConv, norm: Norm) -> Any:
        """Sparse convolution as a gather and one matrix product, then batch norm and ReLU."""
        (features, sites), dtype = x, conv.precision(self._dtype)
        if conv.stride is None:
            table = sites.neighbours
        else:
            sites, table = sites.strided(conv.size, conv.stride, conv.padding)
        # An embedding is a gather whose gradient skips the row of zeros.
        rows = functional.pad(features.to(dtype), (0, 0, 0, 1))
        windows = functional.embedding(table, rows, padding_idx=len(features)).flatten(1)
        return norm((windows @ conv.weight.flatten(1).T.to(dtype)).float()).relu_(), sites

    def birds_eye(self, x: Any, batch_size: int) -> Tensor:
        """Scatter a volume into a dense (batch, channels × depth, y, x) map."""
        features, sites = x
        return self._dense(features, sites, batch_size)

    def pillars(self, scans: Sequence[FloatArray], max_voxels: int) -> Pillars:
        """The points in each occupied pillar of a batch of scans."""
        members, used, cells = self._voxelise(scans, max_voxels)
        owners, ranks = used.nonzero().T
        means_m = _means(members, used)[:, :3]
        return Pillars(members[owners, ranks], owners, used.sum(dim=1), means_m, cells)

    def linear_maxima(
        self, features: Tensor, weight: Tensor, counts: Tensor, padded: Tensor
    ) -> Tensor:
        """The largest of `features @ weight.T` in each group, and at least 0 in a padded one."""
        products = features @ weight.T
        owners = torch.repeat_interleave(counts, output_size=len(features))
        floor = torch.where(padded, 0.0, -torch.inf)[:, None].expand(-1, len(weight))
        return floor.scatter_reduce(0, owners[:, None].expand_as(products), products, "amax")

    def scatter(self, features: Tensor, pillars: Pillars, batch_size: int) -> Tensor:
        """Scatter pillars into a dense (batch, channels, y, x) map."""
        return self._dense(features, Sites(pillars.cells, self._config.grid_shape), batch_size)

    def plane_unit(self, x: Tensor, conv: nn.Conv2d | nn.ConvTranspose2d, norm: Norm) -> Tensor:
        """Dense 2D convolution, batch norm and ReLU."""
        operation: Any = (
            functional.conv2d if isinstance(conv, nn.Conv2d) else functional.conv_transpose2d
        )
        return norm(
            operation(x, conv.weight.to(self._dtype), None, conv.stride, conv.padding)
        ).relu_()

    def head(self, scales: Sequence[Tensor], weight: Tensor, bias: Tensor) -> Tensor:
        """(batch, y, x, out) from a 1 × 1 convolution. In float32, as bfloat16 scores would tie."""
        return functional.linear(
            torch.cat(list(scales), dim=1).permute(0, 2, 3, 1).float(), weight, bias
        )

    def _dense(self, features: Tensor, sites: Sites, batch_size: int) -> Tensor:
        (depth, *size), (batch, z, y, column) = sites.shape, sites.cells.T
        dense = features.new_zeros(batch_size, *size, features.shape[1], depth, dtype=self._dtype)
        dense[batch, y, column, :, z] = features.to(self._dtype)
        return dense.flatten(3).permute(0, 3, 1, 2)  # channels last

    def _voxelise(self, scans: Sequence[FloatArray], max_voxels: int) -> list[Tensor]:
        """Each voxel's points (voxels, places, 4), which places are used, and its cell."""
        parts = [
            self._members(index, torch.tensor(scan, device=self._device), max_voxels)
            for index, scan in enumerate(scans)
        ]
        return [torch.cat(own) for own in zip(*parts, strict=True)]

    def _members(self, index: int, points: Tensor, max_voxels: int) -> tuple[Tensor, ...]:
        config, shape = self._config, self._config.grid_shape
        steps = (points[:, :3] - points.new_tensor(config.bounds_m[0])) / points.new_tensor(
            config.grid_step_m
        )
        inside = ((steps >= 0) & (steps < points.new_tensor(shape[::-1]))).all(dim=1)
        cells = functional.pad(steps[inside].flip(1).long(), (1, 0), value=index)
        keys, order = _keys_of(cells, shape).sort(stable=True)
        keys, counts = keys.unique_consecutive(return_counts=True)
        starts = counts.cumsum(0) - counts
        kept = order[starts].argsort()[:max_voxels].sort().values
        ranks = torch.arange(config.max_points_per_voxel, device=points.device)
        used = ranks < counts[kept, None]
        members = points[inside][order[starts[kept, None] + ranks * used]]
        return members, used, _cells_of(keys[kept], shape)


def _means(members: Tensor, used: Tensor) -> Tensor:
    return (members * used[..., None]).sum(dim=1) / used.sum(dim=1, keepdim=True)


def _keys_of(cells: Tensor, shape: Zyx) -> Tensor:
    batch, z, y, x = cells.unbind(dim=-1)
    return ((batch * shape[0] + z) * shape[1] + y) * shape[2] + x


def _cells_of(keys: Tensor, shape: Zyx) -> Tensor:
    depth, rows, columns = shape
    lines = keys // columns
    return torch.stack(
        [lines // (rows * depth), lines // rows % depth, lines % rows, keys % columns], dim=1
    )


def _inside(cells: Tensor, shape: Zyx) -> Tensor:
    return ((cells[..., 1:] >= 0) & (cells[..., 1:] < cells.new_tensor(shape))).all(dim=-1)
