"""Batch norm over the first rows of a matrix whose others are zero, by torch's fused kernels."""

from typing import Any

import torch
from torch import Tensor

from v2x_fl.detector.ops.layers import Norm


def padded_norm(x: Tensor, count: Tensor, norm: Norm) -> Tensor:
    """As `norm(x[:count])`, in training, for a count on the device.

    The other rows of the result, and of its gradient to `x`, mean nothing. None may be read.
    """
    with torch.no_grad():
        # With r = rows / count: μ = r μ₀ and σ² = r (σ₀² + μ₀²) − μ², from those of all rows.
        ratio = len(x) / count
        mean_0, variance_0 = torch.batch_norm_update_stats(x, None, None, 0)
        mean = ratio * mean_0
        variance = (ratio * variance_0).addcmul_(mean, mean_0 - mean).clamp_(min=0)
        norm.track(mean, variance * (count / (count - 1)))
    return _Normalise.apply(x, norm.weight, norm.bias, mean, variance, ratio, norm.eps)


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, *constants: Any) -> Tensor:
        mean, variance, ctx.ratio, ctx.eps = constants
        ctx.save_for_backward(x, weight, mean, variance)
        return torch.native_batch_norm(x, weight, bias, mean, variance, False, 0, ctx.eps)[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        """∂x = (w/σ) (g − r m), where torch finds m = mean(g) + x̂ mean(g x̂) over all rows.

        That is r times torch's own result, and (1 − r) (w/σ) g.
        """
        x, weight, mean, variance = ctx.saved_tensors
        scaled, inverse_std = ctx.ratio * weight, (variance + ctx.eps).rsqrt_()
        to_x, *to_parameters = torch.ops.aten.native_batch_norm_backward(
            gradient, x, scaled, None, None, mean, inverse_std, True, ctx.eps, [True] * 3
        )
        to_x.addcmul_(gradient, (weight - scaled).mul_(inverse_std))
        return to_x, *to_parameters, None, None, None, None
