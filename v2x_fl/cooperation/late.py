"""Late fusion: members send the boxes that they detect."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pydantic import StrictBool

from v2x_fl.common.arrays import BoolArray, FloatArray
from v2x_fl.common.settings import Share
from v2x_fl.cooperation import alignment
from v2x_fl.cooperation.interface import Fusion, Observation
from v2x_fl.cooperation.merging import merged
from v2x_fl.cooperation.messages import MOST_BOXES, BoxMessage
from v2x_fl.cooperation.pose_noise import NoiseDeg, NoiseM
from v2x_fl.cooperation.tracking import own_speed_mps, speeds_mps
from v2x_fl.detector.interface import Detections
from v2x_fl.geometry.boxes import covers_origin
from v2x_fl.geometry.pose import Pose
from v2x_fl.kitti.labels import CLASSES

_NAMES = np.array(CLASSES)
_BEST_ERROR_M, _WORST_ERROR_M = 0.04, 0.5  # of a centre, at the scores 1 and 0
# What a speed may be wrong by: if it is 0, if it is not, and if it is unknown.
_STANDING_MPS, _MOVING_MPS, _UNKNOWN_MPS = 0.15, 0.8, 3.0
_SURE_SCORE = 0.7  # of a box that an ego needs no help with
_SAME_PLACE_M = 1.0
_KEPT_FOR_ALIGNMENT = 3


class Aligned(NamedTuple):
    """The ego's and the senders' boxes at the ego's instant, and how their poses should change.

    Attributes:
        scores: (n,) of the sightings.
        drifts_m: (n,) the standard deviation that the delay has added along each heading.
    """

    sightings: alignment.Sightings
    corrections: alignment.Corrections
    scores: FloatArray
    drifts_m: FloatArray


class Late(Fusion):
    """Members send boxes. The ego moves them on to its instant, corrects the poses, and merges.

    Attributes:
        min_score: of a box that is sent.
        send_own_box: as a detection of score 1.
        skip_seen: egos first say what they are sure of, and each sender leaves that out.
        correct_poses: from the objects that members see in common.
        move_boxes: by the speeds that their sender estimated, over the delay.
        assumed_noise_m: the pose noise that the ego expects. None is `pose_noise_m`.
        assumed_noise_deg: the same of `pose_noise_deg`.
    """

    min_score: Share = 0.4
    send_own_box: StrictBool = True
    skip_seen: StrictBool = False
    correct_poses: StrictBool = True
    move_boxes: StrictBool = True
    assumed_noise_m: NoiseM | None = None
    assumed_noise_deg: NoiseDeg | None = None

    def request(self, own: Observation) -> bytes:
        """Under `skip_seen`, the boxes that it is sure of."""
        return describe(own, _SURE_SCORE).encode() if self.skip_seen else b""

    def send(self, own: Observation, request: bytes) -> bytes:
        """Its pose, its own box and its detections."""
        message = self.message_of(own)
        return without_seen(message, self.seen_by(request, message)).encode()

    def fuse(self, own: Observation, messages: Sequence[bytes]) -> Detections:
        """Boxes of one object are averaged. What is uncertain of a pose lowers their scores."""
        return self.merge(own, [decoded(own, message)[0] for message in messages])

    def merge(
        self,
        own: Observation,
        heard: Sequence[BoxMessage],
        corrections: alignment.Corrections | None = None,
    ) -> Detections:
        """The ego's detections with these. Without `corrections`, these correct the poses."""
        if not heard:
            return own.detections
        boxes, classes, scores = merged(*self.align(own, heard, corrections))
        kept = ~covers_origin(boxes) & np.array([k in own.classes for k in CLASSES])[classes]
        boxes = level_from_lidar(own).inverse().apply_to_boxes(boxes[kept])
        return Detections(boxes, _NAMES[classes[kept]], scores[kept])

    def message_of(self, own: Observation) -> BoxMessage:
        """All the boxes that a member has to send."""
        return describe(own if self.send_own_box else replace(own, own_box=None), self.min_score)

    def align(
        self,
        own: Observation,
        heard: Sequence[BoxMessage],
        corrections: alignment.Corrections | None = None,
    ) -> Aligned:
        """In the ego's level frame."""
        members = [mine := describe(own, None), *heard]
        level_from_world = mine.world_from_level.inverse()
        places_m = level_from_world.apply(
            np.array([m.world_from_level.translation_m for m in members])
        )
        turns_rad = np.array([m.world_from_level.heading_rad for m in members])
        ages_s = own.time_s - np.array([m.time_s for m in members])
        counts = [len(m.boxes) for m in members]
        owner = np.repeat(np.arange(len(members)), counts)
        boxes, classes, scores, speeds = (
            np.concatenate([getattr(m, name) for m in members])
            for name in ("boxes", "classes", "scores", "speeds_mps")
        )
        if not self.move_boxes:
            speeds[:] = 0
        turn_rad, age_s = (turns_rad - turns_rad[0])[owner], ages_s[owner]
        centres_m = (boxes[:, 0] + 1j * boxes[:, 1]) * np.exp(1j * turn_rad)
        boxes[:, 6] += turn_rad
        centres_m += np.nan_to_num(speeds) * age_s * np.exp(1j * boxes[:, 6])
        boxes[:, 0], boxes[:, 1] = centres_m.real, centres_m.imag
        boxes[:, :3] += places_m[owner]
        doubts_mps = np.where(speeds == 0, _STANDING_MPS, _MOVING_MPS)
        drifts_m = np.abs(age_s) * np.where(np.isnan(speeds), _UNKNOWN_MPS, doubts_mps)
        errors_m = _BEST_ERROR_M + (_WORST_ERROR_M - _BEST_ERROR_M) * (1 - scores.clip(0, 1))
        starts = np.cumsum([0, *counts])
        sightings = alignment.Sightings(boxes, classes, errors_m, starts, places_m[:, :2].copy())
        estimate = alignment.correct if self.correct_poses else alignment.uncorrected
        drifted = sightings._replace(errors_m=np.hypot(errors_m, drifts_m))
        return Aligned(sightings, corrections or estimate(drifted, *self._noise), scores, drifts_m)

    def seen_by(self, request: bytes, message: BoxMessage) -> BoolArray:
        """(boxes,) true for those of a sender's message that the asking ego is sure of."""
        if not request:
            return np.zeros(len(message.boxes), bool)
        pose = message.world_from_level
        theirs = BoxMessage.decode(request, pose.translation_m, message.time_s)[0]
        sure_m = (pose.inverse() @ theirs.world_from_level).apply(theirs.boxes[:, :3])
        apart_m = np.linalg.norm(message.boxes[:, None, :2] - sure_m[:, :2], axis=2)
        return apart_m.min(axis=1, initial=np.inf) < _SAME_PLACE_M + 2 * self._noise[0]

    @property
    def _noise(self) -> tuple[float, float]:
        """In metres and radians, as the ego expects it."""
        noise_m = self.pose_noise_m if self.assumed_noise_m is None else self.assumed_noise_m
        deg = self.pose_noise_deg if self.assumed_noise_deg is None else self.assumed_noise_deg
        return noise_m, float(np.radians(deg))


