"""Sparse convolution as a gather and a matrix product, with its tables built on the device."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from v2x_fl.common.arrays import IntArray
from v2x_fl.common.transfer import upload
from v2x_fl.detector.anchor_config import Zyx, strided_shape

_NO_CELL = 1 << 60  # above every key, and the sum of three still fits


class Tables(NamedTuple):
    """Which rows each offset of a kernel joins. Where there is none, it is the row after the last.

    Attributes:
        inputs: (outputs, offsets) the input row that each output reads.
        outputs: (inputs, offsets) the output row that reads each input.
    """

    inputs: Tensor
    outputs: Tensor


@dataclass(frozen=True)
class Sites:
    """The active cells of a batch of sparse volumes.

    Attributes:
        keys: (rows + 1,) each cell's number, in rising order. The last row, and any padding, is
            the first cell of a volume after the last. No table names those.
        batch_size: the number of volumes.
        shape: of one volume.
        counts: the sites of each stage up to this one. With padding they are on the device.
        capacities: the rows of every stage, if they are padded.
    """

    keys: Tensor
    batch_size: int
    shape: Zyx
    counts: tuple[Any, ...] = ()
    capacities: tuple[int, ...] = ()

    @classmethod
    def of(cls, cells: IntArray, batch_size: int, shape: Zyx, device: torch.device) -> Self:
        """From sorted (sites, 4) cells of batch, z, y and x."""
        keys = np.append(cells @ _steps(shape), _end(batch_size, shape))
        return cls(upload(keys, device), batch_size, shape, (len(cells),))

    @classmethod
    def padded(cls, keys: Tensor, batch_size: int, shape: Zyx, capacities: tuple[int, ...]) -> Self:
        """Sites whose stages have fixed sizes. One whose count passes its capacity is wrong."""
        return cls(keys, batch_size, shape, ((keys < keys[-1]).sum(),), capacities)

    @cached_property
    def cells(self) -> Tensor:
        """(rows, 4) of batch, z, y and x."""
        steps, extents = _digits(self.batch_size, self.shape, self.keys.device)
        return self.keys[:-1, None] // steps % extents

    @cached_property
    def neighbours(self) -> Tables:
        """The tables of a 3 × 3 × 3 submanifold convolution, shared by all layers here."""
        wanted = self.keys[:-1, None] + _window(self.shape, self.keys.device)
        wanted.clamp_(max=_end(self.batch_size, self.shape) - 1)  # a spare cell
        rows = torch.searchsorted(self.keys, wanted)
        rows.masked_fill_(self.keys.take(rows) != wanted, len(wanted))
        return Tables(rows, rows.flip(1))  # offset 26 − k joins the same pairs the other way round

    def strided(self, size: Zyx, stride: Zyx, padding: Zyx) -> tuple["Sites", Tables]:
        """A strided convolution's output sites, and its tables. Unless padded, it waits once."""
        device, sites = self.keys.device, len(self.keys) - 1
        shape = strided_shape(self.shape, size, stride, padding)
        end = _end(self.batch_size, shape)
        terms, starts = _readers(self.batch_size, self.shape, size, stride, padding, device)
        readers = functional.embedding(self.cells + starts, terms).sum(dim=1).clamp_(max=end)
        count: Any
        if self.capacities:
            keys, outputs, count = _padded_unique(readers, end, self.capacities[len(self.counts)])
        else:  # a stride keeps every cell from some offset, so the last of these keys is `end`
            keys, outputs = readers.unique(return_inverse=True)
            keys = keys if sites else keys.new_full((1,), end)
            count = len(keys) - 1
        inputs = outputs.new_full((len(keys), outputs.shape[1]), sites)
        inputs.scatter_(0, outputs, torch.arange(sites, device=device)[:, None].expand_as(outputs))
        reached = Sites(keys, self.batch_size, shape, (*self.counts, count), self.capacities)
        return reached, Tables(inputs[:-1], outputs)


def convolve(features: Tensor, weight: Tensor, tables: Tables, dtype: torch.dtype) -> Tensor:
    """(outputs, out) in `dtype`, from (inputs, in) features and an (out, z, y, x, in) weight."""
    return _Convolve.apply(features, weight, tables, dtype)


