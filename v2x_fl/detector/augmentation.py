"""Data augmentation: paste objects in, drop returns, and move the scene."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field, StrictBool

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.settings import Count, NonNegative, Positive, Settings, Share
from v2x_fl.detector.base_config import ClassName, Objects
from v2x_fl.geometry.boxes import contain, enlarged
from v2x_fl.geometry.overlap import iou, suppress
from v2x_fl.geometry.pose import Pose
from v2x_fl.geometry.road import raised, road_plane

MIN_TAUGHT_POINTS = 5  # to teach from an object, or to paste it
_WAVE_PER_M = 2 * np.pi / 35  # hills are 25 m apart at the least
_WINDOWS = (0.64, 0.92)  # shares of a box's height


@dataclass(frozen=True)
class Cutout:
    """An object for ground-truth sampling: its box (7,) and points (n, 4), where it was seen.

    `road` is that scan's `road_plane`, if it has one.
    """

    box: FloatArray
    points: FloatArray
    road: FloatArray | None = None

    def on_road(self, road: FloatArray | None) -> "Cutout":
        """The object as far above another scan's road as it was above its own."""
        if road is None or self.road is None:
            return self
        rise = road - self.road
        return Cutout(raised(self.box[None], rise)[0], raised(self.points, rise), road)


class Augmentation(Settings):
    """The random changes made to each training frame.

    The first four are SECOND's. The rest bring level, cleanly scanned streets nearer to real ones.

    Attributes:
        fill_to: by class, paste in objects from other frames until a frame has up to this many.
        mirror_share: the share of frames that are mirrored left to right.
        max_turn_deg: of a rotation about z.
        scale: the least and the greatest factor on all lengths.
        max_lift_m: of a shift in z.
        max_slope_deg: of a tilt of the ground, along x and along y.
        max_hill_m: the amplitude of each of two waves in the ground.
        glass_share: the share of objects that lose returns from their windows and paint.
        paste_on_road: move a pasted object from its own frame's road to this frame's.
        min_points: an object that is left with fewer is taught neither as found nor as background.
            Otherwise any stray return comes to look like a car.
    """

    fill_to: dict[ClassName, Annotated[Count, Field(le=1000)]]
    mirror_share: Share
    max_turn_deg: Annotated[NonNegative, Field(le=180)]
    scale: tuple[Positive, Positive]
    max_lift_m: NonNegative
    max_slope_deg: Annotated[NonNegative, Field(le=20)]
    max_hill_m: NonNegative
    glass_share: Share
    paste_on_road: StrictBool = False
    min_points: Count = 0

    def __call__(
        self,
        points: FloatArray,
        objects: Objects,
        cutouts: dict[ClassName, list[Cutout]],
        rng: np.random.Generator,
    ) -> tuple[FloatArray, Objects]:
        """A changed copy of a frame. `cutouts` has the model's classes, in their order."""
        road = road_plane(points) if self.paste_on_road else None
        for index, (name, pool) in enumerate(cutouts.items()):
            present = int(np.sum((objects.classes == index) & ~objects.ignored))
            if (wanted := min(self.fill_to.get(name, 0) - present, len(pool))) > 0:
                drawn = [
                    pool[i].on_road(road) for i in rng.choice(len(pool), wanted, replace=False)
                ]
                points, objects = _paste(points, objects, drawn, index)
        if self.glass_share:
            points = _lose_returns(
                points, objects.boxes[rng.random(len(objects.boxes)) < self.glass_share], rng
            )
        if self.min_points:
            few = contain(enlarged(objects.boxes, 0.05), points).sum(axis=1) < self.min_points
            objects = replace(objects, ignored=objects.ignored | few)

        scale = rng.uniform(min(self.scale), max(self.scale))
        turn = Pose.upright(0, 0, 0, np.radians(rng.uniform(-1, 1) * self.max_turn_deg))
        mirror = -1 if rng.random() < self.mirror_share else 1
        motion = Pose(scale * turn.rotation * [1, mirror, 1], np.zeros(3))
        boxes = motion.apply_to_boxes(objects.boxes)
        boxes[:, 3:6] *= scale
        on_points = np.eye(4, dtype=np.float32)
        on_points[:3, :3] = motion.rotation.T
        # Shuffled, because the caps on voxels keep whatever comes first.
        points = points.take(rng.permutation(len(points)), axis=0) @ on_points
        self._bend_ground([points, boxes], rng)
        return points, replace(objects, boxes=boxes)

    def _bend_ground(self, arrays: list[FloatArray], rng: np.random.Generator) -> None:
        """z += lift + slope · (x, y) + Σ hill · sin(wave · (x, y) + phase), in place."""
        lift_m = float(rng.uniform(-1, 1) * self.max_lift_m)
        slope_x, slope_y = np.tan(np.radians(rng.uniform(-1, 1, 2) * self.max_slope_deg)).tolist()
        hills = rng.uniform(
            [0, -_WAVE_PER_M, -_WAVE_PER_M, 0],
            [self.max_hill_m, _WAVE_PER_M, _WAVE_PER_M, 2 * np.pi],
            (2, 4),
        )
        strength = rng.random() ** 2  # most streets are nearly level
        for rows in arrays:
            x_m, y_m = rows[:, 0].copy(), rows[:, 1].copy()
            rise_m = lift_m + slope_x * x_m + slope_y * y_m
            for height_m, wave_x, wave_y, phase in hills.tolist():
                rise_m += height_m * np.sin(wave_x * x_m + wave_y * y_m + phase)
            rows[:, 2] += strength * rise_m


def _lose_returns(points: FloatArray, boxes: FloatArray, rng: np.random.Generator) -> FloatArray:
    """A simulator's cars are opaque and bright. Real glass and dark paint return little."""
    box, point = np.nonzero(contain(enlarged(boxes, 0.05), points))
    height = (points[point, 2] - boxes[box, 2]) / boxes[box, 5] + 0.5
    on_glass, on_paint = rng.uniform(0.4, 1, len(boxes)), 0.7 * rng.random(len(boxes)) ** 2
    lost = np.where((height > _WINDOWS[0]) & (height < _WINDOWS[1]), on_glass[box], on_paint[box])
    kept = np.ones(len(points), bool)
    kept[point[rng.random(len(point)) < lost]] = False
    return points.compress(kept, axis=0)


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
