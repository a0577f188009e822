"""Label and detection files, and their conversion to and from our boxes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from v2x_fl.common.arrays import BoolArray, FloatArray, IntArray
from v2x_fl.errors import UserError
from v2x_fl.geometry.boxes import EDGES, corners, wrap_angle
from v2x_fl.geometry.pose import Pose
from v2x_fl.kitti.calibration import Calibration
from v2x_fl.kitti.text import numbered_lines, parse_numbers

Names = NDArray[np.str_]

DONT_CARE = "DontCare"
NO_BOX = (-1, -1, -1, -1000, -1000, -1000, -10)  # the 3D fields of a DontCare
CLASSES = ("Car", "Van", "Truck", "Pedestrian", "Person_sitting", "Cyclist", "Tram", "Misc")
SCORED = ("Car", "Pedestrian", "Cyclist")
# KITTI neither rewards nor blames a detection of the key on an object of the value.
LOOKALIKES = {"Car": "Van", "Pedestrian": "Person_sitting"}

_SPELLINGS = {name.lower(): name for name in (*CLASSES, DONT_CARE)}
_MOST_OBJECTS, _MOST_DETECTIONS, _FARTHEST_M = 2000, 20_000, 10_000
_WORD = re.compile(r"[^\W\d][\w./()-]*")
_NEAREST_DEPTH_M = 0.1
# OpenPCDet crashes on an empty label file, so such a frame gets a region of no area.
_NO_OBJECTS = f"{DONT_CARE} -1 -1 -10 0.00 0.00 0.00 0.00 -1 -1 -1 -1000 -1000 -1000 -10\n"


@dataclass(frozen=True)
class Labels:
    """The rows of one file, in the rectified camera frame."""

    names: Names
    truncated: FloatArray
    occluded: FloatArray
    alpha_rad: FloatArray
    image_boxes_px: FloatArray  # (rows, 4): left, top, right, bottom
    camera_boxes: FloatArray  # (rows, 7): height, width, length, bottom centre, rotation_y
    scores: FloatArray | None = None  # detections only

    @classmethod
    def from_boxes(
        cls,
        names: Names,
        boxes_lidar: FloatArray,
        calibration: Calibration,
        *,
        occluded: IntArray | None = None,
        scores: FloatArray | None = None,
    ) -> Self:
        camera_from_lidar = calibration.camera_from_lidar
        x, y, z, length, width, height, heading = boxes_lidar.T
        bottom = camera_from_lidar.apply(np.column_stack([x, y, z - height / 2]))
        forward = np.column_stack([np.cos(heading), np.sin(heading)])
        forward = forward @ camera_from_lidar.rotation[:, :2].T
        rotation_y = np.arctan2(-forward[:, 2], forward[:, 0])
        image_boxes_px, truncated = _image_boxes(boxes_lidar, calibration)
        return cls(
            names,
            truncated,
            np.full(len(names), -1.0) if occluded is None else occluded.astype(float),
            wrap_angle(rotation_y - np.arctan2(bottom[:, 0], bottom[:, 2])),
            image_boxes_px,
            np.column_stack([height, width, length, bottom, rotation_y]),
            scores,
        )

    def boxes(self, camera_from_lidar: Pose) -> FloatArray:
        """(rows, 7) in the LiDAR's frame. DontCare rows give boxes that hold nothing."""
        height, width, length, *_, rotation_y = self.camera_boxes.T
        lidar_from_camera = camera_from_lidar.inverse()
        x, y, bottom_z = lidar_from_camera.apply(self.camera_boxes[:, 3:6]).T
        forward = np.column_stack([np.cos(rotation_y), -np.sin(rotation_y)])
        forward = forward @ lidar_from_camera.rotation[:, [0, 2]].T
        heading = np.arctan2(forward[:, 1], forward[:, 0])
        return np.column_stack([x, y, bottom_z + height / 2, length, width, height, heading])

    @property
    def is_object(self) -> BoolArray:
        return self.names != DONT_CARE

    def text(self) -> str:
        if self.scores is None and not len(self.names):
            return _NO_OBJECTS
        columns = [self.alpha_rad, self.image_boxes_px, self.camera_boxes]
        lines = [
            f"{name} {truncated:.4f} {occluded:.0f} " + " ".join(f"{value:.4f}" for value in row)
            for name, truncated, occluded, row in zip(
                self.names, self.truncated, self.occluded, np.column_stack(columns), strict=True
            )
        ]
        if self.scores is not None:
            lines = [f"{line} {score:.7f}" for line, score in zip(lines, self.scores, strict=True)]
        return "".join(f"{line}\n" for line in lines)


