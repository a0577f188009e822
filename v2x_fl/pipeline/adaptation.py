"""A run that began from `init`: its models before and after, on the new data and on the old."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from v2x_fl.common.files import ADAPTATION_FILE, read_csv, write_csv
from v2x_fl.detector.interface import Detector
from v2x_fl.detector.storage import load_initial, model_files, models_digest
from v2x_fl.errors import UserError
from v2x_fl.evaluation.scores import Scores
from v2x_fl.kitti.folder import KittiFolder, fleet_fingerprint
from v2x_fl.kitti.region import Region
from v2x_fl.runs.folder import Run, run_of_model

log = logging.getLogger(__name__)

Load = Callable[[str], Detector]
# Each vehicle's scores on the val frames of these folders, for the models of that run.
Score = Callable[[Load, Run | None, Sequence[KittiFolder], Region], Sequence[Scores]]


def write_adaptation(
    out: Path,
    run: Run,
    fleet: Sequence[KittiFolder],
    after: Load,
    own: Sequence[Scores],
    score: Score,
) -> None:
    """Write adaptation.csv, as far as the first models and their data are still there.

    Args:
        own: the scores of the models `after` on `fleet`.
    """
    record = run.record
    init, config = Path(record.settings["init"]), after(record.vehicles[0]).config
    try:
        if models_digest(init, record.vehicles) != record.init:
            raise UserError(f"{init} has changed.")
    except (UserError, OSError) as error:
        log.warning("The models from before are not scored: %s", error)
        return
    files = model_files(init, record.vehicles)

    def before(vehicle: str) -> Detector:
        return load_initial(files[vehicle], config)

    old = run_of_model(init)
    scores = {("new", "before"): score(before, old, fleet, record.region), ("new", "after"): own}
    if old and old.record.fingerprint != record.fingerprint:
        try:
            if fleet_fingerprint(folders := old.dataset().folders) != old.record.fingerprint:
                raise UserError(f"The data of {old.path} has changed.")
            config.require_seeing(old.record.region)
            for name, load, learner in (("before", before, old), ("after", after, run)):
                scores["old", name] = score(load, learner, folders, old.record.region)
        except UserError as error:
            log.warning("The old data is not scored: %s", error)
    if rows := [
        {"data": key[0], "model": key[1]} | row for key in scores for row in _rows(scores[key])
    ]:
        write_csv(out / ADAPTATION_FILE, list(rows[0]), rows)


def is_adaptation_whole(folder: Path, run: Run) -> bool:
    """Whether the folder's adaptation.csv has every score that can be had now."""
    if not (path := folder / ADAPTATION_FILE).exists():
        return False
    if any(row["data"] == "old" for row in read_csv(path)):
        return True
    old = run_of_model(Path(run.record.settings["init"]))
    return not old or old.record.fingerprint == run.record.fingerprint


def _rows(scores: Sequence[Scores]) -> Iterator[dict[str, object]]:
    """The headline's row, at each IoU."""
    for row in (row for own in scores for row in own.rows):
        if replace(row, iou=0.5).is_headline:
            yield {"vehicle": row.vehicle, "iou": row.iou, "ap": row.ap_percent}
