"""Small integers, entropy-coded to bytes under their own frequencies."""

import struct

import numpy as np
from constriction import stream

from v2x_fl.common.arrays import IntArray

_HEADER = struct.Struct("<hHI")  # the least symbol, the number of levels, words


def encode_symbols(symbols: IntArray) -> bytes:
    """ANS under the histogram of these int16 values, which goes first as float16 shares."""
    levels = symbols.astype(np.int32) - (least := int(symbols.min()))
    shares = (np.bincount(levels, minlength=2) / len(levels)).astype("<f2")
    coder = stream.stack.AnsCoder()
    coder.encode_reverse(levels, _model(shares))
    words = coder.get_compressed().astype("<u4")
    return _HEADER.pack(least, len(shares), len(words)) + shares.tobytes() + words.tobytes()


def decode_symbols(message: bytes, count: int) -> IntArray:
    """The `count` symbols that `encode_symbols` was given."""
    least, levels, words = _HEADER.unpack_from(message)
    shares = np.frombuffer(message, "<f2", levels, _HEADER.size)
    coder = stream.stack.AnsCoder(
        np.frombuffer(message, "<u4", words, _HEADER.size + shares.nbytes).copy()
    )
    return coder.decode(_model(shares), count) + least


def _model(shares: np.ndarray) -> object:
    return stream.model.Categorical(shares.astype(float) + 1e-12, perfect=False)
