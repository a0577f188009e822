"""The parameters of the networks' layers, and what a backend must do with them."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, Self, cast

import torch
from torch import Tensor, nn

from v2x_fl.common.arrays import FloatArray
from v2x_fl.detector.anchor_config import AnchorDetectorConfig, Zyx, strided_shape
from v2x_fl.detector.interface import POINT_FEATURES

_SHIFT_INVARIANT_FEATURES = 5


class SparseConv(nn.Module):
    """The weights of a sparse 3D convolution without bias, which a backend applies.

    Without a stride it is a 3 × 3 × 3 submanifold convolution, which keeps the input's sites.
    The weight has spconv 2's layout: (out, z, y, x, in).
    """

    def __init__(
        self,
        channels_in: int,
        channels_out: int,
        size: Zyx = (3, 3, 3),
        stride: Zyx | None = None,
        padding: Zyx = (1, 1, 1),
    ) -> None:
        super().__init__()
        self.size, self.stride, self.padding = size, stride, padding
        bound = 1 / math.sqrt(channels_in * math.prod(size))
        weight = torch.empty(channels_out, *size, channels_in).uniform_(-bound, bound)
        self.weight = nn.Parameter(weight)

    def shape_after(self, shape: Zyx) -> Zyx:
        """That of the output's volume, from the input's."""
        return strided_shape(shape, self.size, self.stride, self.padding) if self.stride else shape

    def precision(self, wanted: torch.dtype) -> torch.dtype:
        """The dtype that this layer multiplies in: `wanted`, but float32 for the first layer.

        That reads positions, which bfloat16 would round by up to a quarter of a metre.
        """
        return torch.float32 if self.weight.shape[-1] <= _SHIFT_INVARIANT_FEATURES else wanted


class IntegersOnHost(nn.Module):
    """A module whose integer buffers never move to a GPU, since reading one there would wait."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        return super()._apply(lambda own: fn(own) if own.is_floating_point() else own, recurse)


class Norm(IntegersOnHost, nn.BatchNorm1d):
    """Batch norm for rows or maps. Its running statistics start as a plain mean of the batches.

    At the published momentum, 37% of their initial values would remain after 100 steps.
    """

    def __init__(self, channels: int, momentum: float) -> None:
        super().__init__(channels, eps=1e-3, momentum=momentum)

    def forward(self, x: Tensor) -> Tensor:
        """Normalise (rows, channels) or (batch, channels, y, x)."""
        from_batch = self.training and x.numel() > x.shape[1]  # one value has no variance
        momentum = self.count_batch() if from_batch else 0.0
        return nn.functional.batch_norm(
            x, *self.statistics(), self.weight, self.bias, from_batch, momentum, self.eps
        )

    def statistics(self) -> tuple[Tensor, Tensor]:
        """The running mean and variance, each (channels,)."""
        return cast(Tensor, self.running_mean), cast(Tensor, self.running_var)

    def track(self, mean: Tensor, variance: Tensor) -> None:
        """Move the running statistics towards a batch's, for a backend that normalises itself."""
        momentum = self.count_batch()
        for running, batch in zip(self.statistics(), (mean, variance), strict=True):
            running.lerp_(batch.to(running), momentum)

    def count_batch(self) -> float:
        """Count one more batch, and give its weight in the running statistics."""
        return max(
            cast(float, self.momentum), 1 / int(cast(Tensor, self.num_batches_tracked).add_(1))
        )


def units(module: nn.Module) -> list[tuple[Any, Norm]]:
    """Each norm in a module, with the convolution before it."""
    return [(conv, norm) for conv, norm in pairwise(module.modules()) if isinstance(norm, Norm)]


def feature_count(config: AnchorDetectorConfig) -> int:
    """The number of values that `voxels_of` gives each voxel."""
    return _SHIFT_INVARIANT_FEATURES if config.shift_invariant else POINT_FEATURES


class Pillars(NamedTuple):
    """The points of a batch of scans, grouped by pillar.

    Attributes:
        points: (points, 4) with each pillar's points together, in the pillars' order.
        owners: (points,) each one's pillar.
        counts: (pillars,) how many points each has, at least 1.
        means_m: (pillars, 3) their mean x, y and z.
        cells: (pillars, 4) of batch, 0, y and x.
    """

    points: Tensor
    owners: Tensor
    counts: Tensor
    means_m: Tensor
    cells: Tensor


class Backend(Protocol):
    """An implementation of the layers for some device. Each has its own form of `x`."""

    def voxels(self, scans: Sequence[FloatArray], max_voxels: int) -> Any:
        """The features of each occupied voxel of a batch of (points, 4) scans.

        Under the caps on voxels and on points in a voxel, earlier points win.
        """

    def sparse_backbone(self, backbone: nn.Module, x: Any) -> Any:
        """All the units of the 3D backbone."""
        return backbone(x, self)

    def sparse_unit(self, x: Any, conv: SparseConv, norm: Norm) -> Any:
        """A sparse 3D convolution, then batch norm and ReLU."""
        ...

    def birds_eye(self, x: Any, batch_size: int) -> Any:
        """A 2D map from a volume, with height folded in: channel c at z becomes c·depth + z."""

    def pillars(self, scans: Sequence[FloatArray], max_voxels: int) -> Pillars:
        """The points in each occupied voxel of a grid that is one deep, under the same caps."""
        ...

    def linear_maxima(
        self, features: Tensor, weight: Tensor, counts: Tensor, padded: Tensor
    ) -> Tensor:
        """(groups, out): the largest of `features @ weight.T` over each run of `counts` rows.

        It is at least 0 where `padded` (groups,) is true.
        """
        ...

    def scatter(self, features: Tensor, pillars: Pillars, batch_size: int) -> Any:
        """A 2D map from (pillars, channels) features."""

    def plane_backbone(self, backbone: nn.Module, x: Any) -> Sequence[Any]:
        """All the units of the 2D backbone."""
        return backbone(x, self)

    def plane_unit(self, x: Any, conv: nn.Conv2d | nn.ConvTranspose2d, norm: Norm) -> Any:
        """A 2D convolution, plain or transposed, then batch norm and ReLU."""
        ...

    def head(self, scales: Sequence[Any], weight: Tensor, bias: Tensor) -> Tensor:
        """(batch, y, x, out) in float32: a 1 × 1 convolution of the stacked scales."""
        ...
