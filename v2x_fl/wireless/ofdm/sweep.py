"""The beam sweep, and what the server makes of it."""

from typing import NamedTuple

import numpy as np

from v2x_fl.common.arrays import ComplexArray, FloatArray
from v2x_fl.wireless.ofdm.antenna_array import PlanarArray
from v2x_fl.wireless.ofdm.grid import Received

# The weakest vehicles are far off, and so just under the horizon. Near ones are loud in any beam.
_TILT_RAD = np.radians(-2)
_DETECTED = 3  # deviations of the noise's mean power


class Sounding(NamedTuple):
    """What the server knows of one vehicle's channel, in amplitudes over its noise.

    Attributes:
        factors: (rank, N) A, of the estimated covariance R = Σ a aᴴ over its rows a.
        strongest: (N,) R's first eigenvector, times the root of its eigenvalue.
    """

    factors: ComplexArray
    strongest: ComplexArray

    @property
    def best_snr(self) -> float:
        """Behind the beam that suits this vehicle alone. 0 if it was not heard."""
        return float(np.vdot(self.strongest, self.strongest).real)

    def snr(self, beam: ComplexArray) -> float:
        """The mean SNR behind a beam w: wᴴRw / ‖w‖²."""
        return float((np.abs(self.factors @ beam.conj()) ** 2).sum() / np.vdot(beam, beam).real)


def sweep_beams(array: PlanarArray, full: bool) -> ComplexArray:
    """(beams, N) orthogonal beams: one row of them along the horizon, or all N."""
    columns, rows = array.shape
    u, v = np.meshgrid(
        2 * np.arange(columns) / columns,
        np.sin(_TILT_RAD) + 2 * np.arange(rows if full else 1) / rows,
    )
    return array.responses(u.ravel(), v.ravel())


def from_powers(heard: Received, beams: ComplexArray, boost: float) -> Sounding:
    """R = Σ_b p_b w_b w_bᴴ / N, from the power in each beam. Their phases age too soon to use.

    Args:
        heard: (beams, comb).
        boost: the pilot's power on each subcarrier of its comb.
    """
    powers: FloatArray = (np.abs(heard) ** 2).mean(axis=1) - 1
    powers[powers < _DETECTED / np.sqrt(heard.shape[1])] = 0
    factors = np.sqrt(powers / boost / beams.shape[1])[:, None] * beams
    return Sounding(factors, factors[powers.argmax()])


def from_amplitudes(heard: Received, beams: ComplexArray, boost: float) -> Sounding:
    """The flat channel that best fits a sweep of N beams, as if it had stood still meanwhile."""
    values, vectors = np.linalg.eigh(heard.conj().T @ heard)
    # Noise alone reaches (√beams + √comb)², and varies a little about that.
    power = max(values[-1] - 1.1 * np.sqrt(heard.shape).sum() ** 2, 0) / heard.shape[1] / boost
    channel = np.linalg.solve(beams.conj(), heard @ vectors[:, -1])
    channel *= np.sqrt(power) / np.linalg.norm(channel)
    return Sounding(channel[None], channel)
