"""A frame's truth and detections, and how they overlap."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from v2x_fl.arrays import BoolArray, FloatArray
from v2x_fl.geometry.overlap import iou
from v2x_fl.kitti.calibration import CAMERA_AXES
from v2x_fl.kitti.labels import Labels

# What a row is to one class at one difficulty.
COUNTED, IGNORED, IRRELEVANT = 0, 1, -1


@dataclass(frozen=True)
class LidarView:
    """What difficulty `all` needs to know from the scan."""

    truth_counts: BoolArray  # in the region, with enough points
    detection_in_region: BoolArray
    truth_distance_m: FloatArray
    detection_distance_m: FloatArray


@dataclass(frozen=True)
class ScoredFrame:
    truth: Labels
    detections: Labels
    lidar_view: LidarView | None = None

    @property
    def scores(self) -> FloatArray:
        assert self.detections.scores is not None
        return self.detections.scores

    @cached_property
    def overlaps(self) -> dict[str, FloatArray]:
        """Intersection over union by metric, each (truth, detections)."""
        bev, full = iou(self.truth.boxes(CAMERA_AXES), self.detections.boxes(CAMERA_AXES))
        shared = self._shared_px
        union = _area(self.truth)[:, None] + _area(self.detections) - shared
        return {"2d": shared / np.where(shared > 0, union, 1), "bev": bev, "3d": full}

    @cached_property
    def dont_care_share(self) -> FloatArray:
        """The most of each detection's image box that one DontCare region covers."""
        shared = self._shared_px[~self.truth.is_object].max(axis=0, initial=0)
        return shared / np.where(shared > 0, _area(self.detections), 1)

    @cached_property
    def _shared_px(self) -> FloatArray:
        a, b = self.truth.image_boxes_px[:, None], self.detections.image_boxes_px
        sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
        return sides.clip(min=0).prod(axis=-1)


def _area(labels: Labels) -> FloatArray:
    return (labels.image_boxes_px[:, 2:] - labels.image_boxes_px[:, :2]).prod(axis=1)
