"""The window around each proposed box: its frame, its points, and boxes coded in it.

A window's x lies along the box and points away from the sensor, and its y is mirrored so that it
does too. The sensor then always sees the same two faces, whichever way the object heads.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from v2x_fl.common.arrays import BoolArray, FloatArray, IntArray, kernel
from v2x_fl.geometry.boxes import wrap_angle

_MOST_POINTS = 96
_CELLS = (44, 22, 18)  # a window keeps one point in each: about 15 cm, for a car
_SMALLEST_M = 0.1


def error_units(sizes_m: FloatArray) -> FloatArray:
    """(n, 7) how far off a proposal typically is, for objects of these (n, 3) sizes.

    In the order of `Windows.encode`. The rounder an object, the less its heading shows.
    """
    centre_m, level_m = 0.1 + 0.09 * sizes_m[:, :2], np.full((len(sizes_m), 2), 0.25)
    heading_rad = np.clip(1.15 * (sizes_m[:, 1] / sizes_m[:, 0]) ** 2, 0.2, 1)
    return np.column_stack([centre_m, 1.5 * centre_m, level_m, heading_rad])


@dataclass(frozen=True)
class Windows:
    """One window for each of n proposals.

    Attributes:
        centres_m: (n, 3) in the scan.
        axes_rad: (n,) the direction of each one's x.
        mirrors: (n,) −1 where its y points to the right of that, and otherwise 1.
        halves_m: (n, 3) how far it reaches from its centre.
        sizes_m: (n, 3) the mean size of its class.
    """

    centres_m: FloatArray
    axes_rad: FloatArray
    mirrors: FloatArray
    halves_m: FloatArray
    sizes_m: FloatArray

    @classmethod
    def around(cls, boxes: FloatArray, sizes_m: FloatArray) -> Self:
        """Of (n, 7) proposals whose classes have these mean sizes. An outsized one gets more."""
        seen = (boxes[:, 0] + 1j * boxes[:, 1]) * np.exp(-1j * boxes[:, 6])
        axes_rad = boxes[:, 6] + np.pi * (seen.real < 0)
        mirrors = np.where(seen.real * seen.imag < 0, -1.0, 1.0)
        halves_m = np.maximum(_reach_m(sizes_m), boxes[:, 3:6] / 2 + 0.3)
        return cls(boxes[:, :3], axes_rad, mirrors, halves_m, sizes_m)

    def points(self, scan: FloatArray, rows: slice) -> tuple[FloatArray, IntArray]:
        """The scan's points in these windows, window after window, and how many each has.

        They are (points, 3) in the window's frame, where a window of the usual size spans ±1.
        """
        axes_rad, halves_m = self.axes_rad[rows], self.halves_m[rows]
        parts = self.centres_m[rows], np.cos(axes_rad), np.sin(axes_rad), self.mirrors[rows]
        frames = np.column_stack([*parts, 1 / halves_m]).astype(np.float32)
        inside, counts = _gather(np.ascontiguousarray(scan[:, :3].T), frames)
        stretch = (halves_m / _reach_m(self.sizes_m[rows])).astype(np.float32)
        return inside * stretch.repeat(counts, axis=0), counts

    def sensor_view(self) -> FloatArray:
        """(n, 4) each window's distance, nearness, and the direction of the ray to it, about ±1."""
        ray_m = self._in_frame(self.centres_m)
        distance_m, bearing_rad = np.abs(ray_m), np.angle(ray_m)
        direction = 2 * np.cos(bearing_rad) - 1, 2 * np.sin(bearing_rad) - 1
        return np.column_stack([distance_m / 15 - 2, 15 / (distance_m + 5), *direction])

    def encode(self, boxes: FloatArray) -> tuple[FloatArray, BoolArray]:
        """(n, 7) codes of one box in each window, and whether it faces against the window's x.

        A code is the centre's x and y, the length and width, the bottom and top, and the axis.
        Each is the change from the class's mean box in the window's middle, in `error_units`.
        """
        offset_m = self._in_frame(boxes[:, :3] - self.centres_m)
        levels_m = (boxes[:, 2:3] - self.centres_m[:, 2:]) + np.outer(
            boxes[:, 5] - self.sizes_m[:, 2], [-0.5, 0.5]
        )
        turn_rad = wrap_angle(boxes[:, 6] - self.axes_rad)
        axis_rad = self.mirrors * wrap_angle(2 * turn_rad) / 2
        footprint_m = boxes[:, 3:5] - self.sizes_m[:, :2]
        changes = np.column_stack([offset_m.real, offset_m.imag, footprint_m, levels_m, axis_rad])
        return changes / error_units(self.sizes_m), np.abs(turn_rad) > np.pi / 2

    def decode(self, codes: FloatArray, is_reversed: BoolArray) -> FloatArray:
        """(n, 7) boxes in the scan, undoing `encode`."""
        x_m, y_m, length_m, width_m, bottom_m, top_m, axis_rad = (
            codes * error_units(self.sizes_m)
        ).T
        offset_m = (x_m + 1j * self.mirrors * y_m) * np.exp(1j * self.axes_rad)
        moves_m = np.column_stack([offset_m.real, offset_m.imag, (bottom_m + top_m) / 2])
        sizes_m = self.sizes_m + np.column_stack([length_m, width_m, top_m - bottom_m])
        heading_rad = wrap_angle(self.axes_rad + self.mirrors * axis_rad + np.pi * is_reversed)
        return np.column_stack([self.centres_m + moves_m, sizes_m.clip(_SMALLEST_M), heading_rad])

    def _in_frame(self, vectors_m: FloatArray) -> FloatArray:
        """As x + iy."""
        turned = (vectors_m[:, 0] + 1j * vectors_m[:, 1]) * np.exp(-1j * self.axes_rad)
        return turned.real + 1j * self.mirrors * turned.imag


