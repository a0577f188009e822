"""`v2x-fl evaluate`"""

import itertools
import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from pydantic import StrictBool

from v2x_fl.cli.command import Command, Folder, digest, refuse_run_folder
from v2x_fl.compute import Compute, Device, Precision, reuse_freed_memory
from v2x_fl.detector.config import BackendName
from v2x_fl.detector.storage import load_detector
from v2x_fl.evaluation.ap import ap_by_distance, average_precision, write_ap, write_ap_by_distance
from v2x_fl.evaluation.frames import Comparison, ScoredFrame
from v2x_fl.federated.executor import LocalExecutor
from v2x_fl.federated.runs import RunFolder
from v2x_fl.files import dump_record, read_record, require_empty, write_whole
from v2x_fl.kitti.folder import KittiFolder, Split, fleet_fingerprint, open_fleet
from v2x_fl.kitti.region import Region
from v2x_fl.report.progress import progress
from v2x_fl.report.tables import print_ap
from v2x_fl.settings import Settings
from v2x_fl.tasks.detection.scoring import detect_frames

log = logging.getLogger(__name__)

_EVALUATION_FILE = "evaluation.json"


class ModelOptions(Settings):
    sparse_backend: BackendName


class Evaluate(Command):
    config_name: ClassVar[str] = "evaluate"
    run: Folder
    data: Folder | None
    split: Split
    common: StrictBool
    region: Region
    model: ModelOptions
    device: Device
    precision: Precision
    executor: LocalExecutor

    def __call__(self) -> None:
        reuse_freed_memory()
        run, compute = RunFolder(self.run), Compute.choose(self.device, self.precision)
        record = run.finished_record()
        fleet = open_fleet(self.data or run.path / record["data"])
        vehicles, by_name = record["vehicles"], {folder.name: folder for folder in fleet}
        common = self.common or set(vehicles) != set(by_name)
        folders = {name: fleet if common else [by_name[name]] for name in vehicles}
        frames = sum(len(folder.ids(self.split)) for name in vehicles for folder in folders[name])
        models = {
            name: load_detector(run.model(name), self.model.sparse_backend).to(compute.device)
            for name in vehicles
        }
        scoring: dict[str, Any] = {
            "fingerprint": fleet_fingerprint(fleet),
            "split": self.split,
            "common": common,
            "region": self.region.model_dump(mode="json"),
        }
        self._warn_of_training_frames(record, fleet, scoring["fingerprint"])
        out = self._prepare_out(record, scoring)

        threads, done = self.executor.threads(len(vehicles)), itertools.count(1)
        with self.executor.pool(threads) as parallel_map, progress("Evaluate", "frames") as report:

            def detect(name: str) -> list[ScoredFrame]:
                return detect_frames(
                    models[name],
                    folders[name],
                    split=self.split,
                    region=self.region,
                    dtype=compute.dtype,
                    out=out / "detections" / name,
                    on_frame=lambda: report(next(done), frames),
                )

            scored = dict(zip(vehicles, parallel_map(detect, vehicles), strict=True))
        if unlabelled := sum(len(f.unlabelled.intersection(f.ids(self.split))) for f in fleet):
            log.warning(
                "%d frames have no label file. They get detections, and count in no AP.", unlabelled
            )
        print(f"Detections: {out / 'detections'}")
        config = models[vehicles[0]].config
        jobs = [
            (name, Comparison(frames), config.classes) for name, frames in scored.items() if frames
        ]
        if not jobs:
            return
        rows = [row for job in jobs for row in average_precision(*job)]
        write_ap(out, rows)
        write_ap_by_distance(out, [row for job in jobs for row in ap_by_distance(*job)])
        simulators = ", ".join(sorted({folder.simulator for folder in fleet}))
        print_ap(
            rows,
            f"{'all vehicles’' if common else 'own'} frames, split {self.split}\n"
            f"simulator {simulators}, model {config.name}, "
            f"device {compute.device} ({compute.precision})",
        )
        print(f"Every AP: {out / 'ap.csv'}")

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

    def _prepare_out(self, record: dict[str, Any], scoring: dict[str, Any]) -> Path:
        """The run's folder takes its own val AP alone. Any other scoring goes beside it."""
        pooled = set(record["vehicles"]) != set(record["fingerprint"])
        own = scoring | {"fingerprint": record["fingerprint"], "split": "val", "common": pooled}
        if (self.run / _EVALUATION_FILE).exists():
            own = read_record(self.run / _EVALUATION_FILE)
        out = self.out or (
            self.run if scoring == own else self.run / "evaluations" / digest(scoring)
        )
        if out != self.run or scoring != own:
            refuse_run_folder(out)
            if not (out / _EVALUATION_FILE).exists() and (out / "detections").exists():
                require_empty(out)
        write_whole(out / _EVALUATION_FILE, dump_record(scoring))
        for stale in ("ap.csv", "ap_by_distance.csv"):
            (out / stale).unlink(missing_ok=True)
        shutil.rmtree(out / "detections", ignore_errors=True)
        return out
