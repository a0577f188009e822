"""From real values to the grid and back, with reference values that measure the whole link."""

import numpy as np
from scipy import fft

from v2x_fl.common.arrays import ComplexArray, FloatArray
from v2x_fl.wireless.ofdm.grid import Grid

_QUARTER_TURNS = np.array([1, 1j, -1, -1j], np.complex64)


class Spreading:
    """A rotation that both ends draw: random phases, a 2D Fourier transform, and phases again.

    Every value then meets the mean of all the fades, and the signal has no peaks for the amplifier
    to clip. The first symbol's worth of values are references, which every sender sends alike.

    Attributes:
        symbols: how many the values take.
    """

    def __init__(self, values: int, grid: Grid, spread: bool, rng: np.random.Generator) -> None:
        self._values, self._spread, width = values, spread, grid.subcarriers
        self.symbols = 1 + -(-values // (2 * width))
        if spread:
            self.symbols = fft.next_fast_len(self.symbols)
        shape = (2, self.symbols if spread else 1, width)
        self._before, self._after = _QUARTER_TURNS.take(rng.integers(4, size=shape, dtype=np.uint8))

    def to_grid(self, values: FloatArray, mean_square: float) -> ComplexArray:
        """(symbols, subcarriers), of power 1 for values of this mean square."""
        grid = np.zeros((self.symbols, self._before.shape[1]), np.complex64)
        np.multiply(values, np.float32((2 * mean_square) ** -0.5), out=self._place_in(grid))
        if not self._spread:
            grid[0] = self._before[0]
            return grid
        grid[0] = 1
        grid *= self._before
        grid = fft.fft2(grid, norm="ortho", overwrite_x=True)
        grid *= self._after
        return grid

    def from_grid(
        self, grid: ComplexArray, mean_square: float, mean_power: float | None
    ) -> tuple[FloatArray, float]:
        """The values, scaled by what became of the references, and their expected error over η.

        Args:
            grid: as received, which is overwritten.
            mean_power: Σ α², the least that the receiver of least error [26] expects.
                None is the unbiased one.
        """
        if self._spread:
            grid *= self._after.conj()
            grid = fft.ifft2(grid, norm="ortho", overwrite_x=True, workers=-1)
            grid *= self._before.conj()
        references = grid[0] if self._spread else grid[0] * self._before[0].conj()
        gain, noise = complex(references.mean()), float(references.var())
        if mean_power is not None:  # senders that agree, as whole models do, give a louder mean
            heard = 2 * float(np.mean(np.square(self._place_in(grid)))) - noise
            mean_power = float(np.clip(heard / (abs(gain) ** 2 or np.inf), mean_power, 1))
        # Even the unbiased receiver cannot trust a gain that is lost in its own error.
        r = gain.conjugate() / (abs(gain) ** 2 + noise / (mean_power or len(references)))
        grid *= np.complex64(r * np.sqrt(2 * mean_square))
        error = abs(r * gain - 1) ** 2 * (mean_power or 0) + abs(r) ** 2 * noise
        return self._place_in(grid), error

    def _place_in(self, grid: ComplexArray) -> FloatArray:
        return grid[1:].reshape(-1).view(np.float32)[: self._values]
