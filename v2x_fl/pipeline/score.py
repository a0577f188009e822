"""Score a folder of detection files against a folder of labels, by KITTI's rules."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from pydantic import StrictBool

from v2x_fl.common.files import EVALUATION_FILE, RUN_FILE, SCORE_TABLES, claimed
from v2x_fl.errors import UserError
from v2x_fl.evaluation.folders import score_folders
from v2x_fl.evaluation.scores import write_scores
from v2x_fl.kitti.conventions import DatasetOptions
from v2x_fl.kitti.diagnosis import check_folder
from v2x_fl.kitti.folder import KittiFolder, log_conventions, open_fleet
from v2x_fl.kitti.region import Region
from v2x_fl.kitti.text import entries_of
from v2x_fl.pipeline.config.options import DataFolder, Folder, Options
from v2x_fl.pipeline.progress import Progress
from v2x_fl.runs.results import Evaluation

log = logging.getLogger(__name__)


class ScoreOptions(Options):
    """The options of `score`."""

    command: ClassVar[str] = "score"

    labels: Folder
    detections: Folder
    ids: Path | None
    check_data: StrictBool
    data: DataFolder | None
    dataset: DatasetOptions
    region: Region


@dataclass(frozen=True)
class _Scored(Evaluation):
    """Its reasons are in no file, which might be taken for a frame where `out` holds labels."""

    _reasons: tuple[str, ...]

    @property
    def reasons(self) -> list[str]:
        return list(self._reasons)


def score(options: ScoreOptions, progress: Progress) -> Evaluation:
    """Write ap.csv. With the frames' scans, also difficulty `all` and its tables."""
    out = options.out_folder()
    if any((out / name).exists() for name in (RUN_FILE, EVALUATION_FILE)):
        raise UserError(f"out={out} is for the ap.csv of a run's models. Choose another.")
    with claimed(out, SCORE_TABLES, "score"):
        given = options.labels, options.detections, options.ids, options.check_data
        write_scores(out, [scores := score_folders(*given, _scans(options))])
    return _Scored(out, tuple(scores.reasons))


def _scans(options: ScoreOptions) -> tuple[KittiFolder, Region] | None:
    """Those of `data`, or else those beside the labels, if they can be read."""
    data = options.data or options.labels.parent
    if not (options.data or "velodyne" in entries_of(data)):
        if asked := next(
            (k for k in options.request.keys if k.startswith(("region", "dataset"))), None
        ):
            raise UserError(f"{asked} would do nothing without the frames' scans. Give data=DIR.")
        return None
    try:
        log_conventions(fleet := open_fleet(data, options.dataset))
        if len(fleet) > 1:
            raise UserError(f"data={data} holds {len(fleet)} vehicles. Name one of them.")
    except UserError as error:
        if options.data:
            raise
        log.warning("Difficulty `all` is left out, because the scans cannot be read: %s", error)
        return None
    region = options.region.all_round() if fleet[0].is_labelled_behind else options.region
    if options.check_data:
        check_folder(fleet[0], region)
    log.info("Difficulty `all` is for x %s m and y %s m.", list(region.x_m), list(region.y_m))
    return fleet[0], region
