"""Fit the paper's model, u_k = X + N_k with zero means, to real updates."""

from typing import NamedTuple

import numpy as np

from v2x_fl.common.arrays import FloatArray

# A run's file of fits, and its columns.
VARIANCES_FILE = "variances.csv"
DIAGNOSTICS = ("excess_kurtosis", "noise_correlation", "size_correlation")
NOISE_PREFIX = "noise_var:"


class Fit(NamedTuple):
    """The variances of real updates under the Gaussian model, and three tests of that model.

    The tests are 0 where the model holds, and NaN where they cannot be measured.

    Attributes:
        signal_var: σ_X², of what the vehicles' updates share.
        noise_var: (K,) σ_k², of what is each vehicle's own.
        excess_kurtosis: of the updates. Above 0, their tails are heavier than a Gaussian's.
        noise_correlation: the rms correlation of u_a − u_b with a third vehicle's u_c.
        size_correlation: the mean correlation of their absolute values.
    """

    signal_var: float
    noise_var: FloatArray
    excess_kurtosis: float
    noise_correlation: float
    size_correlation: float


def fit(updates: FloatArray) -> Fit:
    """Fit the model to (K, values) updates, K ≥ 2. The variances are unbiased, so may be below 0.

    σ_X² is the mean of u_i u_j over i ≠ j. σ_k² is the mean of (u_k − u_i)(u_k − u_j) over two
    other vehicles, in which X cancels.
    """
    u, count = updates.astype(float), len(updates)
    products = u @ u.T / u.shape[1]
    own = products.diagonal()
    with_others = products.sum(axis=1) - own
    signal_var = with_others.sum() / (count * (count - 1))
    with np.errstate(invalid="ignore", divide="ignore"):  # a frozen tensor
        kurtosis = np.mean(np.mean(np.square(u * u), axis=1) / own**2) - 3
        if count == 2:
            return Fit(signal_var, own - signal_var, kurtosis, np.nan, np.nan)
        among_others = (with_others.sum() - 2 * with_others) / ((count - 1) * (count - 2))
        noise_var = own - 2 * with_others / (count - 1) + among_others
        pairs, thirds = u - np.roll(u, 1, axis=0), np.roll(u, 2, axis=0)
        linear = np.sqrt(np.mean(_correlations(pairs, thirds) ** 2))
        in_size = float(_correlations(abs(pairs), abs(thirds)).mean())
        return Fit(signal_var, noise_var, kurtosis, linear, in_size)


def _correlations(x: FloatArray, y: FloatArray) -> FloatArray:
    x, y = (rows - rows.mean(axis=1, keepdims=True) for rows in (x, y))
    return np.vecdot(x, y) / np.sqrt(np.vecdot(x, x) * np.vecdot(y, y))
