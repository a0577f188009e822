"""What training and scoring need of a 3D detector. For your own, subclass it and DetectorConfig.

A box is a row of centre x, y, z, length, width, height and heading, in metres and radians.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from v2x_fl.common.arrays import FloatArray
from v2x_fl.detector.base_config import AnchorShape, DetectorConfig, Objects
from v2x_fl.errors import UserError
from v2x_fl.geometry.road import road_z_m
from v2x_fl.kitti.labels import Names

POINT_FEATURES = 4
_SWAY_M = 0.05  # a level road's height seems to vary this much as the vehicle pitches


class Detections(NamedTuple):
    """The objects found in one scan, by falling score.

    Attributes:
        boxes: (n, 7) of centre x, y, z, length, width and height in metres, and heading in radians.
        names: (n,) each one's class.
        scores: (n,) each one's confidence.
    """

    boxes: FloatArray
    names: Names
    scores: FloatArray


class LossOptions(NamedTuple):
    """The options of a detector's loss, from `precision` and `training.*`.

    Attributes:
        dtype: what the convolutions multiply in.
        box_weight: of the box regression loss, against 1 for classification.
        box_beta: the error below which the smooth L1 box loss is quadratic.
        direction_weight: of the loss on which end of a box is its front.
        match_slack: how far below the published IoUs an anchor matches an object.
        rng: for whatever the loss draws. Training gives its own, so that a run repeats.
    """

    dtype: torch.dtype = torch.float32
    box_weight: float = 2.0
    box_beta: float = 1 / 9
    direction_weight: float = 0.2
    match_slack: float = 0.0
    rng: np.random.Generator | None = None


class Detector(nn.Module, ABC):
    """A 3D detector. `loss` and `predict` work in the model's frame, whose road is at `road_z_m`.

    Scans from any sensor height are lifted into that frame, and their boxes are moved back.
    """

    def __init__(self, config: DetectorConfig, shapes: Mapping[str, AnchorShape]) -> None:
        super().__init__()
        self.config, self.road_z_m = config, config.road_z_m
        self.shapes = {str(name): AnchorShape(*shapes[name]) for name in config.classes}

    @abstractmethod
    def loss(
        self, scans: Sequence[FloatArray], objects: Sequence[Objects], options: LossOptions
    ) -> Tensor:
        """The mean loss of a batch. Each scan is float32 (points, 4): x, y, z and intensity."""

    @abstractmethod
    def predict(self, points: FloatArray, dtype: torch.dtype) -> Detections:
        """The objects in one such scan. Called in evaluation mode, without gradients."""

    def with_anchors(self, shapes: Mapping[str, AnchorShape]) -> Self:
        """A copy to train on data with these mean boxes. It must detect the same as before."""
        return copy.deepcopy(self)

    def detect(
        self,
        points: FloatArray,
        dtype: torch.dtype = torch.float32,
        *,
        sensor_height_m: float | None = None,
    ) -> Detections:
        """The objects in a scan, in the scan's own frame. The training mode stays as it was.

        Args:
            points: (points, 4) of x forward, y left and z up in metres, and intensity from 0 to 1.
            dtype: of the convolutions' factors.
            sensor_height_m: of the scan's origin above the road. None finds it from this scan.
        """
        points = np.ascontiguousarray(points, np.float32)
        if points.shape[1:] != (POINT_FEATURES,):
            raise UserError(
                f"A scan needs rows of x, y, z and intensity, not the shape {points.shape}."
            )
        if sensor_height_m is None and (found_m := road_z_m(points)) is not None:
            sensor_height_m = -found_m
        lift = lift_m(self.road_z_m, sensor_height_m)
        with torch.no_grad(), _evaluating(self):
            found = self.predict(lifted(points, lift), dtype)
        boxes, names, scores = checked(found, self.config.classes, f"{type(self).__name__}.predict")
        return Detections(lifted(boxes, -lift), names, scores)


def checked(found: Sequence[Any], classes: Sequence[str], source: str) -> Detections:
    """Boxes, names and scores as arrays, from code that may be a user's. `source` names it."""
    with suppress(TypeError, ValueError):
        boxes, names, scores = found
        boxes, names = np.reshape(boxes, (-1, 7)).astype(float), np.asarray(names, str)
        if len(boxes) == len(names) == len(scores) and set(names) <= set(classes):
            return Detections(np.asarray_chkfinite(boxes), names, np.asarray_chkfinite(scores))
    raise UserError(
        f"{source} must return boxes (n, 7), n names from {list(classes)} and n scores, all finite."
    )


def assumed_height_m(model: Detector, sensor_height_m: float | None, align_road: bool) -> float:
    """`align_road` lifts the scans into the model's frame, all by their folder's one height."""
    return -model.road_z_m if sensor_height_m is None or not align_road else sensor_height_m


def lift_m(model_road_z_m: float, sensor_height_m: float | None) -> float:
    """What to add to a scan's z to bring it into a model's frame. 0 if the height is unknown."""
    lift = 0.0 if sensor_height_m is None else model_road_z_m + sensor_height_m
    return lift if abs(lift) > _SWAY_M else 0.0


def lifted(rows: FloatArray, by_m: float) -> FloatArray:
    """Points or boxes, (n, 3 or more), with `by_m` added to their z."""
    return rows + by_m * np.eye(rows.shape[1], dtype=rows.dtype)[2] if by_m else rows


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    if any(mode for _, mode in modes):
        model.eval()
    try:
        yield
    finally:
        for module, mode in modes:
            if module.training != mode:
                module.training = mode
