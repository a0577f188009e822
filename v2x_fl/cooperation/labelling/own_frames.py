"""All that a vehicle knows of its own recording, and the labels that it makes for it.

Nothing here leads to a hidden label, to the world's truth, to an object's id or to a true pose.
"""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from v2x_fl.common.arrays import FloatArray, IntArray
from v2x_fl.geometry.pose import Pose
from v2x_fl.kitti.calibration import Calibration
from v2x_fl.kitti.conventions import Conventions
from v2x_fl.kitti.labels import Names

CAR = 0  # of kitti.labels.SCORED
UNSURE = -1  # the class of a region that is taught as neither object nor background
TALLEST_CAR_M = 2.0  # what is taller may be a van, which is unsure
_LOWEST_SENSOR_M = 1.2  # a lower origin may be on the road, as in Waymo's exports, or on an axle
_ROOF_SENSOR_M = 2.2  # on the high side, since rays from too low pass through cars


class OwnFrame(NamedTuple):
    """One scan, with what its vehicle knew when it took it.

    Attributes:
        given: the names and boxes of its label file, if the learner may have that.
        episode: frames with one number share a world and a clock. None without a pose or a time.
        world_from_lidar: where the vehicle believes that it was.
        heard: the boxes that other vehicles broadcast of themselves at that instant.
    """

    id: str
    scan_file: Path
    calibration: Calibration
    given: tuple[Names, FloatArray] | None
    episode: int | None
    time_s: float
    world_from_lidar: Pose
    heard: bytes = b""


@dataclass(frozen=True, eq=False)
class OwnFrames:
    """One vehicle's frames. Scans are read when they are asked for."""

    vehicle: str
    conventions: Conventions
    frames: Sequence[OwnFrame]

    @property
    def sensor_z_m(self) -> float:
        """Where its rays begin, above its scans' origin."""
        height_m = self.conventions.sensor_height_m
        return 0.0 if height_m is None or height_m > _LOWEST_SENSOR_M else _ROOF_SENSOR_M - height_m

    def scan(self, index: int) -> FloatArray:
        """(points, 4) of a frame."""
        return self.conventions.read_scan(self.frames[index].scan_file)

    def in_view(self, index: int, scan: FloatArray) -> FloatArray:
        """The points of a frame's scan that lie in the field of view that is labelled."""
        return scan.compress(self.conventions.labelled(scan, self.frames[index].calibration), 0)

    def points(self, index: int) -> FloatArray:
        """(points, 4) of a frame, in that field of view."""
        return self.in_view(index, self.scan(index))

    def to_label(self) -> list[int]:
        """The frames that have no given labels."""
        return [k for k, frame in enumerate(self.frames) if frame.given is None]

    def checksum(self) -> int:
        """Of the poses, the times and all that it has heard."""
        checksum = 0
        for frame in self.frames:
            known = [*frame.world_from_lidar.matrix.flat, frame.time_s, frame.episode or 0]
            checksum = zlib.crc32(np.round(known, 4).tobytes() + frame.heard, checksum)
        return checksum

    def episodes(self) -> Mapping[int | None, list[int]]:
        """The frames of each episode, in the order of time."""
        episodes: dict[int | None, list[int]] = {}
        for index in sorted(range(len(self.frames)), key=lambda k: self.frames[k].time_s):
            episodes.setdefault(self.frames[index].episode, []).append(index)
        return episodes


class ModelLabels(NamedTuple):
    """The labels that one vehicle has made, n in all.

    Attributes:
        frames: (n,) the place of each one's frame in `OwnFrames.frames`, rising.
        boxes: (n, 7) in that frame's LiDAR coordinates.
        classes: (n,) places in `kitti.labels.SCORED`, or `UNSURE`.
        scores: (n,) from 0 to 1.
    """

    frames: IntArray
    boxes: FloatArray
    classes: IntArray
    scores: FloatArray

    @classmethod
    def of_frame(
        cls, frame: int, boxes: FloatArray, classes: IntArray | int, scores: FloatArray | float
    ) -> Self:
        """A single class or score holds for every box."""
        count = len(boxes)
        return cls(np.full(count, frame), boxes, np.full(count, classes), np.full(count, scores))

    @classmethod
    def joined(cls, parts: Sequence["ModelLabels"]) -> Self:
        """All of the parts, by frame."""
        table = np.vstack([np.empty((0, 10)), *(part.table() for part in parts)])
        return cls.from_table(table[np.argsort(table[:, 0], kind="stable")])

    @classmethod
    def from_table(cls, table: FloatArray) -> Self:
        """Undoes `table`."""
        return cls(table[:, 0].astype(int), table[:, 1:8], table[:, 8].astype(int), table[:, 9])

    def table(self) -> FloatArray:
        """(n, 10) the fields side by side."""
        return np.column_stack(self)

    def in_frame(self, frame: int) -> Self:
        """Those of one frame."""
        rows = slice(*np.searchsorted(self.frames, [frame, frame + 1]))
        return type(self)(
            self.frames[rows], self.boxes[rows], self.classes[rows], self.scores[rows]
        )
