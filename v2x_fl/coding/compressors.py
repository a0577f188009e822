"""The compressors of two published schemes. Each gives what its receiver gets, and the bits."""

from typing import NamedTuple

import numpy as np

from v2x_fl.coding.symbols import decode_symbols, encode_symbols
from v2x_fl.common.arrays import FloatArray

_SCALE_BITS = 32


class Compressed(NamedTuple):
    """The values as they are decoded, and the length of their message."""

    values: FloatArray
    bits: int


def qsgd(values: FloatArray, levels: int, bucket: int, rng: np.random.Generator) -> Compressed:
    """Q(v)_i = ‖v‖ sign(v_i) ξ_i / s in each bucket, ξ_i being s |v_i| / ‖v‖ rounded at random.

    It is unbiased, and E‖Q(v) − v‖² ≤ min(d/s², √d/s) ‖v‖² for buckets of d values and s levels.
    """
    starts = np.arange(0, len(values), bucket)
    norms = np.sqrt(np.add.reduceat(np.square(values, dtype=float), starts)).astype(np.float32)
    steps = np.repeat(norms / levels, np.diff(starts, append=len(values)))
    scaled = np.divide(values, steps, np.zeros_like(values), where=steps > 0)
    message = encode_symbols(np.floor(scaled + rng.random(len(values))).astype(np.int16))
    decoded = decode_symbols(message, len(values)).astype(np.float32) * steps
    return Compressed(decoded, 8 * len(message) + _SCALE_BITS * len(norms))


def top_k(values: FloatArray, count: int, value_bits: int) -> Compressed:
    """The `count` values of greatest size, entropy-coded with their places. The rest become 0.

    A value is its sign and its size's cell, of equal cells in the logarithm. One more scale fits
    them to the values by least squares, so with 1 bit each gets their mean size.
    """
    places = np.argpartition(np.abs(values), -count)[-count:]
    places, symbols, width = places[values[places] != 0], np.zeros(len(values), np.int16), 1.0
    if len(places):
        logs, cells = np.log(np.abs(values[places]), dtype=float), 2 ** (value_bits - 1)
        width = np.ptp(logs) / cells or 1.0
        levels = np.minimum((logs - logs.min()) // width + 1, cells)
        symbols[places] = np.sign(values[places]) * levels
    heard = decode_symbols(message := encode_symbols(symbols), len(values))
    shape = np.sign(heard) * np.exp(np.abs(heard) * width)
    decoded = shape * (shape @ values / (shape @ shape or 1))
    return Compressed(decoded.astype(np.float32), 8 * len(message) + 2 * _SCALE_BITS)
