from .boxes import contain, corners, count_inside, enlarged, wrap_angle
from .overlap import iou, suppress
from .pose import Pose
from .road import road_z_m

__all__ = [
    "Pose",
    "contain",
    "corners",
    "count_inside",
    "enlarged",
    "iou",
    "road_z_m",
    "suppress",
    "wrap_angle",
]
