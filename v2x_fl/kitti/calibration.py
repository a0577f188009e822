"""Where the camera is, and what it sees."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from v2x_fl.common.arrays import BoolArray, FloatArray
from v2x_fl.errors import UserError
from v2x_fl.geometry.pose import Pose
from v2x_fl.kitti.text import numbered_lines, parse_numbers

# The camera's x is right, y down and z forward.
CAMERA_AXES = Pose(np.array([[0.0, -1, 0], [0, 0, -1], [1, 0, 0]]), np.zeros(3))
KITTI_IMAGE_PX = (1242, 375)
VIRTUAL_FOV_DEG = 90  # at which the focal length is half the width

_SHAPES = {"P2": (3, 4), "R0_rect": (3, 3), "Tr_velo_to_cam": (3, 4)}
_WAYMO_FRONT = {"p0": "P2", "tr_velo_to_cam_0": "Tr_velo_to_cam"}  # its labels are in camera 0
_KEYS = {key.lower(): key for key in _SHAPES} | {
    "r_rect": "R0_rect",  # the tracking set's spellings
    "tr_velo_cam": "Tr_velo_to_cam",
}


@dataclass(frozen=True)
class Calibration:
    """The rectified left colour camera, in whose frame labels are given."""

    camera_from_lidar: Pose
    pixel_from_camera: FloatArray  # (3, 4), P2
    image_px: tuple[int, int]  # width, height

    @classmethod
    def virtual(cls) -> Self:
        """A camera at the LiDAR's origin that looks forward."""
        centre_u, centre_v = np.array(KITTI_IMAGE_PX) / 2
        projection = [[centre_u, 0, centre_u, 0], [0, centre_u, centre_v, 0], [0, 0, 1, 0]]
        return cls(CAMERA_AXES, np.array(projection), KITTI_IMAGE_PX)

    def project(self, points_lidar: FloatArray) -> FloatArray:
        """(..., 3) of u·depth, v·depth and depth."""
        pixel_from_lidar = self.pixel_from_camera @ self.camera_from_lidar.matrix
        return points_lidar @ pixel_from_lidar[:, :3].T + pixel_from_lidar[:, 3]

    def in_view(self, points_lidar: FloatArray) -> BoolArray:
        """Between the image's left and right edges."""
        scaled_u, _, depth = self.project(points_lidar).T
        return (depth > 0) & (scaled_u >= 0) & (scaled_u <= self.image_px[0] * depth)

    @property
    def looks_forward(self) -> bool:
        """Whether the camera faces within 45° of the scans' x."""
        return bool(self.camera_from_lidar.rotation[2, 0] > 0.7)

    @property
    def tilt_deg(self) -> float:
        """Between the camera's y and straight down. Labels can only turn about that axis."""
        return float(np.degrees(np.arccos(np.clip(-self.camera_from_lidar.rotation[1, 2], -1, 1))))

    def text(self) -> str:
        """All seven matrices in KITTI's order, because OpenPCDet reads them by position."""
        matrices = {f"P{camera}": self.pixel_from_camera for camera in range(4)} | {
            "R0_rect": np.eye(3),
            "Tr_velo_to_cam": self.camera_from_lidar.matrix[:3],
            "Tr_imu_to_velo": np.eye(4)[:3],
        }
        return "".join(
            f"{key}: {' '.join(f'{value:.12e}' for value in matrix.flat)}\n"
            for key, matrix in matrices.items()
        )


def read_calibration(path: Path, image_px: tuple[int, int]) -> Calibration:
    """From lines of `KEY: values`, in any order and case. Other keys are not read."""
    lines = [
        (place, line.replace(":", " ").split() or [""]) for place, line in numbered_lines(path)
    ]
    names, keys = {fields[0].lower() for _, fields in lines}, _KEYS
    if names >= _WAYMO_FRONT.keys() and "tr_velo_to_cam" not in names:
        keys = {name: key for name, key in _KEYS.items() if key != "P2"} | _WAYMO_FRONT
    elif "tr_velo_to_cam" not in names:
        keys = _KEYS | {"tr_velo_to_cam_0": "Tr_velo_to_cam"}
    matrices: dict[str, FloatArray] = {}
    for place, (name, *fields) in lines:
        if key := keys.get(name.lower()):
            numbers, (rows, columns) = parse_numbers(fields, place), _SHAPES[key]
            if len(numbers) != rows * columns:
                raise UserError(f"{place}: {key} needs {rows * columns} values, not {len(fields)}.")
            matrix = np.reshape(numbers, (rows, columns))
            if not np.array_equal(matrices.setdefault(key, matrix), matrix):
                raise UserError(f"{place}: {key} is given twice, with other values. Remove one.")
    if missing := [key for key in _SHAPES if key not in matrices]:
        raise UserError(f"{path} lacks {', '.join(missing)}. Add a line 'KEY: values' for each.")
    if max(np.abs(matrix).max() for matrix in matrices.values()) > 1e9:
        raise UserError(f"{path} holds a number over 1e9. Give pixels and metres.")
    transform = matrices["R0_rect"] @ matrices["Tr_velo_to_cam"]
    rotation = transform[:, :3]
    if np.abs(rotation @ rotation.T - np.eye(3)).max() > 0.01 or np.linalg.det(rotation) < 0:
        raise UserError(
            f"{path}: R0_rect times Tr_velo_to_cam is not a rotation. "
            "Give both row by row, for a right-handed LiDAR frame."
        )
    return Calibration(Pose(rotation, transform[:, 3]), matrices["P2"], image_px)
