"""A convolution's inner loops: gather, multiply and scatter in one pass.

They work on a tile of a few rows by one vector, whose sums in flight hide the latency of a
multiply-add. A word is a float32, or an int32 that holds two bfloat16 to be summed over.
"""

from typing import Any

import numpy as np
from numba import prange
from numpy.typing import NDArray

from v2x_fl.common.arrays import FloatArray, IntArray, kernel
from v2x_fl.detector.ops.cpu.simd import LANES, ROWS, add_into, tile_product, tile_rows
from v2x_fl.detector.ops.cpu.threads import MOST_PARTS, parallel_kernel, share, signed

Values = NDArray[Any]  # float32, or int16 that holds a bfloat16
Words = NDArray[Any]
_RUN = 96  # words of a sum over pairs that stay in cache together
_SKEW = 16  # words between rows, which a power of two apart would evict each other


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
            rows = tile_rows(sources, p)
            for tile in range(tiles):
                sums = tile_product(
                    x, rows, (1, LANES, depth), panels, (k * tiles + tile) * depth * LANES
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
    per_word, channels = 4 // x.itemsize, np.arange(depth)
    for k in range(offsets):
        first, end = share(part, parts, counts[k])
        for start in range(first, end, _RUN * per_word):
            stop = min(start + _RUN * per_word, end)
            _gather(x, inputs[k, start:stop], left.view(x.dtype))
            _gather(y, outputs[k, start:stop], right.view(x.dtype))
            steps = depth + _SKEW, width + _SKEW, (stop - start + per_word - 1) // per_word
            for column in range(0, width, LANES):
                for c in range(0, depth, ROWS):
                    sums = tile_product(left, tile_rows(channels, c), steps, right, column)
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
