"""The rows of rounds.csv, for TensorBoard."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from v2x_fl.common.extras import require

Rows = Sequence[Mapping[str, Any]]


@contextmanager
def tensorboard_log(run: Path, rounds_done: int, wanted: bool) -> Iterator[Callable[[Rows], None]]:
    """Yields a function of one round's rows. A round played again replaces the old one."""
    writers: list[Any] = []
    module = require("torch.utils.tensorboard", "tensorboard") if wanted else None

    def add(rows: Rows) -> None:
        if module is None:
            return
        if not writers:  # only now, when the run's folder is known to be its own
            writers.append(module.SummaryWriter(run / "tensorboard", purge_step=rounds_done + 1))
        for row in rows:
            for key, value in row.items():
                if key != "round" and isinstance(value, int | float):
                    writers[0].add_scalar(f"{key}/{row['vehicle']}", value, row["round"])

    try:
        yield add
    finally:
        for writer in writers:
            writer.close()
