"""A hash table from cells to row numbers, for use inside kernels."""

import numpy as np

from v2x_fl.common.arrays import IntArray, kernel


@kernel
def new_table(capacity: int) -> IntArray:
    """An empty table for this many keys: (slots, 2) of key and number, at most half full."""
    slots = 16
    while slots < 2 * capacity:
        slots *= 2
    return np.full((slots, 2), -1, np.int64)


@kernel
def number_of(table: IntArray, key: int, if_new: int) -> int:
    """The key's number. A new key is stored with `if_new`, unless that is -1."""
    mask = len(table) - 1
    slot = (key * 0x2545F4914F6CDD1D >> 32) & mask
    while table[slot, 0] != key:
        if table[slot, 0] < 0:
            if if_new >= 0:
                table[slot, 0], table[slot, 1] = key, if_new
            return if_new
        slot = (slot + 1) & mask
    return table[slot, 1]
