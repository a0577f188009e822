"""One vehicle's KITTI folder, for reading."""

import hashlib
import json
import logging
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from v2x_fl.common.arrays import BoolArray, FloatArray
from v2x_fl.common.files import read_record
from v2x_fl.errors import UserError
from v2x_fl.kitti.calibration import Calibration, read_calibration
from v2x_fl.kitti.conventions import DatasetOptions, decide_conventions, spaced
from v2x_fl.kitti.discovery import find_fleet
from v2x_fl.kitti.labels import NO_LABELS, Labels, read_labels
from v2x_fl.kitti.layout import DATASET_FILE, VEHICLE_FILE, Layout, Split
from v2x_fl.kitti.scans import check_scan
from v2x_fl.kitti.states import read_origin

log = logging.getLogger(__name__)

# Each vehicle's conventions as plain values, as a run records them.
Recorded = Mapping[str, Mapping[str, Any]]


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

    def __init__(
        self, layout: Layout, stated: Mapping[str, Any], was_checked: bool = False
    ) -> None:
        """`stated` has the conventions that need no deciding. They win over vehicle.json's."""
        self.layout, self.root, self.name, self._ids = layout, layout.root, layout.name, layout.ids
        record = read_record(path) if (path := self.root / VEHICLE_FILE).exists() else {}
        self.simulator: str = record.pop("simulator", "external")
        self.only_shares = record.pop("only_shares", False) is True
        self.home_region = str(record.pop("home_region", ""))  # where a dataset has several
        marked = record.pop("model_labelled", [])
        if not isinstance(marked, list) or not all(isinstance(own, str) for own in marked):
            raise UserError(f'{path}: model_labelled must list ids, as ["000000", "000001"].')
        self.model_labelled: set[str] = set(marked)
        try:
            own = DatasetOptions(**record).stated_for(self.name)
        except ValidationError as error:
            fault = error.errors()[0]
            raise UserError(f"{path}: {fault['loc'][0]}: {fault['msg']}.") from None
        self.conventions = decide_conventions(layout, {**own, **stated})
        self.unlabelled = {i for i in self._ids["all"] if not layout.has("label_2", i)}
        self.annotations = Annotations(self._ids["all"], self._annotate)
        if not was_checked:
            self.class_counts = self._check_frames()

    @cached_property
    def class_counts(self) -> dict[Split, Counter[str]]:
        """By split, the number of labels of each class."""
        return self._check_frames()

    @property
    def labelled_fov_deg(self) -> float | None:
        """None stands for the camera's view."""
        return None if (fov := self.conventions.labelled_fov_deg) == "camera" else fov

    @property
    def is_labelled_behind(self) -> bool:
        """Whether the labelled view reaches x < 0: all round, or by a camera that looks aside."""
        if self.labelled_fov_deg or not self._ids["all"]:
            return (self.labelled_fov_deg or 0) > 180
        return not self.annotations[self._ids["all"][0]].calibration.looks_forward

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

    def has(self, split: Split) -> bool:
        """Whether any frame is in this split."""
        return bool(self._ids.get(split))

    def ids(self, split: Split) -> list[str]:
        if split not in self._ids:
            raise UserError(f"There is no split {split!r}, but train, val and all.")
        if not self._ids[split]:
            raise UserError(
                f"{self.root} has no {split} frames. List some in ImageSets/{split}.txt."
            )
        return self._ids[split]

    def require_labels(self, split: Split) -> None:
        if absent := next((i for i in self.ids(split) if i in self.unlabelled), None):
            raise UserError(
                f"{self.path('label_2', absent)} is missing. A frame with no objects needs an "
                "empty file. Otherwise list the labelled frames in ImageSets/train.txt and "
                "val.txt, or let the fleet label the rest with labels=self."
            )

    def shared_ids(self, split: Split, other: Split) -> set[str]:
        return set(self._ids[split]) & set(self._ids[other])

    def path(self, kind: str, frame_id: str) -> Path:
        return self.layout.path(kind, frame_id)

    def region_of(self, frame_id: str) -> str:
        """The town that a frame was recorded in. Empty in a dataset of one."""
        stated = self.home_region and read_origin(self.path("state", frame_id)).region
        return stated or self.home_region

    def scan(self, frame_id: str) -> FloatArray:
        """(points, 4) of x, y, z and intensity, in the LiDAR's frame."""
        return self.conventions.read_scan(self.path("velodyne", frame_id))

    def labelled(self, frame_id: str, points_lidar: FloatArray) -> BoolArray:
        """Which points, or centres of boxes, lie in the field of view that was labelled."""
        return self.conventions.labelled(points_lidar, self.annotations[frame_id].calibration)

    def labelled_points(self, frame_id: str, scan: FloatArray) -> FloatArray:
        """Outside the labelled view, cars would be taught as background."""
        return scan.compress(self.labelled(frame_id, scan), axis=0)

    def fingerprint(self, view: float | str | None = None) -> str:
        """Of the splits, the labels, the calibrations, and each scan's size and first points.

        Args:
            view: a `labelled_fov_deg` to take in place of its own.
        """
        view = view or self.conventions.labelled_fov_deg
        fov_deg = None if view == "camera" else view
        digest = hashlib.sha256(json.dumps([self._ids, fov_deg]).encode())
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

    def _check_frames(self) -> dict[Split, Counter[str]]:
        counts = {split: Counter[str]() for split in self._ids}
        splits = {split: set(ids) for split, ids in self._ids.items()}
        for frame_id in self._ids["all"]:
            check_scan(self.path("velodyne", frame_id), self.conventions.floats_per_point)
            names = self.annotations[frame_id].labels.names.tolist()
            for split in (split for split, ids in splits.items() if frame_id in ids):
                counts[split].update(names)
        return counts

    def _annotate(self, frame_id: str) -> Annotation:
        if not self.path("calib", frame_id).is_file():
            raise UserError(
                f"{self.path('calib', frame_id)} is missing. "
                "Add it, or list the usable frames in ImageSets/train.txt and val.txt."
            )
        return Annotation(
            NO_LABELS
            if frame_id in self.unlabelled
            else read_labels(self.path("label_2", frame_id)),
            read_calibration(self.path("calib", frame_id), self.conventions.image_px),
        )