NO_LABELS = Labels(
    np.array([], str), np.empty(0), np.empty(0), np.empty(0), np.empty((0, 4)), np.empty((0, 7))
)


def read_labels(path: Path, *, scored: bool = False) -> Labels:
    return parse_labels(numbered_lines(path), scored=scored)


def parse_labels(lines: Iterable[tuple[str, str]], *, scored: bool) -> Labels:
    """Column 16 is the score of a detection. In ground truth, columns from there on are not read.

    A label of a class that is neither learned nor scored is passed over if it is no sound box.
    """
    names: list[str] = []
    rows = []
    for place, line in lines:
        name, *fields = line.split()
        if len(names) == (most := _MOST_DETECTIONS if scored else _MOST_OBJECTS):
            raise UserError(f"{place}: a frame may have at most {most:,} rows. Remove the rest.")
        while len(fields) > 14 + scored and _is_word(fields[0]) and _is_unused(name):
            name += "_" + fields.pop(0)  # such as Traffic Cone
        name = _SPELLINGS.get(name.lower(), name)
        try:
            rows.append(_row(name, fields, place, scored))
        except UserError:
            if scored or not _is_unused(name):
                raise
        else:
            names.append(name)
    table = np.array(rows).reshape(-1, 14 + scored)
    return Labels(
        np.array(names, dtype=str),
        truncated=table[:, 0],
        occluded=table[:, 1],
        alpha_rad=table[:, 2],
        image_boxes_px=table[:, 3:7],
        camera_boxes=table[:, 7:14],
        scores=table[:, 14] if scored else None,
    )


def _row(name: str, fields: list[str], place: str, scored: bool) -> list[float]:
    if name == DONT_CARE and not scored and len(fields) >= 7:  # only its 2D box is real
        return [*parse_numbers(fields[:7], place), *NO_BOX]
    if len(fields) != 15 if scored else len(fields) < 14:
        wanted = "a detection has 16, the last its score" if scored else "a label has 15"
        raise UserError(
            f"{place}: found {len(fields) + 1} fields between spaces; {wanted}. Write a class "
            "name without spaces, then the numbers in KITTI's order."
        )
    row = parse_numbers(fields[: 14 + scored], place)
    # A detector of 2D boxes alone writes -1 for its sizes.
    # Simulators give some walkers and cycles no width. Such a box holds nothing, and harms nothing.
    may_be_flat = name != "Car" and not _is_unused(name)
    if not scored and (min(row[7:10]) < 0 or (min(row[7:10]) == 0 and not may_be_flat)):
        raise UserError(f"{place}: height, width and length (fields 9 to 11) must be above 0.")
    if not scored and max(map(abs, row[7:14])) > _FARTHEST_M:
        raise UserError(
            f"{place}: fields 9 to 15 must be metres and radians, within ±{_FARTHEST_M:,}."
        )
    return row


def _is_unused(name: str) -> bool:
    return _is_word(name) and _SPELLINGS.get(name.lower()) not in (
        *SCORED,
        *LOOKALIKES.values(),
        DONT_CARE,
    )


def _is_word(field: str) -> bool:
    return bool(_WORD.fullmatch(field)) and field.lower() not in ("nan", "inf")


def _image_boxes(boxes_lidar: FloatArray, camera: Calibration) -> tuple[FloatArray, FloatArray]:
    """Outlines clipped to the image, and truncation = 1 − clipped area / whole area."""
    ends = camera.project(corners(boxes_lidar))[:, EDGES]  # (boxes, 12, 2, 3)
    others = ends[:, :, ::-1]
    # An end behind the camera would project to the wrong side: slide it along its edge.
    behind = ends[..., 2] < _NEAREST_DEPTH_M
    seen = ~(behind & behind[..., ::-1])
    rise = np.where(behind & seen, others[..., 2] - ends[..., 2], np.inf)
    ends = ends + ((_NEAREST_DEPTH_M - ends[..., 2]) / rise)[..., None] * (others - ends)
    pixels = ends[..., :2] / np.maximum(ends[..., 2:], _NEAREST_DEPTH_M)
    low = pixels.min(axis=(1, 2), where=seen[..., None], initial=np.inf)
    high = pixels.max(axis=(1, 2), where=seen[..., None], initial=-np.inf)
    last_px = np.array(camera.image_px) - 1
    clipped = np.hstack([low.clip(0, last_px), high.clip(0, last_px)])
    clipped[(clipped[:, 2:] <= clipped[:, :2]).any(axis=1)] = 0
    area = (clipped[:, 2:] - clipped[:, :2]).prod(axis=1)
    return clipped, 1 - area / np.where(area > 0, (high - low).prod(axis=1), 1)
