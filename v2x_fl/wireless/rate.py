"""The rate at which bits are sent."""

from typing import Annotated

import numpy as np
from pydantic import Field, StrictBool

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.settings import NonNegative, Positive, Settings


class DigitalRate(Settings):
    """`link.digital`: what a resource element carries, for every scheme that sends bits.

    Attributes:
        max_bits_per_use: the cap on the rate. NR's highest is 7.4.
        gap_db: how far the code stays under Shannon's rate.
        bound: on a flat channel, price bits for an RF chain at every antenna, true channels and
            Shannon's rate. The analog link has none of these, so it is no fair rival.
    """

    max_bits_per_use: Annotated[Positive, Field(ge=0.5, le=20)] = 7.4
    gap_db: Annotated[NonNegative, Field(le=20)] = 3.0
    bound: StrictBool = False

    def bits_per_use(self, snr: FloatArray) -> FloatArray:
        """min(cap, log₂(1 + SNR / gap))."""
        shannon = np.log1p(snr / 10 ** (self.gap_db / 10)) / np.log(2)
        return np.minimum(shannon, self.max_bits_per_use)
