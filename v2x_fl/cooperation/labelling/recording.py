"""From a dataset to what each vehicle knows of it. Only this file holds the true poses."""

import logging
from collections.abc import Hashable, Sequence

import numpy as np

from v2x_fl.common.seeding import generator
from v2x_fl.cooperation.labelling.messages import WorldBoxes
from v2x_fl.cooperation.labelling.options import Labelling
from v2x_fl.cooperation.labelling.own_frames import OwnFrame, OwnFrames
from v2x_fl.cooperation.pose_noise import noisy
from v2x_fl.geometry.pose import Pose
from v2x_fl.kitti.dataset import Dataset, Frame, Instant
from v2x_fl.kitti.layout import Split

log = logging.getLogger(__name__)

_NOWHERE = Pose.upright(0, 0, 0, 0)


def replay(
    dataset: Dataset, split: Split, options: Labelling, seed: int
) -> tuple[list[OwnFrames], list[int]]:
    """Each vehicle's frames, and how many bytes it broadcast of its own box while it drove."""
    frames: dict[str, dict[str, OwnFrame]] = {name: {} for name in dataset.vehicles}
    sent, episodes = dict.fromkeys(frames, 0), dict[Hashable, int]()
    rows = {name: row for row, name in enumerate(frames)}
    for number, instant in enumerate(dataset.instants(split)):
        believed, said = {}, {}
        for name, frame in instant.frames.items():
            if frame.world_from_lidar is None or instant.time_s is None:
                continue
            rng = generator(seed, "pose noise", number, rows[name])
            pose = noisy(frame.world_from_lidar, options.pose_noise_m, options.pose_noise_deg, rng)
            believed[name] = pose
            if (box := frame.origin.own_box) is not None:
                own = WorldBoxes(pose.apply_to_boxes(box[None]), np.ones(1), np.zeros(1))
                said[name] = own.encode()
                sent[name] += len(said[name])
        episode = episodes.setdefault(instant.episode, len(episodes))
        for name, frame in instant.frames.items():
            near = _within(instant, name, list(said), options.range_m) if name in believed else ()
            frames[name][frame.id] = OwnFrame(
                frame.id,
                frame.folder.path("velodyne", frame.id),
                frame.folder.annotations[frame.id].calibration,
                None if frame.id in frame.folder.unlabelled else (frame.names, frame.boxes),
                episode if name in believed else None,
                instant.time_s or 0.0,
                believed.get(name, _NOWHERE),
                b"".join(said[other] for other in near),
            )
    fleet = [
        OwnFrames(own.name, own.conventions, [frames[own.name][i] for i in own.ids(split)])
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


def _within(instant: Instant, listener: str, senders: Sequence[str], range_m: float) -> list[str]:
    def place_m(frame: Frame) -> complex:
        assert frame.world_from_lidar is not None
        return complex(*frame.world_from_lidar.translation_m[:2])

    here_m = place_m(instant.frames[listener])
    return [
        k for k in senders if k != listener and abs(place_m(instant.frames[k]) - here_m) <= range_m
    ]
