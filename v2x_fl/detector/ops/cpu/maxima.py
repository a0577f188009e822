"""A linear layer and the maximum over each group of points. Only the winners get a gradient."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from v2x_fl.common.arrays import BoolArray, FloatArray, IntArray, kernel


def linear_maxima(features: Tensor, weight: Tensor, counts: Tensor, padded: Tensor) -> Tensor:
    """The largest of `features @ weight.T` in each run of `counts` rows, and 0 if `padded`."""
    # The kernels check no bounds.
    assert features.shape == (int(counts.sum()), weight.shape[1])
    return _Maxima.apply(features.contiguous(), weight.contiguous(), counts.numpy(), padded.numpy())


class _Maxima(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, counts: IntArray, padded: BoolArray
    ) -> Tensor:
        maxima, ctx.winners = _maxima((features @ weight.T).numpy(), counts, padded)
        ctx.save_for_backward(features, weight)
        return torch.from_numpy(maxima)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        features, weight = (tensor.detach().numpy() for tensor in ctx.saved_tensors)
        g, to_features = gradient.contiguous().numpy(), None
        if ctx.needs_input_grad[0]:
            to_features = torch.from_numpy(_feature_gradient(g, weight, ctx.winners, len(features)))
        to_weight = torch.from_numpy(_weight_gradient(g, features, ctx.winners)).float()
        return to_features, to_weight, None, None


@kernel
def _maxima(
    products: FloatArray, counts: IntArray, padded: BoolArray
) -> tuple[FloatArray, IntArray]:
    """With the point that gave each maximum, or -1 for the padding."""
    maxima = np.empty((len(counts), products.shape[1]), np.float32)
    winners, point = np.full(maxima.shape, -1, np.int32), 0
    for group in range(len(counts)):
        best, winner = maxima[group], winners[group]
        best[:] = 0 if padded[group] else -np.inf
        for _ in range(counts[group]):
            own = products[point]
            for c in range(len(own)):
                wins = not own[c] <= best[c]  # so that NaN weights give NaN
                best[c] = own[c] if wins else best[c]
                winner[c] = np.int32(point) if wins else winner[c]
            point += 1
    return maxima, winners


@kernel
def _weight_gradient(gradient: FloatArray, features: FloatArray, winners: IntArray) -> FloatArray:
    sums = np.zeros((gradient.shape[1], features.shape[1]))
    for group in range(len(winners)):
        for c in range(winners.shape[1]):
            g = gradient[group, c]
            if g != 0 and winners[group, c] >= 0:
                point = np.uint64(winners[group, c])
                for d in range(features.shape[1]):
                    sums[c, d] += g * features[point, d]
    return sums


@kernel
def _feature_gradient(
    gradient: FloatArray, weight: FloatArray, winners: IntArray, points: int
) -> FloatArray:
    sums = np.zeros((points, weight.shape[1]), np.float32)
    for group in range(len(winners)):
        for c in range(winners.shape[1]):
            if winners[group, c] >= 0:
                g, point = gradient[group, c], np.uint64(winners[group, c])
                for d in range(weight.shape[1]):
                    sums[point, d] += g * weight[c, d]
    return sums
