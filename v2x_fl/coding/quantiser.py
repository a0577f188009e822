"""Uniform quantisation with subtractive dither, entropy-coded to bytes.

The index is round(x/Δ + d) and the value (index − d) Δ, for a dither d in [−½, ½) that both ends
draw from a shared seed. The error is uniform, of variance Δ²/12, and independent of x.
"""

import struct

import numpy as np
from constriction import stream
from scipy.special import ndtr

from v2x_fl.common.arrays import FloatArray, IntArray
from v2x_fl.errors import UserError

_HEADER = struct.Struct("<iiffI")  # least and greatest index, their mean and deviation, words
_MOST_BINS, _VALUES_PER_BIN = 16, 256
_MOST_LEVELS = 1 << 20


def draw_dither(size: int, rng: np.random.Generator) -> FloatArray:
    """(size,) float32 dither, uniform in [−½, ½)."""
    return rng.random(size, np.float32) - np.float32(0.5)


def quantise(values: FloatArray, step: float, dither: FloatArray) -> IntArray:
    """The int32 indices round(x/Δ + d) of values x, at step Δ and dither d."""
    indices = np.rint(values / step + dither)
    if not np.abs(indices).max() < _MOST_LEVELS / 2:
        raise UserError(f"A step of {step:g} needs over {_MOST_LEVELS:,} levels. Allow more error.")
    return indices.astype(np.int32)


def dequantise(indices: IntArray, step: float, dither: FloatArray) -> FloatArray:
    """The float32 values (index − d) Δ, with the step and dither that `quantise` had."""
    return (indices.astype(np.float32) - dither) * np.float32(step)


def encode(indices: IntArray, dither: FloatArray) -> bytes:
    """Entropy-code indices by ANS, under a Gaussian model whose mean follows the dither."""
    centred = indices.astype(np.float32) - dither
    # The quantiser's own error is in that spread, and the model adds it again by rounding.
    deviation = np.sqrt(max(centred.var() - 1 / 12, 1e-3))
    # As the header stores them, so that both ends build the same tables.
    moments = np.array([centred.mean(), deviation], np.float32).tolist()
    header = [int(indices.min()), int(indices.max()), *moments]
    coder = stream.stack.AnsCoder()
    for places, model in reversed(_models(dither, *header)):
        coder.encode_reverse(indices[places] - header[0], model)
    words = coder.get_compressed().astype("<u4")
    return _HEADER.pack(*header, len(words)) + words.tobytes()


def decode(message: bytes, dither: FloatArray) -> IntArray:
    """The exact indices that `encode` was given, from its bytes and the same dither."""
    *header, words = _HEADER.unpack_from(message)
    coder = stream.stack.AnsCoder(np.frombuffer(message, "<u4", words, _HEADER.size))
    indices = np.empty(len(dither), np.int32)
    for places, model in _models(dither, *header):
        indices[places] = coder.decode(model, len(places))
    return indices + header[0]


def _models(
    dither: FloatArray, least: float, greatest: float, mean: float, deviation: float
) -> list[tuple[IntArray, object]]:
    """A table for each bin of the dither is seven times as fast as a model for each value."""
    count = min(max(len(dither) // _VALUES_PER_BIN, 1), _MOST_BINS)
    bins = ((dither + np.float32(0.5)) * count).astype(np.uint8).clip(max=count - 1)
    groups = np.split(np.argsort(bins, kind="stable"), np.bincount(bins, minlength=count).cumsum())
    edges = np.arange(least - 0.5, greatest + 2)  # one spare level: a table needs two
    deviation = np.hypot(deviation, 1 / count / np.sqrt(12))
    centres = mean + (np.arange(count)[:, None] + 0.5) / count - 0.5
    tables = np.diff(ndtr((edges - centres) / deviation)) + 1e-12
    models = [stream.model.Categorical(table, perfect=False) for table in tables]
    return list(zip(groups, models, strict=False))
