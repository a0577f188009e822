"""Radio channels between the vehicles and the server's antennas."""

from collections.abc import Callable

import numpy as np

from v2x_fl.arrays import ComplexArray
from v2x_fl.settings import Settings
from v2x_fl.wireless.link import Decibels

# (round, vehicles, antennas, generator) → h and g, each (vehicles, antennas).
Channel = Callable[[int, int, int, np.random.Generator], tuple[ComplexArray, ComplexArray]]


class Rayleigh(Settings):
    """The paper's channel: every entry of h and g is CN(0, ϱ), drawn anew each round."""

    path_loss_db: Decibels  # −10 log₁₀ ϱ

    def __call__(
        self, round_index: int, vehicles: int, antennas: int, rng: np.random.Generator
    ) -> tuple[ComplexArray, ComplexArray]:
        deviation = np.sqrt(10 ** (-self.path_loss_db / 10) / 2)
        h, g = rng.normal(0, deviation, (2, vehicles, 2 * antennas)).view(complex)
        return h, g
