"""The rate region  [17–19]. Rates are achievable if, for some r and every set A of devices,

Σ_{k∈A} R_k ≥ Σ_p [Σ_{k∈A} r_k + ½ ln(1 + σ_X²/D_p) − ½ ln(1 + σ_X² Σ_{k∉A} q_k)]
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize

from v2x_fl.coding.source import Source
from v2x_fl.coding.sum_rate import least_sum_rate
from v2x_fl.common.arrays import BoolArray, FloatArray
from v2x_fl.common.blas import one_blas_thread
from v2x_fl.errors import UserError

_MOST_UNKNOWNS, _MOST_DEVICES, _MOST_DEVICES_OF_GROUPS = 128, 32, 16
_TOLERANCE_NATS = 1e-7  # a dimension


def corner_bits(source: Source, r: FloatArray, order: Sequence[int]) -> FloatArray:
    """(K,) rates in bits at one corner of the rate region.

    Decoding the devices in this order gives R_k = r_k + ½ ln(S_k/S_(k−1)) in each dimension, where
    S_k is 1 + σ_X² Σ q_j over the devices decoded so far.

    Args:
        r: (G, K) as in `Allocation.r`.
        order: each device's number once, from 0.
    """
    if sorted(order) != list(range(r.shape[1])):
        raise UserError(f"The order must name each device once, from 0 to {r.shape[1] - 1}.")
    known = (-np.expm1(-2 * r) / source.noise_var)[:, order].cumsum(axis=1)
    rates = r.copy()
    rates[:, order] += np.diff(np.log1p(source.signal_var[:, None] * known), prepend=0) / 2
    return source.dimensions @ rates / math.log(2)


def achieves(source: Source, rates_bits: ArrayLike, distortion: float) -> bool:
    """Whether some code reaches this total distortion with these (K,) bits from the devices."""
    return shortfall_bits(source, rates_bits, distortion) == 0


@one_blas_thread()
def shortfall_bits(source: Source, rates_bits: ArrayLike, distortion: float) -> float:
    """The fewest bits that, added to every device's rate, reach the distortion.

    This is convex in r and ln D_p. Sets join the problem as they are found violated.
    """
    (groups, devices), total = source.noise_var.shape, source.dimensions.sum()
    rates = np.array(rates_bits, float, ndmin=1) * math.log(2) / total
    if rates.shape != (devices,) or not 0 <= rates.min() <= rates.max() < np.inf:
        raise UserError(f"rates needs a number of bits, 0 or more, for each of {devices} devices.")
    most = _MOST_DEVICES if groups == 1 else _MOST_DEVICES_OF_GROUPS
    if groups * devices > _MOST_UNKNOWNS or devices > most:
        raise UserError(
            f"Rates can be tested for up to {_MOST_DEVICES} devices. With unequal dimensions the "
            f"limits are {_MOST_DEVICES_OF_GROUPS} devices, and {_MOST_UNKNOWNS} groups × devices."
        )
    best, region = least_sum_rate(source, distortion), _Region(source, rates, distortion)
    x = np.concatenate([best.r.ravel(), np.log(best.distortions), [0.0]])
    x[-1] = max((best.device_rate_bits * math.log(2) / total - rates).max(), 0)
    if x[-1] <= _TOLERANCE_NATS:
        return 0.0
    sets = np.vstack([np.eye(devices, dtype=bool), np.ones(devices, bool)])
    bounds = [(0, None)] * best.r.size + [
        (math.log(f), math.log(distortion)) for f in source.floors
    ]
    for _ in range(100):
        constraints = {"type": "ineq", "fun": region.slacks, "jac": region.slopes, "args": (sets,)}
        solved = minimize(
            lambda x: (x[-1], np.eye(1, len(x), len(x) - 1)[0]),
            x,
            jac=True,
            method="SLSQP",
            bounds=[*bounds, (0, None)],
            constraints=constraints,
            options={"ftol": 1e-11, "maxiter": 500},
        )
        x, candidates = solved.x, region.candidates(solved.x)
        slacks = region.slacks(x, candidates)
        if slacks.min() > -_TOLERANCE_NATS and solved.success:
            return 0.0 if x[-1] < 10 * _TOLERANCE_NATS else float(x[-1] * total / math.log(2))
        worst = np.argsort(slacks[: len(candidates)])[:devices]
        sets = np.unique(np.vstack([sets, candidates[worst]]), axis=0)
    raise UserError("The test of these rates did not converge. Are the variances far apart?")


class _Region:
    """The constraints on x = (r, ln D_p, the added rate), in nats a dimension."""

    def __init__(self, source: Source, rates: FloatArray, distortion: float) -> None:
        self._source, self._rates, self._distortion = source, rates, distortion
        self._shares = source.dimensions / source.dimensions.sum()

    def _parts(self, x: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        noise_var = self._source.noise_var
        r = x[: noise_var.size].reshape(noise_var.shape)
        return r, -np.expm1(-2 * r) / noise_var, np.exp(x[noise_var.size : -1])

    def candidates(self, x: FloatArray) -> BoolArray:
        """Sets among which the most violated lies."""
        r, q, _ = self._parts(x)
        devices = r.shape[1]
        if len(r) > 1:
            return (np.arange(1, 2**devices)[:, None] >> np.arange(devices) & 1).astype(bool)
        # In one group a set's slack is modular plus concave in Σ q, so a sorted prefix is least.
        ranks = np.argsort((self._rates + x[-1] - r[0]) / (q[0] + 1e-300)).argsort()
        return ranks <= np.arange(devices)[:, None]

    def slacks(self, x: FloatArray, sets: BoolArray) -> FloatArray:
        """Of each set, of Σ q ≥ 1/D_p in each group, and of the total distortion."""
        (r, q, d), signal = self._parts(x), self._source.signal_var
        needed = sets @ r.T + (np.log1p(signal / d) - np.log1p(signal * (~sets @ q.T))) / 2
        by_set = sets @ (self._rates + x[-1]) - needed @ self._shares
        spent = self._source.dimensions @ d / self._distortion
        return np.concatenate([by_set, (q.sum(axis=1) - 1 / d) * self._source.floors, [1 - spent]])

    def slopes(self, x: FloatArray, sets: BoolArray) -> FloatArray:
        (r, q, d), source = self._parts(x), self._source
        signal, q_by_r = source.signal_var, 2 * np.exp(-2 * r) / source.noise_var
        gains = signal / (1 + signal * (~sets @ q.T)) / 2
        by_r = np.where(sets[:, None], -1, gains[..., None] * q_by_r) * self._shares[:, None]
        by_d = np.tile(self._shares * signal / (signal + d) / 2, (len(sets), 1))
        own = np.diag(source.floors)
        return np.block(
            [
                [by_r.reshape(len(sets), -1), by_d, sets.sum(axis=1, keepdims=True)],
                [(own[..., None] * q_by_r).reshape(len(r), -1), own / d, np.zeros((len(r), 1))],
                [np.zeros(r.size), -source.dimensions * d / self._distortion, 0],
            ]
        )
