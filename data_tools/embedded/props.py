"""Things that are not labelled, and that a detector may take for things that are.

Each stands on z = 0 around the origin, with x along the street and y towards it.
"""

import numpy as np

from .meshes import Mesh, blob, block, foliage, join, rod, slab

Rng = np.random.Generator


def building(length_m: float, depth_m: float, rng: Rng) -> Mesh:
    """A block 5 to 18 m high. Its front has pillars or a porch, with corners like a car's."""
    parts = [slab(length_m, depth_m - 2, 0, rng.uniform(5, 18))]
    for x_m in rng.uniform(1.5 - length_m / 2, length_m / 2 - 1.5, rng.integers(4)):
        porch = slab(rng.uniform(0.5, 3), rng.uniform(0.6, 2), 0, rng.uniform(0.5, 4))
        parts.append(porch + np.array([x_m, depth_m / 2 - 1, 0]))
    return join(*parts)


def wall(length_m: float, rng: Rng) -> Mesh:
    """A solid wall, 0.6 to 2.2 m high."""
    return slab(length_m, rng.uniform(0.2, 0.5), 0, rng.uniform(0.6, 2.2))


def fence(length_m: float, rng: Rng) -> Mesh:
    """Posts with two rails."""
    height_m = rng.uniform(0.9, 1.8)
    post = slab(0.1, 0.06, 0, height_m)
    posts = (post + np.array([x_m, 0, 0]) for x_m in np.arange(-length_m / 2, length_m / 2, 0.8))
    rails = (slab(length_m, 0.04, z_m - 0.12, z_m) for z_m in (height_m / 2, height_m))
    return join(*posts, *rails)


def hedge(length_m: float, rng: Rng) -> Mesh:
    """A solid core within loose leaves."""
    width_m, height_m = rng.uniform(0.5, 1.2), rng.uniform(0.8, 1.9)
    high = np.array([length_m / 2, width_m / 2, height_m])
    leaves = rng.uniform(high * [-1, -1, 0], high, (int(25 * length_m), 3))
    core = slab(length_m, width_m * rng.uniform(0.2, 0.9), 0, height_m * rng.uniform(0.5, 0.95))
    return join(core, foliage(leaves, rng.uniform(0.1, 0.25), rng))


def tree(rng: Rng) -> Mesh:
    """A trunk under a crown of loose leaves."""
    trunk_m, crown_m = rng.uniform(2.6, 4), rng.uniform(1.2, 2.6)
    trunk = rod((0, 0, 0), (*rng.normal(0, 0.15, 2), trunk_m + crown_m), rng.uniform(0.1, 0.3))
    leaves = crown_m * _in_ball(130, rng) + [0, 0, trunk_m + crown_m]
    return join(trunk, foliage(leaves, 0.5, rng))


def bush(rng: Rng) -> Mesh:
    """A rounded shrub, up to 4.4 m long."""
    radii_m = rng.uniform([0.5, 0.4, 0.4], [2.2, 1.0, 0.9])
    centre = np.array([0, 0, 0.8 * radii_m[2]])
    return join(
        blob(centre, 0.7 * radii_m), foliage(centre + radii_m * _in_ball(90, rng), 0.22, rng)
    )


def weeds(rng: Rng) -> Mesh:
    """A patch of loose leaves near the ground."""
    high = rng.uniform([1.5, 0.5, 0.1], [5, 2, 0.7])
    return foliage(
        rng.uniform(high * [-1, -1, 0], high, (int(50 * high[0] * high[1]), 3)), 0.13, rng
    )


def lamp(rng: Rng) -> Mesh:
    """A street lamp, whose arm reaches towards the street."""
    top_m = rng.uniform(5, 8)
    return join(rod((0, 0, 0), (0, 0, top_m), 0.09), rod((0, 0, top_m), (0, 1.5, top_m), 0.06))


def sign(rng: Rng) -> Mesh:
    """A traffic sign on a pole."""
    top_m = rng.uniform(2.2, 3)
    return join(rod((0, 0, 0), (0, 0, top_m), 0.04), slab(0.04, 0.65, top_m - 0.65, top_m))


def bollard(rng: Rng) -> Mesh:
    """A short post, such as a bollard, a hydrant or a litter bin."""
    return rod((0, 0, 0), (0, 0, rng.uniform(0.6, 1.2)), rng.uniform(0.07, 0.3), sides=8)


def bench(rng: Rng) -> Mesh:
    """A bench that faces the street."""
    half_m = rng.uniform(0.7, 1.1)
    legs = (block((x_m - 0.04, -0.25, 0), (x_m + 0.04, 0.25, 0.42)) for x_m in (-half_m, half_m))
    back = block((-half_m, -0.3, 0.55), (half_m, -0.25, 0.9))
    return join(slab(2 * half_m, 0.5, 0.42, 0.48), back, *legs)


def shelter(rng: Rng) -> Mesh:
    """A bus shelter, open towards the street."""
    half_m = rng.uniform(1.5, 2.4)
    ends = (block((x_m - 0.03, -0.6, 0), (x_m + 0.03, 0.4, 2.3)) for x_m in (-half_m, half_m))
    back = block((-half_m, -0.65, 0.25), (half_m, -0.6, 2.3))
    return join(slab(2 * half_m, 1.4, 2.3, 2.4), back, *ends)


def cabinet(rng: Rng) -> Mesh:
    """An upright box, such as a utility cabinet or a vending machine."""
    return slab(rng.uniform(0.5, 1.6), rng.uniform(0.4, 0.8), 0, rng.uniform(1, 2))


def skip(rng: Rng) -> Mesh:
    """A box of about a car's size, such as a waste skip or a kiosk."""
    return slab(
        rng.uniform(1.8, 4.5), rng.uniform(1.1, 2), rng.uniform(0, 0.2), rng.uniform(1.1, 2.3)
    )


def _in_ball(count: int, rng: Rng) -> Mesh:
    directions = rng.normal(size=(count, 3))
    radii = np.cbrt(rng.random(count)) / np.linalg.norm(directions, axis=1)
    return directions * radii[:, None]
