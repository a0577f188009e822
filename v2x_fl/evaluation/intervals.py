"""How far an AP would move on another drive like the one that was scored.

Neighbouring frames show the same cars, so whole stretches of the drive are resampled, not frames.
"""

import numpy as np
from scipy.special import stdtrit

from v2x_fl.common.arrays import FloatArray, IntArray

STRETCHES = 10
_FEWEST_STRETCHES = 4  # that hold objects


def stretch_numbers(frames: int) -> IntArray:
    """(frames,) the stretch that each frame lies in."""
    return np.arange(frames) * min(STRETCHES, frames) // frames


def by_stretch(stretches: IntArray, weights: FloatArray | None = None) -> FloatArray:
    """(STRETCHES,) the number of rows in each, or the sum of their weights."""
    return np.bincount(stretches, weights, STRETCHES).astype(float)


def half_width_percent(
    objects: FloatArray, true: FloatArray, false: FloatArray, credit: FloatArray
) -> float | None:
    """Half of a 95% interval, by the jackknife. None if too few stretches hold objects.

    Leaving out each of S stretches in turn gives areas A_s under the precision–recall curve, and
        half width = t_{S−1} √((S − 1)/S · Σ (A_s − Ā)²)

    Args:
        objects: (stretches,) that count.
        true: (thresholds, stretches) true positives, at falling thresholds of the score.
        false: the same of false positives.
        credit: the same of what the true positives earn, such as a share for their heading.
    """
    if np.count_nonzero(objects) < _FEWEST_STRETCHES:
        return None
    used = (objects > 0) | false.any(axis=0)
    objects, true, false, credit = (
        counts.sum(axis=-1, keepdims=True) - counts[..., used]
        for counts in (objects, true, false, credit)
    )
    precision = np.maximum.accumulate((credit / np.maximum(true + false, 1))[::-1])[::-1]
    areas = (precision * np.diff(true, axis=0, prepend=0)).sum(axis=0) / objects
    return float(100 * stdtrit(len(areas) - 1, 0.975) * np.sqrt((len(areas) - 1) * areas.var()))
