"""NR's grid of subcarriers and symbols, and the account of how a round spends it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NewType, Self

import numpy as np

from v2x_fl.common.arrays import ComplexArray, FloatArray, IntArray
from v2x_fl.errors import UserError

SYMBOL_S = 0.5e-3 / 14  # with its cyclic prefix
SPACING_HZ, _BLOCK = 30e3, 12
_SUBCARRIERS_PER_HZ = 288 / 10e6
_BANDS_HZ = (1e6, 100e6)
_CHUNK_USES = 1 << 15  # stays in cache

# What an antenna picked up, noise included, with that noise at unit power. Only `Medium` makes
# these, and estimators take nothing else.
Received = NewType("Received", ComplexArray)
Use = Literal["analog", "digital", "sweep", "pilot", "guard", "control"]


@dataclass(frozen=True)
class Grid:
    """The subcarriers of the band."""

    subcarriers: int

    @classmethod
    def of(cls, bandwidth_hz: float) -> Self:
        """Whole blocks of 12, and 288 subcarriers in 10 MHz."""
        if not _BANDS_HZ[0] <= bandwidth_hz <= _BANDS_HZ[1]:
            raise UserError("On a moving channel, link.bandwidth_hz must be from 1e6 to 100e6.")
        return cls(_BLOCK * round(bandwidth_hz * _SUBCARRIERS_PER_HZ / _BLOCK))

    @property
    def frequencies_hz(self) -> FloatArray:
        """(subcarriers,) from the carrier."""
        return (np.arange(self.subcarriers) - (self.subcarriers - 1) / 2) * SPACING_HZ

    def turns(self, vehicles: int) -> int:
        """The symbols that it takes for each vehicle to have 12 subcarriers or more."""
        return -(-vehicles * _BLOCK // self.subcarriers)

    def comb(self, row: int, vehicles: int) -> tuple[int, IntArray]:
        """Which of those symbols this vehicle sends in, and on which subcarriers."""
        sharing = -(-vehicles // self.turns(vehicles))
        turn, first = divmod(row, sharing)
        return turn, first + sharing * np.arange(self.subcarriers // sharing)

    def chunks(self, start: int, stop: int) -> Iterator[slice]:
        """These rows of an array of symbols, a few at a time."""
        step = max(_CHUNK_USES // self.subcarriers, 1)
        return (slice(at, min(at + step, stop)) for at in range(start, stop, step))


class Timeline:
    """Hands out a round's symbols in order, and counts what each is for.

    Attributes:
        now: the number of the next symbol.
        symbols: how many went to each use.
        asleep: (vehicles,) those that a vehicle had no part in.
        uplink_bits: (vehicles,) sent by each, without repeats.
        downlink_bits: sent by the server.
    """

    def __init__(self, vehicles: int) -> None:
        self.now, self.symbols = 0, defaultdict[Use, float](float)
        self.asleep, self.uplink_bits = np.zeros((2, vehicles))
        self.downlink_bits, self._was_uplink = 0.0, True

    def take(self, count: int, use: Use, *, uplink: bool) -> IntArray:
        """The numbers of the next symbols.

        One guard symbol comes before an uplink that follows a downlink. Vehicles send a little
        early, so it covers the switch back too.
        """
        if uplink and not self._was_uplink:
            self.now += 1
            self.symbols["guard"] += 1
        self._was_uplink = uplink
        self.now += count
        self.symbols[use] += count
        return np.arange(self.now - count, self.now)
