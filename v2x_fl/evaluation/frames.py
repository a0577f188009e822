"""The truth and the detections of many frames, and which of them overlap."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from v2x_fl.common.arrays import BoolArray, FloatArray, IntArray
from v2x_fl.evaluation.intervals import stretch_numbers
from v2x_fl.geometry.boxes import count_inside, wrap_angle
from v2x_fl.geometry.overlap import paired_iou
from v2x_fl.kitti.calibration import CAMERA_AXES
from v2x_fl.kitti.folder import KittiFolder
from v2x_fl.kitti.labels import LOOKALIKES, Labels
from v2x_fl.kitti.region import MIN_POINTS, Region

_FRAMES_AT_ONCE = 64  # bounds the memory that all pairs take


@dataclass(frozen=True)
class LidarView:
    """The facts about a frame, in the LiDAR's coordinates, that difficulty `all` needs.

    Attributes:
        truth_counts: (objects,) true for a label in the region with enough points.
        detection_in_region: (detections,) true for those that are scored.
        truth_distance_m: (objects,) from the LiDAR, along the ground.
        detection_distance_m: (detections,) the same.
        truth_points: (objects,) how many points each box holds.
    """

    truth_counts: BoolArray
    detection_in_region: BoolArray
    truth_distance_m: FloatArray
    detection_distance_m: FloatArray
    truth_points: IntArray

    @classmethod
    def of(
        cls,
        folder: KittiFolder,
        frame_id: str,
        scan: FloatArray,
        rows: tuple[Labels, Labels],
        region: Region,
    ) -> Self:
        """Of a frame's labels and detections, with its whole scan."""
        camera_from_lidar = folder.annotations[frame_id].calibration.camera_from_lidar
        truth, found = (own.boxes(camera_from_lidar) for own in rows)
        points = count_inside(truth, scan)
        return cls(
            region.holds(truth) & folder.labelled(frame_id, truth) & (points >= MIN_POINTS),
            region.holds(found) & folder.labelled(frame_id, found),
            np.hypot(*truth[:, :2].T),
            np.hypot(*found[:, :2].T),
            points,
        )


@dataclass(frozen=True)
class ScoredFrame:
    """One frame's labels and detections. Difficulty `all` also needs its `lidar_view`."""

    truth: Labels
    detections: Labels
    lidar_view: LidarView | None = None


class Pairs(NamedTuple):
    """Objects and detections that overlap, as row numbers with their IoU, each (pairs,).

    They are in file order: by object, then by detection.
    """

    objects: IntArray
    detections: IntArray
    overlaps: FloatArray

    def above(self, min_iou: float) -> "Pairs":
        """Those that overlap by more."""
        kept = self.overlaps > min_iou
        return Pairs(self.objects[kept], self.detections[kept], self.overlaps[kept])


class Comparison:
    """The labels and detections of many frames, joined, with the overlaps within each frame.

    Attributes:
        truth: every frame's labels.
        detections: every frame's detections.
        scores: (detections,) their confidences.
        lidar_view: None unless every frame has one.
        truth_boxes: (labels, 7) about the camera, with x forward and z up.
        detection_boxes: (detections, 7) the same.
        truth_stretches: (labels,) the stretch of the drive that each lies in, by the frames' order.
        detection_stretches: (detections,) the same.
    """

    def __init__(self, frames: Sequence[ScoredFrame]) -> None:
        self.truth = _joined([frame.truth for frame in frames])
        self.detections = _joined([frame.detections for frame in frames])
        views = [frame.lidar_view for frame in frames if frame.lidar_view]
        self.lidar_view = _joined(views) if len(views) == len(frames) else None
        assert self.detections.scores is not None
        self.scores = self.detections.scores
        # The most of each detection's image box that one DontCare region covers.
        self.dont_care_share = np.zeros(len(self.scores))
        self.truth_boxes = self.truth.boxes(CAMERA_AXES)
        self.detection_boxes = self.detections.boxes(CAMERA_AXES)
        counts = np.array([[len(f.truth.names), len(f.detections.names)] for f in frames])
        self.truth_stretches, self.detection_stretches = (
            np.repeat(stretch_numbers(len(frames)), own) for own in counts.T
        )
        self._pairs = self._overlapping(counts)

    def heading_errors_rad(self, objects: IntArray, detections: IntArray) -> FloatArray:
        """From −π to π, for these pairs of rows."""
        return wrap_angle(self.detection_boxes[detections, 6] - self.truth_boxes[objects, 6])

    def pairs(
        self, metric: str, min_iou: float, objects: BoolArray, detections: BoolArray
    ) -> Pairs:
        """The pairs among these two masks that overlap by more than `min_iou` in 2d, bev or 3d."""
        i, j, overlaps = self._pairs[metric]
        kept = (overlaps > min_iou) & objects[i] & detections[j]
        return Pairs(i[kept], j[kept], overlaps[kept])

    def relevant(self, name: str) -> BoolArray:
        """A mask of the objects of this class or a similar one, such as Van for Car.

        A detection on one of them is no false positive.
        """
        return (self.truth.names == name) | (self.truth.names == LOOKALIKES.get(name, name))

    def _overlapping(self, counts: IntArray) -> dict[str, Pairs]:
        boxes = self.truth_boxes, self.detection_boxes
        starts, is_object = counts.cumsum(axis=0) - counts, self.truth.is_object
        found: dict[str, list[Pairs]] = {"2d": [], "bev": [], "3d": []}
        for first in range(0, len(counts), _FRAMES_AT_ONCE):
            sizes = counts[first : first + _FRAMES_AT_ONCE].prod(axis=1)
            frame = first + np.repeat(np.arange(len(sizes)), sizes)
            within = np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)
            i, j = starts[frame].T + np.divmod(within, counts[frame, 1])
            a, b = self.truth.image_boxes_px[i].T, self.detections.image_boxes_px[j].T
            shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(min=0).prod(axis=0)
            area_a, area_b = (
                np.where(shared > 0, (box[2:] - box[:2]).prod(axis=0), 1) for box in (a, b)
            )
            np.maximum.at(self.dont_care_share, j, shared / area_b * ~is_object[i])
            overlaps = (shared / (area_a + area_b - shared), *paired_iou(*boxes, i, j))
            for pairs, overlap in zip(found.values(), overlaps, strict=True):
                pairs.append(Pairs(i[overlap > 0], j[overlap > 0], overlap[overlap > 0]))
        return {
            metric: Pairs(*map(np.concatenate, zip(*pairs, strict=True)))
            for metric, pairs in found.items()
        }


def _joined[Rows: (Labels, LidarView)](parts: Sequence[Rows]) -> Rows:
    names = [f.name for f in fields(parts[0]) if getattr(parts[0], f.name) is not None]
    return type(parts[0])(
        **{name: np.concatenate([getattr(p, name) for p in parts]) for name in names}
    )
