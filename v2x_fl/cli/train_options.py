"""The options of `train` and `run`, and which of them count."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig
from pydantic import FilePath, StrictBool
from typing_extensions import Self

from v2x_fl.cli.collect import Collect
from v2x_fl.cli.command import Command, Folder, key_of
from v2x_fl.compute import Device, Precision
from v2x_fl.detector.config import SecondConfig
from v2x_fl.federated.executor import Executor
from v2x_fl.federated.interface import Aggregator
from v2x_fl.federated.migrations import began_in_format_1, upgraded, with_fixed_noise
from v2x_fl.federated.payloads import Payload
from v2x_fl.files import RUN_FILE, read_run
from v2x_fl.kitti.region import Region
from v2x_fl.settings import Count, NonNegative, PositiveCount
from v2x_fl.tasks.detection.task import Training
from v2x_fl.tasks.interface import TaskSettings
from v2x_fl.wireless.channels import Channel
from v2x_fl.wireless.link import Link, Solver

log = logging.getLogger(__name__)

_FREE = ("out", "data", "executor", "check_data", "eval_every", "checkpoint_every_s", "tensorboard")
_WITHOUT_DETECTOR = ("v2x_fl.tasks.mnist", "v2x_fl.tasks.regression")


class TrainOptions(Command):
    data: Folder | None
    init: FilePath | None
    seed: Count
    rounds: PositiveCount
    vehicles_per_round: PositiveCount | None
    device: Device
    precision: Precision
    executor: Executor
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
        if not is_small_task(config):
            return {}
        idle = {"model", "training", "init", "check_data", "precision", *Collect.option_names()}
        return dict.fromkeys(idle - {"out", "seed"}, "only task=detection uses it. See task.*")

    @property
    def settings(self) -> dict[str, Any]:
        """What shapes the result. Of these, only `rounds` may change when a run carries on."""
        return {key: self.config[key] for key in TrainOptions.option_names() if key not in _FREE}

    def identity(self) -> dict[str, Any]:
        # At 10 MHz the default noise is −90 dBm, and a stored run's folder is named from that.
        settings = (
            with_fixed_noise(self.settings) if self.link.bandwidth_hz == 10e6 else self.settings
        )
        return settings | {"data": str(self.data)}

    def warn_of_unused_options(self, is_sampled: bool) -> None:
        """They are not refused, because a sweep over aggregators or channels needs them."""
        parts = ("link", "channel", "solver", "payload")
        unused = {
            key: "under this aggregator" for key in parts if key not in self.config["aggregator"]
        }
        if self.link.server_power_dbm is not None:
            unused["link.gamma"] = "under link.server_power_dbm"
        if not self.config["channel"].get("delay_s"):
            unused["channel.speed_mps"] = "without channel.delay_s"
        if is_sampled:
            unused["payload.feedback"] = unused["payload.max_drift"] = "where vehicles are sampled"
        for key in map(key_of, self.overrides):
            if when := unused.get(key) or unused.get(key.partition(".")[0]):
                log.warning("%s does nothing %s.", key, when)


def is_small_task(config: dict[str, Any]) -> bool:
    return config["task"].get("_target_", "").startswith(_WITHOUT_DETECTOR)
