"""One vehicle's files and splits. Names are matched in any case."""

from functools import cached_property
from pathlib import Path
from typing import Literal

from v2x_fl.errors import UserError
from v2x_fl.kitti.split_lists import SPLIT_NAMES, cut_last_fifth, find_lists, unlisted
from v2x_fl.kitti.text import entries_of, files_in, read_ids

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
_IMAGE_SUFFIXES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".bmp",
    ".tif",
    ".tiff",
    ".webp",
    ".ppm",
    ".pgm",
    ".gif",
)
_OTHER_SCAN_SUFFIXES = (".pcd", ".ply", ".npy")
# Waymo's exports have a label_2 too, but it is of one side camera.
_FOLDERS = {
    "label_2": ("label_all", "label_2", "labels", "label"),
    "image_2": ("image_2", "image_0", "images", "image"),
}
SCAN_SUFFIXES = (".bin", *_OTHER_SCAN_SUFFIXES)
FRAME_FOLDERS = ("velodyne", "label", "calib", "image", "planes", "state")  # how their names begin
_CONVERT = "Bring it in with `v2x-fl convert data=DIR out=NEW_DIR`."


class FrameFiles:
    """One folder that holds velodyne, label_2 and calib, and the names of the files in those."""

    def __init__(self, path: Path) -> None:
        self.path, inside = path, entries_of(path)
        self.folders = {
            kind: next((inside[n] for n in _FOLDERS.get(kind, [kind]) if n in inside), path / kind)
            for kind in SUFFIXES
        }
        self.names: dict[str, dict[str, str]] = {}
        for kind, suffix in SUFFIXES.items():
            is_needed, folder = kind in ("velodyne", "label_2", "calib"), self.folders[kind]
            suffixes = _IMAGE_SUFFIXES if kind == "image_2" else (suffix,)
            self.names[kind] = files_in(folder, suffixes, strict=is_needed)
        self._require_readable(inside)

    def _require_readable(self, inside: dict[str, Path]) -> None:
        scans, labels = self.folders["velodyne"], self.folders["label_2"]
        others = files_in(scans, _OTHER_SCAN_SUFFIXES, strict=False)
        if stray := next((n for i, n in others.items() if i not in self.names["velodyne"]), None):
            raise UserError(f"{scans / stray} is no .bin scan. {_CONVERT}")
        if nested := next(
            (p for p in scans.glob("[!.]*/") if p.is_dir() and any(p.iterdir())), None
        ):
            raise UserError(
                f"{nested} is a folder among the scans, as in KITTI's tracking set. {_CONVERT}"
            )
        if not self.names["velodyne"]:
            cure = _CONVERT if "points" in inside else "Each frame needs an ID.bin there."
            raise UserError(f"{scans} holds no .bin scans. {cure}")
        if not labels.is_dir() and (
            other := next((p for n, p in inside.items() if "label" in n or "anno" in n), None)
        ):
            raise UserError(f"{other} seems to hold the labels. If so, rename it to label_2.")


