"""Send indices modulo a small number, for a server that can already guess them roughly.

The server takes the index nearest its guess that has the residue sent. A CRC-32 of each block
catches a wrong one, and that block is sent again in full.
"""

import math
import zlib
from typing import NamedTuple

import numpy as np
from constriction import stream
from scipy.special import ndtr

from v2x_fl.common.arrays import BoolArray, FloatArray, IntArray

_MODULI, _BLOCKS = np.arange(2, 256), 2 ** np.arange(7, 13)
_BLOCK_BITS = 33  # its checksum, and the server's answer
_MOST_SHARE_OF_PLAIN_BITS = 0.95


class Modulo(NamedTuple):
    """A modulo code, a simple form of Wyner–Ziv coding with side information at the server.

    Attributes:
        modulus: each index is sent as its remainder by this.
        block: the number of indices under one checksum.
    """

    modulus: int
    block: int

    def encode(self, indices: IntArray) -> bytes:
        """The message for these indices: a count of words, the residues, and the checksums."""
        coder = stream.stack.AnsCoder()
        coder.encode_reverse(indices % self.modulus, stream.model.Uniform(self.modulus))
        words = coder.get_compressed()
        return (
            np.concatenate([[len(words)], words, self._checksums(indices)]).astype("<u4").tobytes()
        )

    def decode(self, message: bytes, guess: FloatArray) -> tuple[IntArray, BoolArray]:
        """The indices nearest to `guess` that fit the message, and a mask of the wrong blocks."""
        words = np.frombuffer(message, "<u4")
        count = int(words[0])
        coder = stream.stack.AnsCoder(words[1 : 1 + count])
        residues = coder.decode(stream.model.Uniform(self.modulus), len(guess))
        wraps = np.rint((guess - residues.astype(np.float32)) / self.modulus).astype(np.int32)
        indices = residues + self.modulus * wraps
        return indices, self._checksums(indices) != words[1 + count :]

    def _checksums(self, indices: IntArray) -> IntArray:
        stored = indices.astype("<i4", copy=False)
        starts = range(0, len(indices), self.block)
        return np.array([zlib.crc32(stored[i : i + self.block].data) for i in starts], np.uint32)


def choose(misses: FloatArray, plain_bits: float) -> Modulo | None:
    """The cheapest code, or None where sending in full is as good.

    Args:
        misses: index minus guess, on a sample.
        plain_bits: what one value costs in full.
    """
    # A miss is the quantiser's uniform error plus a Gaussian one, and wraps past half a modulus.
    deviation = math.sqrt(max(float(np.mean(misses**2)) - 1 / 12, 1e-4))
    uniform = (np.arange(16) + 0.5) / 16 - 0.5
    wrong = 2 * ndtr((uniform - _MODULI[:, None] / 2) / deviation).mean(axis=1)
    # Real tails are heavier than that, and the sample shows some of them.
    wrong = np.maximum(wrong, (np.abs(misses) >= _MODULI[:, None] / 2).mean(axis=1)).clip(max=1)
    resent = 1 - (1 - wrong[:, None]) ** _BLOCKS
    bits = np.log2(_MODULI)[:, None] + _BLOCK_BITS / _BLOCKS + resent * plain_bits
    row, column = np.unravel_index(bits.argmin(), bits.shape)
    if bits[row, column] > _MOST_SHARE_OF_PLAIN_BITS * plain_bits:
        return None
    return Modulo(int(_MODULI[row]), int(_BLOCKS[column]))
