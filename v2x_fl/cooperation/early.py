"""Early fusion: members send points, and the ego detects in all of them together."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from v2x_fl.coding.octree import decode_points, encode_points
from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.settings import Positive, PositiveCount
from v2x_fl.cooperation.interface import Observation
from v2x_fl.cooperation.late import Late, decoded, level_from_lidar, without_seen
from v2x_fl.cooperation.messages import BoxMessage
from v2x_fl.detector.interface import Detections
from v2x_fl.geometry.boxes import contain, covers_origin, enlarged, points_inside
from v2x_fl.geometry.pose import Pose

_MARGIN_M = 0.3  # about a box, since it may fit badly
_ROAD_M = 0.1  # above a box's bottom
_LEVER_M = 25.0  # a typical point's distance from its sender
_MOST_ERROR_M = 0.3  # points that are less sure than this would blur the ego's own


class Early(Late):
    """Members send points, after the boxes of `Late`, by which the ego corrects poses and delay.

    Attributes:
        points: `objects` are those in and near the sender's detections from `min_score` on.
        most_points: of one such object. A near one has thousands, which tell no more.
        step_m: points are rounded to a grid of this step, and those in one cell become one.
    """

    points: Literal["objects", "all"] = "objects"
    most_points: PositiveCount = 48
    step_m: Annotated[Positive, Field(ge=0.01, le=1)] = 0.1

    def send(self, own: Observation, request: bytes) -> bytes:
        """Its boxes, and then its points."""
        message, points = self.message_of(own), _moved(own.points, level_from_lidar(own))
        is_seen = self.seen_by(request, message)
        if self.points == "objects":
            points = self._on(message.boxes[~is_seen & ~covers_origin(message.boxes)], points)
        points = points[~contain(enlarged(message.boxes[is_seen], _MARGIN_M), points).any(axis=0)]
        return without_seen(message, is_seen).encode() + encode_points(points, self.step_m)

    def fuse(self, own: Observation, messages: Sequence[bytes]) -> Detections:
        """The points of a sender whose pose stays uncertain after correction are left out."""
        if not messages:
            return own.detections
        heard = [decoded(own, message) for message in messages]
        corrections = self.align(own, [boxes for boxes, _ in heard]).corrections
        clouds, lidar_from_world = [own.points], own.world_from_lidar.inverse()
        level_to_world = own.world_from_lidar.levelled().rotation
        for (boxes, rest), change, p in zip(
            heard, *(part[1:] for part in corrections), strict=True
        ):
            variance_m2 = (p[0, 0] + p[1, 1] + p[2, 2] * _LEVER_M**2) / 2
            if self.correct_poses and variance_m2 > _MOST_ERROR_M**2:
                continue
            reported, points = boxes.world_from_level, decode_points(rest, self.step_m)
            x_m, y_m, z_m = reported.translation_m + level_to_world[:, :2] @ change[:2]
            pose = Pose.upright(x_m, y_m, z_m, reported.heading_rad + change[2])
            if self.move_boxes:
                _move_on(points, boxes, own.time_s - boxes.time_s)
            clouds.append(_moved(points, lidar_from_world @ pose))
        if len(clouds) > 1:
            own = replace(own, detections=own.detect(np.concatenate(clouds)))
        # No scan shows its own vehicle, so those boxes are merged as late fusion does.
        senders = [message.where(covers_origin(message.boxes)) for message, _ in heard]
        return self.merge(own, senders, corrections)

    def _on(self, boxes: FloatArray, points: FloatArray) -> FloatArray:
        """Up to `most_points` of each box, evenly over its cells, and none of the road."""
        chosen = [points[:0]]
        inside = points_inside(enlarged(boxes, _MARGIN_M), points)
        for rows, bottom_m in zip(inside, boxes[:, 2] - boxes[:, 5] / 2, strict=True):
            own = points[rows][points[rows, 2] > bottom_m + _ROAD_M]
            cells = np.unique(np.rint(own[:, :3] / self.step_m), axis=0, return_index=True)[1]
            spaced = np.linspace(0, len(cells) - 1, min(len(cells), self.most_points), dtype=int)
            chosen.append(own[cells[spaced]])
        return np.concatenate(chosen)


def _moved(points: FloatArray, pose: Pose) -> FloatArray:
    return np.column_stack([pose.apply(points[:, :3]), points[:, 3]]).astype(np.float32)


def _move_on(points: FloatArray, message: BoxMessage, age_s: float) -> None:
    """In place: the points of each moving box go along its heading."""
    distances_m = np.nan_to_num(message.speeds_mps) * age_s
    boxes, distances_m = message.boxes[distances_m != 0], distances_m[distances_m != 0]
    inside = list(points_inside(enlarged(boxes, _MARGIN_M), points))
    for rows, heading_rad, distance_m in zip(inside, boxes[:, 6], distances_m, strict=True):
        points[rows, :2] += distance_m * np.array([np.cos(heading_rad), np.sin(heading_rad)])