class Layout:
    """One vehicle's frames: their ids in each split, and their files.

    Attributes:
        root: the folder that holds its ImageSets and vehicle.json.
        notes: what the folder holds that is in no split.
        shown_labels: if set, any other frame is taken to have no label file.
    """

    def __init__(self, name: str, root: Path, folders: dict[str, Path], data: Path) -> None:
        """`folders` has the frames under "train", and under "val" if those lie apart."""
        self.name, self.root, self.notes = name, root, list[str]()
        self._data = data
        self.shown_labels: set[str] | None = None
        self.frames_dir = folders.get("train") or next(iter(folders.values()))
        self._val_dir = folders.get("val", self.frames_dir)
        if folders.get("test", self.frames_dir) != self.frames_dir:
            self.notes.append(f"{folders['test']} is left out. Score it with data=DIR split=all.")

    @cached_property
    def _files(self) -> dict[str, FrameFiles]:
        train = FrameFiles(self.frames_dir)
        apart = self._val_dir != self.frames_dir
        return {"train": train, "val": FrameFiles(self._val_dir) if apart else train}

    @cached_property
    def ids(self) -> dict[Split, list[str]]:
        """Without lists, the last fifth by id is val. With one list, the rest is the other."""
        lists = {split: self._read_list(path, split) for split, path in self._lists().items()}
        scanned = list(self._files["train"].names["velodyne"])
        rest, count = unlisted(scanned, lists), len(scanned)
        if self._val_dir != self.frames_dir:
            val = lists.get("val", list(self._files["val"].names["velodyne"]))
            train = [self._train_prefix + i for i in lists.get("train", scanned)]
            count += len(self._files["val"].names["velodyne"])
        elif lists.keys() & {"train", "val"}:
            train, val = lists.get("train", rest), lists.get("val", rest)
        elif self._is_held_out or not self._files["val"].folders["label_2"].is_dir():
            train, val = [], scanned if self._is_held_out else rest
        else:
            train, val = cut_last_fifth(rest)
        everything = list(dict.fromkeys(train + val))
        if count > len(everything):
            self.notes.append(
                f"{count - len(everything)} scans are listed in neither train nor val."
            )
        for files in dict.fromkeys(self._files.values()):
            if lone := files.names["label_2"].keys() - files.names["velodyne"].keys():
                self.notes.append(f"{len(lone)} label files have no scan, such as {min(lone)}.")
        return {"train": train, "val": val, "all": everything}

    def path(self, kind: str, frame_id: str) -> Path:
        """Of a frame's file, which may not exist. `kind` is KITTI's name for its folder."""
        files, stem = self._locate(frame_id)
        return files.folders[kind] / files.names[kind].get(stem, stem + SUFFIXES[kind])

    def has(self, kind: str, frame_id: str) -> bool:
        if (
            kind == "label_2"
            and self.shown_labels is not None
            and frame_id not in self.shown_labels
        ):
            return False
        files, stem = self._locate(frame_id)
        return stem in files.names[kind]

    def _locate(self, frame_id: str) -> tuple[FrameFiles, str]:
        if frame_id in self._files["val"].names["velodyne"]:
            return self._files["val"], frame_id
        return self._files["train"], frame_id.removeprefix(self._train_prefix)

    @cached_property
    def _train_prefix(self) -> str:
        """Separate train and val folders may each number their frames from 0."""
        train, val = (files.names["velodyne"].keys() for files in self._files.values())
        return "train_" * (self._val_dir != self.frames_dir and not train.isdisjoint(val))

    @property
    def _is_held_out(self) -> bool:
        """Whether all its frames lie in a folder that is named for val or test."""
        return SPLIT_NAMES.get(self.frames_dir.name.lower(), "train") != "train"

    def _lists(self) -> dict[str, Path]:
        """From the root, the frames, a link's target, or a folder between the root and `data`."""
        if self._is_held_out:  # the lists above it number the training frames
            return find_lists([self.frames_dir])
        linked = self.frames_dir.resolve()
        above = [folder for folder in self.root.parents if folder.is_relative_to(self._data)]
        return find_lists([self.root, self.frames_dir, *[linked.parent] * is_split(linked), *above])

    def _read_list(self, path: Path, split: str) -> list[str]:
        if split == "test":
            return read_ids(path)
        ids, files = read_ids(path), self._files[split]
        if absent := next((i for i in ids if i not in files.names["velodyne"]), None):
            raise UserError(
                f"{path} lists {absent!r}, but there is no "
                f"{files.folders['velodyne'] / absent}.bin. "
                "Write each id as in its file's name, one on a line."
            )
        return ids


def is_split(path: Path) -> bool:
    """Whether a folder is named for a split, as `training` is."""
    return path.name.lower() in SPLIT_NAMES
