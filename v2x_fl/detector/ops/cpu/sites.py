"""Which cells are active, and which pairs of them each kernel offset joins."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from v2x_fl.common.arrays import IntArray, kernel
from v2x_fl.detector.anchor_config import Zyx, strided_shape
from v2x_fl.detector.ops.cpu.hashing import new_table, number_of
from v2x_fl.detector.ops.cpu.products import Rules


@dataclass(frozen=True)
class Sites:
    """The active cells of a batch of sparse volumes.

    Attributes:
        cells: (sites, 4) int32 of batch, z, y and x.
        shape: of one volume.
    """

    cells: IntArray
    shape: Zyx

    @cached_property
    def neighbours(self) -> Rules:
        """The rulebook of a 3 × 3 × 3 submanifold convolution, shared by all layers here."""
        return Rules(*_neighbours(self.cells, self.shape), len(self.cells), len(self.cells))

    def strided(self, size: Zyx, stride: Zyx, padding: Zyx) -> tuple["Sites", Rules]:
        """The output cells that a strided convolution reaches from these, and its rulebook."""
        shape = strided_shape(self.shape, size, stride, padding)
        cells, inputs, outputs, counts = _strided(self.cells, shape, size, stride, padding)
        return Sites(cells, shape), Rules(inputs, outputs, counts, len(self.cells), len(cells))


@kernel
def _key(batch: int, z: int, y: int, x: int, shape: Zyx) -> int:
    """With a spare cell on each axis, so that a step off the grid never meets an active cell."""
    return ((batch * (shape[0] + 1) + z) * (shape[1] + 1) + y) * (shape[2] + 1) + x


@kernel
def _neighbours(cells: IntArray, shape: Zyx) -> tuple[IntArray, IntArray, IntArray]:
    sites = len(cells)
    table, keys = new_table(2 * sites), np.empty(sites, np.int64)
    for i in range(sites):
        keys[i] = _key(cells[i, 0], cells[i, 1], cells[i, 2], cells[i, 3], shape)
        number_of(table, keys[i], i)
    inputs, outputs = np.empty((27, sites), np.int32), np.empty((27, sites), np.int32)
    counts = np.zeros(27, np.int64)
    for k in range(13, 27):  # offset 26 − k joins the same pairs the other way round
        step = _key(0, k // 9 - 1, k // 3 % 3 - 1, k % 3 - 1, shape)
        count = 0
        for i in range(sites):
            j = number_of(table, keys[i] + step, -1)
            inputs[k, count] = outputs[26 - k, count] = j
            outputs[k, count] = inputs[26 - k, count] = i
            count += j >= 0
        counts[k] = counts[26 - k] = count
    return inputs, outputs, counts


@kernel
def _strided(
    cells: IntArray, shape: Zyx, size: Zyx, stride: Zyx, padding: Zyx
) -> tuple[IntArray, IntArray, IntArray, IntArray]:
    """Output o reads input o·stride − padding + offset."""
    sites, offsets, most = len(cells), size[0] * size[1] * size[2], len(cells)
    for axis in range(3):
        most *= (size[axis] + stride[axis] - 1) // stride[axis]
    table, reached, found = new_table(most), np.empty((most, 4), np.int32), 0
    inputs, outputs = np.empty((offsets, sites), np.int32), np.empty((offsets, sites), np.int32)
    counts = np.zeros(offsets, np.int64)
    for i in range(sites):
        z, y, x = cells[i, 1] + padding[0], cells[i, 2] + padding[1], cells[i, 3] + padding[2]
        z_first, z_end = _readers(z, size[0], stride[0], shape[0])
        y_first, y_end = _readers(y, size[1], stride[1], shape[1])
        x_first, x_end = _readers(x, size[2], stride[2], shape[2])
        for oz in range(z_first, z_end):
            for oy in range(y_first, y_end):
                for ox in range(x_first, x_end):
                    o = number_of(table, _key(cells[i, 0], oz, oy, ox, shape), found)
                    if o == found:
                        reached[o, 0], reached[o, 1] = cells[i, 0], oz
                        reached[o, 2], reached[o, 3] = oy, ox
                        found += 1
                    k = (z - oz * stride[0]) * size[1] + y - oy * stride[1]
                    k = k * size[2] + x - ox * stride[2]
                    inputs[k, counts[k]], outputs[k, counts[k]] = i, o
                    counts[k] += 1
    return reached[:found], inputs, outputs, counts


@kernel
def _readers(position: int, size: int, stride: int, extent: int) -> tuple[int, int]:
    """The range of outputs whose window holds a padded position."""
    return max((position - size + stride) // stride, 0), min(position // stride + 1, extent)
