from .boxes import contain, corners, enlarged, wrap_angle
from .overlap import iou, suppress
from .pose import Pose
from .road import road_z_m

__all__ = ["Pose", "contain", "corners", "enlarged", "iou", "road_z_m", "suppress", "wrap_angle"]
