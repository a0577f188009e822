"""A town's own parked vehicles are scenery: LiDAR sees them, and no actor list does."""

from typing import Any

import carla
import numpy as np

from v2x_fl.common.arrays import FloatArray

from .frames import from_location

_TAGS = ("Car", "Truck", "Bus", "Motorcycle", "Bicycle")
_CAR_LENGTH_M = (2.2, 6.5)  # a door or a wheel may be listed as a car of its own
_SAME_PLACE_M = 1.8


def clear_parked(world: Any) -> list[tuple[FloatArray, float]]:
    """Switch them all off. Return where the cars stood: a point on the ground, and a heading."""
    meshes = {
        tag: world.get_environment_objects(getattr(carla.CityObjectLabel, tag)) for tag in _TAGS
    }
    world.enable_environment_objects(
        {mesh.id for tagged in meshes.values() for mesh in tagged}, False
    )
    places: list[tuple[FloatArray, float]] = []
    boxes = [mesh.bounding_box for mesh in meshes["Car"]]
    for box in sorted(boxes, key=lambda box: -box.extent.length()):
        ground_m = from_location(box.location) - [0, 0, box.extent.z]
        is_car = _CAR_LENGTH_M[0] < 2 * max(box.extent.x, box.extent.y) < _CAR_LENGTH_M[1]
        if is_car and all(
            np.hypot(*(ground_m - other_m)[:2]) > _SAME_PLACE_M for other_m, _ in places
        ):
            places.append(
                (ground_m, -np.radians(box.rotation.yaw + 90 * (box.extent.y > box.extent.x)))
            )
    return places
