"""Where an evaluation is written, so that it replaces no other result."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from v2x_fl.common.files import (
    EVALUATION_FILE,
    RUN_FILE,
    SCORE_FILES,
    digest,
    dump_record,
    read_record,
    write_whole,
)
from v2x_fl.common.locking import locked
from v2x_fl.common.settings import require_same
from v2x_fl.errors import UserError
from v2x_fl.runs.migrations import upgrade_scoring


def choose_folder(out: Path | None, run: Path, scoring: dict[str, Any], is_own: bool) -> Path:
    """The run's folder takes the first scoring of its own val frames. Any other goes beside it."""
    if out is None:
        marker = run / EVALUATION_FILE
        fits = is_own and (not marker.exists() or _stored(marker, scoring) == scoring)
        out = run if fits else run / "evaluations" / digest(scoring)
    if (out / RUN_FILE).exists() and not (is_own and out == run):
        raise UserError(
            f"out={out} is a run, and its ap.csv is for its own val frames. Choose another."
        )
    if (out / EVALUATION_FILE).exists():
        require_same(_stored(out / EVALUATION_FILE, scoring), scoring, out)
    elif taken := next((name for name in SCORE_FILES if (out / name).exists()), None):
        raise UserError(f"{out / taken} exists. Choose another folder with out=DIR.")
    return out


def _stored(marker: Path, scoring: dict[str, Any]) -> dict[str, Any]:
    """Without what only describes it. A fusion's scores are never taken for one vehicle's."""
    stored = upgrade_scoring(read_record(marker), scoring)
    return {key: stored.get(key) for key in (*scoring, *stored.keys() & {"fusion"})}


@contextmanager
def replacing(out: Path, scoring: dict[str, Any]) -> Iterator[Path]:
    """A folder to write in. Earlier results stay until the new ones are whole."""
    with locked(out), tempfile.TemporaryDirectory(prefix=".partial-", dir=out) as staging:
        for left_by_a_kill in set(out.glob(".partial-*")) - {Path(staging)}:
            shutil.rmtree(left_by_a_kill)
        yield Path(staging)
        write_whole(out / EVALUATION_FILE, dump_record(scoring))
        shutil.rmtree(out / "detections", ignore_errors=True)
        for name in set(SCORE_FILES[1:]) - {path.name for path in Path(staging).iterdir()}:
            (out / name).unlink(missing_ok=True)
        for path in Path(staging).iterdir():
            path.replace(out / path.name)
