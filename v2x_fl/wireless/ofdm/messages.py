"""Digital messages: one sender at a time, at a rate that is guessed and may prove too high."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from v2x_fl.common.arrays import BoolArray, ComplexArray, FloatArray, IntArray
from v2x_fl.wireless.link import Link
from v2x_fl.wireless.ofdm.grid import Grid, Timeline
from v2x_fl.wireless.ofdm.medium import Medium
from v2x_fl.wireless.ofdm.power import FADES

_HEADER_BITS = 56  # its length, its rate and a checksum
_PILOT_SHARE = 1 / 24  # of a digital symbol's resource elements
_LONGEST = 224  # symbols between acknowledgements
_LOWEST_RATE = 0.05  # bits a use, about NR's lowest
_MARGIN, _CAUTION = 1.03, 1.5  # on an attempt's length, and again after each failure


class Turn(NamedTuple):
    """One message's way: its beam, the vehicles at its other end, and their expected SNRs."""

    beam: ComplexArray
    vehicles: IntArray
    snr: FloatArray
    bits: float


class Messenger:
    """Sends bits with incremental redundancy.

    A receiver decodes once it has gathered as much information as the message has bits. After each
    attempt it says how much it still lacks, and the next attempt is sized by that.
    """

    def __init__(self, medium: Medium, timeline: Timeline, grid: Grid, link: Link) -> None:
        self._medium, self._timeline, self._grid, self._link = medium, timeline, grid, link
        self._uses = grid.subcarriers * (1 - _PILOT_SHARE)

    def deliver(self, turns: list[Turn], control_share: float, uplink: bool) -> BoolArray:
        """Send these one after another, until each arrives or is given up.

        Returns, for the turns' vehicles in order, whether it arrived.
        """
        self._bill(turns, uplink)
        lacking = [np.full(len(turn.vehicles), turn.bits + _HEADER_BITS) for turn in turns]
        rates, failures = [self._rates(turn.snr) for turn in turns], np.zeros(len(turns))
        awake = np.concatenate([turn.vehicles for turn in turns])
        start, most = self._timeline.now, self._link.ofdm.max_attempts
        own = np.zeros(len(self._timeline.asleep))
        while left := [
            i for i, bits in enumerate(lacking) if bits.max() > 0 and failures[i] < most
        ]:
            for i in left:
                short = lacking[i] > 0
                count = self._symbols(lacking[i][short] * _CAUTION ** failures[i], rates[i][short])
                symbols = self._take(min(count, _LONGEST), control_share, uplink)
                beam, vehicles = turns[i].beam, turns[i].vehicles[short]
                rates[i][short] = self._carried(vehicles, beam, symbols, uplink)
                lacking[i][short] -= rates[i][short] * self._uses * len(symbols)
                is_hopeless = (rates[i][lacking[i] > 0] < _LOWEST_RATE).any()
                failures[i] += count <= _LONGEST or is_hopeless
                own[vehicles] += len(symbols)
            before = self._timeline.now
            self._acknowledge(np.concatenate([turns[i].vehicles for i in left]), not uplink)
            own[awake] += self._timeline.now - before
        self._timeline.asleep += self._timeline.now - start - own
        return np.concatenate(lacking) <= 0

    def reserve(self, turn: Turn) -> Callable[[], BoolArray]:
        """Take symbols now for one broadcast of control bits, with no second attempt.

        Returns the function that sends it, and gives whether each vehicle decoded it.
        """
        bits = turn.bits + _HEADER_BITS
        symbols = self._take(self._symbols(bits, self._rates(turn.snr / 4)), 1, uplink=False)
        self._bill([turn], uplink=False)
        return lambda: (
            self._carried(turn.vehicles, turn.beam, symbols, False)
            >= bits / (self._uses * len(symbols))
        )

    def _carried(
        self, vehicles: IntArray, beam: ComplexArray, symbols: IntArray, uplink: bool
    ) -> FloatArray:
        """(vehicles,) bits that get through in each resource element."""
        snrs = self._medium.carry_bits(vehicles, beam, symbols, uplink)
        return np.array([self._link.digital.bits_per_use(snr).mean() for snr in snrs], float)

    def _rates(self, snr: FloatArray) -> FloatArray:
        """Under Rayleigh fading."""
        return self._link.digital.bits_per_use(np.outer(snr, FADES**2)).mean(axis=1)

    def _symbols(self, bits: FloatArray | float, rates: FloatArray) -> int:
        return int(np.ceil(_MARGIN * np.max(bits / rates.clip(_LOWEST_RATE)) / self._uses))

    def _take(self, count: int, control_share: float, uplink: bool) -> IntArray:
        symbols, uses = self._timeline.take(count, "digital", uplink=uplink), self._timeline.symbols
        uses["pilot"] += (pilots := count * _PILOT_SHARE)
        uses["control"] += (control := (count - pilots) * control_share)
        uses["digital"] -= pilots + control
        return symbols

    def _bill(self, turns: list[Turn], uplink: bool) -> None:
        for turn in turns:
            self._timeline.uplink_bits[turn.vehicles] += uplink * turn.bits
            self._timeline.downlink_bits += (not uplink) * turn.bits

    def _acknowledge(self, vehicles: IntArray, uplink: bool) -> None:
        """A few bits for each vehicle on 12 subcarriers or more, which are taken to arrive."""
        count = len(self._timeline.take(self._grid.turns(len(vehicles)), "control", uplink=uplink))
        self._medium.vehicle_energy[vehicles] += uplink
        self._medium.server_energy += (not uplink) * count
