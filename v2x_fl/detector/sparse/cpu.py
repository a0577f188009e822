"""The sparse convolution's products on a CPU: gather, multiply and scatter in one pass.

Each kernel works on 8 rows by 16 columns at a time. Eight sums in flight hide the latency of a
multiply-add, and they are written out because only named values stay in registers.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor
from torch.nn.functional import pad

from v2x_fl.arrays import FloatArray, IntArray, kernel
from v2x_fl.detector.sparse.simd import LANES, add_into, load, multiply_add, zero
from v2x_fl.detector.sparse.sites import Rules

_ROWS = 8
_helpers = ThreadPoolExecutor()


def convolve(features: Tensor, weights: Tensor, rules: Rules, output_rows: int) -> Tensor:
    """out[o] = Σ features[i] @ weights[k] over the rules; weights is (offsets, in, out)."""
    depth, width = weights.shape[1:]
    weights = _padded(weights, LANES)
    out = features.new_zeros(output_rows, weights.shape[2])
    _in_parts(_convolve, features, weights, out, rules, depth, out.shape[1])
    return out[:, :width]


def weight_gradient(features: Tensor, out_gradient: Tensor, rules: Rules) -> Tensor:
    """(offsets, in, out): Σ features[i]ᵀ out_gradient[o] over each offset's pairs."""
    left, right = _padded(features, _ROWS), _padded(out_gradient, LANES)
    out = features.new_zeros(len(rules.counts), left.shape[1], right.shape[1])
    _in_parts(_outer_products, left, right, out, rules, left.shape[1], right.shape[1])
    return out[:, : features.shape[1], : out_gradient.shape[1]]


def _padded(tensor: Tensor, multiple: int) -> Tensor:
    return pad(tensor, (0, extra)) if (extra := -tensor.shape[-1] % multiple) else tensor


def _in_parts(
    work: Callable[..., None], a: Tensor, b: Tensor, out: Tensor, rules: Rules, *sizes: int
) -> None:
    """On as many threads as torch has. Parts write apart, so the result does not depend on them."""
    arrays = [tensor.detach().contiguous().view(-1).numpy() for tensor in (a, b, out)]
    arguments = (*arrays, rules.inputs, rules.outputs, rules.counts, *sizes)
    parts = torch.get_num_threads()
    others = [_helpers.submit(work, *arguments, part, parts) for part in range(1, parts)]
    work(*arguments, 0, parts)
    for other in others:
        other.result()


@kernel
def _convolve(
    x: FloatArray,
    weights: FloatArray,
    out: FloatArray,
    inputs: IntArray,
    outputs: IntArray,
    counts: IntArray,
    depth: int,
    width: int,
    part: int,
    parts: int,
) -> None:
    tiles = width // LANES
    first, end = LANES * (tiles * part // parts), LANES * (tiles * (part + 1) // parts)
    for k in range(len(counts) if first < end else 0):
        last = counts[k] - 1
        for p in range(0, counts[k], _ROWS):
            i0, i1 = depth * inputs[k, p], depth * inputs[k, min(p + 1, last)]
            i2, i3 = depth * inputs[k, min(p + 2, last)], depth * inputs[k, min(p + 3, last)]
            i4, i5 = depth * inputs[k, min(p + 4, last)], depth * inputs[k, min(p + 5, last)]
            i6, i7 = depth * inputs[k, min(p + 6, last)], depth * inputs[k, min(p + 7, last)]
            for column in range(first, end, LANES):
                s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = zero()
                for c in range(depth):
                    w = load(weights, (k * depth + c) * width + column)
                    s0, s1 = multiply_add(x, i0 + c, w, s0), multiply_add(x, i1 + c, w, s1)
                    s2, s3 = multiply_add(x, i2 + c, w, s2), multiply_add(x, i3 + c, w, s3)
                    s4, s5 = multiply_add(x, i4 + c, w, s4), multiply_add(x, i5 + c, w, s5)
                    s6, s7 = multiply_add(x, i6 + c, w, s6), multiply_add(x, i7 + c, w, s7)
                sums = (s0, s1, s2, s3, s4, s5, s6, s7)
                for row in range(_ROWS):
                    if p + row <= last:
                        add_into(out, width * outputs[k, p + row] + column, sums[row])


@kernel
def _outer_products(
    x: FloatArray,
    y: FloatArray,
    out: FloatArray,
    inputs: IntArray,
    outputs: IntArray,
    counts: IntArray,
    depth: int,
    width: int,
    part: int,
    parts: int,
) -> None:
    run = 64  # pairs whose rows stay in the first-level cache
    for k in range(part, len(counts), parts):
        for start in range(0, counts[k], run):
            for c in range(0, depth, _ROWS):
                for column in range(0, width, LANES):
                    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = zero()
                    for p in range(start, min(start + run, counts[k])):
                        i, v = depth * inputs[k, p] + c, load(y, width * outputs[k, p] + column)
                        s0, s1 = multiply_add(x, i, v, s0), multiply_add(x, i + 1, v, s1)
                        s2, s3 = multiply_add(x, i + 2, v, s2), multiply_add(x, i + 3, v, s3)
                        s4, s5 = multiply_add(x, i + 4, v, s4), multiply_add(x, i + 5, v, s5)
                        s6, s7 = multiply_add(x, i + 6, v, s6), multiply_add(x, i + 7, v, s7)
                    sums = (s0, s1, s2, s3, s4, s5, s6, s7)
                    for row in range(_ROWS):
                        add_into(out, (k * depth + c + row) * width + column, sums[row])
