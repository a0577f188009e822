"""A linear layer and the maximum over each pillar in one, without the products in between."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from v2x_fl.common.arrays import BoolArray, FloatArray, IntArray, kernel


def pillar_maxima(features: Tensor, weight: Tensor, counts: Tensor, padded: Tensor) -> Tensor:
    """The largest of `features @ weight.T` in each run of `counts` rows, and 0 if `padded`."""
    # The kernels check no bounds.
    assert features.shape == (int(counts.sum()), weight.shape[1])
    return _Maxima.apply(weight, features.contiguous().numpy(), counts.numpy(), padded.numpy())


class _Maxima(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, features: FloatArray, counts: IntArray, padded: BoolArray
    ) -> Tensor:
        maxima, winners = _maxima(features, weight.detach().T.contiguous().numpy(), counts, padded)
        ctx.saved = features, winners
        return torch.from_numpy(maxima)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        to_weight = _weight_gradient(gradient.contiguous().numpy(), *ctx.saved)
        return torch.from_numpy(to_weight).float(), None, None, None


@kernel
def _maxima(
    features: FloatArray, weight: FloatArray, counts: IntArray, padded: BoolArray
) -> tuple[FloatArray, IntArray]:
    """With the point that gave each maximum, or -1 for the padding. `weight` is (in, out)."""
    depth, width = weight.shape
    maxima = np.empty((len(counts), width), np.float32)
    winners = np.full((len(counts), width), -1, np.int32)
    products, point = np.empty(width, np.float32), 0
    for pillar in range(len(counts)):
        best, winner = maxima[pillar], winners[pillar]
        best[:] = 0 if padded[pillar] else -np.inf
        for _ in range(counts[pillar]):
            products[:] = 0
            for d in range(depth):
                value = features[point, d]
                for c in range(width):
                    products[c] += value * weight[d, c]
            for c in range(width):
                wins = not products[c] <= best[c]  # so that NaN weights give NaN
                best[c] = products[c] if wins else best[c]
                winner[c] = np.int32(point) if wins else winner[c]
            point += 1
    return maxima, winners


@kernel
def _weight_gradient(gradient: FloatArray, features: FloatArray, winners: IntArray) -> FloatArray:
    sums = np.zeros((gradient.shape[1], features.shape[1]))
    for pillar in range(len(winners)):
        for c in range(winners.shape[1]):
            g = gradient[pillar, c]
            if g != 0 and winners[pillar, c] >= 0:
                point = np.uint64(winners[pillar, c])
                for d in range(features.shape[1]):
                    sums[c, d] += g * features[point, d]
    return sums
