"""The class and the box of each CARLA actor."""

from collections.abc import Sequence
from typing import Any

import carla
import numpy as np

from v2x_fl.common.arrays import FloatArray
from v2x_fl.kitti.world import Bodies

from .frames import from_location, from_matrices

_CLASSES = {"car": "Car", "van": "Van", "truck": "Truck", "bus": "Truck"}
# Many two-wheelers come with no width, an absurd height, or a box that leaves out the rider.
_TWO_WHEELER_M = {"bicycle": (1.7, 0.7, 1.8), "motorcycle": (2.2, 0.85, 1.65)}
_PLAUSIBLE_M = ((1.2, 0.35, 1.4), (2.8, 1.3, 2.3))
_PLAUSIBLE_OFFSET_M = 0.3
_FLESH_M = 0.08  # around a joint
_REACH_M = 1.2  # a bone further out is no part of the body


def class_of(base_type: str, wheels: int) -> str:
    """The KITTI class of a vehicle. Some blueprints have no base type, and count as cars."""
    return "Cyclist" if wheels == 2 else _CLASSES.get(base_type.lower(), "Car")


class LabelledActor:
    """A CARLA vehicle or walker, with its KITTI class as `name`."""

    def __init__(self, actor: Any) -> None:
        self.actor, self.name, attributes = actor, "Pedestrian", actor.attributes
        self._base_type = attributes.get("base_type", "").lower()
        if actor.type_id.startswith("vehicle."):
            self.name = class_of(self._base_type, int(attributes["number_of_wheels"]))
        self._box: tuple[FloatArray, tuple[float, ...]] | None = None

    def box(self, world_from_actor: FloatArray) -> tuple[FloatArray, tuple[float, ...]]:
        """CARLA's 4 × 4 matrix from the box to the actor, and the box's size in metres.

        Each read is a remote call, so it is kept. A walker's is widened to its limbs each time.
        """
        if self._box is None:
            box = self.actor.bounding_box
            transform = carla.Transform(box.location, box.rotation)
            size_m: tuple[float, ...] = (2 * box.extent.x, 2 * box.extent.y, 2 * box.extent.z)
            if self.name == "Cyclist":
                transform, size_m = self._repaired(transform, size_m)
            self._box = np.array(transform.get_matrix()), size_m
        if self.name == "Pedestrian":
            return self._around_limbs(*self._box, world_from_actor)
        return self._box

    def _around_limbs(
        self, actor_from_box: FloatArray, size_m: tuple[float, ...], world_from_actor: FloatArray
    ) -> tuple[FloatArray, tuple[float, ...]]:
        """The server gives the capsule that it collides with, which arms and legs swing out of."""
        places = (bone.world.location for bone in self.actor.get_bones().bone_transforms)
        joints = np.reshape([(place.x, place.y, place.z, 1) for place in places], (-1, 4))
        joints_m = np.linalg.solve(world_from_actor @ actor_from_box, joints.T).T[:, :2]
        joints_m = joints_m[np.hypot(*joints_m.T) < _REACH_M]
        half_m = np.array(size_m[:2]) / 2
        low_m = np.vstack([joints_m - _FLESH_M, -half_m]).min(axis=0)
        high_m = np.vstack([joints_m + _FLESH_M, half_m]).max(axis=0)
        box_from_fitted = np.eye(4)
        box_from_fitted[:2, 3] = (low_m + high_m) / 2
        return actor_from_box @ box_from_fitted, (*(high_m - low_m), size_m[2])

    def _repaired(self, transform: Any, size_m: tuple[float, ...]) -> tuple[Any, tuple[float, ...]]:
        usual_m = _TWO_WHEELER_M.get(self._base_type, _TWO_WHEELER_M["motorcycle"])
        limits = zip(size_m, *_PLAUSIBLE_M, usual_m, strict=True)
        mended_m = tuple(
            side if low <= side <= high else usual for side, low, high, usual in limits
        )
        standing = carla.Location(z=mended_m[2] / 2)
        if mended_m == size_m and transform.location.distance(standing) < _PLAUSIBLE_OFFSET_M:
            return transform, size_m
        return carla.Transform(standing), mended_m


def read_bodies(bodies: Sequence[LabelledActor], snapshot: Any) -> Bodies:
    """The boxes of the actors that still exist in a snapshot of CARLA's world.

    The Traffic Manager destroys a vehicle that is stuck.
    """
    here = [(body, state) for body in bodies if (state := snapshot.find(body.actor.id))]
    world_from_actor = np.array([state.get_transform().get_matrix() for _, state in here])
    boxes = (body.box(pose) for (body, _), pose in zip(here, world_from_actor, strict=True))
    actor_from_box, sizes_m = zip(*boxes, strict=True)
    return Bodies(
        np.array([body.actor.id for body, _ in here]),
        np.array([body.name for body, _ in here]),
        from_matrices(world_from_actor @ np.array(actor_from_box)),
        np.array(sizes_m),
        np.array([from_location(state.get_velocity()) for _, state in here]),
    )
