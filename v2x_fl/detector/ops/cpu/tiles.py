"""A convolution's inner loops: gather, multiply and scatter in one pass.

They work on a tile of 8 rows by one vector. That many sums in flight hide the latency of a
multiply-add. A word is a float32, or an int32 that holds two bfloat16 to be summed over.
"""

from typing import Any

import numpy as np
from numba import prange
from numpy.typing import NDArray

from v2x_fl.common.arrays import FloatArray, IntArray, kernel
from v2x_fl.detector.ops.cpu.simd import LANES, add_into, load, multiply_add, zero
from v2x_fl.detector.ops.cpu.threads import MOST_PARTS, parallel_kernel, signed

Values = NDArray[Any]  # float32, or int16 that holds a bfloat16
Words = NDArray[Any]
ROWS = 8
_RUN = 96  # words of a sum over pairs that stay in cache together
_SKEW = 16  # words between rows, which a power of two apart would evict each other


@kernel
def tile_product(
    a: Words, rows: Any, a_step: int, b: Words, b_at: int, b_step: int, depth: int
) -> Any:
    """For each of 8 rows, Σ_d a[row + d·a_step] · b[b_at + d·b_step :][:LANES].

    Written out, because only named values stay in registers.
    """
    r0, r1, r2, r3, r4, r5, r6, r7 = rows
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = zero()
    for d in range(depth):
        at, v = d * a_step, load(b, b_at + d * b_step)
        s0, s1 = multiply_add(a, r0 + at, v, s0), multiply_add(a, r1 + at, v, s1)
        s2, s3 = multiply_add(a, r2 + at, v, s2), multiply_add(a, r3 + at, v, s3)
        s4, s5 = multiply_add(a, r4 + at, v, s4), multiply_add(a, r5 + at, v, s5)
        s6, s7 = multiply_add(a, r6 + at, v, s6), multiply_add(a, r7 + at, v, s7)
    return s0, s1, s2, s3, s4, s5, s6, s7


@kernel
def pack(part: int, parts: int, weights: Values, transposed: bool, panels: Values) -> None:
    """Lay (offsets, in, out) out as (offsets, tiles of out, words of in, a vector of words)."""
    per_word = 4 // panels.itemsize
    for k in range(part, len(weights), parts):
        if transposed:
            for n in range(weights.shape[1]):
                for c in range(weights.shape[2]):
                    lane = n % LANES * per_word + c % per_word
                    panels[k, n // LANES, c // per_word, lane] = weights[k, n, c]
        else:
            for c in range(weights.shape[1]):
                for n in range(weights.shape[2]):
                    lane = n % LANES * per_word + c % per_word
                    panels[k, n // LANES, c // per_word, lane] = weights[k, c, n]


@kernel
def products(
    part: int,
    parts: int,
    x: Words,
    panels: Words,
    out: FloatArray,
    inputs: IntArray,
    outputs: IntArray,
    counts: IntArray,
) -> None:
    """A sparse convolution: add each pair's input row times its offset's weights to `out`.

    Each part owns stripes of output rows, so the result does not depend on their number.
    """
    _, tiles, depth, _ = panels.shape
    sources = np.zeros(inputs.shape[1] + ROWS, np.int64)
    targets = np.zeros(inputs.shape[1] + ROWS, np.int64)
    for k in range(len(counts)):
        count = 0
        for p in range(counts[k]):
            sources[count], targets[count] = inputs[k, p] * depth, outputs[k, p] * out.shape[1]
            count += outputs[k, p] // 32 % MOST_PARTS * parts // MOST_PARTS == part
        for p in range(0, count, ROWS):
            s = sources[p : p + ROWS]
            rows = (s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7])
            for tile in range(tiles):
                sums = tile_product(
                    x, rows, 1, panels, (k * tiles + tile) * depth * LANES, LANES, depth
                )
                for row in range(ROWS):
                    if p + row < count:
                        add_into(out, targets[p + row] + tile * LANES, sums[row])


@kernel
def outer_products(
    part: int,
    parts: int,
    x: Values,
    y: Values,
    like: Words,
    out: FloatArray,
    inputs: IntArray,
    outputs: IntArray,
    counts: IntArray,
) -> None:
    """The weights' gradient: out[part, k] += Σ x[i]ᵀ y[o] over this part of offset k's pairs."""
    _, offsets, depth, width = out.shape
    left = np.zeros((_RUN, depth + _SKEW), like.dtype)
    right = np.zeros((_RUN, width + _SKEW), like.dtype)
    per_word = 4 // x.itemsize
    for k in range(offsets):
        end = counts[k] * (part + 1) // parts
        for start in range(counts[k] * part // parts, end, _RUN * per_word):
            stop = min(start + _RUN * per_word, end)
            _gather(x, inputs[k, start:stop], left.view(x.dtype))
            _gather(y, outputs[k, start:stop], right.view(x.dtype))
            words = (stop - start + per_word - 1) // per_word
            for column in range(0, width, LANES):
                for c in range(0, depth, ROWS):
                    rows = (c, c + 1, c + 2, c + 3, c + 4, c + 5, c + 6, c + 7)
                    sums = tile_product(
                        left, rows, depth + _SKEW, right, column, width + _SKEW, words
                    )
                    for row in range(ROWS):
                        at = ((part * offsets + k) * depth + c + row) * width + column
                        add_into(out, at, sums[row])


@kernel
def _gather(values: Values, rows: IntArray, out: Values) -> None:
    """Rows that share a word are interleaved."""
    if values.itemsize == 4:
        for p in range(len(rows)):
            row = np.uint64(rows[p])
            for c in range(values.shape[1]):
                out[p, c] = values[row, c]
        return
    for p in range((len(rows) + 1) // 2):
        first, second = np.uint64(rows[2 * p]), np.uint64(rows[min(2 * p + 1, len(rows) - 1)])
        present = 2 * p + 1 < len(rows)
        for c in range(values.shape[1]):
            out[p, 2 * c], out[p, 2 * c + 1] = values[first, c], values[second, c] * present


@parallel_kernel
def pack_in_parts(parts: int, arguments: Any) -> None:
    """Run `pack` on this many threads."""
    for part in prange(parts):
        pack(signed(part), parts, *arguments)


@parallel_kernel
def products_in_parts(parts: int, arguments: Any) -> None:
    """Run `products` on this many threads."""
    for part in prange(parts):
        products(signed(part), parts, *arguments)


@parallel_kernel
def outer_products_in_parts(parts: int, arguments: Any) -> None:
    """Run `outer_products` on this many threads."""
    for part in prange(parts):
        outer_products(signed(part), parts, *arguments)
