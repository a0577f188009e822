"""A point cloud as bytes: the occupied cells of an octree, and an intensity for each."""

import zlib

import numpy as np

from v2x_fl.common.arrays import FloatArray, IntArray

_DEPTH = 16  # so the cube reaches 2¹⁵ steps from the origin
_INTENSITY_LEVELS = 15
# Each number below 2¹⁶ with two zeros between its bits.
_BITS = np.arange(_DEPTH)
_SPREAD = (np.arange(2**_DEPTH)[:, None] >> _BITS & 1) @ 8**_BITS


def encode_points(points: FloatArray, step_m: float) -> bytes:
    """Of (points, 4), with intensities from 0 to 1. Those beyond 32,767 steps are dropped."""
    cells = np.rint(points[:, :3] / step_m).astype(np.int64) + 2 ** (_DEPTH - 1)
    within = ((cells >= 0) & (cells < 2**_DEPTH)).all(axis=1)
    if not within.any():
        return b""
    codes, first = np.unique(_SPREAD[cells[within]] @ np.array([4, 2, 1]), return_index=True)
    levels = np.rint(points[within, 3][first].clip(0, 1) * _INTENSITY_LEVELS).astype(np.uint8)
    layers = []
    for _ in range(_DEPTH):  # a byte says which of a node's eight children are occupied
        starts = np.flatnonzero(np.diff(codes >> 3, prepend=-1))
        layers.append(np.bitwise_or.reduceat(1 << (codes & 7), starts).astype(np.uint8).tobytes())
        codes = codes[starts] >> 3
    packer = zlib.compressobj(9, wbits=-15)
    tree = packer.compress(b"".join(reversed(layers))) + packer.flush(zlib.Z_BLOCK)
    return tree + packer.compress(levels.tobytes()) + packer.flush()


def decode_points(message: bytes, step_m: float) -> FloatArray:
    """(cells, 4) float32 centres and intensities."""
    if not message:
        return np.empty((0, 4), np.float32)
    content = np.frombuffer(zlib.decompress(message, wbits=-15), np.uint8)
    cells: IntArray = np.zeros((1, 3), np.int64)
    for _ in range(_DEPTH):
        layer, content = np.split(content, [len(cells)])
        parents, child = np.nonzero(np.unpackbits(layer[:, None], axis=1, bitorder="little"))
        cells = 2 * cells[parents] + (child[:, None] >> np.array([2, 1, 0]) & 1)
    centres_m = (cells - 2 ** (_DEPTH - 1)) * step_m
    return np.column_stack([centres_m, content / _INTENSITY_LEVELS]).astype(np.float32)
