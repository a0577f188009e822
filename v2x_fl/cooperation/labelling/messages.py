"""Boxes in the world's frame, as the bytes that vehicles send each other while they label."""

from typing import NamedTuple, Self

import numpy as np

from v2x_fl.common.arrays import FloatArray

# A map's x and y may be millions of metres, which float32 would round to half a metre.
_ROW = np.dtype([("centre_m", "<f8", 3), ("rest", "<f2", 4), ("belief", "<f2", 2)])


class WorldBoxes(NamedTuple):
    """n boxes in the world's frame.

    Attributes:
        boxes: (n, 7).
        scores: (n,) from 0 to 1.
        errors_m: (n,) the standard deviation of each one's faces.
    """

    boxes: FloatArray
    scores: FloatArray
    errors_m: FloatArray

    def encode(self) -> bytes:
        """36 bytes a box. Messages that are joined decode as one."""
        rows = np.empty(len(self.boxes), _ROW)
        rows["centre_m"], rows["rest"] = self.boxes[:, :3], self.boxes[:, 3:]
        rows["belief"] = np.column_stack([self.scores, self.errors_m])
        return rows.tobytes()

    @classmethod
    def decode(cls, message: bytes) -> Self:
        """Undoes `encode`."""
        rows = np.frombuffer(message, _ROW)
        return cls(np.hstack([rows["centre_m"], rows["rest"]]), *rows["belief"].T.astype(float))
