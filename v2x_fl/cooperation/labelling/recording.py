"""From a dataset to what each vehicle knows of it. Only this file holds the true poses."""

import logging
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.seeding import generator
from v2x_fl.cooperation.labelling.messages import WorldBoxes
from v2x_fl.cooperation.labelling.options import Labelling
from v2x_fl.cooperation.labelling.own_frames import OwnFrame, OwnFrames
from v2x_fl.cooperation.pose_noise import noisy
from v2x_fl.geometry.pose import Pose
from v2x_fl.kitti.dataset import Dataset
from v2x_fl.kitti.layout import Split

log = logging.getLogger(__name__)

_NOWHERE = Pose.upright(0, 0, 0, 0)
_MOMENT_S = 0.025  # within which two vehicles' frames are of one instant


class _Said(NamedTuple):
    sender: str
    place_m: FloatArray
    message: bytes


def replay(
    dataset: Dataset, split: Split, options: Labelling, seed: int
) -> tuple[list[OwnFrames], list[int]]:
    """Each vehicle's frames, and how many bytes it broadcast of its own box while it drove."""
    rows, episodes = {name: k for k, name in enumerate(dataset.vehicles)}, dict[Hashable, int]()
    frames: dict[tuple[str, str], OwnFrame] = {}
    said, sent = defaultdict[Hashable, list[_Said]](list), dict.fromkeys(rows, 0)
    listening = []
    for number, instant in enumerate(dataset.instants(split)):
        for name, frame in instant.frames.items():
            # An import's times come from its source files' names.
            clock = instant if frame.origin.source else frame.origin
            pose, episode = frame.world_from_lidar, None
            if pose is None or clock.time_s is None:
                believed = _NOWHERE
            else:
                rng = generator(seed, "pose noise", number, rows[name])
                believed = noisy(pose, options.pose_noise_m, options.pose_noise_deg, rng)
                episode = episodes.setdefault(clock.episode, len(episodes))
                moment, place_m = (episode, round(clock.time_s / _MOMENT_S)), pose.translation_m
                listening.append((name, frame.id, moment, place_m))
                if (box := frame.origin.own_box) is not None:
                    own = WorldBoxes(believed.apply_to_boxes(box[None]), np.ones(1), np.zeros(1))
                    said[moment].append(_Said(name, place_m, message := own.encode()))
                    sent[name] += len(message)
            frames[name, frame.id] = OwnFrame(
                frame.id,
                frame.folder.path("velodyne", frame.id),
                frame.folder.annotations[frame.id].calibration,
                None if frame.id in frame.folder.unlabelled else (frame.names, frame.boxes),
                episode,
                clock.time_s or 0.0,
                believed,
            )
    for name, frame_id, moment, place_m in listening:
        heard = b"".join(
            own.message
            for own in said[moment]
            if own.sender != name and math.dist(own.place_m, place_m) <= options.range_m
        )
        frames[name, frame_id] = frames[name, frame_id]._replace(heard=heard)
    fleet = [
        OwnFrames(own.name, own.conventions, [frames[own.name, i] for i in own.ids(split)])
        for own in dataset.folders
    ]
    _warn(fleet)
    return fleet, list(sent.values())


def _warn(fleet: Sequence[OwnFrames]) -> None:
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
