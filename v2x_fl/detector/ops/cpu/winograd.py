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
from v2x_fl.detector.ops.cpu.simd import LANES, add_into, load, store, tile_product, zero
from v2x_fl.detector.ops.cpu.threads import in_parts, parallel_kernel, share, signed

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
    return _Convolve.apply(features, weight, inputs, outputs, len(target.cells_per_row))


class _Convolve(torch.autograd.Function):
    """Transformed patches and filters are (36, patches or out, channels): 36 matrix products."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, inputs: IntArray, outputs: IntArray, rows: int
    ) -> Tensor:
        patches = _from_rows(features, inputs, _B_T)
        filters = (_G_BOTH_WAYS @ weight.reshape(-1, 9).T).unflatten(1, weight.shape[:2])
        ctx.save_for_backward(patches, filters)
        ctx.saved = inputs, outputs, features.shape
        out = torch.empty(rows, len(weight))
        return _to_rows(patches @ filters.mT, outputs, _A_T, out, adds=False)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (patches, filters), (inputs, outputs, shape) = ctx.saved_tensors, ctx.saved
        products = _from_rows(gradient, outputs, _A_T.T)
        to_weight = (_G_BOTH_WAYS.T @ (products.mT @ patches).flatten(1)).T
        to_features = _to_rows(products @ filters, inputs, _B_T.T, torch.zeros(shape), adds=True)
        return to_features, to_weight.reshape(*filters.shape[1:], 3, 3), None, None, None


def _from_rows(x: Tensor, sources: IntArray, matrix: FloatArray) -> Tensor:
    out = torch.empty(_IN**2, len(sources), x.shape[1])
    _transformed(x, sources, matrix, _in_turn(len(sources)), out, adds=False)
    return out


def _to_rows(x: Tensor, targets: IntArray, matrix: FloatArray, out: Tensor, adds: bool) -> Tensor:
    _transformed(x, _in_turn(len(targets)), matrix, targets, out, adds)
    return out


def _in_turn(patches: int) -> IntArray:
    """Each patch's rows in a (36, patches, channels) array."""
    return np.arange(_IN**2 * patches, dtype=np.int32).reshape(_IN**2, -1).T.copy()


def _transformed(
    x: Tensor, sources: IntArray, matrix: FloatArray, targets: IntArray, out: Tensor, adds: bool
) -> None:
    square = np.zeros((_IN, _IN), np.float32)
    square[: len(matrix), : matrix.shape[1]] = matrix
    x, out = (own.detach().contiguous().flatten(0, -2) for own in (x, out))
    arguments = x.numpy(), sources, square, *matrix.shape, targets, out.numpy(), adds
    in_parts(_transform, _transform_in_parts, *arguments)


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
    sources: IntArray,
    matrix: FloatArray,
    size: int,
    depth: int,
    targets: IntArray,
    out: FloatArray,
    adds: bool,
) -> None:
    """M X Mᵀ of each patch X of rows `sources`, into rows `targets`. M is matrix[:size, :depth].

    Where it `adds`, patches overlap, so each part owns some channels and not some patches.
    """
    width, rows = x.shape[1], (0, _IN, 2 * _IN, 3 * _IN, 4 * _IN, 5 * _IN)
    first, end = share(part, parts, width // LANES if adds else len(sources))
    patches = range(0 if adds else first, len(sources) if adds else end)
    channels = range(first * LANES if adds else 0, end * LANES if adds else width, LANES)
    patch, half = np.empty((_IN**2, width), np.float32), np.empty((_IN**2, LANES), np.float32)
    for p in patches:
        for k in range(depth**2):
            row = sources[p, k]
            for c in channels:
                store(patch, k * width + c, load(x, row * width + c) if row >= 0 else zero())
        for c in channels:
            for j in range(depth):
                sums = tile_product(matrix, rows, (1, depth * width, depth), patch, j * width + c)
                for i in range(_IN):
                    store(half, (i * depth + j) * LANES, sums[i])
            for i in range(size):
                sums = tile_product(matrix, rows, (1, LANES, depth), half, i * depth * LANES)
                for j in range(_IN):
                    store(patch, (i * size + j) * width + c, sums[j])
        for k in range(size**2):
            row = targets[p, k]
            if row >= 0:
                for c in channels:
                    if adds:
                        add_into(out, row * width + c, load(patch, k * width + c))
                    else:
                        store(out, row * width + c, load(patch, k * width + c))


@parallel_kernel
def _transform_in_parts(parts: int, arguments: Any) -> None:
    for part in prange(parts):
        _transform(signed(part), parts, *arguments)
