"""One vehicle's KITTI folder, for reading."""

import hashlib
import json
import logging
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from v2x_fl.arrays import BoolArray, FloatArray
from v2x_fl.errors import UserError
from v2x_fl.files import read_record
from v2x_fl.kitti.calibration import KITTI_IMAGE_PX, Calibration, read_calibration
from v2x_fl.kitti.labels import NO_LABELS, Labels, read_labels
from v2x_fl.kitti.region import within_fov
from v2x_fl.kitti.scans import check_scan, read_scan
from v2x_fl.kitti.text import ids_in, read_ids

log = logging.getLogger(__name__)

Split = Literal["train", "val", "all"]

DATASET_FILE = "dataset.json"
VEHICLE_FILE = "vehicle.json"
STAGING = ".partial"  # where a fleet is put together
SUFFIXES = {
    "velodyne": ".bin",
    "label_2": ".txt",
    "calib": ".txt",
    "image_2": ".png",
    "planes": ".txt",
    "state": ".json",
}


@dataclass(frozen=True)
class Annotation:
    """All of a frame but its scan."""

    labels: Labels
    calibration: Calibration

    @cached_property
    def boxes_lidar(self) -> FloatArray:
        return self.labels.boxes(self.calibration.camera_from_lidar)


class Annotations(Mapping[str, Annotation]):
    """By id. Only the last few stay in memory."""

    def __init__(self, ids: Sequence[str], read: Callable[[str], Annotation]) -> None:
        self._ids, self._read = ids, lru_cache(16)(read)

    def __getitem__(self, frame_id: str) -> Annotation:
        return self._read(frame_id)

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._ids)


