"""Find each vehicle's scans in a source, and read them by the layout that they lie in."""

from dataclasses import dataclass, replace
from pathlib import Path

from v2x_fl.errors import UserError
from v2x_fl.kitti.discovery import by_vehicle, require_trained

from .frames import SCAN_SUFFIXES, Dataset
from .listing import child, files_by_stem, subfolders
from .single_frames import read_single_frames
from .source import Source
from .tracking import read_tracking

SPLIT_FOLDERS = {"train": ("train", "training"), "val": ("val", "validate", "validation", "valid")}
_MOST_DEPTH = 4
_SCAN_FOLDERS = ("velodyne", "points", "lidar", "pcd")


@dataclass(frozen=True)
class Part:
    """A folder of frames: all of a vehicle's, or one split of them."""

    root: Path  # may hold ImageSets
    folder: Path  # holds the folders of labels and calibrations
    scans_folder: Path
    scans: dict[str, Path]  # by name
    sequences: dict[str, dict[str, Path]]  # the scans of each folder in `scans_folder`
    split: str | None

    @property
    def is_kitti(self) -> bool:
        """Whether KITTI's reader takes it as it is."""
        is_raw = all(path.suffix.lower() == ".bin" for path in self.scans.values())
        is_named = self.scans_folder.name.lower() == "velodyne" and child(self.folder, "calib")
        return bool(self.scans and is_raw and is_named and not subfolders(self.scans_folder))


def find_vehicles(data: Path) -> dict[Path, list[Part]]:
    """The folder itself, or those under it. Loose scans count only where nothing else is found."""
    for loose in (False, True):
        if found := _vehicles_under(data, loose, 1 if loose else _MOST_DEPTH):
            found = _with_splits(found, data)
            if len({root.name for root in found}) < len(found):
                raise UserError(f"Two vehicles in {data} have the same name. Rename a folder.")
            return found
    return {}


def _with_splits(found: dict[Path, list[Part]], data: Path) -> dict[Path, list[Part]]:
    """train/NAME and val/NAME are one vehicle's splits, and test/NAME is left out."""
    vehicles = [own for own in by_vehicle(list(found), data).values() if own.keys() != {"test"}]
    require_trained(vehicles)
    joined = {}
    for folders in vehicles:
        if {"train", "val"} <= folders.keys():
            splits = [(split, part) for split in SPLIT_FOLDERS for part in found[folders[split]]]
            joined[folders["train"]] = [replace(part, split=split) for split, part in splits]
        else:
            root = folders.get("train") or folders["val"]
            joined[root] = found[root]
    return joined or found


def _vehicles_under(folder: Path, loose: bool, depth: int) -> dict[Path, list[Part]]:
    if parts := _parts(folder, loose):
        return {folder: parts}
    inner = (_vehicles_under(own, loose, depth - 1) for own in subfolders(folder) if depth)
    return {root: parts for found in inner for root, parts in found.items()}


def read_vehicle(source: Source, parts: list[Part]) -> Dataset:
    datasets = {part.split or "": _read_part(source, part) for part in parts}
    if "" in datasets:
        return datasets[""]
    ids = [frame_id for dataset in datasets.values() for frame_id in dataset.frames]
    clash = len(set(ids)) < len(ids)  # each split may count from 0
    frames = {
        split: {f"{split}_{i}" if clash else i: frame for i, frame in dataset.frames.items()}
        for split, dataset in datasets.items()
    }
    return Dataset(
        frames["train"] | frames["val"], {split: list(frames[split]) for split in frames}
    )


def _read_part(source: Source, part: Part) -> Dataset:
    root = None if part.split else part.root
    if part.scans:
        return read_single_frames(source, root, part.folder, part.scans)
    return read_tracking(source, root, part.folder, part.sequences)


def _parts(root: Path, loose: bool) -> list[Part]:
    """Folders named as splits are one vehicle's. A lone one is taken as all of its frames."""
    folders = {split: child(root, *names) for split, names in SPLIT_FOLDERS.items()}
    parts = [part for s, path in folders.items() if path and (part := _part(path, loose, s))]
    if len(parts) == len(folders):
        return parts
    if whole := _part(root, loose, None):
        return [whole]
    return [replace(part, split=None) for part in parts]


def _part(root: Path, loose: bool, split: str | None) -> Part | None:
    """`testing` is taken only where it stands alone, so that it stays unseen."""
    if loose:
        scans = files_by_stem(root, SCAN_SUFFIXES)
        return Part(root, root, root, scans, {}, split) if scans else None
    for folder in (child(root, "training"), root, child(root, "testing")):
        for name in _SCAN_FOLDERS:
            if folder and (scans_folder := child(folder, name)):
                scans = files_by_stem(scans_folder, SCAN_SUFFIXES)
                inner = [] if scans else subfolders(scans_folder)
                sequences = {
                    path.name: own for path in inner if (own := files_by_stem(path, SCAN_SUFFIXES))
                }
                if scans or sequences:
                    top = root.parent if root.name.lower() == "training" else root
                    return Part(top, folder, scans_folder, scans, sequences, split)
    return None
