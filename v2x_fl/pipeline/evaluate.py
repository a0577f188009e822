"""Score each vehicle's detector of a run."""

import itertools
import logging
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import yaml

from v2x_fl.common.files import ADAPTATION_FILE, read_text, write_whole
from v2x_fl.common.locking import locked
from v2x_fl.detector.interface import Detector
from v2x_fl.detector.storage import load_detector
from v2x_fl.errors import UserError
from v2x_fl.evaluation.ap import region_rows
from v2x_fl.evaluation.frames import Comparison
from v2x_fl.evaluation.scores import Scores, write_with_reasons
from v2x_fl.kitti.conventions import DatasetOptions
from v2x_fl.kitti.diagnosis import check_folder
from v2x_fl.kitti.folder import KittiFolder, fleet_conventions, fleet_fingerprint, log_conventions
from v2x_fl.kitti.region import Region
from v2x_fl.kitti.text import in_drive_order
from v2x_fl.pipeline.adaptation import is_adaptation_whole, write_adaptation
from v2x_fl.pipeline.evaluate_fusion import evaluate_fusion
from v2x_fl.pipeline.evaluate_options import EvaluateOptions
from v2x_fl.pipeline.progress import Progress
from v2x_fl.pipeline.report import refresh_run_page
from v2x_fl.runs.evaluations import choose_folder, replacing
from v2x_fl.runs.folder import CONFIG_FILE, Run
from v2x_fl.runs.plugins import plugin_sources
from v2x_fl.runs.results import Evaluation
from v2x_fl.tasks.detection.scoring import Evaluator

log = logging.getLogger(__name__)

_FRAMES_A_JOB = 32
_TRAINED_ON = "were trained on, so its AP is no test of new data"
_MODEL_LABELLED = "are model-labelled, so its AP is only agreement with another model"


def evaluate(options: EvaluateOptions, progress: Progress) -> Evaluation:
    """Write detections and AP. Only those of the run's own val frames go into its folder."""
    run, compute = Run(options.run), options.executor.choose(options.device, options.precision)
    if not (record := run.finished_record()).trains_detector:
        raise UserError(f"run={run.path} trained no detector. Its scores are in rounds.csv.")

    @lru_cache(1)  # each model's jobs come together
    def load(vehicle: str) -> Detector:
        return load_detector(run.model_file(vehicle), options.model.sparse_backend)

    config = load(record.vehicles[0]).config
    stated = options.region.model_dump(exclude_none=True, exclude_unset=True)
    config.require_seeing(region := Region(**record.region.model_dump() | stated))
    follows_training = options.request.command != options.command
    fleet = run.dataset(
        options.data, options.dataset, bool(options.fusion), follows_training
    ).folders
    if not follows_training:
        log_conventions(fleet)
    _check(fleet, region, options, run)
    by_name = {folder.name: folder for folder in fleet}
    common = options.common or _lack_own_folders(record.vehicles, by_name)
    frames_scored: dict[str, Any] = {
        "fingerprint": fleet_fingerprint(fleet),
        "scans": {folder.name: folder.scan_checksum(options.split) for folder in fleet},
        "conventions": fleet_conventions(fleet),
        "split": options.split,
        "region": region.model_dump(mode="json"),
        "common": common,
        "sources": plugin_sources(record.settings["model"]),
    }
    scoring = frames_scored | {"run": record.id, **asdict(compute), **options.model.model_dump()}
    origin = {
        "simulator": ", ".join(sorted({folder.simulator for folder in fleet})),
        "model": config.name,
    }
    evaluator = Evaluator(by_name, region, compute, run.aligns_road(fleet, options.dataset))
    if options.fusion:
        return evaluate_fusion(options, evaluator, scoring, origin, run.trained_scans(), progress)
    out = choose_folder(options.out, run.path, scoring, _is_own(frames_scored, run, options))
    if unlabelled := sum(len(f.unlabelled.intersection(f.ids(options.split))) for f in fleet):
        log.warning(
            "%d frames have no label file. They get detections, and count in no AP.", unlabelled
        )
    chosen, held = (sum(len(f.ids(split)) for f in fleet) for split in (options.split, "all"))
    if options.data and chosen < held:
        log.info("split=%s has %d of the %d frames in split=all.", options.split, chosen, held)
    described = scoring | origin
    with replacing(out, described) as staging:
        job = _Job(
            load,
            config.classes,
            _paired(record.vehicles, fleet, common),
            evaluator,
            options,
        )
        scores = job.score(staging / "detections", run.trained_scans(), progress)
        described["ap_rows"] = write_with_reasons(staging, scores)
        if out == run.path and (out / ADAPTATION_FILE).exists():  # `init` may have gone since
            shutil.copy(out / ADAPTATION_FILE, staging)
        if out == run.path and record.init and not is_adaptation_whole(staging, run):
            write_adaptation(staging, run, fleet, load, scores, partial(job.again, progress))
    if out == run.path:
        with locked(out):
            refresh_run_page(run)
    return Evaluation(out)


def _paired(
    vehicles: Sequence[str], fleet: Sequence[KittiFolder], common: bool = False
) -> dict[str, Sequence[KittiFolder]]:
    """The folders that each vehicle's model is scored on: its own, if all have one."""
    by_name = {folder.name: folder for folder in fleet}
    common = common or _lack_own_folders(vehicles, by_name)
    return {name: fleet if common else [by_name[name]] for name in vehicles}


