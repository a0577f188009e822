"""Reading and writing the project's own files."""

import csv
import hashlib
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from v2x_fl.errors import DamagedError, UserError

# Of datasets and models, and of runs and their checkpoints. Raising one needs a tested migration.
FORMAT_VERSION = 1
RUN_FORMAT_VERSION = 2
RUN_FILE = "run.json"  # marks a run's folder
EVALUATION_FILE = "evaluation.json"  # marks a folder of scores
SCORE_FILES = ("detections", "ap.csv", "ap_by_distance.csv", "precision.csv", "reasons.txt")
_GUARD = re.compile(r"^'(?=[=+\-@\t\r])")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


@contextmanager
def replacing_file(path: Path) -> Iterator[BinaryIO]:
    """Replace a file in one step, so that a killed process never leaves half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
    except OSError as error:
        partial.unlink(missing_ok=True)  # a full disk gets its room back
        raise OSError(error.errno, error.strerror, str(path)) from None
    partial.replace(path)


def write_whole(path: Path, content: str | bytes) -> None:
    with replacing_file(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def read_run(folder: Path) -> dict[str, Any]:
    if not (folder / RUN_FILE).exists():
        raise UserError(f"run={folder} has no {RUN_FILE}. Give the out=DIR of `train` or `run`.")
    return read_record(folder / RUN_FILE, RUN_FORMAT_VERSION)


def require_empty(folder: Path, but: str = "") -> None:
    """Never write among someone's files."""
    if any(path.name != but and not path.name.startswith(".") for path in folder.glob("*")):
        raise UserError(f"{folder} holds other files. Choose a new or empty folder with out=DIR.")


@contextmanager
def claimed(folder: Path, names: Sequence[str], command: str) -> Iterator[None]:
    """A command's files replace its own earlier ones, once it succeeds, and nobody else's."""
    marker, paths = folder / f".v2x-fl-{command}", [folder / name for name in names]
    earlier = {path: path.stat() for path in paths if path.exists()}
    if earlier and not marker.exists():
        raise UserError(f"{next(iter(earlier))} exists. Choose another folder with out=DIR.")
    try:
        yield
    finally:
        if any(path.exists() for path in paths):
            write_whole(marker, "")
    for path, before in earlier.items():
        if os.path.samestat(path.stat(), before):  # one that was written again is a new file
            path.unlink()


def digest(settings: object) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]


def file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def dump_record(record: Mapping[str, Any], version: int = FORMAT_VERSION) -> str:
    """JSON that carries the format version."""
    return json.dumps({"format_version": version, **record}, indent=1) + "\n"


def parse_record(text: str, source: Path, newest: int = FORMAT_VERSION) -> dict[str, Any]:
    try:
        record = json.loads(text)
        newer = record.pop("format_version") > newest
    except (ValueError, KeyError, TypeError, AttributeError):
        raise DamagedError(f"{source} is damaged, or was not written by v2x-fl.") from None
    if newer:
        raise UserError(f"{source} was written by a newer v2x-fl. Upgrade to open it.")
    return record


def read_record(path: Path, newest: int = FORMAT_VERSION) -> dict[str, Any]:
    return parse_record(read_text(path), path, newest)


def read_csv(path: Path) -> list[dict[str, str]]:
    """Of our own, with names as they were before `_inert`."""
    rows = csv.DictReader(io.StringIO(read_text(path)), restkey="", restval="")
    return [{key: _GUARD.sub("", cell) for key, cell in row.items() if key} for row in rows]


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writerow({column: _inert(column) for column in columns})
    writer.writerows({key: _inert(cell) for key, cell in row.items()} for row in rows)
    write_whole(path, text.getvalue())


def _inert(cell: Any) -> Any:
    """Keep a spreadsheet from running a folder's name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
