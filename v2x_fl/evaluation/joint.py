"""The truth of a whole fleet at one instant, on which each ego is scored."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np
from scipy.sparse.csgraph import connected_components

from v2x_fl.common.arrays import BoolArray, FloatArray, IntArray
from v2x_fl.evaluation.ap import MIN_IOU
from v2x_fl.evaluation.frames import Comparison, LidarView, ScoredFrame
from v2x_fl.evaluation.lidar import LidarCurves
from v2x_fl.geometry.boxes import count_inside, covers_origin
from v2x_fl.geometry.overlap import iou
from v2x_fl.geometry.pose import Pose
from v2x_fl.kitti.calibration import Calibration
from v2x_fl.kitti.dataset import Frame
from v2x_fl.kitti.labels import Labels, Names
from v2x_fl.kitti.region import MIN_POINTS, Region
from v2x_fl.kitti.world import Bodies

OPENCOOD_REGION = Region(x_m=(-140.0, 140.0), y_m=(-40.0, 40.0))
POOLED = "all"  # the `vehicle` of the rows for every ego together
_SAME_IOU = 0.25  # of two members' labels of one object
_REACH_M = 10.0  # an object this far outside a region can still meet a detection inside


class Objects(NamedTuple):
    """Objects in an ego's frame, each with the most points that any one member has on it."""

    boxes: FloatArray
    names: Names
    points: IntArray

    def counts(self, region: Region) -> BoolArray:
        """Those in the region with enough points."""
        return region.holds(self.boxes) & (self.points >= MIN_POINTS)

    def where(self, kept: BoolArray) -> "Objects":
        """Those of a mask."""
        return Objects(self.boxes[kept], self.names[kept], self.points[kept])


class JointTruth:
    """The world's objects or, without them, the union of the members' labels."""

    def __init__(self, frames: Mapping[str, Frame], bodies: Bodies | None) -> None:
        self._frames, self._bodies = frames, bodies
        self._poses = {name: cast(Pose, frame.world_from_lidar) for name, frame in frames.items()}
        self._labels = _Union(frames, self._poses)
        self._points: IntArray
        if bodies:
            self._boxes = {k: bodies.upright_boxes(p.inverse()) for k, p in self._poses.items()}
            self._points = np.stack([_points_on(self._boxes[k], frames[k]) for k in frames]).max(0)
        else:
            self._points = self._labels.most_points()

    def around(self, ego: str, region: Region) -> Objects:
        """Ours: every object in or near the region, seen or not, but for the ego itself."""
        if self._bodies:
            objects = Objects(self._boxes[ego], self._bodies.names, self._points)
        else:
            boxes, names, groups = self._labels.seen_from(ego, self._frames, with_members=True)
            objects = Objects(boxes, names, self._points[groups])
        wider = Region(**{k: (low - _REACH_M, high + _REACH_M) for k, (low, high) in region})
        return objects.where(wider.holds(objects.boxes) & ~covers_origin(objects.boxes))

    def opencood(self, ego: str, neighbours: Collection[str]) -> Objects:
        """OpenCOOD's: what the ego and those in range have labelled. All of it counts."""
        boxes, names, _ = self._labels.seen_from(ego, [ego, *neighbours], with_members=False)
        objects = Objects(boxes, names, np.full(len(boxes), MIN_POINTS))
        return objects.where(OPENCOOD_REGION.holds(boxes) & ~covers_origin(boxes))


