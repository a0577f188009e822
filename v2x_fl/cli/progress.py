"""Progress as a bar on a terminal, and as a line now and then in a log."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from v2x_fl.pipeline.progress import Report, logged_progress


@contextmanager
def progress_bar(stage: str, unit: str) -> Iterator[Report]:
    """A `Progress` for the commands."""
    console, text = Console(stderr=True), TextColumn("{task.description}", markup=False)
    bar = Progress(
        BarColumn(20), text, console=console, transient=True, disable=not console.is_terminal
    )
    task = bar.add_task(stage, total=None)

    def show(done: int, total: int, line: str) -> None:
        bar.update(task, completed=done, total=total, description=line)

    with logged_progress(stage, unit, None if bar.disable else show) as report, bar:
        yield report
