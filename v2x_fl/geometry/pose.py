"""Rigid transforms."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from v2x_fl.common.arrays import FloatArray


@dataclass(frozen=True)
class Pose:
    """Name instances ``target_from_source``."""

    rotation: FloatArray  # (3, 3)
    translation_m: FloatArray  # (3,)

    @classmethod
    def upright(cls, x_m: float, y_m: float, z_m: float, heading_rad: float) -> Self:
        cos, sin = np.cos(heading_rad), np.sin(heading_rad)
        rotation = np.array([[cos, -sin, 0.0], [sin, cos, 0.0], [0.0, 0.0, 1.0]])
        return cls(rotation, np.array([x_m, y_m, z_m], dtype=float))

    @classmethod
    def from_matrix(cls, matrix: FloatArray) -> Self:
        """Of 3 or 4 rows and 4 columns."""
        return cls(matrix[:3, :3], matrix[:3, 3])

    def apply(self, points_m: FloatArray) -> FloatArray:
        """Move (..., 3) coordinates from source to target."""
        return points_m @ self.rotation.T + self.translation_m

    def apply_to_boxes(self, boxes: FloatArray) -> FloatArray:
        """Move (boxes, 7). They stay upright in the target frame."""
        heading = boxes[:, 6]
        forward = np.column_stack([np.cos(heading), np.sin(heading)]) @ self.rotation[:2, :2].T
        heading = np.arctan2(forward[:, 1], forward[:, 0])
        return np.column_stack([self.apply(boxes[:, :3]), boxes[:, 3:6], heading])

    def levelled(self) -> Self:
        """The same place and heading, without pitch and roll."""
        return type(self)(self.upright(0, 0, 0, self.heading_rad).rotation, self.translation_m)

    def nudged(self, x_m: float, y_m: float, turn_rad: float) -> Self:
        """Shifted along the target's x and y, and turned about its own place."""
        change = self.upright(x_m, y_m, 0, turn_rad)
        return type(self)(
            change.rotation @ self.rotation, self.translation_m + change.translation_m
        )

    def inverse(self) -> Self:
        return type(self)(self.rotation.T, -self.rotation.T @ self.translation_m)

    def __matmul__(self, other: Self) -> Self:
        return type(self)(self.rotation @ other.rotation, self.apply(other.translation_m))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> FloatArray:
        return np.asarray(self.matrix, dtype)

    @property
    def heading_rad(self) -> float:
        """Of the source's x axis, seen from above in the target frame."""
        return float(np.arctan2(self.rotation[1, 0], self.rotation[0, 0]))

    @property
    def forward(self) -> FloatArray:
        """(3,) the level unit vector under the source's x axis, in the target frame."""
        return np.array([np.cos(self.heading_rad), np.sin(self.heading_rad), 0.0])

    @property
    def matrix(self) -> FloatArray:
        """(4, 4), for homogeneous coordinates. `np.asarray(pose)` gives it too."""
        return np.vstack([np.column_stack([self.rotation, self.translation_m]), [0, 0, 0, 1]])
