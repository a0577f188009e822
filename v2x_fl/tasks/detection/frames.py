"""The frames that one model learns from, as the detector takes them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from v2x_fl.common.arrays import FloatArray, IntArray
from v2x_fl.detector.anchors import PUBLISHED_SHAPES
from v2x_fl.detector.augmentation import MIN_TAUGHT_POINTS, Cutout
from v2x_fl.detector.base_config import AnchorShape, ClassName, DetectorConfig, Objects
from v2x_fl.detector.interface import lift_m, lifted
from v2x_fl.errors import UserError
from v2x_fl.geometry.boxes import enlarged, points_inside
from v2x_fl.geometry.road import road_plane
from v2x_fl.kitti.dataset import Frame
from v2x_fl.kitti.folder import KittiFolder
from v2x_fl.kitti.labels import LOOKALIKES, Names
from v2x_fl.kitti.layout import Split
from v2x_fl.kitti.scans import scan_digest

_MARGIN_M = 0.05  # range noise puts half of a face's points just outside its box
_MOST_CUTOUTS = 4000  # of each class, spread over the frames


class LabelledScan(NamedTuple):
    """A frame to learn from.

    Attributes:
        scan: (points, 4) as it is stored.
        points: those of them to learn from.
        names: (objects,)
        boxes: (objects, 7) in the LiDAR's frame.
    """

    scan: FloatArray
    points: FloatArray
    names: Names
    boxes: FloatArray


class FrameSource(Protocol):
    """One vehicle's frames with their labels, wherever those come from."""

    @property
    def sensor_height_m(self) -> float | None: ...

    @property
    def class_counts(self) -> Counter[str]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> LabelledScan: ...


class GivenFrames:
    """The frames of a split that have label files."""

    def __init__(self, folder: KittiFolder, split: Split) -> None:
        self._folder = folder
        self._ids = [
            frame_id for frame_id in folder.ids(split) if frame_id not in folder.unlabelled
        ]
        self.sensor_height_m = folder.conventions.sensor_height_m
        self.class_counts = folder.class_counts[split]

    def __len__(self) -> int:
        return len(self._ids)

    def __getitem__(self, index: int) -> LabelledScan:
        frame = Frame(self._folder, self._ids[index])
        return LabelledScan(frame.points, frame.labelled_points, frame.names, frame.boxes)


class TrainingFrames:
    """A bounded number of objects to paste stay in memory. Frames are read when drawn."""

    def __init__(
        self,
        sources: Sequence[FrameSource],
        classes: Sequence[ClassName],
        road_z_m: float | None = None,
    ) -> None:
        """Each source's frames are lifted so that their road lies at `road_z_m`, if given."""
        self._road_z_m, self.scan_digests = road_z_m, set[int]()
        self._frames = [(source, index) for source in sources for index in range(len(source))]
        self._classes = classes
        self.cutouts: dict[ClassName, list[Cutout]] = {name: [] for name in classes}
        counts = sum((source.class_counts for source in sources), Counter[str]())
        for index, (source, place) in enumerate(self._frames):
            points, objects, inside = self._prepare(frame := source[place], source)
            self.scan_digests |= {scan_digest(frame.scan)} if len(frame.scan) else set()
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
        source, place = self._frames[index]
        return self._prepare(source[place], source)[:2]

    def _prepare(
        self, frame: LabelledScan, source: FrameSource
    ) -> tuple[FloatArray, Objects, list[IntArray]]:
        _, points, names, boxes = frame
        inside = list(points_inside(enlarged(boxes, _MARGIN_M), points))
        ignored = (np.array(list(map(len, inside))) < MIN_TAUGHT_POINTS) | ~np.isin(
            names, self._classes
        )
        numbers = np.full(len(names), -1)
        for number, name in enumerate(self._classes):
            numbers[(names == name) | (names == LOOKALIKES.get(name, name))] = number
        height_m = source.sensor_height_m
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
    fleet: Sequence[TrainingFrames],
    config: DetectorConfig,
    known: Mapping[str, AnchorShape] | None = None,
) -> dict[str, AnchorShape]:
    """Each class's mean size and ground height, so that cars of any size suit.

    A class without labels keeps its `known` shape, or else the published one.
    """
    shapes = PUBLISHED_SHAPES | dict(known or {})
    for name in config.classes:
        if boxes := [cutout.box for frames in fleet for cutout in frames.cutouts[name]]:
            _, _, z, length, width, height, _ = np.mean(boxes, axis=0).round(2).tolist()
            shapes[name] = AnchorShape(length, width, height, z - height / 2)
    return shapes
