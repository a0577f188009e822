"""The server's estimate of a vehicle's oscillator and clock offsets.

The vehicle sends a pilot with the phase of its downlink estimate taken out. What arrives has the
phase that reciprocity misses, ψ(t, f) = ψ₀ + 2π (ε t − δ f), with ε and δ twice the offsets.
"""

from typing import NamedTuple

import numpy as np

from v2x_fl.common.arrays import ComplexArray, FloatArray
from v2x_fl.wireless.ofdm.grid import SYMBOL_S, Received
from v2x_fl.wireless.ofdm.settings import Ofdm

_DEVIATIONS = np.linspace(-4, 4, 161)  # at which δ is tried
_PREDICTION_RAD = 0.03  # a pilot's error besides noise


class Correction(NamedTuple):
    """ψ₀, ε and δ."""

    phase_rad: float
    shift_hz: float
    delay_s: float


class OffsetTracker:
    """Fits ψ to all of one vehicle's pilots so far. The hardware's rms offsets are its prior."""

    def __init__(self, settings: Ofdm, frequencies_hz: FloatArray) -> None:
        self._shift_hz = 2 * settings.frequency_offset_hz
        self._delays_s = 2e-9 * settings.timing_offset_ns * _DEVIATIONS
        self._turns = np.exp(2j * np.pi * np.outer(frequencies_hz, self._delays_s))
        self._sums: list[ComplexArray] = []
        self._times_s: list[float] = []
        self._line = np.zeros(2)  # ψ₀, and ε over its rms

    def add(self, heard: Received, symbol: int) -> Correction:
        """The fit, with this (comb,) pilot too."""
        self._sums.append(heard @ self._turns)
        self._times_s.append(symbol * SYMBOL_S)
        powers = np.abs(self._sums) ** 2 / len(heard)
        best = (powers.sum(axis=0) - _DEVIATIONS**2 / 2).argmax()
        slopes = 2 * np.pi * self._shift_hz * np.array(self._times_s)
        design = np.column_stack([np.ones(len(slopes)), slopes])
        # About the last fit, so that the phases need no unwrapping.
        expected = design @ self._line
        phases = expected + np.angle(np.array(self._sums)[:, best] * np.exp(-1j * expected))
        weights = 1 / (0.5 / powers[:, best] + _PREDICTION_RAD**2)
        normal = design.T * weights @ design + np.diag([0, 1])
        self._line = np.linalg.solve(normal, design.T * weights @ phases)
        return Correction(self._line[0], self._line[1] * self._shift_hz, self._delays_s[best])
