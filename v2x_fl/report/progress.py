"""Progress with the time left: a bar on a terminal, and a line now and then in a log."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

log = logging.getLogger(__name__)

_LINE_EVERY_S = 20.0


@contextmanager
def progress(stage: str, unit: str) -> Iterator[Callable[..., None]]:
    """Yields a function of the work done, the total and, if wanted, a note."""
    console = Console(stderr=True)
    text = TextColumn("{task.description}", markup=False)
    start_s = logged_s = time.monotonic()
    first: tuple[float, int] | None = None  # the pace is taken from here, after any compiling

    def report(done: int, total: int, note: str = "") -> None:
        nonlocal first, logged_s
        now_s = time.monotonic()
        first = first or (now_s, done)
        line = f"{stage}: {done}/{total} {unit}{note}"
        if done > first[1]:
            line += f", {_clock((now_s - first[0]) / (done - first[1]) * (total - done))} left"
        bar.update(task, completed=done, total=total, description=line)
        if bar.disable and (now_s - logged_s > _LINE_EVERY_S or done == first[1] + 1):
            log.info("%s", line)
            logged_s = now_s

    with Progress(
        BarColumn(20), text, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(stage, total=None)
        yield report
    log.info("%s: done in %s", stage, _clock(time.monotonic() - start_s))


def _clock(duration_s: float) -> str:
    return str(timedelta(seconds=round(duration_s)))
