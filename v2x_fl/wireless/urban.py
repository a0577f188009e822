"""The urban channel of 3GPP TR 37.885, along a recorded drive."""

from functools import cache
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.seeding import generator
from v2x_fl.common.settings import NonNegative, Positive
from v2x_fl.wireless.channels import AlongTheDrive, Places, Scene, urban_loss_db
from v2x_fl.wireless.clusters import ClusterTable, Spreads, draw_rays
from v2x_fl.wireless.paths import Multipath, Paths

State = Literal["in sight", "behind a vehicle", "behind a building"]
_WAVES = 128  # of each random field
_WIDEST_DEG = np.array([104, 104, 52, 52])
# Shadowing, K-factor, delay spread, and azimuth and zenith spreads at the server and the vehicle.
_ORDER = ("SF", "K", "DS", "ASD", "ASA", "ZSD", "ZSA")
_WITH_A_DIRECT_RAY = {
    "SF K": 0.5, "SF DS": -0.4, "SF ASD": -0.5, "SF ASA": -0.4, "K DS": -0.7, "K ASD": -0.2,
    "K ASA": -0.3, "DS ASD": 0.5, "DS ASA": 0.8, "DS ZSA": 0.2, "ASD ASA": 0.4, "ASD ZSD": 0.5,
    "ASD ZSA": 0.3,
}  # fmt: skip
_WITHOUT = {
    "SF DS": -0.7, "SF ASA": -0.4, "DS ASA": 0.4, "DS ZSD": -0.5, "ASD ZSD": 0.5, "ASD ZSA": 0.5,
    "ASA ZSA": 0.2,
}  # fmt: skip


class _Table(NamedTuple):
    """Spreads are (a, b, c, d): log₁₀ has the mean a + bℓ and the deviation c + dℓ."""

    shadowing_db: float
    k_factor_db: tuple[float, float] | None  # mean and deviation
    delay_s: tuple[float, ...]
    azimuth_deg: tuple[float, ...]
    zenith_deg: tuple[float, ...]
    correlation_m: float
    clusters: ClusterTable


_FEW, _MANY = ClusterTable(12, 3, 17, 7, 5e-9), ClusterTable(19, 2.1, 22, 7, 11e-9)
_LOW, _HIGH = (0.73, -0.1, 0.34, -0.04), (0.92, -0.04, 0.41, -0.07)
_TABLES: dict[State, _Table] = {
    "in sight": _Table(3, (3.48, 2), (-7.5, -0.2, 0.1, 0), (1.6, -0.1, 0.1, 0), _LOW, 10, _FEW),
    "behind a vehicle": _Table(
        3, (0, 4.5), (-7, -0.4, 0.1, 0), (1.7, -0.1, 0.1, 0), _HIGH, 13, _MANY
    ),
    "behind a building": _Table(
        4, None, (-7, -0.3, 0.28, 0), (1.81, -0.08, 0.3, 0.05), _HIGH, 13, _MANY
    ),
}


class Urban(AlongTheDrive):
    """TR 37.885's urban clusters: in sight, behind a vehicle, or behind a building.

    Shadowing, K-factor and spreads are random fields over the town, so they are correlated over
    distance and hold for the run. The clusters are drawn anew each round.

    Attributes:
        scatterer_speed_mps: the top speed of what the paths bounce off. 0 is a town at rest.
            Vehicles know it, as they would a speed limit.
    """

    round_s: Positive | None = None
    scatterer_speed_mps: Annotated[NonNegative, Field(le=100)] = 0.0

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Multipath:
        """Draw each vehicle's paths, where it is at the start of this round."""
        places = self.places(scene)
        waves_hz = self.velocities_mps(places) / self.wavelength_m
        paths = [
            self._paths(places, k, waves_hz[k], scene.seed, rng) for k in range(scene.vehicles)
        ]
        return Multipath(
            paths, np.linalg.norm(waves_hz, axis=1) + self.scatterer_speed_mps / self.wavelength_m
        )

    def _paths(
        self, places: Places, k: int, waves_hz: FloatArray, seed: int, rng: np.random.Generator
    ) -> Paths:
        from_server_m, state = places.from_server_m[k], state_of(places, k)
        shadowing_db, spreads = large_scale(state, from_server_m, self.carrier_ghz, seed)
        distance_m = np.linalg.norm(from_server_m)
        loss_db = urban_loss_db(distance_m, self.carrier_ghz, places.line_of_sight[k])
        if places.blocker_top_m is not None and state == "behind a vehicle":
            loss_db += blockage_db(from_server_m, places.blocker_top_m[k], rng)
        rays = draw_rays(_TABLES[state].clusters, spreads, from_server_m, rng)
        # A later cluster bounces off something at the speed D, and gains 2 α D / λ.
        alpha, share = rng.uniform([[0], [-1]], 1, (2, _MANY.clusters))[:, rays.cluster]
        bounce_hz = 2 * alpha * share * self.scatterer_speed_mps / self.wavelength_m
        phases = np.exp(2j * np.pi * rng.random(len(rays.power)))
        return Paths(
            np.sqrt(rays.power * 10 ** ((shadowing_db - loss_db) / 10)) * phases,
            rays.delay_s,
            rays.directions[1] @ waves_hz + bounce_hz * (rays.cluster > 0),
            rays.directions[0],
        )