def _reach_m(sizes_m: FloatArray) -> FloatArray:
    """Half the size, and a margin for the proposal's error and for the road around."""
    return 0.64 * sizes_m + 0.5


@kernel
def _gather(xyz: FloatArray, frames: FloatArray) -> tuple[FloatArray, IntArray]:
    """A frame is a centre, cosine, sine, mirror and three scales. Earlier points win a cell."""
    out = np.empty((len(frames) * _MOST_POINTS, 3), np.float32)
    counts, total = np.zeros(len(frames), np.int64), 0
    owner = np.zeros(_CELLS, np.int32)  # the last window with a point there, from 1
    found = np.empty((owner.size, 3), np.float32)
    flags = np.zeros(-(-xyz.shape[1] // 8) * 8, np.uint8)
    words = flags.view(np.uint64)
    for w in range(len(frames)):
        x, y, z, cos, sin, mirror, x_scale, y_scale, z_scale = frames[w]
        a, b, c, d = cos * x_scale, sin * x_scale, cos * mirror * y_scale, sin * mirror * y_scale
        for p in range(xyz.shape[1]):  # without branches, so that it is vectorised
            dx, dy, dz = xyz[0, p] - x, xyz[1, p] - y, xyz[2, p] - z
            flags[p] = (
                (abs(a * dx + b * dy) < 1) & (abs(c * dy - d * dx) < 1) & (abs(dz * z_scale) < 1)
            )
        count = 0
        for word in range(len(words)):
            for p in range(8 * word, 8 * (word + (words[word] != 0))):
                if flags[p]:
                    dx, dy = xyz[0, p] - x, xyz[1, p] - y
                    u, v, h = a * dx + b * dy, c * dy - d * dx, (xyz[2, p] - z) * z_scale
                    cell = _cell(u, _CELLS[0]), _cell(v, _CELLS[1]), _cell(h, _CELLS[2])
                    if owner[cell] <= w:
                        owner[cell] = w + 1
                        found[count, 0], found[count, 1], found[count, 2] = u, v, h
                        count += 1
        counts[w] = min(count, _MOST_POINTS)
        for rank in range(counts[w]):
            for axis in range(3):
                out[total, axis] = found[rank * count // counts[w], axis]
            total += 1
    return out[:total], counts


@kernel
def _cell(position: float, cells: int) -> int:
    return min(int((position + 1) / 2 * cells), cells - 1)