def open_fleet(
    data: Path,
    options: DatasetOptions | None = None,
    recorded: Recorded | None = None,
    everyone: bool = False,
    was_checked: bool = False,
) -> list[KittiFolder]:
    """Every vehicle's folder in `data`, read as `options` state, or else as `recorded`.

    Args:
        everyone: also the imported agents that lack a split, and so only share what they see.
        was_checked: whether every frame has been read before, so that opening need not.
    """
    return _opened(find_fleet(data), options or DatasetOptions(), recorded, everyone, was_checked)


def open_hiding(
    data: Path,
    options: DatasetOptions,
    split: Split,
    keep_labels: int | None,
    shows_others: bool,
    recorded: Recorded | None = None,
) -> list[KittiFolder]:
    """The same, as if some label files were not there.

    Args:
        keep_labels: how many of those in `split` stay, spread evenly. None is all.
        shows_others: whether those outside `split` stay.
    """
    layouts = find_fleet(data)
    for layout in layouts.values():
        ids = [i for i in layout.ids[split] if layout.has("label_2", i)]
        others = set(layout.ids["all"]) - set(layout.ids[split]) if shows_others else set()
        layout.shown_labels = others.union(spaced(ids, keep_labels) if keep_labels != 0 else ())
    return _opened(layouts, options, recorded, everyone=False)


def _opened(
    layouts: Mapping[str, Layout],
    options: DatasetOptions,
    recorded: Recorded | None,
    everyone: bool,
    was_checked: bool = False,
) -> list[KittiFolder]:
    options.require_known(list(layouts))
    fleet = [
        KittiFolder(
            layout, {**(recorded or {}).get(name, {}), **options.stated_for(name)}, was_checked
        )
        for name, layout in layouts.items()
    ]
    if (fleet[0].root / VEHICLE_FILE).exists():
        _warn_if_cut_short(fleet[0].root.parent)
    return [folder for folder in fleet if everyone or not folder.only_shares] or fleet


def log_conventions(fleet: Sequence[KittiFolder]) -> None:
    """Say how the folders are read, and what they hold that is left out."""
    alike = defaultdict(list)
    for folder in fleet:
        alike[folder.conventions].append(folder.name)
        for note in folder.layout.notes:
            log.warning("%s: %s", folder.name, note)
    for conventions, names in alike.items():
        who = "Every vehicle" if 1 < len(names) == len(fleet) else ", ".join(names)
        log.info("%s: %s (dataset.* changes these).", who, conventions)


def fleet_conventions(fleet: Sequence[KittiFolder]) -> dict[str, dict[str, Any]]:
    return json.loads(json.dumps({folder.name: asdict(folder.conventions) for folder in fleet}))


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
