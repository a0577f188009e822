"""The first labels, before any detector: the boxes that other vehicles broadcast of themselves."""

import numpy as np
from scipy import ndimage

from v2x_fl.common.arrays import FloatArray
from v2x_fl.cooperation.labelling.faces import bounds, placed
from v2x_fl.cooperation.labelling.messages import WorldBoxes
from v2x_fl.cooperation.labelling.options import Labelling
from v2x_fl.cooperation.labelling.own_frames import (
    CAR,
    TALLEST_CAR_M,
    UNSURE,
    ModelLabels,
    OwnFrames,
)
from v2x_fl.geometry.road import raised, road_plane

_CELL_M, _FARTHEST_M = 0.4, 100.0
_LOWEST_M, _TALLEST_CLUSTER_M, _HIGHEST_M = 0.3, 2.2, 2.8  # above the road
_NARROWEST_M, _CLEAR_VIEW_POINTS = 1.0, 40


def heard_cars(own: OwnFrames, index: int, options: Labelling) -> ModelLabels:
    """The fleet's own cars that one frame has points on. Its vans and trucks are unsure."""
    if not (frame := own.frames[index]).heard:
        return ModelLabels.joined([])
    boxes = frame.world_from_lidar.inverse().apply_to_boxes(WorldBoxes.decode(frame.heard).boxes)
    # The sender's pose and the listener's are both off, and the latter's heading acts on a lever.
    noise_m, noise_rad = options.assumed_noise
    spreads_m = np.hypot(2**0.5 * noise_m, noise_rad * np.hypot(boxes[:, 0], boxes[:, 1]))
    # Longer, or a car's near end could lie wholly outside the box that is searched.
    searched = boxes + 4 * spreads_m[:, None] * np.eye(7)[3]
    seen = bounds(searched, own.points(index), own.sensor_z_m)
    cars = [
        placed(boxes[k], boxes[k, 3:6], (seen.least_m[k], seen.most_m[k]), spreads_m[k])
        for k in np.flatnonzero(seen.points)
    ]
    boxes = np.reshape(cars, (-1, 7))
    return ModelLabels.of_frame(
        index, boxes, np.where(boxes[:, 5] < TALLEST_CAR_M, CAR, UNSURE), 1.0
    )


def low_clusters(points: FloatArray) -> FloatArray:
    """(n, 7) boxes around the groups of points that are neither too tall nor too thin for a car."""
    if (road := road_plane(points)) is None:
        return np.empty((0, 7))
    level = raised(points[:, :3], -road)
    is_near = (np.abs(level[:, :2]) < _FARTHEST_M).all(axis=1)
    level = level[is_near & (level[:, 2] > _LOWEST_M) & (level[:, 2] < _HIGHEST_M)]
    cells = tuple(((level[:, :2] + _FARTHEST_M) // _CELL_M).astype(int).T)
    grid = np.zeros((round(2 * _FARTHEST_M / _CELL_M) + 1,) * 2, bool)
    grid[cells] = True
    numbered, count = ndimage.label(grid, np.ones((3, 3)))
    cluster = numbered[cells] - 1
    low, high = np.full((count, 3), np.inf), np.full((count, 3), -np.inf)
    np.minimum.at(low, cluster, level)
    np.maximum.at(high, cluster, level)
    is_thin = np.hypot(*(high - low)[:, :2].T) < _NARROWEST_M
    is_clear = np.bincount(cluster, minlength=count) >= _CLEAR_VIEW_POINTS
    kept = (high[:, 2] < _TALLEST_CLUSTER_M) & ~(is_thin & is_clear)
    low[:, 2] = _LOWEST_M
    boxes = np.column_stack([(low + high) / 2, high - low + 0.2, np.zeros(count)])
    return raised(boxes[kept], road)
