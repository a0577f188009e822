"""Which vehicles stand in the radio's direct path."""

import numpy as np

from v2x_fl.common.arrays import FloatArray
from v2x_fl.kitti.world import Bodies

from .simulator import VEHICLE_CLASSES


def blocker_top_m(
    bodies: Bodies, own_id: int, antenna_m: FloatArray, roadside_unit_m: FloatArray
) -> float | None:
    """The world's z at the top of the tallest other vehicle whose box the path cuts, if any."""
    others = np.isin(bodies.names, VEHICLE_CLASSES) & (bodies.ids != own_id)
    rotations, centres_m = bodies.world_from_box[others, :, :3], bodies.world_from_box[others, :, 3]
    half_m = bodies.sizes_m[others] / 2
    # In each box's frame the path is start + s × step, for s from 0 to 1.
    start_m = np.einsum("nij,ni->nj", rotations, antenna_m - centres_m)
    step_m = (roadside_unit_m - antenna_m) @ rotations
    with np.errstate(divide="ignore", invalid="ignore"):
        faces = np.stack([-half_m - start_m, half_m - start_m]) / step_m
    enters, leaves = faces.min(axis=0).max(axis=1), faces.max(axis=0).min(axis=1)
    cut = np.maximum(enters, 0) < np.minimum(leaves, 1)
    return float((centres_m + half_m)[cut, 2].max()) if cut.any() else None
