"""Find files and folders whatever their case. A link that leads nowhere is an error."""

from collections.abc import Iterable
from pathlib import Path

from v2x_fl.errors import UserError
from v2x_fl.kitti.text import MOST_FRAMES, numeric_order


def entries(folder: Path | None) -> list[Path]:
    """In numeric order, without hidden ones. No folder has none."""
    if folder is None or not folder.is_dir():
        return []
    paths = (path for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(paths, key=lambda path: (numeric_order(path.stem), path.name))


def child(folder: Path | None, *names: str) -> Path | None:
    """The entry that has the first of these lower-case names."""
    found = {path.name.lower(): path for path in entries(folder)}
    return next((_reachable(found[name]) for name in names if name in found), None)


def subfolders(folder: Path | None) -> list[Path]:
    return [path for path in entries(folder) if _reachable(path).is_dir()]


def files_by_stem(folder: Path | None, suffixes: Iterable[str]) -> dict[str, Path]:
    """Where a stem has several files, the one whose suffix comes first."""
    ranks, found = {suffix: rank for rank, suffix in enumerate(suffixes)}, dict[str, Path]()
    for path in entries(folder):
        if path.suffix.lower() in ranks and not _reachable(path).is_dir():
            rivals = (found.get(path.stem, path), path)
            found[path.stem] = min(rivals, key=lambda rival: ranks[rival.suffix.lower()])
    if len(found) > MOST_FRAMES:
        raise UserError(f"{folder} has over {MOST_FRAMES:,} frames, the limit. Split it.")
    return found


def _reachable(path: Path) -> Path:
    if not path.exists():
        raise UserError(
            f"{path} is a link to {path.readlink()}, which is missing. Mend or remove the link."
        )
    return path