def _lack_own_folders(vehicles: Iterable[str], folders: Iterable[str]) -> bool:
    """As on another fleet's data, or in a pooled run, which has one model."""
    return set(vehicles) != set(folders)


def _check(
    fleet: Sequence[KittiFolder], region: Region, options: EvaluateOptions, run: Run
) -> None:
    check = options.check_data
    if check is None:  # the run's own choice holds for its own data
        saved = run.path / CONFIG_FILE
        is_own = options.data is None and saved.exists()
        check = not is_own or yaml.safe_load(read_text(saved)).get("check_data", True)
    for folder in fleet if check else ():
        check_folder(folder, region)
    if region.x_m[0] >= 0 and (behind := [f.name for f in fleet if f.is_labelled_behind]):
        log.info(
            "%s: labelled behind the sensor too, but only x %s m is scored.",
            behind[0],
            list(region.x_m),
        )


def _is_own(frames_scored: dict[str, Any], run: Run, options: EvaluateOptions) -> bool:
    """Whether these are the run's own val frames, read and scored in its own way."""
    record = run.record
    is_read_alike = (
        frames_scored["conventions"] == record.conventions
        if record.conventions
        else options.dataset == DatasetOptions()
    )
    own = {
        "fingerprint": record.fingerprint,
        "split": "val",
        "region": record.region.model_dump(mode="json"),
        "common": _lack_own_folders(record.vehicles, record.fingerprint),
        **({"scans": record.scans["val"]} if record.scans else {}),
    }
    if edited := dict(frames_scored["sources"].items() - (record.sources or {}).items()):
        log.warning(
            "%s has changed since training, so these are not the run's scores.", min(edited)
        )
    return (
        is_read_alike
        and not edited
        and all(frames_scored[key] == value for key, value in own.items())
    )


@dataclass(frozen=True)
class _Job:
    load: Callable[[str], Detector]
    classes: Sequence[str]
    folders: dict[str, Sequence[KittiFolder]]  # that each vehicle's model is scored on
    evaluator: Evaluator
    options: EvaluateOptions

    def again(
        self,
        progress: Progress,
        load: Callable[[str], Detector],
        learner: Run | None,
        fleet: Sequence[KittiFolder],
        region: Region,
    ) -> list[Scores]:
        """The scores of other models, or on other frames. No detections are kept."""
        evaluator = replace(
            self.evaluator,
            folders={own.name: own for own in fleet},
            region=region,
            align_road=not learner or learner.aligns_road(fleet, DatasetOptions()),
        )
        folders = _paired(list(self.folders), fleet)
        job = replace(self, load=lru_cache(1)(load), folders=folders, evaluator=evaluator)
        return job.score(None, learner.trained_scans() if learner else set(), progress)

    def score(self, out: Path | None, trained: set[int], progress: Progress) -> list[Scores]:
        """Detections go to out/VEHICLE/ID.txt, or to out/VEHICLE/FOLDER/ID.txt where ids clash."""
        plan = [
            (vehicle, folder.name, ids[start : start + _FRAMES_A_JOB])
            for vehicle, own in self.folders.items()
            for folder in own
            for ids in [in_drive_order(folder.ids(self.options.split))]
            for start in range(0, len(ids), _FRAMES_A_JOB)
        ]
        jobs = ((self.load(vehicle), folder, ids) for vehicle, folder, ids in plan)
        executor, total = self.options.executor, sum(len(ids) for *_, ids in plan)
        scores, done = [], 0
        with (
            executor.pool(
                executor.threads(len(self.folders)), self.evaluator.compute.device
            ) as pool,
            progress("Evaluate", "frames") as report,
        ):
            results = zip(plan, pool(Evaluator.detect, self.evaluator, jobs), strict=True)
            for vehicle, parts in itertools.groupby(results, lambda result: result[0][0]):
                frames, seen, made, by_place = [], 0, 0, defaultdict(list)
                for (_, folder, _), detected in parts:
                    place = Path(vehicle, folder * (len(self.folders[vehicle]) > 1))
                    source = self.evaluator.folders[folder]
                    for frame_id, text, frame, scan in detected:
                        if out:
                            write_whole(out / place / f"{frame_id}.txt", text)
                        frames += [frame] if frame else []
                        seen += bool(frame) and scan in trained
                        made += bool(frame) and frame_id in source.model_labelled
                        # A pooled model too, to set it beside the vehicles' own.
                        if frame and (source.home_region or vehicle == "pooled"):
                            by_place[source, source.region_of(frame_id)].append(frame)
                    report(done := done + len(detected), total)
                if frames:
                    scores.append(Scores.of(vehicle, Comparison(frames), self.classes))
                for (source, region), there in by_place.items():
                    where = source.name, region, region == source.home_region
                    rows = region_rows(vehicle, Comparison(there), self.classes, *where)
                    scores[-1].by_region.extend(rows)
                for count, fault in ((seen, _TRAINED_ON), (made, _MODEL_LABELLED)):
                    if count:
                        note = f"{vehicle}: {count} of {len(frames)} scored frames {fault}."
                        log.warning("%s", note)
                        scores[-1].reasons.append(note)
        return scores