def level_from_lidar(own: Observation) -> Pose:
    """Takes out a member's pitch and roll."""
    return own.world_from_lidar.levelled().inverse() @ own.world_from_lidar


def decoded(own: Observation, message: bytes) -> tuple[BoxMessage, bytes]:
    """As this member reads it, with any bytes that follow."""
    return BoxMessage.decode(message, own.world_from_lidar.translation_m, own.time_s)


def describe(own: Observation, min_score: float | None) -> BoxMessage:
    """A member's own box and its detections from a score on. None is all, without speeds."""
    boxes, names, scores = own.detections
    speeds: FloatArray = np.zeros(len(boxes))
    if min_score is not None:
        best = np.argsort(-scores, kind="stable")[
            : min((scores >= min_score).sum(), MOST_BOXES - 1)
        ]
        boxes, names, scores = boxes[best], names[best], scores[best]
        speeds = speeds_mps(own, boxes)
    classes = (names[:, None] == _NAMES).argmax(axis=1)
    if own.own_box is not None:
        boxes, classes = np.vstack([own.own_box, boxes]), np.append(CLASSES.index("Car"), classes)
        scores, speeds = np.append(1, scores), np.append(own_speed_mps(own), speeds)
    boxes = level_from_lidar(own).apply_to_boxes(boxes)
    return BoxMessage(own.time_s, own.world_from_lidar.levelled(), boxes, classes, scores, speeds)


def without_seen(message: BoxMessage, is_seen: BoolArray) -> BoxMessage:
    """The best few of those stay, or the ego could not correct the sender's pose."""
    return message.where(~is_seen | (is_seen.cumsum() <= _KEPT_FOR_ALIGNMENT))
