"""The least sum rate at which the server gets an unbiased gradient  [21–23]."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.optimize import brentq

from v2x_fl.coding.source import Source
from v2x_fl.common.arrays import FloatArray, kernel


@dataclass(frozen=True)
class Allocation:
    """The rates that reach a distortion with the fewest bits, for K devices and G groups.

    Attributes:
        device_rate_bits: (K,) each device's bits, over all dimensions.
        distortions: (G,) D_p, the square error of one dimension.
        precisions: (G, K) q_k = (1 − e^(−2r_k))/σ_k², the inverse error variance of each device's
            quantised view. They sum to 1/D_p.
        r: (G, K) nats that each device spends on its own noise, in one dimension.
        log_slope: ln(−dR/dD_p), in nats, which all dimensions share.
    """

    device_rate_bits: FloatArray
    distortions: FloatArray
    precisions: FloatArray
    r: FloatArray
    log_slope: float

    @property
    def sum_rate_bits(self) -> float:
        """The bits of all devices together, for one gradient."""
        return float(self.device_rate_bits.sum())


def least_sum_rate(source: Source, distortion: float) -> Allocation:
    """The fewest bits with which the server estimates the gradient at this total square error.

    Minimise Σ_p [Σ_k r_k + ½ ln(1 + σ_X²/D_p)] over r and over Σ_p D_p = distortion.

    Within a dimension the best r is water-filling, q_k = (σ_k⁻² − w)₊. Between dimensions the
    slopes −dR/dD_p are equal, and one root search finds that slope.
    """
    excess, precisions = source.excess(distortion), np.ascontiguousarray(1 / source.noise_var)
    levels = np.empty(len(precisions))

    @cache
    def mismatch(log_slope: float) -> float:
        spent = _water_fill(source.signal_var, precisions, math.exp(log_slope), levels)
        return math.log(source.dimensions @ spent / excess)

    # The excess falls with the slope at a power between 1/2 and 1, so this soon brackets it.
    near = math.log(source.dimensions.sum() * precisions.shape[1] / (2 * excess))
    far = near + 2 * mismatch(near)
    while mismatch(near) * mismatch(far) > 0 and abs(mismatch(far)) > 1e-13:
        near, far = far, far + 3 * mismatch(far)
    if abs(mismatch(far)) > 1e-13:
        far = brentq(mismatch, near, far, xtol=1e-12)
    return allocation_at(source, far)


def allocation_at(source: Source, log_slope: float) -> Allocation:
    """The point of the least sum rate's curve that has this slope. It needs no search."""
    precisions, levels = np.ascontiguousarray(1 / source.noise_var), np.empty(len(source.noise_var))
    _water_fill(source.signal_var, precisions, math.exp(log_slope), levels)
    q = np.maximum(precisions - levels[:, None], 0)
    r, distortions = np.log1p(q / levels[:, None]) / 2, 1 / q.sum(axis=1)
    # Sharing the second term as q does is achievable, and treats equal devices equally.
    shared = np.log1p(source.signal_var / distortions) / 2 * distortions * source.dimensions
    rates_bits = (source.dimensions @ r + shared @ q) / math.log(2)
    return Allocation(rates_bits, distortions, q, r, log_slope)


@kernel
def _water_fill(
    signal_var: FloatArray, precisions: FloatArray, slope: float, levels: FloatArray
) -> FloatArray:
    """Each w with u² (1/w + σ_X²/(1 + σ_X² u)) = 2 slope, where u = Σ q_k. Returns D_p − floor.

    The left side is convex and falls with w, so Newton's steps from below never overshoot.
    """
    excesses = np.empty(len(levels))
    for p in range(len(levels)):
        row, variance = precisions[p], signal_var[p]
        total = row.sum()
        w = max(_lower_level(total, len(row), slope), _lower_level(row.max(), 1, slope))
        for _ in range(100):
            u, unused, active = 0.0, 0.0, 0
            for precision in row:
                u += max(precision - w, 0.0)
                unused += min(precision, w)
                active += precision > w
            gain = variance / (1 + variance * u)
            fall = active * u * (2 / w + gain * (2 - gain * u)) + (u / w) ** 2
            step = (u * u * (1 / w + gain) - 2 * slope) / fall
            if not step > 1e-14 * min(w, u) or w + step == w:
                break
            w += step
        levels[p], excesses[p] = w, unused / (u * total)
    return excesses


@kernel
def _lower_level(total: float, count: int, slope: float) -> float:
    """The smaller root of (total − count w)² = 2 slope w."""
    return total**2 / (total * count + slope + math.sqrt(slope * (slope + 2 * total * count)))
