"""Which objects count at difficulty `all`. Collecting and scoring share this rule."""

from typing import Any, ClassVar, Self

import numpy as np
from pydantic import model_validator

from v2x_fl.common.arrays import BoolArray, FloatArray
from v2x_fl.common.settings import Interval, Settings
from v2x_fl.geometry.boxes import count_inside

MIN_POINTS = 10


class Region(Settings):
    """A rectangle in the LiDAR's frame. An `x_m` left as None follows the labels."""

    x_m: Interval = (0.0, 70.4)
    y_m: Interval = (-40.0, 40.0)
    # The options that may be left as None, and what they become for labels all round.
    ALL_ROUND: ClassVar[dict[str, Any]] = {"x_m": (-70.4, 70.4)}

    @model_validator(mode="before")
    @classmethod
    def _leave_open(cls, options: dict[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in options.items() if v is not None or k not in cls.ALL_ROUND}

    def all_round(self) -> Self:
        """For data that is labelled behind the sensor too. What was stated stays."""
        stated = {key: getattr(self, key) for key in self.model_fields_set}
        return type(self)(**self.ALL_ROUND | stated)

    def holds(self, boxes_lidar: FloatArray) -> BoolArray:
        low, high = np.transpose([self.x_m, self.y_m])
        return ((boxes_lidar[:, :2] >= low) & (boxes_lidar[:, :2] <= high)).all(axis=1)

    def counts(self, boxes_lidar: FloatArray, points: FloatArray) -> BoolArray:
        return self.holds(boxes_lidar) & (count_inside(boxes_lidar, points) >= MIN_POINTS)


def within_fov(points_lidar: FloatArray, fov_deg: float) -> BoolArray:
    """Inside a horizontal field of view that is centred on x."""
    return np.abs(np.arctan2(points_lidar[:, 1], points_lidar[:, 0])) <= np.radians(fov_deg / 2)
