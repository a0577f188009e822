"""Analog values over the moving channel: up to the server together, and back down."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import reduce
from itertools import pairwise
from operator import iadd

import numpy as np

from v2x_fl.common.arrays import BoolArray, ComplexArray, FloatArray, IntArray
from v2x_fl.wireless.ofdm.grid import SYMBOL_S, Grid, Received, Timeline
from v2x_fl.wireless.ofdm.medium import Budget, Medium
from v2x_fl.wireless.ofdm.offsets import Correction, OffsetTracker
from v2x_fl.wireless.ofdm.pilots import Windows, delay_modes, track, windows
from v2x_fl.wireless.ofdm.power import invert, plan_inversions
from v2x_fl.wireless.ofdm.settings import Ofdm

_CYCLES = 0.17  # of the largest Doppler shift, between pilots
_SPACINGS = (4, 56)
_HISTORY, _EITHER_SIDE = 8, 3  # pilots
# Offsets are measured again once they may have turned this far, then ever more rarely as the fit's
# baseline grows.
_FIRST_TURN_RAD, _GROWTH, _LONGEST_GAP = 0.08, 1.5, 1400


@dataclass
class Frame:
    """The symbols of an analog uplink, by use.

    It is a run of blocks. Each begins with a pilot and a guard. In some the vehicles then send
    pilots for their offsets, and in the next the server sends its corrections.
    """

    pilots: list[int] = field(default_factory=list)
    data: list[int] = field(default_factory=list)
    offsets: list[IntArray] = field(default_factory=list)
    # For each correction, the first data symbol that it serves, and the function that sends it.
    corrections: list[tuple[int, Callable[[], BoolArray]]] = field(default_factory=list)


@dataclass(frozen=True)
class Analog:
    """One analog transmission of the senders. The two ends meet only through the medium.

    Attributes:
        senders: their numbers in the fleet.
        top_doppler_hz: (senders,) the largest shift that each expects.
        cutoff: of truncated inversion. None inverts with a floor on the divisor.
    """

    medium: Medium
    timeline: Timeline
    grid: Grid
    budget: Budget
    settings: Ofdm
    senders: IntArray
    top_doppler_hz: FloatArray
    cutoff: float | None = None

    @property
    def pilot_spacing(self) -> int | None:
        """In symbols, or None for a single pilot."""
        if isinstance(spacing := self.settings.pilot_spacing, int):
            return spacing
        cycles = self.top_doppler_hz.max() * SYMBOL_S
        return None if spacing == "once" else int(np.clip(_CYCLES / cycles, *_SPACINGS))

    def plan(self, symbols: int, reserve: Callable[[], Callable[[], BoolArray]]) -> Frame:
        """Take the symbols of an uplink with so many of data. `reserve` takes a correction's."""
        frame, take, spacing = Frame(), self.timeline.take, self.pilot_spacing
        step_rad = 4 * np.pi * self.settings.frequency_offset_hz * SYMBOL_S
        first_gap = _FIRST_TURN_RAD / step_rad if step_rad else np.inf
        start, due = self.timeline.now, 0.0
        # With one pilot alone, the channel's own turning would be taken for an offset.
        frame.pilots += take(int(spacing is not None), "pilot", uplink=False).tolist()
        while len(frame.data) < symbols:
            frame.pilots += take(1, "pilot", uplink=False).tolist()
            if len(frame.corrections) < len(frame.offsets):
                frame.corrections.append((len(frame.data), reserve()))
            # Blocks grow, because the first have few pilots to predict from.
            length = min(spacing, 3 * len(frame.pilots)) if spacing else symbols + frame.pilots[-1]
            now = self.timeline.now
            is_worth_it = symbols - len(frame.data) > max(first_gap, (now - start) / 2) + length
            if not frame.offsets or (now >= due and is_worth_it):
                frame.offsets.append(take(self.grid.turns(len(self.senders)), "pilot", uplink=True))
                due = now + min(max(_GROWTH * (now - start), first_gap), _LONGEST_GAP)
            if frame.corrections:
                take(0, "analog", uplink=True)  # the guard
                room = max(frame.pilots[-1] + length - self.timeline.now, 1)
                count = min(room, symbols - len(frame.data))
                frame.data += take(count, "analog", uplink=True).tolist()
        return frame

    def uplink(
        self,
        frame: Frame,
        beam: ComplexArray,
        expected_snr: FloatArray,
        weights: FloatArray,
        to_grid: Callable[[int], ComplexArray],
    ) -> Received:
        """(symbols, subcarriers) c Σ α_k x_k and noise, as each sender inverts its own channel.

        Args:
            expected_snr: (senders,) behind this beam, by the sweep.
            to_grid: gives the x_k of the sender in that row.
        """
        pilots, data = np.array(frame.pilots), np.array(frame.data)
        history = _HISTORY if self.settings.predict else 1
        plan = windows(pilots, np.concatenate([data, *frame.offsets]), history)
        estimates = self._track(beam, pilots, plan)
        fits, measured_snr = zip(
            *(
                self._fit_offsets(row, frame, beam, own[len(data) :])
                for row, own in enumerate(estimates)
            ),
            strict=True,
        )
        inversions = plan_inversions((expected_snr + measured_snr) / 2, weights, self.cutoff)
        decoded = [send() for _, send in frame.corrections]
        edges = [first for first, _ in frame.corrections] + [len(data)]

        def send(row: int) -> ComplexArray:
            k, values, fit = self.senders[row], to_grid(row), None
            arrived = np.zeros_like(values)
            for number, span in enumerate(pairwise(edges)):
                if (fit := fits[row][number] if decoded[number][row] else fit) is None:
                    continue  # it would add at a random phase
                for rows in self.grid.chunks(*span):
                    estimate = self._for_uplink(k, fit, estimates[row][rows], data[rows])
                    sent = invert(values[rows], estimate, *inversions[row])
                    self.medium.add_uplink(arrived[rows], k, beam, data[rows], sent)
            return arrived

        # Summed in the senders' order, so the result does not depend on the threads.
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            total = reduce(iadd, pool.map(send, range(len(self.senders))))
        return self.medium.with_noise(total)

    def downlink(self, beam: ComplexArray, values: ComplexArray) -> list[ComplexArray]:
        """What each sender makes of the server's (symbols, subcarriers), with z divided out."""
        take, spacing = self.timeline.take, self.pilot_spacing
        # Pilots on both sides do as well as prediction does at half their spacing.
        length = 2 * spacing - 1 if spacing else len(values)
        pilots, blocks = [take(1, "pilot", uplink=False)], []
        for start in range(0, len(values), length):
            blocks.append(take(min(length, len(values) - start), "analog", uplink=False))
            pilots.append(take(1 if spacing else 0, "pilot", uplink=False))
        data, times = np.concatenate(blocks), np.concatenate(pilots)
        plan = windows(times, data, *(_EITHER_SIDE,) * 2 if self.settings.predict else (1, 0))
        modes = self._track(beam, times, plan)
        scale = np.float32(np.sqrt(values.size) / np.linalg.norm(values))
        equalised, shapes = [np.empty_like(values) for _ in modes], delay_modes(self.grid)[1]
        for rows in self.grid.chunks(0, len(data)):
            arrived = self.medium.downlink(self.senders, beam, data[rows], values[rows] * scale)
            for result, own, received in zip(equalised, modes, arrived, strict=True):
                z = own[rows] @ shapes
                result[rows] = received * z.conj() * (1 / (z.real**2 + z.imag**2 + 1))
        return equalised

    def _track(self, beam: ComplexArray, pilots: IntArray, plan: Windows) -> list[ComplexArray]:
        """Send these pilots, and give the modes that each sender estimates from them."""
        heard = self.medium.pilots(self.senders, beam, pilots)
        is_tracking = self.settings.predict and self.pilot_spacing
        return [
            track(own, plan, self.grid, top_hz if is_tracking else None)
            for own, top_hz in zip(heard, self.top_doppler_hz.tolist(), strict=True)
        ]

    def _fit_offsets(
        self, row: int, frame: Frame, beam: ComplexArray, modes: ComplexArray
    ) -> tuple[list[Correction], float]:
        """The server's fit after each of a sender's pilots, and its SNR in the first."""
        turn, comb = self.grid.comb(row, len(self.senders))
        tracker = OffsetTracker(self.settings, self.grid.frequencies_hz[comb])
        boost, fits, snr = self.grid.subcarriers / len(comb), [], []
        estimates = modes[turn :: len(frame.offsets[0])] @ delay_modes(self.grid)[1][:, comb]
        for symbols, estimate in zip(frame.offsets, estimates, strict=True):
            heard = self.medium.pilot_on_comb(
                self.senders[row], beam, symbols[turn], comb, estimate.conj()
            )
            fits.append(tracker.add(heard, symbols[turn]))
            snr.append(max((np.abs(heard) ** 2).mean() - 1, 0.1) / boost)
        return fits, snr[0]

    def _for_uplink(
        self, k: int, fit: Correction, modes: ComplexArray, symbols: IntArray
    ) -> ComplexArray:
        """(symbols, subcarriers) the uplink's ẑ, from the downlink's modes."""
        scale = np.sqrt(self.budget.uplink / self.budget.downlink[k])
        turns = scale * np.exp(1j * (fit.phase_rad + 2 * np.pi * fit.shift_hz * SYMBOL_S * symbols))
        slope = np.exp(-2j * np.pi * fit.delay_s * self.grid.frequencies_hz).astype(np.complex64)
        return (modes * turns.astype(np.complex64)[:, None]) @ (delay_modes(self.grid)[1] * slope)
