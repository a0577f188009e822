"""The server's planar array."""

import math
from dataclasses import dataclass

import numpy as np

from v2x_fl.common.arrays import ComplexArray, FloatArray


@dataclass(frozen=True)
class PlanarArray:
    """An upright panel of isotropic elements, half a wavelength apart, in the far field.

    It is as near to square as N allows: 25 columns and 20 rows for 500. With no pattern in its
    elements, it hears behind itself as well as in front.
    """

    antennas: int
    facing_deg: float = 0.0

    @property
    def shape(self) -> tuple[int, int]:
        """Columns and rows. Antenna n is in column n // rows."""
        rows = max(n for n in range(1, math.isqrt(self.antennas) + 1) if self.antennas % n == 0)
        return self.antennas // rows, rows

    def along_axes(self, direction: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The components u, to the panel's left, and v, up, of (P, 3) directions in the world."""
        facing_rad = np.radians(self.facing_deg)
        return direction[:, :2] @ [-np.sin(facing_rad), np.cos(facing_rad)], direction[:, 2]

    def responses(self, u: FloatArray, v: FloatArray) -> ComplexArray:
        """(P, N) s = exp(iπ (column × u + row × v))."""
        across, up = (
            np.exp(1j * np.pi * np.outer(part, np.arange(count)))
            for part, count in zip((u, v), self.shape, strict=True)
        )
        return (across[:, :, None] * up[:, None, :]).reshape(len(u), self.antennas)
