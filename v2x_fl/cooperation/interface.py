"""What a member of the fleet knows, and the base of every way to share it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from pydantic import Field

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.settings import NonNegative, Positive, Settings, Share
from v2x_fl.cooperation.pose_noise import NoiseDeg, NoiseM
from v2x_fl.detector.interface import Detections
from v2x_fl.geometry.pose import Pose
from v2x_fl.kitti.labels import SCORED


class Earlier(NamedTuple):
    """One of a member's own earlier frames.

    Attributes:
        age_s: how long before now it was.
        now_from_then: how its LiDAR has moved since, by its own odometry.
        detections: in the LiDAR's frame of then.
    """

    age_s: float
    now_from_then: Pose
    detections: Detections


@dataclass(frozen=True)
class Observation:
    """All that one member knows at one instant, in its LiDAR's frame.

    Attributes:
        time_s: on the fleet's common clock.
        world_from_lidar: where it believes that it is. While it sends, this has the pose noise.
        points: (points, 4) of its scan.
        detections: what its detector finds in those.
        detect: that detector, for any points in this frame.
        own_box: (7,) of the vehicle itself. None for a roadside unit, or if it was not recorded.
        earlier: its frames of the last half second, the latest first.
        classes: those that its detector finds.
    """

    time_s: float
    world_from_lidar: Pose
    points: FloatArray
    detections: Detections
    detect: Callable[[FloatArray], Detections]
    own_box: FloatArray | None = None
    earlier: Sequence[Earlier] = ()
    classes: Sequence[str] = SCORED


class Fusion(Settings, ABC):
    """A way to share what vehicles see. For your own, subclass it with `send` and `fuse`.

    Attributes:
        range_m: members further apart than this do not hear each other.
        pose_noise_m: the standard deviation of a sender's x and of its y, drawn for each instant.
        pose_noise_deg: the same of its heading.
        delay_s: from a scan until its message can be used.
        loss_probability: that a listener misses a message.
    """

    range_m: Annotated[Positive, Field(le=500)] = 70.0
    pose_noise_m: NoiseM = 0.0
    pose_noise_deg: NoiseDeg = 0.0
    delay_s: Annotated[NonNegative, Field(le=5)] = 0.0
    loss_probability: Share = 0.0

    def request(self, own: Observation) -> bytes:
        """What an ego broadcasts first, so that each sender can answer it alone. Empty is none."""
        return b""

    @abstractmethod
    def send(self, own: Observation, request: bytes) -> bytes:
        """The answer to one ego's request or, if that is empty, a broadcast. Empty is silence."""

    @abstractmethod
    def fuse(self, own: Observation, messages: Sequence[bytes]) -> Detections:
        """The ego's boxes in its LiDAR's frame, from what it sees and what has arrived."""


class Ego(Fusion):
    """No sharing: the baseline, on the same truth as the others."""

    def send(self, own: Observation, request: bytes) -> bytes:
        """Nothing."""
        return b""

    def fuse(self, own: Observation, messages: Sequence[bytes]) -> Detections:
        """Its own detections."""
        return own.detections
