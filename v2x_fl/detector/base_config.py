"""What describes any detector and its training labels. It needs no torch."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, field_validator

from v2x_fl.common.arrays import BoolArray, FloatArray, IntArray
from v2x_fl.common.settings import Interval
from v2x_fl.errors import UserError
from v2x_fl.kitti.region import Region

if TYPE_CHECKING:
    from v2x_fl.detector.interface import Detector

ClassName = Literal["Car", "Pedestrian", "Cyclist"]
_ROAD_SHARE = 0.325  # of the way up z_m: KITTI's road, at −1.7 m in [−3, 1]


class AnchorShape(NamedTuple):
    """A class's typical box, with its bottom face in the model's frame."""

    length_m: float
    width_m: float
    height_m: float
    bottom_z_m: float


@dataclass(frozen=True)
class Objects:
    """The labels of one training frame.

    Attributes:
        boxes: (objects, 7) of centre x, y, z, length, width and height in metres, and heading in
            radians.
        classes: (objects,) indices into the model's classes, and -1 for any other class.
        ignored: (objects,) true where an object should be neither a positive nor a negative.
    """

    boxes: FloatArray
    classes: IntArray
    ignored: BoolArray

    def __getitem__(self, rows: BoolArray | IntArray) -> "Objects":
        return Objects(self.boxes[rows], self.classes[rows], self.ignored[rows])


class DetectorConfig(Region):
    """The options of any detector, which `model=…` names and its file stores.

    `x_m`, `y_m` and `z_m` bound the points that it reads. An `x_m` left as None reaches behind the
    vehicle only if the labels do.

    Attributes:
        name: what reports call it.
        classes: those that it detects.
        z_m: the lowest and highest z, in the model's frame.
    """

    name: str
    classes: Annotated[tuple[ClassName, ...], Field(min_length=1)] = ("Car",)
    z_m: Interval = (-3.0, 1.0)

    @field_validator("classes")
    @classmethod
    def _distinct(cls, classes: tuple[ClassName, ...]) -> tuple[ClassName, ...]:
        if len(set(classes)) < len(classes):
            raise ValueError("classes names a class twice")
        return classes

    @abstractmethod
    def build(self, shapes: Mapping[str, AnchorShape]) -> "Detector":
        """An untrained detector. `shapes` has each class's mean box in the training frames."""

    def meaning(self) -> dict[str, Any]:
        """The options that say what the weights mean, which an `init` model must share."""
        return {"classes": self.classes, "z_m": self.z_m}

    @property
    def bounds_m(self) -> FloatArray:
        """(2, 3) x, y and z of the low and the high corner of the model's range."""
        return np.transpose([self.x_m, self.y_m, self.z_m])

    @property
    def road_z_m(self) -> float:
        """The road's z in a new model's frame: −1.7 m at the default `z_m`, as in KITTI."""
        return round(self.z_m[0] + _ROAD_SHARE * (self.z_m[1] - self.z_m[0]), 2)

    def for_labels(self, region: Region, labelled_behind: bool) -> tuple[Self, Region]:
        """This config and the scored region, extended behind the vehicle if the labels reach there.

        Options that the user has set keep their values.
        """
        region = region.all_round() if labelled_behind else region
        return self.all_round() if labelled_behind and region.x_m[0] < 0 else self, region

    def require_seeing(self, region: Region) -> None:
        """Refuse a scored region beyond the model's range, where every object would be missed."""
        for key in ("x_m", "y_m"):
            seen, scored = getattr(self, key), getattr(region, key)
            if scored[0] < seen[0] or scored[1] > seen[1]:
                raise UserError(
                    f"region.{key}={list(scored)} reaches beyond what the model sees, "
                    f"model.{key}={list(seen)}, so objects there would all count as missed. "
                    f"Narrow region.{key}, or train with a wider model.{key}."
                )
