"""Find each vehicle's files and splits in a dataset. Names are matched in any case."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

from v2x_fl.errors import UserError
from v2x_fl.kitti.text import entries_of, files_in, read_ids, require_target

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
_MARKS = {"velodyne", "calib", "points", *_FOLDERS["label_2"][:2]}  # of a folder of frames
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_NO_FOLDERS = (".md", ".zip", ".pkl", ".log", ".pdf", *_IMAGE_SUFFIXES)  # a broken link is harmless
_MOST_DEPTH, _MOST_FOLDERS = 8, 20_000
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
    """

    def __init__(self, name: str, root: Path, folders: dict[str, Path]) -> None:
        """`folders` has the frames under "train", and under "val" if those lie apart."""
        self.name, self.root, self.notes = name, root, list[str]()
        self.frames_dir = folders.get("train") or next(iter(folders.values()))
        self._val_dir = folders.get("val", self.frames_dir)
        if folders.get("test", self.frames_dir) != self.frames_dir:
            self.notes.append(f"{folders['test']} is left out. Name it as data=DIR to score it.")

    @cached_property
    def _files(self) -> dict[str, FrameFiles]:
        train = FrameFiles(self.frames_dir)
        apart = self._val_dir != self.frames_dir
        return {"train": train, "val": FrameFiles(self._val_dir) if apart else train}

    @cached_property
    def ids(self) -> dict[Split, list[str]]:
        """Without lists, the last fifth by id is val. With one list, the rest is the other."""
        lists = self._lists()
        train, val = (self._read_list(lists.get(split), split) for split in ("train", "val"))
        scanned = list(self._files["train"].names["velodyne"])
        if self._val_dir != self.frames_dir:
            val = list(self._files["val"].names["velodyne"]) if val is None else val
            train = [self._train_prefix + i for i in (scanned if train is None else train)]
            count = len(scanned) + len(self._files["val"].names["velodyne"])
        else:
            listed = {*(train or ()), *(val or ())}
            rest, count = [i for i in scanned if i not in listed], len(scanned)
            # KITTI's own test.txt numbers other frames, in testing/, with the same ids.
            test = set(read_ids(lists["test"])) if "test" in lists else set()
            rest = [i for i in rest if i not in test] if test < set(rest) else rest
            if train is None and val is None:
                cut = (
                    -max(len(rest) // 5, 1) if self._files["val"].folders["label_2"].is_dir() else 0
                )
                train, val = rest[:cut], rest[cut:]
            train, val = rest if train is None else train, rest if val is None else val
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

    def _lists(self) -> dict[str, Path]:
        """From the first place that has any: the root, the frames, or a link's target."""
        linked = self.frames_dir.resolve()
        for base in (self.root, self.frames_dir, *[linked.parent] * _is_split(linked)):
            sets = entries_of(base).get("imagesets", base / "ImageSets")
            places = [sets, entries_of(sets).get("main", sets), base]
            found = [
                (_SPLIT_NAMES.get(stem.lower(), stem), place / name)
                for place in dict.fromkeys(places)
                for stem, name in files_in(place, (".txt",), strict=place != base).items()
                if place != base or stem.lower() in _SPLIT_NAMES
            ]
            lists: dict[str, Path] = {}
            for split, path in found:
                if lists.setdefault(split, path).read_bytes() != path.read_bytes():
                    raise UserError(
                        f"{lists[split]} and {path} both list {split} frames. Keep one."
                    )
            if lists.keys() & {"train", "val"}:
                return lists
            if unknown := lists.keys() - {"test", "trainval"}:
                raise UserError(
                    f"{lists[min(unknown)]} names no split. Call the lists train.txt and val.txt."
                )
            if lists:
                return lists
        return {}

    def _read_list(self, path: Path | None, split: str) -> list[str] | None:
        if path is None:
            return None
        ids, files = read_ids(path), self._files[split]
        if absent := next((i for i in ids if i not in files.names["velodyne"]), None):
            raise UserError(
                f"{path} lists {absent!r}, but there is no "
                f"{files.folders['velodyne'] / absent}.bin. "
                "Write each id as in its file's name, one on a line."
            )
        return ids


def resolve_data(data: Path) -> Path:
    """An absolute path. A link named `training` is kept, because its ImageSets lie beside it."""
    return data.parent.resolve() / data.name if _is_split(data) else data.resolve()


def find_fleet(data: Path) -> dict[str, Layout]:
    """Each vehicle in a folder, at any depth, by name. Folders named for splits are no vehicles."""
    if not (data := resolve_data(data)).is_dir():
        raise UserError(f"data={data} is not a folder. Make one with `v2x-fl collect out=DIR`.")
    if any((data / STAGING).glob("*")):
        raise UserError(
            f"`v2x-fl convert` was cut short in {data}. Empty that folder and convert again."
        )
    vehicles: dict[tuple[str, ...], dict[str, Path]] = defaultdict(dict)
    for path in _frames_dirs(data):
        parts = path.relative_to(data).parts
        splits = [split for part in parts if (split := _SPLIT_NAMES.get(part.lower()))]
        key = tuple(part for part in parts if part.lower() not in _SPLIT_NAMES)
        # In val/CAR/training, the outer name is the split.
        if (twin := vehicles[key].setdefault([*splits, "train"][0], path)) != path:
            raise UserError(f"{twin} and {path} hold the same split of one vehicle. Keep one.")
    if not vehicles:
        raise UserError(
            f"data={data} holds no KITTI folder. Expected training/velodyne, training/label_2 and "
            "training/calib in it, or in a folder for each vehicle inside it. For PCD, PLY or "
            "other layouts, see `v2x-fl convert`."
        )
    # A KITTI root may hold other things, such as runs with data of their own.
    trained = [key for key, folders in vehicles.items() if set(folders) != {"test"}]
    kept = [()] if () in trained else trained or list(vehicles)
    fleet = {
        name: Layout(name, _root(vehicles[key]), vehicles[key])
        for key, name in zip(kept, _names(kept, _root(vehicles[kept[0]]), data), strict=True)
    }
    next(iter(fleet.values())).notes += [
        f"{_root(folders)} is left out. Name it as data=DIR, or move it beside the vehicles."
        for key, folders in vehicles.items()
        if key not in kept
    ]
    return fleet


def _frames_dirs(data: Path) -> Iterator[Path]:
    waiting, seen = [data], dict[Path, Path]()
    while waiting:
        folder = waiting.pop()
        inside = {name: p for name, p in entries_of(folder).items() if not name.startswith(".")}
        is_frames = bool(_MARKS & inside.keys())
        if (twin := seen.setdefault(folder.resolve(), folder)) != folder:
            if is_frames:
                raise UserError(f"{twin} and {folder} are the same frames. Remove one link.")
            if twin in folder.parents:
                continue
        if len(seen) > _MOST_FOLDERS or len(folder.parts) - len(data.parts) > _MOST_DEPTH:
            raise UserError(
                f"data={data} holds over {_MOST_FOLDERS:,} folders, or some over {_MOST_DEPTH} "
                "deep. Name the folder that holds the vehicles."
            )
        if is_frames:
            yield folder
        for name, path in sorted(inside.items(), key=lambda item: item[1], reverse=True):
            if is_frames and name not in _SPLIT_NAMES:
                continue
            if path.suffix.lower() not in _NO_FOLDERS:
                require_target(path)
            waiting += [path] * path.is_dir()


def _names(keys: Sequence[tuple[str, ...]], first_root: Path, data: Path) -> list[str]:
    """Each folder's own, with as many of its parents' as it takes to tell them apart."""
    if keys == [()]:
        return [first_root.name]
    for depth in range(1, _MOST_DEPTH + 1):
        if len(set(names := ["_".join(key[-depth:]) for key in keys])) == len(keys):
            return names
    raise UserError(f"Two vehicles in {data} would have the same name. Rename a folder.")


def _root(folders: dict[str, Path]) -> Path:
    path = folders.get("train") or next(iter(folders.values()))
    is_part = path.name.lower() == "training" or (_is_split(path) and len(folders) > 1)
    return path.parent if is_part else path


def _is_split(path: Path) -> bool:
    return path.name.lower() in _SPLIT_NAMES