class KittiFolder:
    """Checks every frame's files on opening, so that a bad one stops a run before it starts."""

    scales_intensity = True  # runs begun in format 1 were trained on it as stored

    def __init__(self, frames_dir: Path) -> None:
        """`frames_dir` holds velodyne, label_2 and calib."""
        self.frames_dir = frames_dir
        self.root = _root(frames_dir)
        self.name = self.root.name
        self._ids = self._read_splits()
        self.unlabelled = {i for i in self._ids["all"] if not self.path("label_2", i).exists()}
        self._image_px: dict[str, tuple[int, int]] = {}
        self.annotations = Annotations(self._ids["all"], self._annotate)
        self.class_counts: dict[Split, Counter[str]] = {split: Counter() for split in self._ids}
        all_round = self._check_frames()
        record = read_record(path) if (path := self.root / VEHICLE_FILE).exists() else {}
        self.simulator: str = record.get("simulator", "external")
        # None stands for the camera's view.
        self.labelled_fov_deg = record.get("labelled_fov_deg") or (360.0 if all_round else None)

    def __getstate__(self) -> tuple[dict[str, Any], str]:
        return vars(self) | {"annotations": None}, self.fingerprint()

    def __setstate__(self, state: tuple[dict[str, Any], str]) -> None:
        """On another machine, the same path may hold other files."""
        vars(self).update(state[0])
        self.annotations = Annotations(self._ids["all"], self._annotate)
        if self.fingerprint() != state[1]:
            raise UserError(
                f"{self.root} is missing, or holds other frames than where the command runs. "
                "Put the data on shared storage, at the same path on every node."
            )

    def ids(self, split: Split) -> list[str]:
        if not self._ids[split]:
            raise UserError(
                f"{self.root} has no {split} frames. List some in ImageSets/{split}.txt."
            )
        return self._ids[split]

    def require_labels(self, split: Split) -> None:
        if absent := next((i for i in self.ids(split) if i in self.unlabelled), None):
            raise UserError(
                f"{self.path('label_2', absent)} is missing. A frame with no objects needs an "
                "empty file. Otherwise list the labelled frames in ImageSets/train.txt and val.txt."
            )

    def shared_ids(self, split: Split, other: Split) -> set[str]:
        return set(self._ids[split]) & set(self._ids[other])

    def path(self, kind: str, frame_id: str) -> Path:
        return self.frames_dir / kind / f"{frame_id}{SUFFIXES[kind]}"

    def scan(self, frame_id: str) -> FloatArray:
        return read_scan(self.path("velodyne", frame_id), self.scales_intensity)

    def labelled(self, frame_id: str, points_lidar: FloatArray) -> BoolArray:
        """Which points, or centres of boxes, lie in the field of view that was labelled."""
        if self.labelled_fov_deg is None:
            return self.annotations[frame_id].calibration.in_view(points_lidar[:, :3])
        return within_fov(points_lidar, self.labelled_fov_deg)

    def fingerprint(self) -> str:
        """Of the splits, the labels, the calibrations, and each scan's size and first points."""
        digest = hashlib.sha256(json.dumps([self._ids, self.labelled_fov_deg]).encode())
        for frame_id in self.annotations:
            for kind in ("calib", "label_2", "velodyne"):
                if (path := self.path(kind, frame_id)).exists():
                    with path.open("rb") as file:
                        digest.update(
                            b"%d " % path.stat().st_size
                            + file.read(4096 if kind == "velodyne" else -1)
                        )
        return digest.hexdigest()[:16]

    def scan_checksum(self, split: Split) -> int:
        """Of every byte, which the fingerprint is not."""
        checksum = 0
        for frame_id in self._ids[split]:
            checksum = zlib.crc32(self.path("velodyne", frame_id).read_bytes(), checksum)
        return checksum

    def _read_splits(self) -> dict[Split, list[str]]:
        """Without lists, the last fifth by id is val. With one list, the rest is the other."""
        ids = ids_in(self.frames_dir / "velodyne", ".bin")
        if not ids:
            raise UserError(f"{self.frames_dir / 'velodyne'} holds no .bin scans.")
        train, val = (self._read_list(split, set(ids)) for split in ("train", "val"))
        if train is None and val is None:
            has_labels = (self.frames_dir / "label_2").is_dir()
            val = ids[-max(len(ids) // 5, 1) :] if has_labels else ids
        listed = {*(train or ()), *(val or ())}
        rest = [frame_id for frame_id in ids if frame_id not in listed]
        train, val = rest if train is None else train, rest if val is None else val
        return {"train": train, "val": val, "all": list(dict.fromkeys(train + val))}

    def _read_list(self, split: str, scanned: set[str]) -> list[str] | None:
        path = self.root / "ImageSets" / f"{split}.txt"
        if not path.exists():
            return None
        ids = read_ids(path)
        if absent := next((frame_id for frame_id in ids if frame_id not in scanned), None):
            raise UserError(
                f"{path} lists {absent!r}, but there is no {self.path('velodyne', absent)}. "
                "Write each id as in its file's name, one on a line."
            )
        return ids

    def _check_frames(self) -> bool:
        """Counts the classes, and tells whether any label lies wholly behind the camera."""
        splits, behind = {split: set(ids) for split, ids in self._ids.items()}, False
        for frame_id in self._ids["all"]:
            check_scan(self.path("velodyne", frame_id))
            if (image := self.path("image_2", frame_id)).exists():
                try:
                    with Image.open(image) as opened:
                        if opened.size != KITTI_IMAGE_PX:
                            self._image_px[frame_id] = opened.size
                except (OSError, Image.DecompressionBombError):
                    raise UserError(
                        f"{image} is no image. Delete it: only its size is used."
                    ) from None
            labels = self.annotations[frame_id].labels
            for split in (split for split, ids in splits.items() if frame_id in ids):
                self.class_counts[split].update(labels.names.tolist())
            length_m, depth_m = labels.camera_boxes[labels.is_object][:, [2, 5]].T
            behind |= bool(np.any(depth_m < -length_m))
        return behind

    def _annotate(self, frame_id: str) -> Annotation:
        if not self.path("calib", frame_id).is_file():
            raise UserError(
                f"{self.path('calib', frame_id)} is missing. "
                "Add it, or list the usable frames in ImageSets/train.txt and val.txt."
            )
        image_px = self._image_px.get(frame_id, KITTI_IMAGE_PX)
        return Annotation(
            NO_LABELS
            if frame_id in self.unlabelled
            else read_labels(self.path("label_2", frame_id)),
            read_calibration(self.path("calib", frame_id), image_px),
        )


def open_fleet(data: Path) -> list[KittiFolder]:
    fleet = [KittiFolder(path) for path in find_fleet(data).values()]
    if (fleet[0].root / VEHICLE_FILE).exists():
        _warn_if_cut_short(fleet[0].root.parent)
    return fleet


def find_fleet(data: Path) -> dict[str, Path]:
    """One KITTI folder, or each one inside a folder: its name, and where its frames are."""
    if not data.is_dir():
        raise UserError(f"data={data} is not a folder. Make one with `v2x-fl collect out=DIR`.")
    if any((data / STAGING).glob("*")):
        raise UserError(
            f"`v2x-fl convert` was cut short in {data}. Empty that folder and convert again."
        )
    for roots in ([data], sorted(data.iterdir())):
        if found := [path for root in roots if (path := _frames_dir(root))]:
            return {_root(path).name: path for path in found}
    raise UserError(
        f"data={data} holds no KITTI folder. Expected training/velodyne, training/label_2 and "
        "training/calib in it, or in a folder for each vehicle inside it."
    )


def fleet_fingerprint(fleet: Sequence[KittiFolder]) -> dict[str, str]:
    return {folder.name: folder.fingerprint() for folder in fleet}


def _warn_if_cut_short(dataset: Path) -> None:
    path = dataset / DATASET_FILE
    if path.exists() and not (record := read_record(path))["complete"]:
        log.warning(
            "%s was cut short after %d of %d episodes. The command that began it will finish it.",
            dataset,
            record["episodes_done"],
            record["episodes"],
        )


def _root(frames_dir: Path) -> Path:
    return frames_dir.parent if frames_dir.name == "training" else frames_dir


def _frames_dir(root: Path) -> Path | None:
    kinds = ("velodyne", "label_2")  # either, so that a vehicle that lacks one is not passed over
    candidates = (root / "training", root)
    return next((path for path in candidates if any((path / k).is_dir() for k in kinds)), None)
