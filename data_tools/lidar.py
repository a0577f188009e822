"""A spinning LiDAR, by the ray, intensity, drop-off and noise rules of CARLA's ray-cast sensor."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from v2x_fl.common.arrays import FloatArray, IntArray
from v2x_fl.common.settings import NonNegative, Positive, PositiveCount, Real, Settings, Share

from .optics import Optics

_MOST_RAYS = 5_000_000  # a scan with more points could not be read again

Channels = Annotated[PositiveCount, Field(le=512)]
Elevation = Annotated[Real, Field(gt=-90, lt=90)]


class Lidar(Settings):
    """A spinning LiDAR with `channels` lines, evenly spaced in elevation.

    It sits `height_m` above the road, and its horizontal field of view is centred on x.
    """

    channels: Channels
    range_m: Annotated[Positive, Field(le=1000)]
    height_m: Annotated[Real, Field(ge=1.55)]  # above the fleet's roofs
    upper_fov_deg: Elevation
    lower_fov_deg: Elevation
    horizontal_fov_deg: Annotated[Real, Field(ge=10, le=360)]
    azimuth_step_deg: Annotated[Real, Field(ge=0.02, le=5)]
    attenuation_per_m: NonNegative
    dropoff_general_rate: Annotated[Share, Field(lt=1)]
    dropoff_intensity_limit: Annotated[Share, Field(gt=0)]
    dropoff_zero_intensity: Share
    noise_stddev_m: NonNegative

    @model_validator(mode="after")
    def _check_rays(self) -> Self:
        if self.lower_fov_deg >= self.upper_fov_deg:
            raise ValueError("lower_fov_deg must be below upper_fov_deg")
        if (rays := self.channels * len(self.azimuths_rad)) > _MOST_RAYS:
            raise ValueError(
                f"{rays:,} rays a sweep are over the limit of {_MOST_RAYS:,}. "
                "Lower channels, or raise azimuth_step_deg"
            )
        return self

    @property
    def elevations_rad(self) -> FloatArray:
        """(channels,) angles above the horizontal. Channel 0 is the highest."""
        return np.radians(np.linspace(self.upper_fov_deg, self.lower_fov_deg, self.channels))

    @property
    def azimuths_rad(self) -> FloatArray:
        """(rays,) angles to the left of x, from left to right.

        Ray j of n is at H/2 − j·H/n, for a field of view H.
        """
        rays = int(self.horizontal_fov_deg / self.azimuth_step_deg + 0.5)
        return np.radians(self.horizontal_fov_deg) * (0.5 - np.arange(rays) / rays)

    def misses(self, points: FloatArray) -> FloatArray:
        """(beams, 3) directions of the rays to which no point of this sweep is nearest."""
        elevations, azimuths = self.elevations_rad, self.azimuths_rad
        x_m, y_m, z_m = points[:, :3].T
        channel, ray = (
            np.interp(-angles, -grid, np.arange(len(grid))).round().astype(int)
            for angles, grid in (
                (np.arctan2(z_m, np.hypot(x_m, y_m)), elevations),
                (np.arctan2(y_m, x_m), azimuths),
            )
        )
        missed = np.ones((len(elevations), len(azimuths)), bool)
        missed[channel, ray] = False
        channel, ray = np.nonzero(missed)
        return np.column_stack(self._along(channel, ray, np.ones(len(ray))))

    def measure(self, ranges_m: FloatArray, rng: np.random.Generator) -> FloatArray:
        """(points, 4) of x, y, z in metres and intensity, after drop-off and noise.

        `ranges_m` is (channels, rays) of true ranges, infinite for a miss.
        """
        points, intensity = self._points(ranges_m, None, rng)
        # A weak return survives with probability 1 − z + z·I/L, which passes 1 at the limit L.
        lost = self.dropoff_zero_intensity * (1 - intensity / self.dropoff_intensity_limit)
        return points.compress(rng.random(len(points)) >= lost, axis=0)

    def measure_by_power(
        self,
        ranges_m: FloatArray,
        reflectances: FloatArray,
        optics: Optics,
        rng: np.random.Generator,
    ) -> FloatArray:
        """The same, with `optics` in the place of the rules for intensity and weak returns."""
        returns = optics.returns(ranges_m.ravel(), reflectances.ravel(), rng)
        measured_m, intensities = (own.reshape(ranges_m.shape) for own in returns)
        return self._points(measured_m, intensities, rng)[0]

    def _points(
        self, ranges_m: FloatArray, intensities: FloatArray | None, rng: np.random.Generator
    ) -> tuple[FloatArray, FloatArray]:
        hit = np.isfinite(ranges_m) & (rng.random(ranges_m.shape) >= self.dropoff_general_rate)
        (channel, ray), range_m = np.nonzero(hit), ranges_m[hit]
        # I = exp(−a·d)
        intensity = (
            np.exp(-self.attenuation_per_m * range_m) if intensities is None else intensities[hit]
        )
        range_m = range_m + rng.normal(0, self.noise_stddev_m, len(range_m))
        points = np.column_stack([*self._along(channel, ray, range_m), intensity])
        return points.astype(np.float32), intensity

    def _along(self, channel: IntArray, ray: IntArray, range_m: FloatArray) -> list[FloatArray]:
        """The x, y and z at these ranges along these beams."""
        elevations, azimuths = self.elevations_rad, self.azimuths_rad
        ground_m = range_m * np.cos(elevations)[channel]
        x_m, y_m = ground_m * np.cos(azimuths)[ray], ground_m * np.sin(azimuths)[ray]
        return [x_m, y_m, range_m * np.sin(elevations)[channel]]
