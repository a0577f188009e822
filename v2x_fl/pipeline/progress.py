"""How a long stage says how far it has come."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta

log = logging.getLogger(__name__)

_LINE_EVERY_S = 20.0

# Takes the work done, the total and, if wanted, a note.
Report = Callable[..., None]
# Takes a stage's name and its unit of work.
Progress = Callable[[str, str], AbstractContextManager[Report]]


@contextmanager
def logged_progress(
    stage: str, unit: str, show: Callable[[int, int, str], None] | None = None
) -> Iterator[Report]:
    """Log a line with the time left now and then, or hand every such line to `show`."""
    start_s = logged_s = time.monotonic()
    first: tuple[float, int] | None = None  # the pace is taken from here, after any compiling

    def report(done: int, total: int, note: str = "") -> None:
        nonlocal first, logged_s
        now_s = time.monotonic()
        first = first or (now_s, done)
        line = f"{stage}: {done}/{total} {unit}{note}"
        if done > first[1]:
            line += f", {_clock((now_s - first[0]) / (done - first[1]) * (total - done))} left"
        if show:
            show(done, total, line)
        elif now_s - logged_s > _LINE_EVERY_S or done == first[1] + 1:
            log.info("%s", line)
            logged_s = now_s

    yield report
    log.info("%s: done in %s", stage, _clock(time.monotonic() - start_s))


def _clock(duration_s: float) -> str:
    return str(timedelta(seconds=round(duration_s)))
