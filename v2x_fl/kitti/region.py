"""Which objects count at difficulty `all`. Collecting and scoring share this rule."""

import numpy as np

from v2x_fl.arrays import BoolArray, FloatArray
from v2x_fl.geometry.boxes import contain
from v2x_fl.settings import Interval, Settings

MIN_POINTS = 10


class Region(Settings):
    """A rectangle in the LiDAR's frame."""

    x_m: Interval
    y_m: Interval

    def holds(self, boxes_lidar: FloatArray) -> BoolArray:
        low, high = np.transpose([self.x_m, self.y_m])
        return ((boxes_lidar[:, :2] >= low) & (boxes_lidar[:, :2] <= high)).all(axis=1)

    def counts(self, boxes_lidar: FloatArray, points: FloatArray) -> BoolArray:
        return self.holds(boxes_lidar) & (contain(boxes_lidar, points).sum(axis=1) >= MIN_POINTS)


def within_fov(points_lidar: FloatArray, fov_deg: float) -> BoolArray:
    """Inside a horizontal field of view that is centred on x."""
    return np.abs(np.arctan2(points_lidar[:, 1], points_lidar[:, 0])) <= np.radians(fov_deg / 2)
