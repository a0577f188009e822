"""A dataset while it is imported, with an account of all that does not arrive as it was."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from .classes import ClassMap
from .clouds import CloudReader
from .listing import entries

log = logging.getLogger(__name__)

_MOST_NAMED = 6


class Source:
    def __init__(self, root: Path, classes: Mapping[str, str]) -> None:
        self.root, self.classes, self.clouds = root, ClassMap(classes), CloudReader()
        self._used: set[Path] = set()

    def use(self, path: Path) -> Path:
        """Marks a file as read. `report` names all the others."""
        self._used.add(path)
        return path

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def report(self) -> None:
        self.clouds.report()
        self.classes.report()
        visited = {
            folder for used in {p.parent for p in self._used} for folder in (used, *used.parents)
        }
        # One line for each kind: numbered folders, such as sequences, count as one place.
        kinds = defaultdict[tuple[str, str], list[str]](list)
        for path in self._unread(self.root, visited):
            place = "" if path.parent.name.isdecimal() else path.parent.name
            kind = ("", "/") if path.is_dir() else (place, path.suffix.lower())
            kinds[kind].append(self.name(path) + "/" * path.is_dir())
        for names in kinds.values():
            log.info("Not read: %s.", some_of(names))

    def _unread(self, folder: Path, visited: set[Path]) -> Iterator[Path]:
        for path in entries(folder):
            if path in visited:
                yield from self._unread(path, visited)
            elif path not in self._used:
                yield path


def some_of(names: Sequence[str]) -> str:
    """The first few, and how many more."""
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
