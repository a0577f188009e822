"""A source's class names, and what each becomes."""

import logging
from collections import Counter
from collections.abc import Mapping

from v2x_fl.errors import UserError
from v2x_fl.kitti.labels import CLASSES, DONT_CARE

log = logging.getLogger(__name__)

_KITTI_NAMES = {name.lower(): name for name in (*CLASSES, DONT_CARE)}


class ClassMap:
    """Renames as the user says, else as the layout's own makers do. Case does not matter."""

    def __init__(self, chosen: Mapping[str, str]) -> None:
        for old, new in chosen.items():
            if _KITTI_NAMES.get(new.lower()) not in CLASSES and new.lower() != old.lower():
                raise UserError(
                    f"classes: {old} cannot become {new}. Choose from {', '.join(CLASSES)}, "
                    f"or keep it with {old}:{old}."
                )
        self._chosen = {old.lower(): new for old, new in chosen.items()}
        self._counts: Counter[tuple[str, str]] = Counter()  # objects by old and new name

    def rename(self, name: str, defaults: Mapping[str, str]) -> str:
        """`defaults` are the layout's, by lower-case name."""
        new = self._chosen.get(name.lower()) or defaults.get(name.lower(), name)
        new = _KITTI_NAMES.get(new.lower(), new)
        self._counts[name, new] += 1
        return new

    def report(self) -> None:
        for (old, new), count in self._counts.most_common():
            if new.lower() not in _KITTI_NAMES:
                log.warning(
                    "Class %s (%d) is not KITTI's. It is kept, but neither learned nor scored. "
                    "To rename it, give 'classes={%s:Car}' or another of KITTI's classes.",
                    *(old, count, old),
                )
            elif old.lower() != new.lower():
                hint = (
                    "" if old.lower() in self._chosen else f" 'classes={{{old}:…}}' changes that."
                )
                log.info("Class %s (%d) becomes %s.%s", old, count, new, hint)
        if idle := sorted(self._chosen.keys() - {old.lower() for old, _ in self._counts}):
            log.warning("classes names %s, which no label has.", ", ".join(idle))
