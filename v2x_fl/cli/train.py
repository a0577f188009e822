"""`v2x-fl train`"""

import logging
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar

from omegaconf import DictConfig
from pydantic import FilePath, StrictBool
from typing_extensions import Self

from v2x_fl.cli.collect import Collect
from v2x_fl.cli.command import Command, Folder, key_of
from v2x_fl.cli.conditions import (
    check_unchanged,
    collection_settings,
    fixed_conditions,
    machine,
    scheduled_rounds,
)
from v2x_fl.cli.report import refresh_run_page
from v2x_fl.compute import Compute, Device, Precision, reuse_freed_memory
from v2x_fl.detector.config import SecondConfig
from v2x_fl.errors import UserError
from v2x_fl.federated.executor import LocalExecutor, Map
from v2x_fl.federated.interface import Aggregator
from v2x_fl.federated.migrations import began_in_format_1, upgraded
from v2x_fl.federated.payloads import Payload
from v2x_fl.federated.rounds import Federation
from v2x_fl.federated.runs import RunFolder
from v2x_fl.files import RUN_FILE, RUN_FORMAT_VERSION, read_run
from v2x_fl.kitti.diagnosis import quick_findings
from v2x_fl.kitti.folder import KittiFolder
from v2x_fl.kitti.region import Region
from v2x_fl.kitti.survey import survey
from v2x_fl.report.board import board
from v2x_fl.report.progress import progress
from v2x_fl.report.tables import print_scores
from v2x_fl.settings import Count, NonNegative, PositiveCount
from v2x_fl.tasks.detection.task import TAIL_SHARE, Detection, DetectionTask, Training
from v2x_fl.tasks.interface import Scored, Task, TaskSettings
from v2x_fl.wireless.channels import Channel, Drive, no_drive
from v2x_fl.wireless.drive import RecordedDrive
from v2x_fl.wireless.link import Link, Solver

log = logging.getLogger(__name__)

_FREE = ("out", "data", "executor", "check_data", "eval_every", "checkpoint_every_s", "tensorboard")
_WITHOUT_DETECTOR = ("v2x_fl.tasks.mnist", "v2x_fl.tasks.regression")
_CHECKED_FRAMES = 30