def state_of(places: Places, k: int) -> State:
    """What lies between vehicle k and the server."""
    if not places.line_of_sight[k]:
        return "behind a building"
    is_clear = places.blocker_top_m is None or np.isnan(places.blocker_top_m[k])
    return "in sight" if is_clear else "behind a vehicle"


def large_scale(
    state: State, from_server_m: FloatArray, carrier_ghz: float, seed: int
) -> tuple[float, Spreads]:
    """The gain of shadowing in dB, and the spreads, at one (3,) place in the town of this seed."""
    table, ell = _TABLES[state], np.log10(1 + carrier_ghz)
    normals = _mixing(table.k_factor_db is not None) @ _fields(
        seed, from_server_m[:2] / table.correlation_m
    )
    a, b, c, d = np.transpose([table.delay_s, *[table.azimuth_deg] * 2, *[table.zenith_deg] * 2])
    spreads = 10 ** (a + b * ell + (c + d * ell) * normals[2:])
    angles_deg = np.minimum(spreads[1:], _WIDEST_DEG)
    k_db = table.k_factor_db[0] + table.k_factor_db[1] * normals[1] if table.k_factor_db else None
    return table.shadowing_db * normals[0], Spreads(k_db, spreads[0], *angles_deg.reshape(2, 2))


def blockage_db(from_server_m: FloatArray, top_m: float, rng: np.random.Generator) -> float:
    """The log-normal loss behind a vehicle whose top is this far above the server's antennas."""
    below = int(top_m > 0) + int(top_m >= from_server_m[2])  # antennas
    if not below:
        return 0.0
    mean_db, deviation_db = (9.0, 4.5) if below == 2 else (5.0, 4.0)
    mean_db += max(0, 15 * np.log10(np.linalg.norm(from_server_m)) - 41)
    variance = np.log1p((deviation_db / mean_db) ** 2)
    return rng.lognormal(np.log(mean_db) - variance / 2, np.sqrt(variance))


def _fields(seed: int, place: FloatArray) -> FloatArray:
    """(7,) independent unit normals, each with the correlation exp(−distance) between places.

    Each is a sum of plane waves, whose wavenumbers k have that correlation's spectrum:
    P(k > x) = 1/√(1 + x²).
    """
    tail, turn, phase = generator(seed, "large scale").random((3, len(_ORDER), _WAVES))
    bearing_rad = 2 * np.pi * turn
    along = place[0] * np.cos(bearing_rad) + place[1] * np.sin(bearing_rad)
    waves = np.cos(np.sqrt((1 - tail) ** -2 - 1) * along + 2 * np.pi * phase)
    return waves.sum(axis=1) * np.sqrt(2 / _WAVES)


@cache
def _mixing(has_direct_ray: bool) -> FloatArray:
    correlations = np.eye(len(_ORDER))
    for pair, value in (_WITH_A_DIRECT_RAY if has_direct_ray else _WITHOUT).items():
        i, j = map(_ORDER.index, pair.split())
        correlations[i, j] = correlations[j, i] = value
    return np.linalg.cholesky(correlations)
