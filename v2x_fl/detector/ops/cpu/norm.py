"""Batch norm and ReLU in one, over rows that may each stand for many cells."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from v2x_fl.common.arrays import FloatArray, kernel
from v2x_fl.detector.ops.cpu.threads import in_parts, parallel_kernel, part_count, share, signed
from v2x_fl.detector.ops.layers import Norm

_BLOCK = 128  # rows summed in float32, before the sum moves on to float64


def norm_relu(x: Tensor, cells_per_row: FloatArray, norm: Norm) -> Tensor:
    """What `norm` and a ReLU give on the full map."""
    return _NormRelu.apply(x, norm.weight, norm.bias, cells_per_row, norm)


class _NormRelu(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, gain: Tensor, bias: Tensor, cells: FloatArray, norm: Norm
    ) -> Tensor:
        values, total = x.detach().numpy(), float(cells.sum(dtype=float))
        ctx.from_batch = norm.training and total > 1
        if ctx.from_batch:
            sums = np.zeros((part_count(), 2, x.shape[1]))
            in_parts(_moments, _moments_in_parts, values, cells, sums)
            mean, square = sums.sum(axis=0) / total
            variance = np.maximum(square - mean**2, 0)
            norm.track(torch.from_numpy(mean), torch.from_numpy(variance * total / (total - 1)))
        else:
            mean, variance = (statistic.numpy() for statistic in norm.statistics())
        # y = max(a x + b, 0), with a = γ/σ and b = β − a μ.
        deviation = np.sqrt(variance + norm.eps)
        a = gain.detach().numpy() / deviation
        line = np.array([a, bias.detach().numpy() - a * mean], np.float32)
        out = torch.empty_like(x)
        in_parts(_apply, _apply_in_parts, values, line, out.numpy())
        ctx.save_for_backward(x)
        ctx.saved = cells, total, mean, deviation, line
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        """A row's gradient g is already the sum over its n cells. With x̂ = (x − μ)/σ,

        ∂x = a (g − n (Σg + x̂ Σg x̂) / cells), where g is 0 wherever the ReLU is shut.
        """
        (x,), (cells, total, mean, deviation, line) = ctx.saved_tensors, ctx.saved
        values, g = x.detach().numpy(), gradient.contiguous().numpy()
        sums = np.zeros((part_count(), 2, x.shape[1]))
        in_parts(_gradient_sums, _gradient_sums_in_parts, values, g, line, sums)
        to_bias, with_x = sums.sum(axis=0)
        to_gain = (with_x - mean * to_bias) / deviation
        slope = to_gain / deviation
        shared = ctx.from_batch * np.array([slope, to_bias - mean * slope]) / max(total, 1)
        out = torch.empty_like(x)
        in_parts(
            _gradient,
            _gradient_in_parts,
            values,
            g,
            line,
            cells,
            shared.astype(np.float32),
            out.numpy(),
        )
        return out, torch.from_numpy(to_gain).float(), torch.from_numpy(to_bias).float(), None, None


@kernel
def _moments(part: int, parts: int, x: FloatArray, cells: FloatArray, sums: FloatArray) -> None:
    first, end = share(part, parts, len(x))
    for start in range(first, end, _BLOCK):
        block = np.zeros((2, x.shape[1]), np.float32)
        for r in range(start, min(start + _BLOCK, end)):
            n = cells[r]
            for c in range(x.shape[1]):
                block[0, c] += n * x[r, c]
                block[1, c] += n * x[r, c] * x[r, c]
        _carry(block, sums[part])


@kernel
def _apply(part: int, parts: int, x: FloatArray, line: FloatArray, out: FloatArray) -> None:
    first, end = share(part, parts, len(x))
    for r in range(first, end):
        for c in range(x.shape[1]):
            y = line[0, c] * x[r, c] + line[1, c]
            out[r, c] = np.float32(0) if y < 0 else y  # NaN stays NaN


@kernel
def _gradient_sums(
    part: int, parts: int, x: FloatArray, g: FloatArray, line: FloatArray, sums: FloatArray
) -> None:
    first, end = share(part, parts, len(x))
    for start in range(first, end, _BLOCK):
        block = np.zeros((2, x.shape[1]), np.float32)
        for r in range(start, min(start + _BLOCK, end)):
            for c in range(x.shape[1]):
                passed = g[r, c] * np.float32(line[0, c] * x[r, c] + line[1, c] > 0)
                block[0, c] += passed
                block[1, c] += passed * x[r, c]
        _carry(block, sums[part])


@kernel
def _gradient(
    part: int,
    parts: int,
    x: FloatArray,
    g: FloatArray,
    line: FloatArray,
    cells: FloatArray,
    shared: FloatArray,
    out: FloatArray,
) -> None:
    first, end = share(part, parts, len(x))
    for r in range(first, end):
        n = cells[r]
        for c in range(x.shape[1]):
            passed = g[r, c] * np.float32(line[0, c] * x[r, c] + line[1, c] > 0)
            out[r, c] = line[0, c] * (passed - n * (shared[0, c] * x[r, c] + shared[1, c]))


@kernel
def _carry(block: FloatArray, sums: FloatArray) -> None:
    for c in range(block.shape[1]):
        sums[0, c] += block[0, c]
        sums[1, c] += block[1, c]


@parallel_kernel
def _moments_in_parts(parts: int, arguments: Any) -> None:
    for part in prange(parts):
        _moments(signed(part), parts, *arguments)


@parallel_kernel
def _apply_in_parts(parts: int, arguments: Any) -> None:
    for part in prange(parts):
        _apply(signed(part), parts, *arguments)


@parallel_kernel
def _gradient_sums_in_parts(parts: int, arguments: Any) -> None:
    for part in prange(parts):
        _gradient_sums(signed(part), parts, *arguments)


@parallel_kernel
def _gradient_in_parts(parts: int, arguments: Any) -> None:
    for part in prange(parts):
        _gradient(signed(part), parts, *arguments)
