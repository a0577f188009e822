"""A vehicle's estimate of its own scalar channel z(t, f), from the server's pilots.

It is a Wiener filter over frequency and time. The vehicle knows its speed, and nothing of its
paths: it assumes typical delays, and any Doppler shift up to what that speed allows.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from v2x_fl.common.arrays import ComplexArray, FloatArray, IntArray
from v2x_fl.wireless.ofdm.grid import SYMBOL_S, Grid, Received

_EARLY_S, _LATE_S = 80e-9, 150e-9  # mean delays on either side of the strongest tap
_WEAKEST_MODE = 1e-4
# A little of the power bounces off other vehicles, and may be shifted further.
_BOUNCED_SHARE, _BOUNCE_HZ = 1e-3, 300.0
_FAR = 10**9  # symbols away, for a pilot that does not exist


class Windows(NamedTuple):
    """Which pilots serve each wanted symbol. Few patterns recur, so each filter is made once.

    Attributes:
        pilots: (symbols, width) their places in the list of pilots.
        pattern: (symbols,) a row of `lags`.
        lags: (patterns, width) symbols from each pilot to the wanted one.
    """

    pilots: IntArray
    pattern: IntArray
    lags: IntArray


def windows(pilots: IntArray, wanted: IntArray, before: int, after: int = 0) -> Windows:
    """So many pilots before each wanted symbol, and after it. With none after, it is causal."""
    places = np.searchsorted(pilots, wanted)[:, None] + np.arange(-before, after)
    clipped = places.clip(0, len(pilots) - 1)
    missing = _FAR * np.arange(1, before + after + 1)
    lags = np.where(places == clipped, wanted[:, None] - pilots[clipped], missing)
    rows = lags.view(f"V{lags.shape[1] * lags.itemsize}").ravel()
    _, first, pattern = np.unique(rows, return_index=True, return_inverse=True)
    return Windows(clipped, pattern, lags[first])


@cache
def delay_modes(grid: Grid) -> tuple[FloatArray, ComplexArray]:
    """The (modes,) shares of power, and the (modes, subcarriers) shapes, that z takes in frequency.

    They are the eigenvectors of its correlation, under a profile that falls exponentially.
    """
    apart = 2j * np.pi * np.subtract.outer(grid.frequencies_hz, grid.frequencies_hz)
    correlation = 1 / ((1 + apart * _LATE_S) * (1 - apart * _EARLY_S))
    values, vectors = np.linalg.eigh(correlation / grid.subcarriers)
    kept = np.flatnonzero(values > _WEAKEST_MODE * values[-1])[::-1]
    return values[kept], np.ascontiguousarray(vectors[:, kept].T, np.complex64)


def track(heard: Received, plan: Windows, grid: Grid, top_doppler_hz: float | None) -> ComplexArray:
    """(symbols, modes) weights of `delay_modes`, whose sum is ẑ at each wanted symbol.

    Args:
        heard: (pilots, subcarriers).
        top_doppler_hz: None takes the channel to stand still.
    """
    shares, shapes = delay_modes(grid)
    modes = heard @ shapes.conj().T
    power = max(float((np.abs(heard[0]) ** 2).sum()) - grid.subcarriers, np.sqrt(grid.subcarriers))

    def correlation(lags: IntArray) -> FloatArray:
        if top_doppler_hz is None:
            return (np.abs(lags) < _FAR / 2).astype(float)
        twice_s = 2 * SYMBOL_S * lags
        bounced = _BOUNCED_SHARE * np.sinc(twice_s * (top_doppler_hz + _BOUNCE_HZ))
        return (1 - _BOUNCED_SHARE) * np.sinc(twice_s * top_doppler_hz) + bounced

    # For each mode, rᵀ (R + I / SNR)⁻¹, through R's eigenvectors.
    values, vectors = np.linalg.eigh(correlation(plan.lags[:, :, None] - plan.lags[:, None]))
    along = np.einsum("pw,pwe->pe", correlation(plan.lags), vectors)
    filters = vectors @ (along[..., None] / (values.clip(0)[..., None] + 1 / (power * shares)))
    filters = filters.astype(np.float32)
    estimate = np.zeros((len(plan.pattern), len(shares)), np.complex64)
    for place, pilots in enumerate(plan.pilots.T):
        estimate += filters[plan.pattern, place] * modes[pilots]
    return estimate
