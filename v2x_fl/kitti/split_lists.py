"""Find the files that list a dataset's train, val and test frames."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from v2x_fl.errors import UserError
from v2x_fl.kitti.text import entries_of, require_target

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_FOLDERS = ("imagesets", "imageset", "image_sets", "splits", "split")
_SUFFIXES = (".txt", ".lst", ".list", ".csv", "")


def find_lists(bases: Sequence[Path]) -> dict[str, Path]:
    """The list of each split, from the first of these folders that has one for train or val.

    A file that seems to be such a list under another name is refused, since passing it over would
    put val frames into train.
    """
    lists: dict[str, Path] = {}
    for base in dict.fromkeys(bases):
        own, others = dict[str, Path](), list[Path]()
        for path in _candidates(base):
            if (split := SPLIT_NAMES.get(path.stem.lower())) is None:
                others.append(path)
            elif own.setdefault(split, path).read_bytes() != path.read_bytes():
                raise UserError(f"{own[split]} and {path} both list {split} frames. Keep one.")
        lacking = {"train", "val"} - own.keys()
        for path in others:
            is_unnamed = len(lacking) == 2 and path.parent != base and path.suffix == ".txt"
            if splits_named(path.stem) & lacking or (is_unnamed and path.stem != "trainval"):
                raise UserError(
                    f"{path} seems to list a split. Call the lists train.txt and val.txt."
                )
        lists = own | lists
        if len(lacking) < 2:
            break
    return lists


def unlisted(known: Sequence[str], lists: Mapping[str, Sequence[str]]) -> list[str]:
    """The ids for a split that has no list. Those of test serve as val where none else is left."""
    listed, test = {*lists.get("train", ()), *lists.get("val", ())}, set(lists.get("test", ()))
    rest = [i for i in known if i not in listed]
    if test.issuperset(known):  # KITTI's own test.txt numbers other frames, with the same ids
        return rest
    kept = [i for i in rest if i not in test]
    return rest if "train" in lists and not kept else kept


def cut_last_fifth[Item](items: Sequence[Item]) -> tuple[list[Item], list[Item]]:
    """Train and val. Val is rounded down, but has at least one."""
    cut = max(len(items) - max(len(items) // 5, 1), 0)
    return list(items[:cut]), list(items[cut:])


def splits_named(name: str) -> set[str]:
    """Those among a name's words, as in mini_train."""
    return {SPLIT_NAMES[word] for word in words_of(name) if word in SPLIT_NAMES}


def words_of(name: str) -> list[str]:
    """In lower case."""
    return re.split(r"[-_. ]+", name.lower())


def _candidates(base: Path) -> Iterator[Path]:
    inside = entries_of(base)
    folders = [inside[name] for name in _FOLDERS if name in inside]
    folders += [main for folder in folders if (main := entries_of(folder).get("main"))]
    for folder in (*folders, base):
        require_target(folder)
        for name, path in entries_of(folder).items():
            is_list = path.suffix.lower() in _SUFFIXES and not name.startswith(".")
            # Beside the frames lie other texts too, such as a train_log.txt.
            is_named = folder != base or Path(name).stem in SPLIT_NAMES
            if is_list and is_named and not path.is_dir():
                require_target(path)
                yield path
