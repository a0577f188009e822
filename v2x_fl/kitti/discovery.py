"""Find the vehicles in a dataset's folder, at any depth."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from v2x_fl.errors import UserError
from v2x_fl.kitti.layout import (
    FRAME_FOLDERS,
    SCAN_SUFFIXES,
    STAGING,
    VEHICLE_FILE,
    Layout,
    is_split,
)
from v2x_fl.kitti.split_lists import SPLIT_NAMES, splits_named, words_of
from v2x_fl.kitti.text import entries_of, require_target

_MARKS = {"velodyne", "calib", "points", "label_2", "label_all"}  # of a folder of frames
_HARMLESS_LINKS = (".md", ".zip", ".pkl", ".log", ".pdf", ".png", ".jpg")  # no folder, if broken
_MOST_DEPTH, _MOST_FOLDERS = 8, 20_000
_DEPTH_IN_A_ROOT = 3

_Key = tuple[str, ...]  # a vehicle's path, less the folders that are named for splits


def resolve_data(data: Path) -> Path:
    """An absolute path. A link named `training` is kept, because its ImageSets lie beside it."""
    return data.parent.resolve() / data.name if is_split(data) else data.resolve()


def find_fleet(data: Path) -> dict[str, Layout]:
    """Each vehicle in a folder, by name. Folders that are named for splits are no vehicles."""
    if not (data := resolve_data(data)).is_dir():
        raise UserError(f"data={data} is not a folder. Make one with `v2x-fl collect out=DIR`.")
    if any((data / STAGING).glob("*")):
        raise UserError(f"`v2x-fl convert` or `label` was cut short in {data}. Run it again.")
    found = dict(_walk(data))
    if not (vehicles := by_vehicle([path for path in found if found[path]], data)):
        raise UserError(
            f"data={data} holds no KITTI folder. Expected training/velodyne, training/label_2 and "
            "training/calib in it, or in a folder for each vehicle inside it. For PCD, PLY or "
            "other layouts, see `v2x-fl convert`."
        )
    # A KITTI root may hold other things, such as runs with data of their own.
    trained = [key for key, folders in vehicles.items() if set(folders) != {"test"}]
    kept = [()] if () in trained else trained or list(vehicles)
    require_trained([vehicles[key] for key in kept])
    fleet = {
        name: Layout(name, _root(vehicles[key]), vehicles[key], data)
        for key, name in zip(kept, _names(kept, _root(vehicles[kept[0]]), data), strict=True)
    }
    notes = next(iter(fleet.values())).notes
    for folders in (folders for key, folders in vehicles.items() if key not in kept):
        notes.append(
            f"{_root(folders)} is left out. Name it as data=DIR, or move it beside the vehicles."
        )
    for path in (path for path in found if not found[path] and kept != [()]):
        if not any(layout.root in path.parents for layout in fleet.values()):
            notes.append(f"{path} is left out: its scans are in no velodyne folder.")
    return fleet


def require_trained(vehicles: Sequence[dict[str, Path]]) -> None:
    """Among several, a vehicle with only val frames would be trained on them."""
    for folders in vehicles if len(vehicles) > 1 else ():
        if "val" in folders and "train" not in folders:
            raise UserError(
                f"{folders['val']} holds val frames, but no train folder has its name. "
                "Give each vehicle both splits, or put all the frames of a split into one folder."
            )


def _walk(data: Path) -> Iterator[tuple[Path, bool]]:
    """Each folder of frames with True, and each other folder that holds scans with False."""
    waiting, seen = [data], dict[Path, Path]()
    # Inside a KITTI root there may be anything, so its search is shallow and refuses little.
    is_root = any(_MARKS & entries_of(path).keys() for path in (data, *_split_folders(data)))
    while waiting:
        folder = waiting.pop()
        depth = len(folder.parts) - len(data.parts)
        is_strict = not is_root or all(map(is_split, [folder, *folder.parents][:depth]))
        inside = {name: p for name, p in entries_of(folder).items() if not name.startswith(".")}
        is_frames = bool(_MARKS & inside.keys())
        if (twin := seen.setdefault(folder.resolve(), folder)) != folder:
            if is_frames and is_strict:
                raise UserError(f"{twin} and {folder} are the same frames. Remove one link.")
            if is_frames or twin in folder.parents:
                continue
        if len(seen) > _MOST_FOLDERS or depth > _MOST_DEPTH:
            raise UserError(
                f"data={data} holds over {_MOST_FOLDERS:,} folders, or some over {_MOST_DEPTH} "
                "deep. Name the folder that holds the vehicles."
            )
        if is_frames or any(name.endswith(SCAN_SUFFIXES) for name in inside):
            yield folder, is_frames
        if not is_strict and depth >= _DEPTH_IN_A_ROOT:
            continue
        for name, path in sorted(inside.items(), key=lambda item: item[1], reverse=True):
            if is_strict and not name.endswith(_HARMLESS_LINKS):
                require_target(path)
            if not (is_frames and name.startswith(FRAME_FOLDERS)) and path.is_dir():
                waiting.append(path)


def _split_folders(folder: Path) -> list[Path]:
    return [path for path in entries_of(folder).values() if is_split(path)]


def by_vehicle(frames_dirs: Sequence[Path], data: Path) -> dict[_Key, dict[str, Path]]:
    """Each vehicle's folders by split."""
    paths = {path: path.relative_to(data).parts for path in frames_dirs}
    # mini_train is a split only beside a mini_val or mini_test. Alone, it may be a vehicle's name.
    named: dict[str, set[str]] = defaultdict(set)
    for part in {part for parts in paths.values() for part in parts}:
        named[_without_split(part)] |= splits_named(part)
    vehicles: dict[_Key, dict[str, Path]] = defaultdict(dict)
    for path, parts in paths.items():
        key, splits = list[str](), list[str]()
        for part in parts:
            rest, own = _without_split(part), splits_named(part)
            is_split_name = len(own) == 1 and (not rest or named[rest] > {"train"})
            splits += own if is_split_name else ()
            key += filter(None, [rest if is_split_name else part])
        # In val/CAR/training, the outer name is the split.
        if (twin := vehicles[tuple(key)].setdefault([*splits, "train"][0], path)) != path:
            raise UserError(f"{twin} and {path} hold the same split of one vehicle. Keep one.")
    return vehicles


def _without_split(name: str) -> str:
    return "_".join(word for word in words_of(name) if word not in SPLIT_NAMES)


def _names(keys: Sequence[_Key], first_root: Path, data: Path) -> list[str]:
    """Each folder's own, with as many of its parents' as it takes to tell them apart."""
    if keys == [()]:
        return [first_root.name]
    for depth in range(1, _MOST_DEPTH + 1):
        if len(set(names := ["_".join(key[-depth:]) for key in keys])) == len(keys):
            return names
    raise UserError(f"Two vehicles in {data} would have the same name. Rename a folder.")


def _root(folders: dict[str, Path]) -> Path:
    path = folders.get("train") or next(iter(folders.values()))
    has_more = len(folders) > 1 or (path.parent / VEHICLE_FILE).exists()
    is_part = path.name.lower() == "training" or (is_split(path) and has_more)
    return path.parent if is_part else path
