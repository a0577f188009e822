"""One instant from an ego's seat, alone and fused, kept so that its picture can be drawn again."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import numpy as np

from v2x_fl.common.arrays import BoolArray, FloatArray
from v2x_fl.common.files import replacing_file
from v2x_fl.geometry.overlap import iou
from v2x_fl.geometry.pose import Pose
from v2x_fl.kitti.dataset import Frame

if TYPE_CHECKING:
    from v2x_fl.detector.interface import Detections

FILE = "instant.npz"
MIN_SCORE = 0.3  # of a detection that is drawn
_FOUND_IOU = 0.5
_POINTS_A_MEMBER = 12_000


class SharedScene(NamedTuple):
    """All in the ego's frame. A row of `alone` or `fused` is a box and then its score.

    Attributes:
        members_m: (others, 2) where the rest of the fleet is.
        truth: (objects, 7) those that count.
        ignored: (n, 7) the rest: of another class, or with too few points.
        is_gained: (objects,) found only by sharing.
    """

    title: str
    own_points_m: FloatArray
    other_points_m: FloatArray
    members_m: FloatArray
    truth: FloatArray
    ignored: FloatArray
    is_gained: BoolArray
    alone: FloatArray
    fused: FloatArray

    @classmethod
    def of(
        cls,
        ego: str,
        frames: Mapping[str, Frame],
        truth: FloatArray,
        counts: BoolArray,
        *found: "Detections",
    ) -> Self:
        """`found` is the ego's detections alone, and then fused."""
        lidar_from_world = cast(Pose, frames[ego].world_from_lidar).inverse()
        poses = {k: lidar_from_world @ cast(Pose, f.world_from_lidar) for k, f in frames.items()}
        points = {
            k: poses[k].apply(f.points[:: 1 + len(f.points) // _POINTS_A_MEMBER, :3])[:, :2]
            for k, f in frames.items()
        }
        return cls(
            f"{ego}, frame {frames[ego].id}",
            points.pop(ego).astype(np.float32),
            np.concatenate([np.empty((0, 2)), *points.values()], dtype=np.float32),
            np.reshape([poses[name].translation_m[:2] for name in points], (-1, 2)),
            truth[counts],
            truth[~counts],
            gained(truth[counts], *found),
            *map(_drawn, found),
        )

    def write(self, folder: Path) -> None:
        """Into an evaluation's folder."""
        arrays: Any = self._asdict()
        with replacing_file(folder / FILE) as file:
            np.savez(file, **arrays)

    @classmethod
    def read(cls, folder: Path) -> Self:
        """What `write` stored."""
        with np.load(folder / FILE) as stored:
            return cls(**stored)


def gained(truth: FloatArray, *found: "Detections") -> BoolArray:
    """(objects,) true for those that the second detections find, and the first do not."""
    alone, fused = ((iou(truth, _drawn(own)[:, :7])[0] > _FOUND_IOU).any(1) for own in found)
    return fused & ~alone


def _drawn(found: "Detections") -> FloatArray:
    return np.column_stack([found.boxes, found.scores])[found.scores >= MIN_SCORE]
