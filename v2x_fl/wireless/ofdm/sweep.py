"""The beam sweep, and what the server makes of it."""

from typing import NamedTuple

import numpy as np

from v2x_fl.common.arrays import ComplexArray, FloatArray
from v2x_fl.wireless.ofdm.antenna_array import PlanarArray
from v2x_fl.wireless.ofdm.grid import Received

# The weakest vehicles are far off, and so just under the horizon. Near ones are loud in any beam.
_TILT_RAD = np.radians(-2)
_DETECTED = 3  # deviations of the noise's mean power
_BACKOFF_STEP_DB = 3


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


def beacon_beam(array: PlanarArray) -> ComplexArray:
    """(N,) a beam of about equal gain in all directions: a chirp along each side."""
    across, up = (np.exp(1j * np.pi * (np.arange(n) - (n - 1) / 2) ** 2 / n) for n in array.shape)
    return np.outer(across, up).ravel()


def sweep_power(beacon: Received, uplink_over_downlink: float) -> float:
    """The share of its power at which a vehicle sends in the sweep, from how it hears the beacon.

    It aims at an SNR of 1 at each antenna. Any louder, and it would leak into far vehicles' combs.
    """
    snr = max((np.mean(np.abs(beacon) ** 2) - 1) * uplink_over_downlink, 1)
    return 10 ** (-_BACKOFF_STEP_DB * np.floor(10 * np.log10(snr) / _BACKOFF_STEP_DB) / 10)


def from_powers(heard: Received, beams: ComplexArray, boost: FloatArray) -> list[Sounding]:
    """R = Σ_b p_b w_b w_bᴴ / N, from the power in each beam. Their phases age too soon to use.

    Args:
        heard: (vehicles, beams, comb).
        boost: (vehicles,) each pilot's power on each subcarrier of its comb.
    """
    powers: FloatArray = (np.abs(heard) ** 2).mean(axis=2) - 1
    powers[powers < _DETECTED / np.sqrt(heard.shape[2])] = 0
    factors = np.sqrt(powers / boost[:, None] / beams.shape[1])[..., None] * beams
    return [
        Sounding(own, own[best]) for own, best in zip(factors, powers.argmax(axis=1), strict=True)
    ]


def from_amplitudes(heard: Received, beams: ComplexArray, boost: FloatArray) -> list[Sounding]:
    """The flat channels that best fit a sweep of N beams, as if they had stood still meanwhile."""
    values, vectors = np.linalg.eigh(heard.conj().mT @ heard)
    # Noise alone reaches (√beams + √comb)², and varies a little about that.
    powers = (values[:, -1] - 1.1 * np.sqrt(heard.shape[1:]).sum() ** 2).clip(0)
    # Coarse phases can make two beams equal, so the fit has a small ridge.
    gram = beams.conj() @ beams.T + 1e-3 * len(beams) * np.eye(len(beams))
    channels = np.linalg.solve(gram, (heard @ vectors[:, :, -1:])[..., 0].T).T @ beams
    scales = np.sqrt(powers / heard.shape[2] / boost) / np.linalg.norm(channels, axis=1)
    return [Sounding(own[None], own) for own in scales[:, None] * channels]
