"""Make new training frames from old: paste objects in, then mirror, turn and scale."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from v2x_fl.arrays import FloatArray
from v2x_fl.detector.anchors import Objects
from v2x_fl.detector.config import ClassName
from v2x_fl.geometry.boxes import contain
from v2x_fl.geometry.overlap import iou, suppress
from v2x_fl.geometry.pose import Pose
from v2x_fl.settings import Count, NonNegative, Settings, Share


@dataclass(frozen=True)
class Cutout:
    """An object's box and points, where the vehicle saw them."""

    box: FloatArray
    points: FloatArray


class Augmentation(Settings):
    fill_to: dict[ClassName, Count]  # objects to paste, less those that the frame has
    mirror_share: Share
    max_turn_deg: Annotated[NonNegative, Field(le=180)]
    max_scale_change: Annotated[Share, Field(lt=1)]

    def __call__(
        self,
        points: FloatArray,
        objects: Objects,
        cutouts: dict[ClassName, list[Cutout]],
        rng: np.random.Generator,
    ) -> tuple[FloatArray, Objects]:
        """`cutouts` has the model's classes, in their order."""
        for index, (name, pool) in enumerate(cutouts.items()):
            present = int(np.sum((objects.classes == index) & ~objects.ignored))
            if (wanted := min(self.fill_to.get(name, 0) - present, len(pool))) > 0:
                drawn = [pool[i] for i in rng.choice(len(pool), wanted, replace=False)]
                points, objects = _paste(points, objects, drawn, index)

        scale = 1 + rng.uniform(-1, 1) * self.max_scale_change
        turn = Pose.upright(0, 0, 0, np.radians(rng.uniform(-1, 1) * self.max_turn_deg))
        mirror = -1 if rng.random() < self.mirror_share else 1
        motion = Pose(scale * turn.rotation * [1, mirror, 1], np.zeros(3))
        boxes = motion.apply_to_boxes(objects.boxes)
        boxes[:, 3:6] *= scale
        on_points = np.eye(4, dtype=np.float32)
        on_points[:3, :3] = motion.rotation.T
        # Shuffled, because the caps on voxels keep whatever comes first.
        return points.take(rng.permutation(len(points)), axis=0) @ on_points, replace(
            objects, boxes=boxes
        )


def _paste(
    points: FloatArray, objects: Objects, drawn: Sequence[Cutout], class_index: int
) -> tuple[FloatArray, Objects]:
    """Those that touch no other object replace the points in their boxes."""
    boxes = np.array([cutout.box for cutout in drawn])
    free = np.flatnonzero(~iou(boxes, objects.boxes)[0].any(axis=1))
    chosen = free[suppress(boxes[free], 0)]
    scene = points.compress(~contain(boxes[chosen], points).any(axis=0), axis=0)
    return np.concatenate([scene, *(drawn[i].points for i in chosen)]), Objects(
        np.concatenate([objects.boxes, boxes[chosen]]),
        np.concatenate([objects.classes, np.full(len(chosen), class_index)]),
        np.concatenate([objects.ignored, np.zeros(len(chosen), bool)]),
    )
