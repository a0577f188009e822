"""Many cars to paste, from the few that a fleet knows of itself."""

from collections.abc import Sequence

import numpy as np

from v2x_fl.detector.augmentation import Cutout
from v2x_fl.geometry.pose import Pose
from v2x_fl.geometry.road import raised

_COUNT = 1500
_LEAST_SIZE_M, _MOST_SIZE_M = (3.2, 1.5, 1.3), (5.3, 2.2, 1.9)  # of passenger cars
_HIDDEN_SHARE = 0.4  # of the variants, that lose one side to an imagined obstacle
_FEWEST_POINTS = 5


def variants(cars: Sequence[Cutout], fov_deg: float, rng: np.random.Generator) -> list[Cutout]:
    """Copies of other sizes, at other bearings within the field of view, some partly hidden.

    A turn about the sensor and a mirror leave a scan of a car just as the LiDAR would give it.
    """
    made = (_variant(cars[k], fov_deg, rng) for k in rng.integers(len(cars) or 1, size=_COUNT))
    return [own for own in made if len(own.points) >= _FEWEST_POINTS] if cars else []


def _variant(car: Cutout, fov_deg: float, rng: np.random.Generator) -> Cutout:
    road = np.zeros(3) if car.road is None else car.road
    box, points = raised(car.box[None], -road)[0], raised(car.points, -road)
    # A longer car tends to be wider.
    shares = rng.random(3)
    shares[1] = (shares[0] + shares[1]) / 2
    size_m = _LEAST_SIZE_M + shares * np.subtract(_MOST_SIZE_M, _LEAST_SIZE_M)
    lidar_from_car = Pose.upright(box[0], box[1], box[2] - box[5] / 2, box[6])
    xyz = lidar_from_car.apply(lidar_from_car.inverse().apply(points[:, :3]) * size_m / box[3:6])
    box = np.array([*box[:2], box[2] + (size_m[2] - box[5]) / 2, *size_m, box[6]])

    bearing_rad, mirror = np.arctan2(box[1], box[0]), rng.choice([-1, 1])
    turn_rad = np.radians(fov_deg) * (rng.random() - 0.5) - mirror * bearing_rad
    motion = Pose(Pose.upright(0, 0, 0, turn_rad).rotation * [1, mirror, 1], np.zeros(3))
    if rng.random() < _HIDDEN_SHARE:
        aside = rng.choice([-1, 1]) * np.angle(
            (xyz[:, 0] + 1j * xyz[:, 1]) / np.exp(1j * bearing_rad)
        )
        kept = aside >= np.quantile(aside, rng.uniform(0, 0.7))
        xyz, points = xyz[kept], points[kept]
    points = np.column_stack([motion.apply(xyz), points[:, 3]]).astype(np.float32)
    return Cutout(raised(motion.apply_to_boxes(box[None]), road)[0], raised(points, road), car.road)
