"""From spreads to rays: steps 5 to 11 of 3GPP TR 38.901, section 7.5.

Numbers in brackets are its equations. Both ends are polarised vertically.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyval

from v2x_fl.common.arrays import FloatArray, IntArray
from v2x_fl.wireless.paths import unit_vectors

# A cluster's 20 rays lie at plus and minus these multiples of its angular spread.
_OFFSETS = np.outer(
    [0.0447, 0.1413, 0.2492, 0.3715, 0.5129, 0.6797, 0.8844, 1.1481, 1.5195, 2.1551], [1, -1]
).ravel()
# In the two strongest clusters they come late by these multiples of its delay spread.
_LATENESS = np.repeat([0, 1.28, 2.56, 1.28, 0], [8, 4, 4, 2, 2])
_ANGLE_SCALES = {12: (1.146, 1.104), 19: (1.273, 1.184)}  # azimuth and zenith, by clusters
_FITTED_K_DB = (-5, 20)  # the polynomials in K below reach zero not far outside
_CLUSTER_SHADOWING_DB, _WEAKEST_DB = 4, -25


class ClusterTable(NamedTuple):
    """How many clusters there are, r_τ, and the spreads within one."""

    clusters: int
    delay_scaling: float
    azimuth_deg: float
    zenith_deg: float
    delay_s: float


class Spreads(NamedTuple):
    """One link's large-scale parameters. Angles are (2,): at the server, then at the vehicle."""

    k_factor_db: float | None  # None where there is no direct ray
    delay_s: float
    azimuth_deg: FloatArray
    zenith_deg: FloatArray


class Rays(NamedTuple):
    """The rays of one link. The last is the direct ray, which may have no power.

    Attributes:
        power: (rays,) shares, which sum to 1.
        delay_s: (rays,)
        directions: (2, rays, 3) unit vectors along each, from the server and from the vehicle.
        cluster: (rays,) its number. The direct ray is in the first.
    """

    power: FloatArray
    delay_s: FloatArray
    directions: FloatArray
    cluster: IntArray


def draw_rays(
    table: ClusterTable, spreads: Spreads, from_server_m: FloatArray, rng: np.random.Generator
) -> Rays:
    """The rays to a vehicle at this (3,) place."""
    scaled_s = table.delay_scaling * spreads.delay_s
    delay_s = np.sort(rng.exponential(scaled_s, table.clusters))  # [7.5-1]
    delay_s -= delay_s[0]
    power = np.exp(-delay_s * (table.delay_scaling - 1) / scaled_s)  # [7.5-5]
    power *= 10 ** (rng.normal(0, _CLUSTER_SHADOWING_DB, table.clusters) / 10)
    direct, (azimuth_scale, zenith_scale) = 0.0, _ANGLE_SCALES[table.clusters]
    if spreads.k_factor_db is not None:
        direct = 1 / (1 + 10 ** (-spreads.k_factor_db / 10))
        k_db = np.clip(spreads.k_factor_db, *_FITTED_K_DB)
        delay_s /= polyval(k_db, [0.7705, -0.0433, 2e-4, 1.7e-5])  # [7.5-3]
        azimuth_scale *= polyval(k_db, [1.1035, -0.028, -2e-3, 1e-4])  # [7.5-10]
        zenith_scale *= polyval(k_db, [1.3086, 0.0339, -0.0077, 2e-4])  # [7.5-15]
    with_direct = (1 - direct) * power / power.sum() + direct * (np.arange(table.clusters) == 0)
    fall = -np.log(with_direct / with_direct.max())

    x_m, y_m, z_m = np.outer(from_server_m, [1, -1])
    straight_deg = np.degrees([np.arctan2(y_m, x_m), np.arctan2(np.hypot(x_m, y_m), z_m)])
    spread_deg = np.array([spreads.azimuth_deg, spreads.zenith_deg])[..., None]  # (2, 2, 1)
    away = np.array([2 * np.sqrt(fall) / 1.4 / azimuth_scale, fall / zenith_scale])  # [7.5-9, 14]
    shape = (2, 2, table.clusters)
    away_deg = spread_deg * (
        rng.choice([-1, 1], shape) * away[:, None] + rng.normal(size=shape) / 7  # [7.5-11, 16]
    )
    if direct:
        away_deg -= away_deg[..., :1].copy()  # [7.5-12, 17]
    offsets = rng.permuted(np.broadcast_to(_OFFSETS, (*shape, len(_OFFSETS))), axis=-1)
    within_deg = np.array([table.azimuth_deg, table.zenith_deg])[:, None, None, None] * offsets
    angles_deg = straight_deg[..., None, None] + away_deg[..., None] + within_deg

    is_split = power >= np.sort(power)[-2]
    ray_delay_s = delay_s[:, None] + table.delay_s * np.outer(is_split, _LATENESS)
    kept = np.flatnonzero(10 * np.log10(with_direct / with_direct.max()) >= _WEAKEST_DB)
    ray_power = np.repeat(power[kept], len(_OFFSETS))
    angles_deg = angles_deg[:, :, kept].reshape(2, 2, -1)
    return Rays(
        np.append((1 - direct) * ray_power / ray_power.sum(), direct),
        np.append(ray_delay_s[kept], 0),
        unit_vectors(*np.radians(np.dstack([angles_deg, straight_deg]))),
        np.append(np.repeat(kept, len(_OFFSETS)), 0),
    )
