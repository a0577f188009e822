"""Score a folder of detection files against a folder of labels, by KITTI's rules."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from pydantic import StrictBool

from v2x_fl.common.files import EVALUATION_FILE, RUN_FILE, claimed
from v2x_fl.errors import UserError
from v2x_fl.evaluation.ap import write_ap
from v2x_fl.evaluation.folders import score_folders
from v2x_fl.pipeline.config.options import Folder, Options
from v2x_fl.pipeline.progress import Progress
from v2x_fl.runs.results import Evaluation


class ScoreOptions(Options):
    """The options of `score`."""

    command: ClassVar[str] = "score"

    labels: Folder
    detections: Folder
    ids: Path | None
    check_data: StrictBool


@dataclass(frozen=True)
class _Scored(Evaluation):
    """Its reasons are in no file, which might be taken for a frame where `out` holds labels."""

    _reasons: tuple[str, ...]

    @property
    def reasons(self) -> list[str]:
        return list(self._reasons)


def score(options: ScoreOptions, progress: Progress) -> Evaluation:
    """Write ap.csv."""
    out = options.out_folder()
    if any((out / name).exists() for name in (RUN_FILE, EVALUATION_FILE)):
        raise UserError(f"out={out} is for the ap.csv of a run's models. Choose another.")
    with claimed(out, ["ap.csv"], "score"):
        rows, reasons = score_folders(
            options.labels, options.detections, options.ids, options.check_data
        )
        write_ap(out, rows)
    return _Scored(out, tuple(reasons))
