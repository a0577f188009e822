"""A sender's pose and boxes, as bytes."""

import struct
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from constriction import stream

from v2x_fl.common.arrays import BoolArray, FloatArray, IntArray
from v2x_fl.geometry.boxes import wrap_angle
from v2x_fl.geometry.pose import Pose

# x, y, z, heading and time, each modulo 2¹⁶ steps; then the numbers of boxes and of words.
_HEADER = struct.Struct("<5HBH")
_HEADER_STEPS = np.array([0.02, 0.02, 0.02, 2 * np.pi / 2**16, 0.001])
_WRAP = 2**16
MOST_BOXES = 255
# A box's fields: the step that each is rounded to, and the centre and scale of the Laplace
# distribution that it is coded under. Those suit cars; other values only take more bits.
_STEPS, _CENTRES, _SCALES = np.transpose(
    [
        (0.1, 15, 22),  # x
        (0.1, 0, 12),  # y
        (0.08, -0.9, 0.15),  # z
        (0.15, 4.5, 0.4),  # length
        (0.08, 1.9, 0.13),  # width
        (0.08, 1.55, 0.12),  # height
        (np.pi / 120, 0, 2),  # heading
        (1 / 20, 0.8, 0.15),  # score
        (0.5, 0, 0.8),  # speed
        (1, 0, 0.2),  # whether the speed is unknown
        (1, 0, 0.15),  # class
    ]
)
_MOST_STEPS = 4095
_MODEL = stream.model.QuantizedLaplace(-_MOST_STEPS, _MOST_STEPS)


@dataclass(frozen=True)
class BoxMessage:
    """What a sender says of one instant. Its level frame is its LiDAR's, without pitch and roll.

    Attributes:
        time_s: of its scan.
        world_from_level: where it believes that it was.
        boxes: (n, 7) in its level frame. At most 255.
        classes: (n,) places in `kitti.labels.CLASSES`.
        scores: (n,) from 0 to 1.
        speeds_mps: (n,) along each heading. NaN is unknown.
    """

    time_s: float
    world_from_level: Pose
    boxes: FloatArray
    classes: IntArray
    scores: FloatArray
    speeds_mps: FloatArray

    def where(self, kept: BoolArray) -> Self:
        """With only the boxes of a mask."""
        parts = self.boxes[kept], self.classes[kept], self.scores[kept], self.speeds_mps[kept]
        return type(self)(self.time_s, self.world_from_level, *parts)

    def encode(self) -> bytes:
        """Rounded, and entropy-coded under fixed distributions."""
        pose, is_unknown = self.world_from_level, np.isnan(self.speeds_mps)
        header = np.array([*pose.translation_m, pose.heading_rad, self.time_s]) / _HEADER_STEPS
        speeds_mps = np.where(is_unknown, 0, self.speeds_mps)
        fields = np.column_stack([self.boxes, self.scores, speeds_mps, is_unknown, self.classes])
        fields[:, 6] = wrap_angle(fields[:, 6])
        symbols = np.rint(fields / _STEPS).clip(-_MOST_STEPS, _MOST_STEPS).astype(np.int32)
        coder = stream.stack.AnsCoder()
        coder.encode_reverse(symbols.ravel(), _MODEL, *_distributions(len(symbols)))
        words = coder.get_compressed().astype("<u4")
        wrapped = np.rint(header).astype(np.int64) % _WRAP
        return _HEADER.pack(*wrapped, len(symbols), len(words)) + words.tobytes()

    @classmethod
    def decode(cls, message: bytes, near_m: FloatArray, now_s: float) -> tuple[Self, bytes]:
        """The message that these bytes begin with, and the bytes after it.

        Args:
            near_m: (3,) the receiver's place in the world, within 650 m of the sender's.
            now_s: its time, within 32 s of the sender's.
        """
        *wrapped, count, words = _HEADER.unpack_from(message)
        near = np.rint(np.array([*near_m, 0, now_s]) / _HEADER_STEPS)
        header = (near + (wrapped - near + _WRAP / 2) % _WRAP - _WRAP / 2) * _HEADER_STEPS
        coder = stream.stack.AnsCoder(np.frombuffer(message, "<u4", words, _HEADER.size).copy())
        symbols = coder.decode(_MODEL, *_distributions(count)).reshape(count, len(_STEPS))
        fields = symbols * _STEPS
        speeds_mps = np.where(symbols[:, 9], np.nan, fields[:, 8])
        pose, rest = Pose.upright(*header[:4]), message[_HEADER.size + 4 * words :]
        return cls(header[4], pose, fields[:, :7], symbols[:, 10], fields[:, 7], speeds_mps), rest


@cache
def _distributions(boxes: int) -> tuple[FloatArray, FloatArray]:
    return np.tile(_CENTRES / _STEPS, boxes), np.tile(_SCALES / _STEPS, boxes)
