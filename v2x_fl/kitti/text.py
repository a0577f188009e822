"""Lines and numbers of KITTI's text files."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from v2x_fl.errors import UserError
from v2x_fl.files import read_text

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
    """The frames that have a file in a folder, in numeric order. Hidden files are not frames."""
    paths = (path for path in folder.glob(f"*{suffix}") if not path.name.startswith("."))
    if len(ids := [path.stem for path in islice(paths, MOST_FRAMES + 1)]) > MOST_FRAMES:
        raise UserError(f"{folder} has over {MOST_FRAMES:,} frames, the limit. Split it.")
    return sorted(ids, key=lambda frame_id: (len(bare := frame_id.lstrip("0")), bare, frame_id))
