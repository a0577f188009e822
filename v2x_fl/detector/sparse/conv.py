"""Sparse convolutions as torch modules. Weights have spconv 2's layout: (out, z, y, x, in)."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from v2x_fl.detector.config import Zyx
from v2x_fl.detector.sparse import cpu
from v2x_fl.detector.sparse.sites import Rules, Sites


class SparseTensor(NamedTuple):
    features: Tensor  # (sites, channels) float32
    sites: Sites


class SparseConv(nn.Module):
    """Equal to a dense convolution without bias, read at the output's active sites.

    Without a stride it is a 3 × 3 × 3 submanifold convolution, which keeps the input's sites.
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

    def forward(self, x: SparseTensor) -> SparseTensor:
        if self.stride is None:
            sites, rules = x.sites, x.sites.neighbours
        else:
            sites, rules = x.sites.strided(self.size, self.stride, self.padding)
        weights = self.weight.flatten(1, 3).permute(1, 2, 0)  # (offsets, in, out)
        convolve = _OnCpu.apply if x.features.is_cpu else convolve_anywhere
        return SparseTensor(convolve(x.features, weights, rules, len(sites.cells)), sites)


def convolve_anywhere(features: Tensor, weights: Tensor, rules: Rules, output_rows: int) -> Tensor:
    """In plain torch, for devices that Numba's kernels cannot reach."""
    inputs = torch.from_numpy(rules.inputs).to(features.device)
    outputs = torch.from_numpy(rules.outputs).to(features.device)
    out = features.new_zeros(output_rows, weights.shape[2])
    for k, count in enumerate(rules.counts.tolist()):
        out.index_add_(
            0, outputs[k, :count], features.index_select(0, inputs[k, :count]) @ weights[k]
        )
    return out


class _OnCpu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weights: Tensor, rules: Rules, rows: int) -> Tensor:
        if features.dtype != torch.float32 or features.shape[1] != weights.shape[1]:
            raise ValueError(f"Expected float32 features with {weights.shape[1]} channels.")
        ctx.save_for_backward(features, weights)
        ctx.rules = rules
        return cpu.convolve(features, weights, rules, rows)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, None, None]:
        features, weights = ctx.saved_tensors
        to_features = None
        if ctx.needs_input_grad[0]:
            to_features = cpu.convolve(gradient, weights.mT, ctx.rules.reversed(), len(features))
        return to_features, cpu.weight_gradient(features, gradient, ctx.rules), None, None