class _Convolve(torch.autograd.Function):
    """Autograd would keep every window, and scatter their gradients with a sort or atomics."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, tables: Tables, dtype: torch.dtype) -> Tensor:
        x, weight, ctx.outputs = x.to(dtype), weight.to(dtype), tables.outputs
        ctx.save_for_backward(x, weight)
        return functional.linear(_windows(x, tables.inputs), weight.flatten(1))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        """With G[i, k] the gradient of the output that reads input i at offset k,

        ∂x[i] = Σₖ G[i, k] Wₖ and ∂Wₖ = Σᵢ G[i, k]ᵀ x[i].
        """
        (x, weight), windows = ctx.saved_tensors, _windows(gradient, ctx.outputs)
        by_offset = weight.movedim(0, -2)
        to_x = windows @ by_offset.flatten(0, -2) if ctx.needs_input_grad[0] else None
        return to_x, (windows.T @ x).view(by_offset.shape).movedim(-2, 0), None, None


def _padded_unique(values: Tensor, end: int, rows: int) -> tuple[Tensor, Tensor, Tensor]:
    """The first distinct values below `end`, each value's row among them, and how many there are.

    Unlike `unique` it does not wait, since `end` fills the rows and one more, which is its own.
    """
    ordered = functional.pad(values.flatten(), (0, 1), value=end).sort().values
    ranks = functional.pad(ordered.diff() > 0, (1, 0)).cumsum(0)
    firsts = torch.searchsorted(ranks, torch.arange(rows, device=values.device))
    keys = functional.pad(ordered.take(firsts.clamp_(max=len(ranks) - 1)), (0, 1), value=end)
    return keys, torch.searchsorted(keys, values).masked_fill_(values == end, rows), ranks[-1]


def _windows(rows: Tensor, table: Tensor) -> Tensor:
    return functional.embedding(table, functional.pad(rows, (0, 0, 0, 1))).flatten(1)


def _steps(shape: Zyx) -> IntArray:
    """With a spare cell on each axis, so that a step off the grid never meets an active cell."""
    return np.array([math.prod(extent + 1 for extent in shape[axis:]) for axis in range(4)])


def _end(batch_size: int, shape: Zyx) -> int:
    return batch_size * int(_steps(shape)[0])


# These constants are copied with a wait, because other streams than the first will read them.
# They are kept for good, because a CUDA graph holds their addresses.


@lru_cache(1 << 16)
def _digits(batch_size: int, shape: Zyx, device: torch.device) -> tuple[Tensor, ...]:
    return (
        torch.tensor([_steps(shape).tolist(), [n + 1 for n in (batch_size, *shape)]])
        .to(device)
        .unbind()
    )


@lru_cache(1 << 16)
def _window(shape: Zyx, device: torch.device) -> Tensor:
    offsets = np.array(list(itertools.product((-1, 0, 1), repeat=3)))
    return torch.from_numpy(offsets @ _steps(shape)[1:]).to(device)


@lru_cache(1 << 16)
def _readers(
    batch_size: int, shape: Zyx, size: Zyx, stride: Zyx, padding: Zyx, device: torch.device
) -> tuple[Tensor, Tensor]:
    """What each position on each axis adds to the key of its reader at each offset.

    Output o reads input o·stride − padding + offset. The axes are stacked, and start at the second.
    """
    reached = strided_shape(shape, size, stride, padding)
    offsets, steps = np.indices(size).reshape(3, -1), _steps(reached)
    terms = [np.outer(np.arange(batch_size + 1) * steps[0], np.ones_like(offsets[0]))]
    for axis in range(3):
        positions = np.arange(shape[axis])[:, None] + padding[axis] - offsets[axis]
        reader, rest = np.divmod(positions, stride[axis])
        is_read = (rest == 0) & (reader >= 0) & (reader < reached[axis])
        terms.append(np.where(is_read, reader * steps[axis + 1], _NO_CELL))
    starts = np.cumsum([0, batch_size + 1, *shape[:2]])
    return torch.from_numpy(np.vstack(terms)).to(device), torch.from_numpy(starts).to(device)
