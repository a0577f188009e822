"""`v2x-fl train`"""

import logging
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from torch import nn

from v2x_fl.cli.conditions import (
    check_unchanged,
    collection_settings,
    fixed_conditions,
    machine,
)
from v2x_fl.cli.report import refresh_run_page
from v2x_fl.cli.train_options import TrainOptions, is_small_task
from v2x_fl.compute import Compute, reuse_freed_memory
from v2x_fl.errors import UserError
from v2x_fl.federated.aggregators import Alone
from v2x_fl.federated.executor import Map
from v2x_fl.federated.migrations import began_in_format_1, scheduled_rounds
from v2x_fl.federated.rounds import Federation
from v2x_fl.federated.runs import RunFolder
from v2x_fl.federated.server import Server
from v2x_fl.federated.vehicles import Columns
from v2x_fl.files import RUN_FORMAT_VERSION
from v2x_fl.kitti.diagnosis import quick_findings
from v2x_fl.kitti.folder import KittiFolder
from v2x_fl.kitti.region import Region
from v2x_fl.kitti.survey import survey
from v2x_fl.report.board import board
from v2x_fl.report.progress import progress
from v2x_fl.report.tables import print_scores
from v2x_fl.tasks.detection.task import TAIL_SHARE, Detection, DetectionTask
from v2x_fl.tasks.interface import Scored, Task
from v2x_fl.wireless.channels import Drive, no_drive
from v2x_fl.wireless.drive import RecordedDrive

log = logging.getLogger(__name__)

_CHECKED_FRAMES = 30


