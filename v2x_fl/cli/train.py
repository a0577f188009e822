"""`v2x-fl train`"""

import hashlib
import logging
import platform
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import FilePath, StrictBool

from v2x_fl.cli.collect import Collect
from v2x_fl.cli.command import Command, Folder
from v2x_fl.compute import Compute, Device, Precision, reuse_freed_memory
from v2x_fl.detector.config import SecondConfig
from v2x_fl.federated.aggregators import OverTheLink
from v2x_fl.federated.executor import LocalExecutor
from v2x_fl.federated.interface import Aggregator
from v2x_fl.federated.payloads import Payload
from v2x_fl.federated.rounds import Federation
from v2x_fl.federated.runs import RunFolder
from v2x_fl.kitti.region import Region
from v2x_fl.report.progress import progress
from v2x_fl.report.tables import print_scores
from v2x_fl.settings import Count, PositiveCount, require_same
from v2x_fl.tasks.detection.task import Detection, Training
from v2x_fl.tasks.interface import Scored, TaskSettings
from v2x_fl.wireless.channels import Channel, no_drive
from v2x_fl.wireless.drive import RecordedDrive
from v2x_fl.wireless.link import Link, Solver

log = logging.getLogger(__name__)

_PACKAGES = ("v2x-fl", "torch", "numpy", "numba")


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

    def __call__(self) -> None:
        run = RunFolder(self.out_folder())
        self.train(self.data, run)
        if isinstance(self.task, Detection):
            print(f"Score it with: v2x-fl evaluate run={run.path}")
        else:
            print(f"Results: {run.path / 'rounds.csv'}")

    @classmethod
    def idle_options(cls, config: dict[str, Any]) -> dict[str, str]:
        if (
            config["task"]
            .get("_target_", "")
            .startswith(("v2x_fl.tasks.mnist", "v2x_fl.tasks.regr"))
        ):
            detectors = {"model", "training", "init", "region", *Collect.option_names()}
            return dict.fromkeys(
                detectors - {"out", "seed"}, "only task=detection uses it. See task.*"
            )
        return {}

    @property
    def settings(self) -> dict[str, Any]:
        """What may not change when a run carries on. The data is checked by its fingerprint."""
        return {
            k: self.config[k] for k in Train.option_names() if k not in ("out", "data", "executor")
        }

    def identity(self) -> dict[str, Any]:
        return self.settings | {"data": str(self.data)}

    def train(self, data: Path | None, run: RunFolder) -> None:
        reuse_freed_memory()
        compute = Compute.choose(self.device, self.precision)
        earlier = run.earlier_record(self.settings)
        task = self.task.open(data, compute)
        drive = (
            RecordedDrive(data, list(task.samples))
            if data and isinstance(self.task, Detection)
            else no_drive
        )
        federation = Federation(
            task, self.aggregator, self.rounds, self.seed, self.local_norm, drive
        )
        conditions = {
            "fingerprint": task.fingerprint,
            "init": self.init and hashlib.sha256(self.init.read_bytes()).hexdigest()[:16],
            "channels": self._rehearse_channels(federation),
            **asdict(compute),
        }
        machine = {
            "cpu": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
            "versions": {name: version(name) for name in _PACKAGES},
        }
        record = {
            "settings": self.settings,
            # Relative where it lies inside, so that the folder can move.
            "data": data
            and str(data.relative_to(run.path) if data.is_relative_to(run.path) else data),
            "vehicles": list(task.samples),
            "region": self.region.model_dump(mode="json"),
            **conditions,
            # Results repeat bit for bit only at the same number of threads.
            "threads": earlier["threads"]
            if earlier and compute.device == "cpu"
            else self.executor.threads(len(task.samples)),
            **machine,
        }
        if earlier:
            require_same(
                {key: earlier.get(key, now) for key, now in conditions.items()},
                conditions,
                run.path,
            )
            if earlier["complete"]:
                log.info(
                    "%s is finished, so nothing was trained. A new out=DIR starts afresh.", run.path
                )
                if record["data"] != earlier["data"]:  # the same data, moved
                    run.write_record(earlier | {"data": record["data"]})
                return
            if any(earlier[key] != machine[key] for key in machine):
                log.warning("The CPU or the packages have changed, so the last bits will differ.")
        with (
            self.executor.pool(record["threads"]) as parallel_map,
            progress("Train", "rounds") as report,
        ):

            def on_round() -> None:
                loss = fmean(row["loss"] for row in federation.log[-len(task.samples) :])
                report(federation.rounds_done, self.rounds, f", loss {loss:.3f}")

            run.begin(record, self.config)
            run.play(federation, parallel_map, on_round)
        if isinstance(task, Scored):
            scores = {vehicle.name: task.score(vehicle.model) for vehicle in federation.vehicles}
            print_scores(
                scores, f"task {type(self.task).__name__.lower()}, device {compute.device}"
            )

    def _rehearse_channels(self, federation: Federation) -> str | None:
        """Draw every round's now, so that a fault stops the run before it starts.

        Their digest notices changed poses or a changed file when the run carries on.
        """
        if not isinstance(self.aggregator, OverTheLink):
            return None
        digest = hashlib.sha256()
        for this in map(federation.exchange.round, range(1, self.rounds + 1)):
            channels = self.aggregator.channels(this)
            problem = self.aggregator.link.problem(channels.h, channels.g, this.weights)
            gains_db = 20 * np.log10(np.linalg.norm([problem.h, problem.g], axis=2))
            digest.update(np.round(100 * gains_db).astype("<i8").tobytes())
        return digest.hexdigest()[:16]
