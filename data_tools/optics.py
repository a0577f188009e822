"""Which of a LiDAR's beams return, by their power: dark paint, glass, rain, snow and fog.

The weather is that of LISA (Kilic et al., arXiv:2107.07004).
"""

import logging
import math
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from v2x_fl.common.arrays import FloatArray, IntArray
from v2x_fl.common.settings import Real, Settings, Share

log = logging.getLogger(__name__)

# The HDL-64E's data sheet gives 120 m on cars and foliage, and takes these two reflectances.
BRIGHT, PAVEMENT = 0.8, 0.1
DARK_PAINT = 0.05
LEAST_POWER = BRIGHT / 120**2
_DIVERGENCE_RAD, _BLIND_M, _RANGE_ACCURACY_M, _SMALLEST_MM = 3e-3, 1.5, 0.09, 0.05
_STEP_M = 0.02


class _Particles(NamedTuple):
    """N(D) = N₀ exp(−ΛD) in a cubic metre and a millimetre of diameter."""

    n_0: float
    slope_per_mm: float  # Λ
    refractive_index: float


class Optics(Settings):
    """Returns by their power, in the place of CARLA's rule, which knows no materials or weather.

    Attributes:
        weather: None keeps CARLA's rule. `clear` has the materials alone.
        weather_share: of the episodes, evenly spread. The others are clear.
        rate_mm_h: of rain, or of snow as water.
        visibility_m: in fog, the meteorological optical range.
        dark_share: of the vehicles, that are painted black.
        glass_loss: of the beams that meet a car's window, the share that never returns.
    """

    weather: Literal["clear", "rain", "snow", "fog"] | None = None
    weather_share: Share = 1.0
    rate_mm_h: Annotated[Real, Field(ge=0.1, le=100)] = 5.0
    visibility_m: Annotated[Real, Field(ge=10)] = 170.0
    dark_share: Share = 0.21
    glass_loss: Share = 0.8

    @model_validator(mode="after")
    def _check_use(self) -> Self:
        if self.weather is None and (idle := self.model_dump(exclude_defaults=True)):
            raise ValueError(f"{min(idle)} does nothing without weather=clear, rain, snow or fog")
        unread = {"rate_mm_h": ("clear", "fog"), "visibility_m": ("clear", "rain", "snow")}
        for key in self.model_dump(exclude_defaults=True).keys() & unread.keys():
            if self.weather in unread[key]:
                log.warning("scenario.optics.%s does nothing under weather=%s.", key, self.weather)
        return self

    def in_episode(self, index: int) -> Self:
        """With that episode's weather."""
        before, after = (math.floor(n * self.weather_share) for n in (index, index + 1))
        return self if after > before else self.model_copy(update={"weather": "clear"})

    @property
    def has_echoes(self) -> bool:
        """Whether a beam that meets nothing can return from a drop or a flake."""
        return self._particles is not None

    @property
    def extinction_per_m(self) -> float:
        """α. A drop takes twice its cross-section from the beam: α = ∫ 2 (πD²/4) N(D) dD."""
        if particles := self._particles:
            return math.pi * particles.n_0 / particles.slope_per_mm**3 * 1e-6
        return math.log(20) / self.visibility_m if self.weather == "fog" else 0.0

    def returns(
        self, ranges_m: FloatArray, reflectances: FloatArray | float, rng: np.random.Generator
    ) -> tuple[FloatArray, FloatArray]:
        """The measured range of each beam, infinite for no return, and its intensity.

        A target gives the power ρ exp(−2αr) / r². The strongest echo counts, if it is strong
        enough.

        Args:
            ranges_m: (beams,) true ranges, infinite for a miss.
            reflectances: ρ of what each meets.
        """
        ranges_m, hit = ranges_m.copy(), np.isfinite(ranges_m)
        intensities = reflectances * np.exp(-2 * self.extinction_per_m * np.where(hit, ranges_m, 0))
        powers = intensities / ranges_m**2
        if particles := self._particles:
            beams, at_m, echoes = self._echoes(particles, len(ranges_m), rng)
            wins = np.flatnonzero((at_m < ranges_m[beams]) & (echoes > powers[beams]))
            wins = wins[np.argsort(-echoes[wins])]
            beams, strongest = np.unique(beams[wins], return_index=True)
            ranges_m[beams], powers[beams] = at_m[wins[strongest]], echoes[wins[strongest]]
            intensities[beams] = powers[beams] * ranges_m[beams] ** 2
        seen = powers >= LEAST_POWER
        # σ = ΔR / √(2 SNR)
        ranges_m[seen] += rng.normal(0, _RANGE_ACCURACY_M / np.sqrt(2 * powers[seen] / LEAST_POWER))
        return np.where(seen, ranges_m, np.inf), intensities

    def applied_to(
        self, points: FloatArray, misses: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        """A (points, 4) scan of clear air and unknown materials, as this weather would leave it.

        `misses` are the (beams, 3) directions that met nothing, where a drop can still echo.
        """
        ranges_m = np.linalg.norm(points[:, :3], axis=1).astype(float)
        directions = np.concatenate([points[:, :3] / ranges_m[:, None], misses])
        ranges_m = np.append(ranges_m, np.full(len(misses), np.inf))
        measured_m, intensities = self.returns(ranges_m, BRIGHT, rng)
        seen = np.isfinite(measured_m)
        moved_m = directions[seen] * measured_m[seen, None]
        return np.column_stack([moved_m, intensities[seen]]).astype(np.float32)

    @property
    def _particles(self) -> _Particles | None:
        """Marshall and Palmer's drops, or Gunn and Marshall's flakes with LISA's N₀."""
        if self.weather == "rain":
            return _Particles(8000, 4.1 * self.rate_mm_h**-0.21, 1.328)
        if self.weather == "snow":
            return _Particles(7600 * self.rate_mm_h**-0.87, 2.55 * self.rate_mm_h**-0.48, 1.3031)
        return None

    def _echoes(
        self, particles: _Particles, beams: int, rng: np.random.Generator
    ) -> tuple[IntArray, FloatArray, FloatArray]:
        """The beam, range and power of each particle whose echo is strong enough.

        A particle returns ρ exp(−2αr) min(D / beam's width, 1)² / r². Most are too small for their
        range, so only the others are drawn. Their excess diameter is exponential too.
        """
        n_0, slope, index = particles
        reflectance = ((index - 1) / (index + 1)) ** 2
        r_m = np.arange(_BLIND_M + _STEP_M / 2, math.sqrt(reflectance / LEAST_POWER), _STEP_M)
        width_mm = 1e3 * _DIVERGENCE_RAD * r_m
        full = reflectance * np.exp(-2 * self.extinction_per_m * r_m) / r_m**2
        least_mm = np.maximum(width_mm * np.sqrt(LEAST_POWER / full), _SMALLEST_MM)
        volume_m3 = np.pi * (width_mm / 2e3) ** 2 * _STEP_M
        counts = rng.poisson(beams * volume_m3 * n_0 / slope * np.exp(-slope * least_mm))
        step = np.repeat(np.arange(len(r_m)), counts * (full >= LEAST_POWER))
        diameter_mm = least_mm[step] + rng.exponential(1 / slope, len(step))
        powers = full[step] * np.minimum(diameter_mm / width_mm[step], 1) ** 2
        return rng.integers(beams, size=len(step)), r_m[step], powers
