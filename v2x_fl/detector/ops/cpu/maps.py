"""A bird's-eye map that stores each distinct cell once.

Most of a map is far from any point. There, cells whose windows hold the same rows get the same
output, so one row stands for all of them. That is exact: nothing is pruned.
"""

from dataclasses import dataclass

import numpy as np

from v2x_fl.common.arrays import FloatArray, IntArray, kernel
from v2x_fl.detector.ops.cpu.hashing import new_table, number_of
from v2x_fl.detector.ops.cpu.products import Rules


@dataclass(frozen=True)
class Map:
    """Which row of features each cell of a batch of bird's-eye maps holds.

    Attributes:
        rows: (batch, y, x) int32, with -1 for a cell of zeros.
        cells_per_row: (rows,) how many cells share each, which weighs it in batch norm.
    """

    rows: IntArray
    cells_per_row: FloatArray

    def convolved(self, stride: int) -> tuple["Map", Rules]:
        """The output map and the rulebook of a 3 × 3 convolution with a padding of 1."""
        padded = np.pad(self.rows, ((0, 0), (1, 1), (1, 1)), constant_values=-1)
        rows, cells, inputs, outputs, counts = _windows(padded, self.cells_per_row, stride)
        return Map(rows, cells), Rules(inputs, outputs, counts, len(self.cells_per_row), len(cells))

    def upsampled(self, factor: int) -> tuple["Map", Rules]:
        """The output map and the rulebook of a transposed convolution as wide as its stride."""
        count, offsets = len(self.cells_per_row), factor**2
        batch, height, width = self.rows.shape
        within = np.arange(offsets, dtype=np.int32).reshape(factor, 1, factor)
        rows = self.rows[:, :, None, :, None] + count * within
        outputs = np.arange(offsets * count, dtype=np.int32).reshape(offsets, count)
        rules = Rules(
            np.tile(outputs[0], (offsets, 1)), outputs, np.full(offsets, count), count, outputs.size
        )
        return Map(
            rows.reshape(batch, height * factor, width * factor),
            np.tile(self.cells_per_row, offsets),
        ), rules


@kernel
def _windows(
    padded: IntArray, cells_per_row: FloatArray, stride: int
) -> tuple[IntArray, FloatArray, IntArray, IntArray, IntArray]:
    batch, height, width = (
        len(padded),
        (padded.shape[1] - 2) // stride,
        (padded.shape[2] - 2) // stride,
    )
    rows = np.empty((batch, height, width), np.int32)
    cells, found = np.zeros(rows.size, np.float32), 0
    inputs, outputs = np.empty((9, rows.size), np.int32), np.empty((9, rows.size), np.int32)
    counts, window = np.zeros(9, np.int64), np.empty(9, np.int64)
    # Windows of shared rows are numbered a prefix at a time, which is exact where a hash is not.
    base = len(cells_per_row) + 1
    table, prefixes, capacity = new_table(1024), 0, 1024
    for b in range(batch):
        for y in range(height):
            for x in range(width):
                same, alone = x > 0, False
                for k in range(9):
                    source = padded[b, y * stride + k // 3, x * stride + k % 3]
                    same &= source == window[k]
                    window[k] = source
                if same:
                    row = rows[b, y, x - 1]
                else:
                    for k in range(9):
                        alone |= window[k] >= 0 and cells_per_row[window[k]] == 1
                    row = found
                    if not alone:
                        if prefixes + 9 > capacity:
                            capacity *= 4
                            table = _grown(table, capacity)
                        prefix = 0
                        for k in range(9):
                            key = (prefix * base + window[k] + 1) * 9 + k
                            prefix = number_of(table, key, prefixes if k < 8 else found)
                            prefixes += prefix == (prefixes if k < 8 else found)
                        row = prefix
                if row == found:
                    found += 1
                    for k in range(9):
                        inputs[k, counts[k]], outputs[k, counts[k]] = window[k], row
                        counts[k] += window[k] >= 0
                rows[b, y, x] = row
                cells[row] += 1
    return rows, cells[:found], inputs, outputs, counts


@kernel
def _grown(table: IntArray, capacity: int) -> IntArray:
    larger = new_table(capacity)
    for slot in range(len(table)):
        if table[slot, 0] >= 0:
            number_of(larger, table[slot, 0], table[slot, 1])
    return larger