class Train(TrainOptions):
    def __call__(self) -> None:
        run = RunFolder(self.out_folder())
        self.train(self.data, run)
        refresh_run_page(run.path)
        if isinstance(self.task, Detection):
            print(f"Score it with: v2x-fl evaluate run={run.path}")
        else:
            print(f"Results: {run.path / 'rounds.csv'}")

    def train(self, data: Path | None, run: RunFolder, will_score: bool = False) -> None:
        reuse_freed_memory()
        compute = self.executor.choose(
            self.device, "float32" if is_small_task(self.config) else self.precision
        )
        earlier = run.earlier_record(self.settings)
        federation = self._federation(data, compute, earlier, run, will_score)
        task = federation.task
        self._warn(federation.server)
        conditions = fixed_conditions(federation, self.rounds, self.settings, self.init, compute)
        record = {
            "settings": self.settings,
            "scheduled_rounds": federation.rounds,
            # Relative where it lies inside, so that the folder can move.
            "data": data
            and str(data.relative_to(run.path) if data.is_relative_to(run.path) else data),
            "collected": collection_settings(data),
            "began_in_format": earlier.get("began_in_format", 1) if earlier else RUN_FORMAT_VERSION,
            "vehicles": list(task.samples),
            "samples": list(task.samples.values()),
            "region": self.region.model_dump(mode="json"),
            # Results repeat bit for bit only at the same number of threads.
            "threads": earlier["threads"]
            if earlier and compute.device == "cpu"
            else self.executor.threads(self.vehicles_per_round or len(task.samples)),
            **conditions,
            **machine(),
        }
        if earlier:
            check_unchanged(earlier, conditions, run.path)
            if earlier["complete"] and earlier["settings"]["rounds"] == self.rounds:
                log.info(
                    "The run is finished, so nothing was trained. To go on, "
                    "pass a larger `rounds` and out=%s.",
                    run.path,
                )
                if record["data"] != earlier["data"]:  # the same data, moved
                    run.write_record(earlier | {"data": record["data"]})
                return
            run.resume(federation, self.rounds, earlier)
            if earlier["complete"]:
                aside = run.set_results_aside(earlier["settings"]["rounds"])
                log.info("The finished run's models and scores are kept in %s.", aside)
        if self.rounds != federation.rounds:
            log.info("%s", self._schedule_note(federation.rounds))
        scores: dict[str, Columns] = {}
        with (
            self.executor.pool(record["threads"], compute.device) as parallel_map,
            progress("Train", "rounds") as report,
            board(run.path, federation.rounds_done, self.tensorboard) as add_to_board,
        ):

            def on_round() -> None:
                scores.update(self._score(federation, parallel_map))
                add_to_board(rows := federation.log[-len(task.samples) :])
                loss = fmean(row["loss"] for row in rows if row["loss"] is not None)
                report(federation.rounds_done, self.rounds, f", loss {loss:.3f}")

            run.begin(record, self.config)
            run.play(federation, self.rounds, parallel_map, on_round, self.checkpoint_every_s)
        if scores and isinstance(task, Scored):
            print_scores(
                scores, f"task {type(self.task).__name__.lower()}, device {compute.device}"
            )

    def _federation(
        self,
        data: Path | None,
        compute: Compute,
        earlier: dict[str, Any] | None,
        run: RunFolder,
        will_score: bool,
    ) -> Federation:
        def prepare(folder: KittiFolder) -> None:
            if will_score or self.eval_every:
                folder.ids("val")  # there must be some to score
            if self.check_data:
                self._check(folder)
            folder.scales_intensity = not (earlier and began_in_format_1(earlier))

        task: Task
        drive: Drive = no_drive
        if isinstance(self.task, Detection) and data:
            task = self.task.open(data, compute, prepare)
            drive = RecordedDrive(data, list(task.samples))
        else:
            task = self.task.open(data, compute)
        return Federation(
            task,
            self.aggregator,
            scheduled_rounds(earlier) if earlier else self.rounds,
            self.seed,
            local_norm=self.local_norm,
            vehicles_per_round=self.vehicles_per_round,
            drive=drive,
            compute=compute,
            folder=run.path,
        )

    def _warn(self, server: Server) -> None:
        drawn = np.array([server.round(index + 1).weights > 0 for index in range(self.rounds)])
        self.warn_of_unused_options(is_sampled=not drawn.all())
        never = np.count_nonzero(~drawn.any(axis=0))
        if never and (self.local_norm or isinstance(self.aggregator, Alone)):
            log.warning(
                "%d vehicles are never sampled, so their %s stay untrained and spoil their scores. "
                "Raise rounds or vehicles_per_round.",
                *(never, "batch norms" if self.local_norm else "models"),
            )

    def _check(self, folder: KittiFolder) -> None:
        for is_error, text in quick_findings(survey(folder, self.region, _CHECKED_FRAMES)):
            if is_error:
                raise UserError(
                    f"{folder.name}: {text} To train all the same, pass check_data=false."
                )
            log.warning("%s: %s", folder.name, text)

    def _score(self, federation: Federation, parallel_map: Map) -> dict[str, Columns]:
        task, is_last = federation.task, federation.rounds_done == self.rounds
        is_due = self.eval_every and (is_last or federation.rounds_done % self.eval_every == 0)
        if isinstance(task, Scored) and (is_due or is_last):
            return federation.score(_own_scores, parallel_map)
        if isinstance(task, DetectionTask) and is_due:
            return federation.score(partial(_headline_ap, self.region), parallel_map)
        return {}

    def _schedule_note(self, scheduled: int) -> str:
        note = f"The run keeps its schedule of {scheduled} rounds."
        if isinstance(self.task, Detection) and self.rounds > scheduled:
            rate = TAIL_SHARE * self.training.learning_rate
            note += (
                f" Later rounds use a tail learning rate of {rate:g}, {TAIL_SHARE:.0%} of the peak."
            )
            note += f" That does not equal a run begun with rounds={self.rounds}."
        return note


def _own_scores(task: Scored, vehicle: str, model: nn.Module) -> Columns:
    return task.score(model)


def _headline_ap(region: Region, task: DetectionTask, vehicle: str, model: nn.Module) -> Columns:
    return {"ap": task.headline_ap(vehicle, model, region)}
