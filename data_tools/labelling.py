"""From a simulator's scan and boxes to a labelled frame. It needs nothing else of the simulator."""

import math
from dataclasses import dataclass

import numpy as np

from v2x_fl.common.arrays import FloatArray, IntArray, kernel
from v2x_fl.geometry.boxes import contain, enlarged
from v2x_fl.kitti.calibration import Calibration
from v2x_fl.kitti.labels import Labels
from v2x_fl.kitti.world import Bodies

from .simulator import Scan

# Range noise moves a point off its surface, and so out of a box that fits tightly.
_MARGIN_M = 0.1
# Blocked shares above which an object is partly (1) and largely (2) occluded.
_OCCLUSION_LEVELS = (0.1, 0.5)
_SECTORS = 1024


@dataclass(frozen=True)
class LabelledFrame:
    """A scan without the vehicle's own body, and the objects that it shows.

    `points` is (points, 4): x, y, z in metres in the LiDAR's frame, and intensity. `boxes_lidar` is
    (objects, 7): centre, length, width and height in metres, and heading in radians. `labels` and
    `object_ids` have the same rows. `own_box` is (7,), of the vehicle that carries the sensor.
    """

    points: FloatArray
    labels: Labels
    boxes_lidar: FloatArray
    object_ids: IntArray
    own_box: FloatArray | None


def label(bodies: Bodies, scan: Scan, camera: Calibration) -> LabelledFrame:
    """Drop the vehicle's own body, and label each object that holds a point."""
    boxes = bodies.upright_boxes(scan.world_from_lidar.inverse())
    is_own = bodies.ids == scan.object_id
    on_own = contain(enlarged(boxes[is_own], _MARGIN_M), scan.points).any(axis=0)
    points = scan.points.compress(~on_own, 0)
    short, inside, beyond = _ray_ends(enlarged(boxes, _MARGIN_M), points)
    seen = (inside > 0) & ~is_own
    occluded = np.searchsorted(_OCCLUSION_LEVELS, short[seen] / (short + inside + beyond)[seen])
    labels = Labels.from_boxes(bodies.names[seen], boxes[seen], camera, occluded=occluded)
    own_box = next(iter(boxes[is_own]), None)
    return LabelledFrame(points, labels, boxes[seen], bodies.ids[seen], own_box)


def _ray_ends(boxes: FloatArray, points: FloatArray) -> IntArray:
    """(3, boxes): of the rays aimed through a box, how many end before, in and behind it."""
    sectors = _sector(np.arctan2(points[:, 1], points[:, 0])).astype(np.int16) % _SECTORS
    order = np.argsort(sectors, kind="stable")  # a radix sort, at 16 bits
    starts = np.append(0, np.bincount(sectors, minlength=_SECTORS).cumsum())
    bearing = np.arctan2(boxes[:, 1], boxes[:, 0])
    radius_m, distance_m = np.hypot(*boxes[:, 3:5].T) / 2, np.hypot(*boxes[:, :2].T)
    reach = np.arcsin(radius_m / np.maximum(distance_m, radius_m))
    reach[distance_m <= radius_m] = np.pi
    first = _sector(bearing - reach).astype(int)
    end = np.minimum(_sector(bearing + reach).astype(int) + 1, first + _SECTORS)
    # Counted on through further turns, so that a span never wraps.
    turns, within = np.divmod(np.column_stack([first, end]), _SECTORS)
    return _count_ray_ends(boxes, points.take(order, axis=0), turns * len(points) + starts[within])


def _sector(azimuth_rad: FloatArray) -> FloatArray:
    """Positive for any azimuth above −2π, so that casting rounds down."""
    return (azimuth_rad / (2 * np.pi) + 1) * _SECTORS


@kernel
def _count_ray_ends(boxes: FloatArray, points: FloatArray, spans: IntArray) -> IntArray:
    counts = np.zeros((3, len(boxes)), np.int64)
    for b in range(len(boxes)):
        x, y, z = boxes[b, 0], boxes[b, 1], boxes[b, 2]
        cos, sin = math.cos(boxes[b, 6]), math.sin(boxes[b, 6])
        centre = (cos * x + sin * y, cos * y - sin * x, z)
        radius = math.sqrt(boxes[b, 3] ** 2 + boxes[b, 4] ** 2) / 2
        # No ray that rises or falls more steeply than this can reach the box.
        steepest = (abs(z) + boxes[b, 5] / 2) / max(math.hypot(x, y) - radius, 0.0)
        for index in range(spans[b, 0], spans[b, 1]):
            p = np.uint32(index) % np.uint32(len(points))
            x, y, z = np.float64(points[p, 0]), np.float64(points[p, 1]), np.float64(points[p, 2])
            if z * z > steepest**2 * (x * x + y * y):
                continue
            ray = (cos * x + sin * y, cos * y - sin * x, z)
            enter, leave = 0.0, np.inf  # along the ray, which ends at 1
            for axis in range(3):
                low = (centre[axis] - boxes[b, 3 + axis] / 2) / ray[axis]
                high = (centre[axis] + boxes[b, 3 + axis] / 2) / ray[axis]
                enter, leave = max(enter, min(low, high)), min(leave, max(low, high))
            if enter <= leave:
                counts[int(enter <= 1) + int(leave < 1), b] += 1
    return counts
