"""From a dataset to what each vehicle knows of it. Only this file holds the true poses."""

import logging
import math
from bisect import bisect
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.seeding import generator
from v2x_fl.cooperation.labelling.messages import WorldBoxes
from v2x_fl.cooperation.labelling.options import Labelling
from v2x_fl.cooperation.labelling.own_frames import OwnFrame, OwnFrames
from v2x_fl.cooperation.pose_noise import noisy
from v2x_fl.errors import UserError
from v2x_fl.geometry.pose import Pose
from v2x_fl.kitti.dataset import Dataset
from v2x_fl.kitti.layout import Split

log = logging.getLogger(__name__)

_NOWHERE = Pose.upright(0, 0, 0, 0)
_MOMENT_S = 0.025  # within which two vehicles' frames are of one instant


class _Sighting(NamedTuple):
    """Where a vehicle truly was, and what it broadcast of its own box then."""

    time_s: float
    vehicle: str
    frame_id: str
    place_m: FloatArray
    message: bytes


def replay(
    dataset: Dataset, split: Split, options: Labelling, seed: int
) -> tuple[list[OwnFrames], list[int]]:
    """Each vehicle's frames, and how many bytes it broadcast of its own box while it drove."""
    rows, episodes = {name: k for k, name in enumerate(dataset.vehicles)}, dict[Hashable, int]()
    frames: dict[tuple[str, str], OwnFrame] = {}
    drives, sent = defaultdict[int, list[_Sighting]](list), dict.fromkeys(rows, 0)
    for number, instant in enumerate(dataset.instants(split)):
        for name, frame in instant.frames.items():
            drive, time_s = (
                instant[:2] if frame.is_timed_by_source else (frame.episode, frame.origin.time_s)
            )
            pose, episode, believed, message = frame.world_from_lidar, None, _NOWHERE, b""
            if pose is not None and time_s is not None:
                rng = generator(seed, "pose noise", number, rows[name])
                believed = noisy(pose, options.pose_noise_m, options.pose_noise_deg, rng)
                episode = episodes.setdefault(drive, len(episodes))
                if (box := frame.origin.own_box) is not None:
                    boxes = believed.apply_to_boxes(box[None])
                    message = WorldBoxes(boxes, np.ones(1), np.zeros(1)).encode()
                sent[name] += len(message)
                drives[episode].append(
                    _Sighting(time_s, name, frame.id, pose.translation_m, message)
                )
            frames[name, frame.id] = OwnFrame(
                frame.id,
                frame.folder.path("velodyne", frame.id),
                frame.folder.annotations[frame.id].calibration,
                None if frame.id in frame.folder.unlabelled else (frame.names, frame.boxes),
                episode,
                time_s or 0.0,
                believed,
            )
    for sightings in drives.values():
        for own, heard in _heard(sightings, options.range_m):
            key = own.vehicle, own.frame_id
            frames[key] = frames[key]._replace(heard=heard)
    fleet = [
        OwnFrames(own.name, own.conventions, [frames[own.name, i] for i in own.ids(split)])
        for own in dataset.folders
    ]
    _warn(fleet, sum(map(bool, sent.values())))
    return fleet, list(sent.values())


def _heard(drive: Sequence[_Sighting], range_m: float) -> Iterator[tuple[_Sighting, bytes]]:
    """Each frame of one episode, with the messages of its instant that reach it."""
    drive = sorted(drive, key=lambda own: own.time_s)
    times_s = [own.time_s for own in drive]
    for own in drive:
        first, end = (bisect(times_s, own.time_s + step_s) for step_s in (-_MOMENT_S, _MOMENT_S))
        nearest = dict[str, _Sighting]()
        for other in sorted(drive[first:end], key=lambda other: abs(other.time_s - own.time_s)):
            if nearest.setdefault(other.vehicle, other) is not other and other.time_s == own.time_s:
                raise UserError(
                    f"{other.vehicle}'s frames {nearest[other.vehicle].frame_id} and "
                    f"{other.frame_id} have one time_s. Give each recording its own `episode` in "
                    "training/state."
                )
        del nearest[own.vehicle]
        near = (k for k in nearest.values() if math.dist(k.place_m, own.place_m) <= range_m)
        yield own, b"".join(other.message for other in near)


def _warn(fleet: Sequence[OwnFrames], senders: int) -> None:
    if senders > 1 and not any(frame.heard for own in fleet for frame in own.frames):
        log.warning(
            "No vehicle hears another's own box. That takes frames of one episode within %g s and "
            "labelling.range_m of each other.",
            _MOMENT_S,
        )
    frames = [own.frames[index] for own in fleet for index in own.to_label()]
    if not frames:
        log.warning(
            "Every frame has a label file, so the fleet has nothing to label. keep_labels=0 hides "
            "those of the train frames."
        )
    if alone := sum(frame.episode is None for frame in frames):
        log.warning(
            "%d frames have no pose or no time in training/state, so each is labelled alone, "
            "without agreement over time or between vehicles.",
            alone,
        )
