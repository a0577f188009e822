"""Who sends, and how loudly."""

import numpy as np
from scipy.special import exp1

from v2x_fl.common.arrays import BoolArray, ComplexArray, FloatArray, kernel
from v2x_fl.wireless.ofdm.settings import Ofdm

_LOWEST_SNR_DB = -3  # under this, even control bits would take much of a round
_MOST_BOOST = 2.0  # a subcarrier's power, over the limit on a symbol's mean
# Rayleigh fading's amplitudes, at evenly spread probabilities.
FADES = np.sqrt(-np.log1p(-(np.arange(64) + 0.5) / 64))


def may_send(best_snr: FloatArray, waited: FloatArray, settings: Ofdm) -> BoolArray:
    """(vehicles,) from each one's SNR in its best beam, and the rounds that it has waited.

    The beam is shared, so each sender adds about α_k² / SNR_k to everyone's error. That makes the
    best choice a threshold on each vehicle alone.
    """
    least_db = np.full(len(waited), float(_LOWEST_SNR_DB))
    if settings.wait_below_db is not None:
        least_db = np.maximum(settings.wait_below_db - settings.wait_step_db * waited, least_db)
    return best_snr >= 10 ** (least_db / 10)


def arrival_level(snr: FloatArray, weights: FloatArray) -> float:
    """c, such that sender k aims to arrive with the amplitude c α_k over the noise.

    A larger c lowers the noise, and leaves more fades that a sender cannot make up. It minimises
    Σ α_k² E(1 − g_k)² + 1/c² for Rayleigh fading, g_k being the share that arrives.
    """
    reach = np.sqrt(snr) / weights
    levels = np.geomspace(reach.min() / 30, reach.max() * 3, 100)
    faded = reach[:, None] * FADES / levels[:, None, None]  # (levels, senders, fades)
    amplitudes = np.minimum(1 / faded, np.sqrt(_MOST_BOOST))
    amplitudes /= np.sqrt((amplitudes**2).mean(axis=2, keepdims=True).clip(1))
    errors = ((1 - amplitudes * faded) ** 2).mean(axis=2) @ weights**2 + levels**-2
    return float(levels[errors.argmin()])


def plan_inversions(snr: FloatArray, weights: FloatArray, cutoff: float | None) -> FloatArray:
    """(senders, 3) float32 arguments of `invert`, from each one's mean SNR behind the beam.

    Truncated inversion is silent where |z|² < g E|z|². Under Rayleigh fading its mean power is then
    E₁(g) (c α)² / E|z|², and c puts the weakest sender at its limit.
    """
    if cutoff is None:
        arrivals = arrival_level(snr, weights) * weights
        columns = arrivals, arrivals / np.sqrt(_MOST_BOOST), 0 * snr
    else:
        arrivals = np.min(np.sqrt(snr / exp1(cutoff)) / weights) * weights
        columns = arrivals, 0 * snr, np.sqrt(cutoff * snr)
    return np.column_stack(columns).astype(np.float32)


@kernel
def invert(
    values: ComplexArray,
    estimate: ComplexArray,
    arrival: np.float32,
    floor: np.float32,
    silent_below: np.float32,
) -> ComplexArray:
    """values × arrival / ẑ, with a floor on |ẑ|, or 0 where that is too low. It overwrites ẑ."""
    for row in range(len(values)):
        for n in range(values.shape[1]):
            z = estimate[row, n]
            size = np.sqrt(z.real * z.real + z.imag * z.imag) + np.float32(1e-15)
            scale = arrival * np.float32(size >= silent_below) / (size * max(size, floor))
            estimate[row, n] = values[row, n] * np.complex64(
                complex(z.real * scale, -z.imag * scale)
            )
    return estimate
