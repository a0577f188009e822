"""The frames that one model learns from, as the detector takes them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from v2x_fl.common.arrays import FloatArray, IntArray
from v2x_fl.detector.anchors import PUBLISHED_SHAPES
from v2x_fl.detector.augmentation import Cutout
from v2x_fl.detector.base_config import AnchorShape, ClassName, DetectorConfig, Objects
from v2x_fl.detector.interface import lift_m, lifted
from v2x_fl.errors import UserError
from v2x_fl.geometry.boxes import enlarged, points_inside
from v2x_fl.geometry.road import road_plane
from v2x_fl.kitti.folder import KittiFolder
from v2x_fl.kitti.labels import LOOKALIKES
from v2x_fl.kitti.layout import Split
from v2x_fl.kitti.scans import scan_digest

_MIN_POINTS = 5  # to teach from an object, or to paste it
_MARGIN_M = 0.05  # range noise puts half of a face's points just outside its box
_MOST_CUTOUTS = 4000  # of each class, spread over the frames


class TrainingFrames:
    """A bounded number of objects to paste stay in memory. Frames are read when drawn."""

    def __init__(
        self,
        folders: Sequence[KittiFolder],
        split: Split,
        classes: Sequence[ClassName],
        road_z_m: float | None = None,
    ) -> None:
        """Each folder's frames are lifted so that their road lies at `road_z_m`, if given."""
        self._road_z_m, self.scan_digests = road_z_m, set[int]()
        self._frames = [(folder, frame_id) for folder in folders for frame_id in folder.ids(split)]
        self._classes = classes
        self.cutouts: dict[ClassName, list[Cutout]] = {name: [] for name in classes}
        counts = sum((folder.class_counts[split] for folder in folders), Counter[str]())
        for index in range(len(self)):
            folder, frame_id = self._frames[index]
            points, objects, inside = self._prepare(index, scan := folder.scan(frame_id))
            self.scan_digests |= {scan_digest(scan)} if len(scan) else set()
            road = road_plane(points)
            for number, name in enumerate(classes):
                if index % (1 + counts[name] // _MOST_CUTOUTS) == 0:
                    rows = np.flatnonzero((objects.classes == number) & ~objects.ignored)
                    self.cutouts[name] += [
                        Cutout(objects.boxes[i], points.take(inside[i], 0), road) for i in rows
                    ]

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: int) -> tuple[FloatArray, Objects]:
        folder, frame_id = self._frames[index]
        return self._prepare(index, folder.scan(frame_id))[:2]

    def _prepare(self, index: int, scan: FloatArray) -> tuple[FloatArray, Objects, list[IntArray]]:
        folder, frame_id = self._frames[index]
        annotation = folder.annotations[frame_id]
        points, is_object = folder.labelled_points(frame_id, scan), annotation.labels.is_object
        names, boxes = annotation.labels.names[is_object], annotation.boxes_lidar[is_object]
        inside = list(points_inside(enlarged(boxes, _MARGIN_M), points))
        ignored = (np.array(list(map(len, inside))) < _MIN_POINTS) | ~np.isin(names, self._classes)
        numbers = np.full(len(names), -1)
        for number, name in enumerate(self._classes):
            numbers[(names == name) | (names == LOOKALIKES.get(name, name))] = number
        height_m = folder.conventions.sensor_height_m
        lift = 0.0 if self._road_z_m is None else lift_m(self._road_z_m, height_m)
        return lifted(points, lift), Objects(lifted(boxes, lift), numbers, ignored), inside


def check_teachable(vehicle: str, frames: TrainingFrames, config: DetectorConfig) -> None:
    """One vehicle with broken data would spoil the fleet's average unseen."""
    heights_m = [cutout.box[2] for pool in frames.cutouts.values() for cutout in pool]
    if not heights_m:
        raise UserError(
            f"No {' or '.join(config.classes)} box of {vehicle} holds points to learn from. Check "
            "the class names, and that its labels are in the camera frame that calib describes."
        )
    if not config.z_m[0] < (z_m := float(np.median(heights_m))) < config.z_m[1]:
        raise UserError(
            f"The boxes of {vehicle} lie at z = {z_m:.1f} m, outside the model's range. "
            "Check dataset.sensor_height_m, or without training.align_road pass "
            f"model.z_m=[{round(z_m) - 2},{round(z_m) + 2}]."
        )


def fit_anchor_shapes(
    fleet: Sequence[TrainingFrames], config: DetectorConfig
) -> dict[str, AnchorShape]:
    """Each class's mean size and ground height, so that cars of any size suit."""
    shapes = dict(PUBLISHED_SHAPES)
    for name in config.classes:
        if boxes := [cutout.box for frames in fleet for cutout in frames.cutouts[name]]:
            _, _, z, length, width, height, _ = np.mean(boxes, axis=0).round(2).tolist()
            shapes[name] = AnchorShape(length, width, height, z - height / 2)
    return shapes
