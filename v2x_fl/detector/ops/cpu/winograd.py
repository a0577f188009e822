"""A 3 × 3 convolution with a quarter of the multiplications: Winograd's F(4 × 4, 3 × 3).

A patch d of 6 × 6 inputs and a filter g give 4 × 4 outputs as

    Y = Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A,

which takes 36 products for each pair of channels in place of 144 (Lavin and Gray, 2016). Only the
patches that hold a new distinct row of the output map are computed.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor, nn

from v2x_fl.common.arrays import FloatArray, IntArray, kernel
from v2x_fl.detector.ops.cpu.maps import Map
from v2x_fl.detector.ops.cpu.simd import LANES, add_into, load, store, zero
from v2x_fl.detector.ops.cpu.threads import in_parts, parallel_kernel, signed
from v2x_fl.detector.ops.cpu.tiles import ROWS, tile_product

_IN, _OUT = 6, 4


def _matrices() -> tuple[FloatArray, FloatArray, FloatArray]:
    """Aᵀ, Bᵀ and G. A and G evaluate polynomials at 5 points and infinity. B interpolates."""

    def evaluation(terms: int) -> FloatArray:
        # These points round less than the usual 0, ±1 and ±2.
        return np.vstack(
            [np.vander([0, 1, -1, 0.5, -2], terms, increasing=True), np.eye(terms)[-1]]
        )

    return evaluation(_OUT).T, np.linalg.inv(evaluation(_IN)).T, evaluation(3)


_A_T, _B_T, _G = _matrices()
_G_BOTH_WAYS = torch.from_numpy(np.kron(_G, _G)).float()  # (36, 9)


def suits(conv: nn.Conv2d | nn.ConvTranspose2d) -> bool:
    """Whether a layer is 3 × 3 with a stride of 1, and its channels fill whole vectors."""
    whole = conv.in_channels % LANES == conv.out_channels % LANES == 0
    return whole and (conv.kernel_size, conv.stride) == ((3, 3), (1, 1))


def convolve_in_patches(features: Tensor, weight: Tensor, source: Map, target: Map) -> Tensor:
    """The rows of `target`, which is `source.convolved(1)`, from those of `source`.

    `weight` is (out, in, 3, 3), of a layer that `suits`.
    """
    assert features.shape == (len(source.cells_per_row), weight.shape[1])  # kernels check no bounds
    padded = np.pad(source.rows, ((0, 0), (1, _OUT), (1, _OUT)), constant_values=-1)
    inputs, outputs = _patches(padded, target.rows, len(target.cells_per_row))
    # The transformed patches are rows of a (36, patches, channels) array.
    spectra = np.arange(inputs.size, dtype=np.int32).reshape(_IN**2, -1).T.copy()
    x = _Transform.apply(features, _B_T, inputs, spectra, spectra.size)
    filters = _G_BOTH_WAYS @ weight.permute(2, 3, 1, 0).reshape(9, -1)
    depth = weight.shape[1]
    x = (x.view(_IN**2, -1, depth) @ filters.view(_IN**2, depth, -1)).flatten(0, 1)
    return _Transform.apply(x, _A_T, spectra, outputs, len(target.cells_per_row))


class _Transform(torch.autograd.Function):
    """For each patch X of rows `sources`, add M X Mᵀ to the rows `targets` of `rows` new ones."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, matrix: FloatArray, sources: IntArray, targets: IntArray, rows: int
    ) -> Tensor:
        ctx.transposed = matrix.T, targets, sources, len(x)
        out, tall = torch.zeros(rows, x.shape[1]), np.zeros((ROWS, matrix.shape[1]), np.float32)
        tall[: len(matrix)] = matrix
        arguments = x.detach().contiguous().numpy(), tall, len(matrix), sources, targets
        in_parts(_transform, _transform_in_parts, *arguments, out.numpy())
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _Transform.apply(gradient, *ctx.transposed), None, None, None, None


@kernel
def _patches(padded: IntArray, rows: IntArray, count: int) -> tuple[IntArray, IntArray]:
    """Each patch's 36 input rows and 16 output rows. An output that another cell gives is -1."""
    batch, height, width = rows.shape
    most = min(count + 1, batch * -(-height // _OUT) * -(-width // _OUT))
    inputs, outputs = np.empty((most, _IN**2), np.int32), np.full((most, _OUT**2), -1, np.int32)
    given, found = np.zeros(count, np.bool_), 0
    for b in range(batch):
        for y in range(0, height, _OUT):
            for x in range(0, width, _OUT):
                needed = False
                for i in range(min(_OUT, height - y)):
                    for j in range(min(_OUT, width - x)):
                        row = rows[b, y + i, x + j]
                        if not given[row]:
                            outputs[found, i * _OUT + j], given[row], needed = row, True, True
                if needed:
                    for k in range(_IN**2):
                        inputs[found, k] = padded[b, y + k // _IN, x + k % _IN]
                    found += 1
    return inputs[:found], outputs[:found]


@kernel
def _transform(
    part: int,
    parts: int,
    x: FloatArray,
    matrix: FloatArray,
    size: int,
    sources: IntArray,
    targets: IntArray,
    out: FloatArray,
) -> None:
    """`matrix` has `size` rows that count. Patches overlap, so each part owns some channels."""
    depth, width = matrix.shape[1], x.shape[1]
    first, end = (
        width // LANES * part // parts * LANES,
        width // LANES * (part + 1) // parts * LANES,
    )
    rows = (0, depth, 2 * depth, 3 * depth, 4 * depth, 5 * depth, 6 * depth, 7 * depth)
    patch, half = (
        np.empty((depth**2, width), np.float32),
        np.empty((ROWS, depth, LANES), np.float32),
    )
    for p in range(len(sources)):
        for k in range(depth**2):
            for c in range(first, end, LANES):
                store(
                    patch,
                    k * width + c,
                    load(x, sources[p, k] * width + c) if sources[p, k] >= 0 else zero(),
                )
        for c in range(first, end, LANES):
            for j in range(depth):
                sums = tile_product(matrix, rows, 1, patch, j * width + c, depth * width, depth)
                for i in range(ROWS):
                    store(half, (i * depth + j) * LANES, sums[i])
            for i in range(size):
                sums = tile_product(matrix, rows, 1, half, i * depth * LANES, LANES, depth)
                for j in range(_IN):
                    if j < size and targets[p, i * size + j] >= 0:
                        add_into(out, targets[p, i * size + j] * width + c, sums[j])


@parallel_kernel
def _transform_in_parts(parts: int, arguments: Any) -> None:
    for part in prange(parts):
        _transform(signed(part), parts, *arguments)
