"""A convolution over rows of features, and its gradients, as an operation of torch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from v2x_fl.common.arrays import IntArray
from v2x_fl.detector.ops.cpu import tiles
from v2x_fl.detector.ops.cpu.simd import LANES, MULTIPLIES_BFLOAT16, ROWS
from v2x_fl.detector.ops.cpu.threads import in_parts, part_count


@dataclass(frozen=True)
class Rules:
    """A sparse convolution's rulebook: the pairs of rows that each kernel offset joins.

    Offset k adds input row `inputs[k, p]` to output row `outputs[k, p]`, for p < `counts[k]`.
    """

    inputs: IntArray
    outputs: IntArray
    counts: IntArray
    input_rows: int
    output_rows: int

    @property
    def pairs(self) -> tuple[IntArray, IntArray, IntArray]:
        """The three arrays, as the kernels take them."""
        return self.inputs, self.outputs, self.counts

    def reversed(self) -> "Rules":
        """The rulebook of the transposed convolution, which carries gradients back."""
        return Rules(self.outputs, self.inputs, self.counts, self.output_rows, self.input_rows)


def convolve(features: Tensor, weights: Tensor, rules: Rules, dtype: torch.dtype) -> Tensor:
    """out[o] = Σ features[i] @ weights[k] over the rules; weights is (offsets, in, out).

    Factors are rounded to `dtype`. Sums are float32.
    """
    # The kernels check no bounds.
    assert features.shape == (rules.input_rows, weights.shape[1])
    assert len(weights) == len(rules.counts)
    return _Convolve.apply(features, weights, rules, dtype)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weights: Tensor, rules: Rules, dtype: torch.dtype
    ) -> Tensor:
        features, weights = _rows(features, dtype), _rounded(weights, dtype).contiguous()
        ctx.save_for_backward(features, weights)
        ctx.rules, ctx.dtype = rules, dtype
        return _product(features, weights, rules, transposed=False)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, None, None]:
        (features, weights), rules, gradient = (
            ctx.saved_tensors,
            ctx.rules,
            _rows(gradient, ctx.dtype),
        )
        to_features = None
        if ctx.needs_input_grad[0]:
            to_features = _product(gradient, weights, rules.reversed(), transposed=True)
        offsets, depth, width = weights.shape
        sums = torch.zeros(part_count(), offsets, depth + -depth % ROWS, width + -width % LANES)
        factors = (_values(features), _values(gradient), _words(features)[:0])
        in_parts(
            tiles.outer_products,
            tiles.outer_products_in_parts,
            *factors,
            sums.numpy(),
            *rules.pairs,
        )
        to_weights = sums[0] if len(sums) == 1 else sums.sum(dim=0)
        return to_features, to_weights[:, :depth, :width], None, None


def _product(features: Tensor, weights: Tensor, rules: Rules, transposed: bool) -> Tensor:
    width, x = weights.shape[1 if transposed else 2], _words(features)
    # From torch, which aligns them with the cache's lines.
    panels = torch.zeros(len(weights), -(-width // LANES), x.shape[1], LANES).numpy().view(x.dtype)
    values = _values(weights)
    in_parts(tiles.pack, tiles.pack_in_parts, values, transposed, panels.view(values.dtype))
    out = torch.zeros(rules.output_rows, panels.shape[1] * LANES)
    in_parts(tiles.products, tiles.products_in_parts, x, panels, out.numpy(), *rules.pairs)
    return out[:, :width].contiguous()


def _rounded(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    tensor = tensor.detach().to(dtype)
    return tensor if MULTIPLIES_BFLOAT16 else tensor.float()


def _rows(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Rounded, and a whole number of words long."""
    return _rounded(pad(tensor, (0, 1)) if tensor.shape[1] % 2 else tensor, dtype).contiguous()


def _values(tensor: Tensor) -> NDArray[Any]:
    """NumPy has no bfloat16, but can move its bits."""
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def _words(rows: Tensor) -> NDArray[Any]:
    return _values(rows).view(np.int32 if rows.dtype == torch.bfloat16 else np.float32)