class _Union:
    """Every member's labels and own box, grouped into objects by their ids and overlaps."""

    def __init__(self, frames: Mapping[str, Frame], poses: Mapping[str, Pose]) -> None:
        self._frames, self._poses = frames, poses
        self._boxes, names, ids, is_label = {}, [], list[float](), []
        for name, frame in frames.items():
            own, listed = frame.origin.own_box, frame.origin.object_ids or ()
            self._boxes[name] = boxes = np.vstack([frame.boxes, *([] if own is None else [own])])
            extra = len(boxes) - len(frame.boxes)
            names += [*frame.names, *["Car"] * extra]
            # Ids no longer fit label files that were edited.
            ids += [*listed] if len(listed) == len(frame.boxes) else [np.nan] * len(frame.boxes)
            ids += [np.nan] * extra
            is_label += [True] * len(frame.boxes) + [False] * extra
        self._names, self._is_label = np.array(names, str), np.array(is_label, bool)
        self._owners = np.repeat(list(frames), list(map(len, self._boxes.values())))
        boxes, number = self._in_frame_of(next(iter(frames))), np.array(ids)
        # An id alone is not enough: each vehicle may number its own objects.
        is_same = iou(boxes, boxes)[0] > np.where(number[:, None] == number, 0, _SAME_IOU)
        self._groups = connected_components(is_same & (self._owners[:, None] != self._owners))[1]

    def most_points(self) -> IntArray:
        """(groups,) that any one member has in its own label of each."""
        counts = [_points_on(boxes, self._frames[name]) for name, boxes in self._boxes.items()]
        most = np.zeros(len(self._groups), int)
        np.maximum.at(most, self._groups, np.concatenate(counts) * self._is_label)
        return most

    def seen_from(
        self, ego: str, members: Collection[str], with_members: bool
    ) -> tuple[FloatArray, Names, IntArray]:
        """A box, a name and the group of each object. The ego's own label of it comes first."""
        rows = np.flatnonzero(
            np.isin(self._owners, list(members)) & (self._is_label | with_members)
        )
        rows = rows[np.argsort(self._owners[rows] != ego, kind="stable")]
        groups, first = np.unique(self._groups[rows], return_index=True)
        return self._in_frame_of(ego)[rows[first]], self._names[rows[first]], groups

    def _in_frame_of(self, member: str) -> FloatArray:
        lidar_from_world = self._poses[member].inverse()
        moved = [
            (lidar_from_world @ self._poses[k]).apply_to_boxes(b) for k, b in self._boxes.items()
        ]
        return np.concatenate(moved)


def _points_on(boxes: FloatArray, frame: Frame) -> IntArray:
    if not len(points := frame.labelled_points):
        return np.zeros(len(boxes), int)
    reach_m = np.hypot(boxes[:, 3:4], boxes[:, 4:5]) / 2
    low, high = (np.array([extreme(points[:, k]) for k in (0, 1)]) for extreme in (np.min, np.max))
    near = ((boxes[:, :2] + reach_m >= low) & (boxes[:, :2] - reach_m <= high)).all(axis=1)
    counts = np.zeros(len(boxes), int)
    counts[near] = count_inside(boxes[near], points)
    return counts


def scored_frames(
    truth: Objects, detections: Sequence[Labels], camera: Calibration, region: Region
) -> list[ScoredFrame]:
    """One for each set of detections. No field of view applies, since others see beyond it."""
    labels, frames = Labels.from_boxes(truth.names, truth.boxes, camera), []
    for own in detections:
        found = own.boxes(camera.camera_from_lidar)
        truth_m, found_m = (np.hypot(*boxes[:, :2].T) for boxes in (truth.boxes, found))
        view = LidarView(truth.counts(region), region.holds(found), truth_m, found_m, truth.points)
        frames.append(ScoredFrame(labels, own, view))
    return frames


def opencood_rows(
    vehicle: str, comparison: Comparison, classes: Sequence[str]
) -> list[dict[str, object]]:
    """The rows of ap_opencood.csv: all-point AP from above, with scores sorted across frames."""
    rows = []
    for name in classes:
        curves = LidarCurves(comparison, name)
        for min_iou in sorted(MIN_IOU[name]):
            pairs = comparison.pairs("bev", min_iou, curves.counts, curves.kept)
            area = curves.match(pairs, comparison.scores).area_percent if curves.objects else None
            cells = {"metric": "bev", "iou": min_iou, "ap": area and round(area, 4)}
            rows.append({"vehicle": vehicle, "class": name, **cells, "objects": curves.objects})
    return rows
