"""Lines and numbers of KITTI's text files, and the frames that a folder has files for."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from v2x_fl.common.files import read_text
from v2x_fl.errors import UserError

MOST_FRAMES = 1_000_000
_DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def numbered_lines(path: Path, most_bytes: int = 4 << 20) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, after its place for use in messages."""
    if path.stat().st_size > most_bytes:
        raise UserError(f"{path} is over {most_bytes >> 20} MB, the limit. Is it the right file?")
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if line.strip():
            yield f"{path}, line {number}", line.strip()


def parse_numbers(fields: Sequence[str], place: str) -> list[float]:
    with suppress(ValueError):
        if math.isfinite(sum(numbers := list(map(float, fields)))):
            return numbers
    culprit = next((field for field in fields if not _DECIMAL.fullmatch(field)), "a value")
    raise UserError(
        f"{place}: {culprit} is not a finite number. "
        "Write numbers such as -1.5, with a decimal point and spaces between them."
    )


def read_ids(path: Path) -> list[str]:
    """A list of frames, such as ImageSets/val.txt."""
    ids: dict[str, None] = {}
    for place, frame_id in numbered_lines(path, 64 * MOST_FRAMES):
        if frame_id in ids:
            raise UserError(f"{place}: frame {frame_id} is listed twice. Remove one.")
        if "/" in frame_id or "\\" in frame_id:
            raise UserError(f"{place}: {frame_id!r} is a path. List ids alone, such as 000001.")
        ids[frame_id] = None
    return list(ids)


def ids_in(folder: Path, suffix: str) -> list[str]:
    """The frames that have a file with this suffix in a folder, in numeric order."""
    return list(files_in(folder, (suffix,)))


def files_in(folder: Path, suffixes: Sequence[str], strict: bool = True) -> dict[str, str]:
    """File names by frame id, in numeric order. Suffixes match in any case.

    Hidden files are not frames, and a missing folder has none. A broken link or a second file for
    one id is refused if `strict`, and otherwise passed over.
    """
    names: dict[str, str] = {}
    if strict:
        require_target(folder)
    if not folder.is_dir():
        return names
    with os.scandir(folder) as entries:
        for entry in entries:
            stem, dot, ending = entry.name.rpartition(".")
            if entry.name.startswith(".") or dot + ending.lower() not in suffixes:
                continue
            if strict and entry.is_symlink():
                require_target(Path(entry))
            if entry.is_file() and names.setdefault(stem, entry.name) != entry.name and strict:
                raise UserError(f"{folder} has {names[stem]} and {entry.name}. Keep one.")
            if len(names) > MOST_FRAMES:
                raise UserError(f"{folder} has over {MOST_FRAMES:,} frames, the limit. Split it.")
    return {frame_id: names[frame_id] for frame_id in sorted(names, key=numeric_order)}


def numeric_order(frame_id: str) -> tuple[int, str, str]:
    """A key for sorting. An id may be a time in seconds, with any number of decimals."""
    whole = frame_id.partition(".")[0]
    bare = (whole if whole.isdigit() else frame_id).lstrip("0")
    return len(bare), bare, frame_id


def in_drive_order(ids: Sequence[str]) -> list[str]:
    """Numbers give it, however they were listed. Other ids are taken to be listed in it."""
    are_numbers = all(re.fullmatch(r"\d+(\.\d+)?", frame_id) for frame_id in ids)
    return sorted(ids, key=numeric_order) if are_numbers else list(ids)


def entries_of(folder: Path) -> dict[str, Path]:
    """What a folder holds, by its name in lower case."""
    entries: dict[str, Path] = {}
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if (twin := entries.setdefault(path.name.lower(), path)) != path and path.is_dir():
            raise UserError(f"{twin} and {path} differ only in case. Rename one.")
    return entries


def require_target(path: Path) -> None:
    if path.is_symlink() and not path.exists():
        raise UserError(
            f"{path} is a link to {path.readlink()}, which is missing. Mend or remove it."
        )