class Train(Command):
    config_name: ClassVar[str] = "pipeline"
    data: Folder | None
    init: FilePath | None
    seed: Count
    rounds: PositiveCount
    device: Device
    precision: Precision
    executor: LocalExecutor
    # Parts come before the task and the aggregator that use them, so a fault gets its own key.
    model: SecondConfig
    training: Training
    task: TaskSettings
    link: Link
    channel: Channel
    solver: Solver
    payload: Payload
    aggregator: Aggregator
    local_norm: StrictBool
    region: Region  # of the run's own ap.csv
    check_data: StrictBool
    eval_every: PositiveCount | None
    checkpoint_every_s: NonNegative
    tensorboard: StrictBool

    def __call__(self) -> None:
        run = RunFolder(self.out_folder())
        self.train(self.data, run)
        refresh_run_page(run.path)
        if isinstance(self.task, Detection):
            print(f"Score it with: v2x-fl evaluate run={run.path}")
        else:
            print(f"Results: {run.path / 'rounds.csv'}")

    @classmethod
    def from_config(cls, config: DictConfig, overrides: Sequence[str]) -> Self:
        is_run = config.out and Path(config.out, RUN_FILE).exists()
        if (
            is_run
            and began_in_format_1(read_run(Path(config.out)))
            and "payload" not in map(key_of, overrides)
        ):
            config.payload = upgraded("model", "payload")
        return super().from_config(config, overrides)

    @classmethod
    def idle_options(cls, config: dict[str, Any]) -> dict[str, str]:
        if not config["task"].get("_target_", "").startswith(_WITHOUT_DETECTOR):
            return {}
        idle = {"model", "training", "init", "check_data", "precision", *Collect.option_names()} - {
            "out",
            "seed",
        }
        return dict.fromkeys(idle, "only task=detection uses it. See task.*")

    @property
    def settings(self) -> dict[str, Any]:
        """What shapes the result. Of these, only `rounds` may change when a run carries on."""
        return {key: self.config[key] for key in Train.option_names() if key not in _FREE}

    def identity(self) -> dict[str, Any]:
        return self.settings | {"data": str(self.data)}

    def train(self, data: Path | None, run: RunFolder) -> None:
        reuse_freed_memory()
        self._warn_of_unused_options()
        is_small = self.config["task"].get("_target_", "").startswith(_WITHOUT_DETECTOR)
        compute = Compute.choose(self.device, "float32" if is_small else self.precision)
        earlier = run.earlier_record(self.settings)
        federation = self._federation(data, compute, earlier)
        task = federation.task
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
            else self.executor.threads(len(task.samples)),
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
        with (
            self.executor.pool(record["threads"]) as parallel_map,
            progress("Train", "rounds") as report,
            board(run.path, federation.rounds_done, self.tensorboard) as add_to_board,
        ):

            def on_round() -> None:
                self._score(federation, parallel_map)
                add_to_board(rows := federation.log[-len(task.samples) :])
                loss = fmean(row["loss"] for row in rows)
                report(federation.rounds_done, self.rounds, f", loss {loss:.3f}")

            run.begin(record, self.config)
            run.play(federation, self.rounds, parallel_map, on_round, self.checkpoint_every_s)
        if isinstance(task, Scored):
            scores = {vehicle.name: task.score(vehicle.model) for vehicle in federation.vehicles}
            print_scores(
                scores, f"task {type(self.task).__name__.lower()}, device {compute.device}"
            )

    def _warn_of_unused_options(self) -> None:
        """They are not refused, because a sweep over aggregators or channels needs them."""
        parts = ("link", "channel", "solver", "payload")
        unused = {
            key: "under this aggregator" for key in parts if key not in self.config["aggregator"]
        }
        if self.link.server_power_dbm is not None:
            unused["link.gamma"] = "under link.server_power_dbm"
        if not self.config["channel"].get("delay_s"):
            unused["channel.speed_mps"] = "without channel.delay_s"
        for key in map(key_of, self.overrides):
            if when := unused.get(key) or unused.get(key.partition(".")[0]):
                log.warning("%s does nothing %s.", key, when)

    def _federation(
        self, data: Path | None, compute: Compute, earlier: dict[str, Any] | None
    ) -> Federation:
        def prepare(folder: KittiFolder) -> None:
            if self.eval_every:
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
        rounds = scheduled_rounds(earlier) or self.rounds
        return Federation(task, self.aggregator, rounds, self.seed, self.local_norm, drive)

    def _check(self, folder: KittiFolder) -> None:
        for is_error, text in quick_findings(survey(folder, self.region, _CHECKED_FRAMES)):
            if is_error:
                raise UserError(
                    f"{folder.name}: {text} To train all the same, pass check_data=false."
                )
            log.warning("%s: %s", folder.name, text)

    def _score(self, federation: Federation, parallel_map: Map) -> None:
        task, is_last = federation.task, federation.rounds_done == self.rounds
        is_due = self.eval_every and (is_last or federation.rounds_done % self.eval_every == 0)
        if isinstance(task, Scored) and (is_due or is_last):
            federation.score(lambda vehicle: task.score(vehicle.model), parallel_map)
        elif isinstance(task, DetectionTask) and is_due:
            federation.score(
                lambda v: {"ap": task.headline_ap(v.name, v.model, self.region)}, parallel_map
            )

    def _schedule_note(self, scheduled: int) -> str:
        note = f"The run keeps its schedule of {scheduled} rounds."
        if isinstance(self.task, Detection) and self.rounds > scheduled:
            rate = TAIL_SHARE * self.training.learning_rate
            note += (
                f" Later rounds use a tail learning rate of {rate:g}, {TAIL_SHARE:.0%} of the peak."
            )
            note += f" That does not equal a run begun with rounds={self.rounds}."
        return note
