"""Building blocks for shapes. A mesh is an array of (triangles, 3 corners, xyz) in metres."""

from collections.abc import Sequence

import numpy as np

from v2x_fl.common.arrays import FloatArray

Mesh = FloatArray
Point = Sequence[float] | FloatArray


def join(*meshes: Mesh) -> Mesh:
    """One mesh with the triangles of all."""
    return np.concatenate(meshes)


def loft(rings: FloatArray) -> Mesh:
    """The closed surface through cross-sections, given as (rings, points, 3)."""
    near, far = rings[:-1], rings[1:]
    near_next, far_next = np.roll(near, 1, axis=1), np.roll(far, 1, axis=1)
    skin = np.stack([near, near_next, far, far, near_next, far_next], axis=2).reshape(-1, 3, 3)
    fan = [(0, i, i + 1) for i in range(1, rings.shape[1] - 1)]
    return join(skin, rings[0][fan], rings[-1][fan])


def block(low: Point, high: Point) -> Mesh:
    """An axis-aligned box between two opposite corners."""
    (x0, y0, z0), (x1, y1, z1) = low, high
    return loft(np.array([[[x0, y0, z], [x1, y0, z], [x1, y1, z], [x0, y1, z]] for z in (z0, z1)]))


def slab(length_m: float, width_m: float, bottom_m: float, top_m: float) -> Mesh:
    """A block around the z axis."""
    return block((-length_m / 2, -width_m / 2, bottom_m), (length_m / 2, width_m / 2, top_m))


def rod(start: Point, end: Point, radius_m: float, sides: int = 6) -> Mesh:
    """A prism from one point to another, which stands in for a cylinder."""
    ends = np.array([start, end], dtype=float)
    _, _, axes = np.linalg.svd(ends[1:] - ends[:1])  # rows 1 and 2 are across the rod
    return loft(ends[:, None] + radius_m * _circle(sides) @ axes[1:])


def blob(centre: Point, radii_m: Point, sides: int = 6) -> Mesh:
    """A coarse ellipsoid."""
    rings = [
        np.column_stack([np.sqrt(1 - z * z) * _circle(sides), np.full(sides, z)])
        for z in (-0.95, -0.4, 0.4, 0.95)
    ]
    return np.array(centre) + loft(np.array(rings)) * np.array(radii_m)


def foliage(centres: FloatArray, leaf_m: float, rng: np.random.Generator) -> Mesh:
    """A loose triangle at each of (leaves, 3), so that rays pass partway in."""
    return centres[:, None] + rng.uniform(-leaf_m, leaf_m, (len(centres), 3, 3))


def _circle(sides: int) -> FloatArray:
    angles = 2 * np.pi * np.arange(sides) / sides
    return np.column_stack([np.cos(angles), np.sin(angles)])
