"""Anchors, the targets that boxes give them, and the coding of boxes as residuals."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from v2x_fl.common.arrays import FloatArray, IntArray
from v2x_fl.detector.anchor_config import AnchorDetectorConfig
from v2x_fl.detector.base_config import AnchorShape, Objects
from v2x_fl.geometry.boxes import wrap_angle

PUBLISHED_SHAPES = {
    "Car": AnchorShape(3.9, 1.6, 1.56, -1.78),
    "Pedestrian": AnchorShape(0.8, 0.6, 1.73, -0.6),
    "Cyclist": AnchorShape(1.76, 0.6, 1.73, -0.6),
}
# An anchor is positive from the first overlap up, and negative below the second.
MATCH_IOU = {"Car": (0.6, 0.45), "Pedestrian": (0.5, 0.35), "Cyclist": (0.5, 0.35)}
HEADINGS_RAD = (0.0, 1.57)
_DIRECTION_OFFSET_RAD = 0.78539
_MAX_LOG_SIZE = 5.0  # keeps the boxes of a ruined model finite


@dataclass(frozen=True)
class Targets:
    """The training targets of one frame's anchors. Every anchor not listed is a negative.

    Attributes:
        positives: (P,) the numbers of the anchors that match an object.
        classes: (P,) the class of each one's object.
        residuals: (P, 7) its box, as `encode` gives it.
        directions: (P,) its direction bin.
        ignored: the numbers of the anchors that add no loss.
    """

    positives: IntArray
    classes: IntArray
    residuals: FloatArray
    directions: IntArray
    ignored: IntArray


class Anchors:
    """The reference boxes that the head scores and refines, on the bird's-eye map's grid.

    Attributes:
        shapes: each class's anchor size and height.
        boxes: (anchors, 7), in the order row (y), column (x), class, heading.
    """

    def __init__(self, config: AnchorDetectorConfig, shapes: Mapping[str, AnchorShape]) -> None:
        self.shapes: dict[str, AnchorShape] = {
            name: AnchorShape(*shapes[name]) for name in config.classes
        }
        self._bounds_m = config.bounds_m
        rows, columns = (count // config.stride for count in config.grid_shape[1:])
        if config.shift_invariant:  # a cell's field of view is centred on its first voxel
            self._x_m = (
                config.x_m[0] + (np.arange(columns) * config.stride + 0.5) * config.grid_step_m[0]
            )
            self._y_m = (
                config.y_m[0] + (np.arange(rows) * config.stride + 0.5) * config.grid_step_m[1]
            )
        else:
            self._x_m, self._y_m = np.linspace(*config.x_m, columns), np.linspace(*config.y_m, rows)
        grid = np.empty((rows, columns, len(self.shapes), len(HEADINGS_RAD), 7))
        grid[..., 0], grid[..., 1] = self._x_m[:, None, None], self._y_m[:, None, None, None]
        for index, (*size_m, bottom_z_m) in enumerate(self.shapes.values()):
            grid[:, :, index, :, 2:6] = [bottom_z_m + size_m[2] / 2, *size_m]
        grid[..., 6] = HEADINGS_RAD
        self.boxes = grid.reshape(-1, 7)
        self._numbers = np.arange(len(self.boxes)).reshape(grid.shape[:-1])

    def __deepcopy__(self, memo: object) -> "Anchors":
        return self  # they never change, and a model is copied for every update

    def assign(self, objects: Objects, slack: float = 0.0) -> Targets:
        """Match anchors to objects by bird's-eye IoU, with each box turned to the nearest axis.

        `slack` lowers the published IoUs, which give a car one or two anchors on a coarse map.
        """
        objects = objects[objects.classes >= 0]
        owner, anchor, overlap = self._overlaps(objects)
        positive_iou, negative_iou = np.array([MATCH_IOU[name] for name in self.shapes]).T - slack
        best = np.zeros(len(objects.boxes))
        np.maximum.at(best, owner, overlap)
        classes = objects.classes[owner]
        matched = (overlap >= positive_iou[classes]) | (overlap >= best[owner] - 1e-9)
        near = matched | (overlap >= negative_iou[classes])
        (low_m, high_m), centres_m = self._bounds_m, objects.boxes[:, :3]
        is_target = ~objects.ignored & ((centres_m >= low_m) & (centres_m <= high_m)).all(axis=1)
        matches = np.flatnonzero(matched & is_target[owner])
        matches = matches[np.argsort(-overlap[matches], kind="stable")]
        positives, strongest = np.unique(anchor[matches], return_index=True)
        assigned = objects[owner[matches[strongest]]]
        return Targets(
            positives,
            assigned.classes,
            encode(assigned.boxes, self.boxes[positives]),
            direction_bins(assigned.boxes[:, 6]),
            np.setdiff1d(anchor[near], positives),
        )

    def _overlaps(self, objects: Objects) -> tuple[IntArray, IntArray, FloatArray]:
        """Object, anchor and IoU of the pairs of one class that meet."""
        boxes = objects.boxes
        sideways = np.abs(np.sin(boxes[:, 6:])) > np.abs(np.cos(boxes[:, 6:]))
        extents_m = np.where(sideways, boxes[:, [4, 3]], boxes[:, 3:5])[:, None, :, None]
        sizes_m = np.array(list(self.shapes.values()))[objects.classes, :2]
        anchor_extents_m = np.stack([sizes_m, sizes_m[:, ::-1]], axis=1)[..., None]
        reach_m = (extents_m + anchor_extents_m) / 2  # (objects, headings, xy, 1)
        cells, shared_m = [], []
        for axis, positions_m in enumerate((self._x_m, self._y_m)):
            # A window of cells that is wide enough for the largest pair.
            low = np.searchsorted(positions_m, boxes[:, axis] - reach_m.max(initial=0))
            high = np.searchsorted(positions_m, boxes[:, axis] + reach_m.max(initial=0))
            width = (high - low).max(initial=0)
            cells.append(np.minimum(low, len(positions_m) - width)[:, None] + np.arange(width))
            apart_m = np.abs(positions_m[cells[-1]] - boxes[:, [axis]])[:, None]
            most_m = np.minimum(extents_m, anchor_extents_m)[:, :, axis]
            shared_m.append((reach_m[:, :, axis] - apart_m).clip(0, most_m))
        shared = shared_m[0][..., None] * shared_m[1][:, :, None]  # (objects, headings, x, y)
        owner, heading, x, y = np.nonzero(shared)
        area, both = shared[owner, heading, x, y], boxes[:, 3] * boxes[:, 4] + sizes_m.prod(axis=1)
        anchor = self._numbers[
            cells[1][owner, y], cells[0][owner, x], objects.classes[owner], heading
        ]
        return owner, anchor, area / (both[owner] - area)


def encode(boxes: FloatArray, anchors: FloatArray) -> FloatArray:
    """(n, 7) regression residuals of boxes from their anchors, both (n, 7).

    They are offsets over the anchor's diagonal and height, log size ratios, and the change of
    heading.
    """
    offsets = (boxes[:, :3] - anchors[:, :3]) / _offset_scales_m(anchors)
    return np.hstack(
        [offsets, np.log(boxes[:, 3:6] / anchors[:, 3:6]), boxes[:, 6:] - anchors[:, 6:]]
    )


def decode(residuals: FloatArray, directions: IntArray, anchors: FloatArray) -> FloatArray:
    """(n, 7) boxes from residuals, undoing `encode`. The (n,) direction bins say where front is."""
    centres_m = anchors[:, :3] + residuals[:, :3] * _offset_scales_m(anchors)
    sizes_m = anchors[:, 3:6] * np.exp(residuals[:, 3:6].clip(-_MAX_LOG_SIZE, _MAX_LOG_SIZE))
    axis = (anchors[:, 6] + residuals[:, 6] - _DIRECTION_OFFSET_RAD) % np.pi + _DIRECTION_OFFSET_RAD
    return np.column_stack([centres_m, sizes_m, wrap_angle(axis + np.pi * directions)])


def recoding(old: FloatArray, new: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The scale and shift, each (n, 7), that turn residuals from old anchors to new ones."""
    scale = np.ones_like(old)
    scale[:, :3] = _offset_scales_m(old) / _offset_scales_m(new)
    return scale, encode(old, new)


def direction_bins(headings_rad: FloatArray) -> IntArray:
    """Which half of the circle each heading lies in, 0 or 1.

    The box loss cannot tell front from back, so a second head classifies this.
    """
    return ((headings_rad - _DIRECTION_OFFSET_RAD) % (2 * np.pi) >= np.pi).astype(np.int64)


def _offset_scales_m(anchors: FloatArray) -> FloatArray:
    diagonal_m = np.hypot(anchors[:, 3], anchors[:, 4])
    return np.column_stack([diagonal_m, diagonal_m, anchors[:, 5]])
