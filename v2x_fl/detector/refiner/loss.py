"""What the refiner learns from, and its loss."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor
from torch.nn import functional

from v2x_fl.common.arrays import BoolArray, FloatArray
from v2x_fl.common.transfer import upload
from v2x_fl.detector.base_config import Objects
from v2x_fl.detector.refiner.network import Proposals, Refined
from v2x_fl.detector.refiner.windows import error_units
from v2x_fl.geometry.boxes import enlarged
from v2x_fl.geometry.overlap import iou, paired_iou

_DRAWN_PER_CLASS = 12  # of the first stage's proposals in a frame
# Overlaps are of boxes with this margin, or a pedestrian would be out of reach at 0.3 m.
_MARGIN_M, _TOUCHING_IOU, _MATCHING_IOU = 0.3, 0.15, 0.3
_QUALITY_IOUS = (0.3, 0.8)  # between which a box's quality rises from 0 to 1
_BOX_WEIGHT, _BOX_BETA, _FRONT_WEIGHT = 2 / 3, 0.05, 2


class Examples(NamedTuple):
    """One frame's proposals for training.

    Attributes:
        proposals: n of them.
        targets: (n, 7) the box of the object that each one matches, and otherwise its own.
        matched: (n,) whether it does.
    """

    proposals: Proposals
    targets: FloatArray
    matched: BoolArray


def examples(
    found: Proposals, objects: Objects, sizes_m: FloatArray, rng: np.random.Generator
) -> Examples:
    """Every object's box with random errors, and a sample of what the first stage found.

    The former teach boxes from the first step on, and the latter teach its false alarms.
    """
    taught = objects[(objects.classes >= 0) & ~objects.ignored]
    drawn = rng.permutation(len(found.boxes))[: _DRAWN_PER_CLASS * len(sizes_m)]
    boxes = np.vstack([_jittered(taught.boxes, sizes_m[taught.classes], rng), found.boxes[drawn]])
    classes = np.concatenate([taught.classes, found.classes[drawn]])
    overlap: FloatArray = np.zeros(len(boxes))
    targets, ignored = boxes, np.zeros(len(boxes), bool)
    if len(objects.boxes):
        overlaps = iou(enlarged(boxes, _MARGIN_M), enlarged(objects.boxes, _MARGIN_M))[0]
        overlaps *= classes[:, None] == objects.classes
        nearest, overlap = objects[overlaps.argmax(axis=1)], overlaps.max(axis=1)
        targets, ignored = nearest.boxes, nearest.ignored & (overlap > _TOUCHING_IOU)
    matched = overlap > _MATCHING_IOU
    targets = np.where(matched[:, None], targets, boxes)
    kept = ~ignored
    return Examples(Proposals(boxes[kept], classes[kept]), targets[kept], matched[kept])


def refiner_loss(refined: Refined, frames: Sequence[Examples]) -> Tensor:
    """Smooth L1 on the codes and cross-entropy on the front, over the matched proposals.

    Over all of them, cross-entropy on the quality, whose target follows the refined box's 3D IoU.
    """
    targets = np.vstack([frame.targets for frame in frames])
    matched = np.concatenate([frame.matched for frame in frames])
    rows, (low, high) = np.arange(len(targets)), _QUALITY_IOUS
    overlaps = matched * paired_iou(refined.boxes(), targets, rows, rows)[1]
    columns = (
        *refined.windows.encode(targets),
        np.clip((overlaps - low) / (high - low), 0, 1),
        matched / max(matched.sum(), 1),
    )
    wanted = upload(np.column_stack(columns), refined.codes.device)
    codes, (is_reversed, quality, share) = wanted[:, :7], wanted[:, 7:].T.contiguous()
    entropy = functional.binary_cross_entropy_with_logits
    box = functional.smooth_l1_loss(refined.codes, codes, reduction="none", beta=_BOX_BETA)
    front = entropy(refined.reversed_logits, is_reversed, reduction="none")
    fit = entropy(refined.quality_logits, quality, reduction="sum") / max(len(rows), 1)
    return (_BOX_WEIGHT * box.sum(dim=1) + _FRONT_WEIGHT * front) @ share + fit


def _jittered(boxes: FloatArray, sizes_m: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Some by little, as in a second pass, and some by much."""
    errors = rng.normal(size=boxes.shape) * rng.uniform(0.25, 1.2, (len(boxes), 1))
    x_m, y_m, _, _, bottom_m, _, heading_rad = (errors * error_units(sizes_m)).T
    offset_m = 0.85 * (x_m + 1j * y_m) * np.exp(1j * boxes[:, 6])
    moves_m = np.column_stack([offset_m.real, offset_m.imag, bottom_m / 2])
    return np.column_stack([boxes[:, :3] + moves_m, boxes[:, 3:6], boxes[:, 6] + heading_rad / 2])
