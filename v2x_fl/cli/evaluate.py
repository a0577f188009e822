"""`v2x-fl evaluate`"""

import itertools
import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import StrictBool

from v2x_fl.cli.command import Command, Folder
from v2x_fl.cli.report import refresh_run_page
from v2x_fl.cli.scores_folder import choose_folder, replacing
from v2x_fl.compute import Device, Precision, reuse_freed_memory
from v2x_fl.detector.config import BackendName
from v2x_fl.detector.second import Second
from v2x_fl.detector.storage import load_detector
from v2x_fl.errors import UserError
from v2x_fl.evaluation.scores import Scores, write_scores
from v2x_fl.federated.executor import Executor
from v2x_fl.federated.migrations import began_in_format_1
from v2x_fl.federated.runs import RunFolder
from v2x_fl.files import digest, write_whole
from v2x_fl.kitti.folder import KittiFolder, Split, fleet_fingerprint, open_fleet
from v2x_fl.kitti.region import Region
from v2x_fl.locking import locked
from v2x_fl.report.progress import progress
from v2x_fl.report.tables import print_ap
from v2x_fl.settings import Settings
from v2x_fl.tasks.detection.scoring import Examiner
from v2x_fl.tensors import read_tensors

log = logging.getLogger(__name__)

_FRAMES_A_JOB = 32


class ModelOptions(Settings):
    sparse_backend: BackendName


class Evaluate(Command):
    run: Folder
    data: Folder | None
    split: Split
    common: StrictBool
    region: Region
    model: ModelOptions
    device: Device
    precision: Precision
    executor: Executor

    def folder_to_lock(self) -> Path | None:
        return None  # it is chosen later

    def __call__(self) -> None:
        reuse_freed_memory()
        run, compute = RunFolder(self.run), self.executor.choose(self.device, self.precision)
        record = run.finished_record()
        if "anchors" not in read_tensors(run.model(record["vehicles"][0]))[1]:
            raise UserError(f"run={run.path} trained no detector. Its scores are in rounds.csv.")
        fleet = open_fleet(self.data or run.path / record["data"])
        for folder in fleet:
            folder.scales_intensity = not began_in_format_1(record)
        vehicles, by_name = record["vehicles"], {folder.name: folder for folder in fleet}
        common = self.common or set(vehicles) != set(by_name)
        folders = {name: fleet if common else [by_name[name]] for name in vehicles}

        @lru_cache(1)  # each model's jobs come together
        def load(vehicle: str) -> Second:
            return load_detector(run.model(vehicle), self.model.sparse_backend)

        config = load(vehicles[0]).config
        frames_scored: dict[str, Any] = {
            "fingerprint": fleet_fingerprint(fleet),
            "scans": {folder.name: folder.scan_checksum(self.split) for folder in fleet},
            "split": self.split,
            "region": self.region.model_dump(mode="json"),
            "common": common,
        }
        own = {
            "fingerprint": record["fingerprint"],
            "scans": record["scans"]["val"] if "scans" in record else frames_scored["scans"],
            "split": "val",
            "region": record["region"],
            "common": set(vehicles) != set(record["fingerprint"]),  # a pooled run has one model
        }
        models_scored = {
            "run": digest([record["settings"], record["fingerprint"]]),
            **asdict(compute),
        }
        scoring = frames_scored | models_scored | self.model.model_dump()
        out = choose_folder(self.out, run.path, scoring, is_own=frames_scored == own)
        self._warn_of_training_frames(record, fleet, scoring["fingerprint"])
        if unlabelled := sum(len(f.unlabelled.intersection(f.ids(self.split))) for f in fleet):
            log.warning(
                "%d frames have no label file. They get detections, and count in no AP.", unlabelled
            )

        with replacing(out, scoring) as staging:
            examiner = Examiner(by_name, self.region, compute)
            scores = self._score(load, config.classes, folders, examiner, staging / "detections")
            write_scores(staging, scores)
        simulators = ", ".join(sorted({folder.simulator for folder in fleet}))
        print_ap(
            [row for own in scores for row in own.rows],
            f"{'all vehicles’' if common else 'own'} frames, split {self.split}, "
            f"x {list(self.region.x_m)} m, y {list(self.region.y_m)} m\n"
            f"simulator {simulators}, model {config.name}, "
            f"device {compute.device} ({compute.precision})",
            [reason for own in scores for reason in own.reasons],
        )
        print(f"Results: {out}")
        if out == run.path:
            with locked(out):
                refresh_run_page(out)

    def _score(
        self,
        load: Callable[[str], Second],
        classes: Sequence[str],
        folders: dict[str, list[KittiFolder]],
        examiner: Examiner,
        out: Path,
    ) -> list[Scores]:
        """Detections go to out/VEHICLE/ID.txt, or to out/VEHICLE/FOLDER/ID.txt where ids clash."""
        plan = [
            (vehicle, folder.name, ids[start : start + _FRAMES_A_JOB])
            for vehicle, own in folders.items()
            for folder in own
            for ids in [folder.ids(self.split)]
            for start in range(0, len(ids), _FRAMES_A_JOB)
        ]
        jobs = ((load(vehicle), folder, ids) for vehicle, folder, ids in plan)
        threads, total = self.executor.threads(len(folders)), sum(len(ids) for *_, ids in plan)
        scores, done = [], 0
        with (
            self.executor.pool(threads, examiner.compute.device) as pool,
            progress("Evaluate", "frames") as report,
        ):
            results = zip(plan, pool(Examiner.detect, examiner, jobs), strict=True)
            for vehicle, parts in itertools.groupby(results, lambda result: result[0][0]):
                frames = []
                for (_, folder, _), detected in parts:
                    place = out / vehicle / folder if len(folders[vehicle]) > 1 else out / vehicle
                    for frame_id, text, frame in detected:
                        write_whole(place / f"{frame_id}.txt", text)
                        frames += [frame] if frame else []
                    report(done := done + len(detected), total)
                scores += [Scores.of(vehicle, frames, classes)] if frames else []
        return scores

    def _warn_of_training_frames(
        self, record: dict[str, Any], fleet: Sequence[KittiFolder], fingerprint: dict[str, str]
    ) -> None:
        for folder in fleet:
            shared = folder.shared_ids(record["settings"]["training"]["split"], self.split)
            if shared and fingerprint[folder.name] in record["fingerprint"].values():
                log.warning(
                    "%s: %d scored frames were trained on, so its AP is no test of new data.",
                    folder.name,
                    len(shared),
                )
