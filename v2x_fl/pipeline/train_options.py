"""The options of `train` and `run`, and which of them count."""

import logging
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, StrictBool

from v2x_fl.common.files import RUN_FILE, require_empty
from v2x_fl.common.settings import (
    Count,
    Device,
    NonNegative,
    PositiveCount,
    Precision,
    Steps,
    require_same,
)
from v2x_fl.cooperation.labelling.options import Labelling
from v2x_fl.detector.base_config import DetectorConfig
from v2x_fl.errors import UserError
from v2x_fl.federated.aggregators.over_the_link import OverTheLink
from v2x_fl.federated.algorithms import Algorithm
from v2x_fl.federated.executors.interface import Executor
from v2x_fl.federated.interface import Aggregator
from v2x_fl.federated.payloads import Payload
from v2x_fl.federated.shared_model import ServerSide
from v2x_fl.kitti.conventions import DatasetOptions
from v2x_fl.kitti.region import Region
from v2x_fl.pipeline.collect import CollectOptions
from v2x_fl.pipeline.config.options import DataFolder, Folder, Options
from v2x_fl.pipeline.config.request import Request, references
from v2x_fl.runs.components import TARGETS, with_names, with_references
from v2x_fl.runs.folder import Run
from v2x_fl.runs.migrations import former_defaults, former_network
from v2x_fl.runs.record import RunRecord
from v2x_fl.tasks.detection.recipe import Training
from v2x_fl.tasks.interface import TaskSettings
from v2x_fl.wireless.channels import Channel
from v2x_fl.wireless.link import Link, Solver

log = logging.getLogger(__name__)

DATA_FOLDER = "data"  # where `run` collects, inside its own folder
CHANNEL_PATHS = ("file", "cache")
# They shape no result.
_FREE = (
    "out",
    "resume",
    "data",
    "executor",
    "check_data",
    "eval_every",
    "checkpoint_every_s",
    "tensorboard",
)
# They count only where the task, the aggregator or the algorithm refers to them.
_RADIO = ("link", "channel", "solver", "payload")
_DETECTOR = ("model", "training", "init", "region", "dataset", "check_data")


def _model_or_run(path: Path) -> Path:
    if not path.is_file() and not (path / RUN_FILE).exists():
        raise ValueError("it is neither a model's file nor a run's folder")
    if path.is_dir():
        Run(path).finished_record()
    return path


class TrainOptions(Options):
    """The options of `train`."""

    command: ClassVar[str] = "train"

    data: DataFolder | None
    drive: DataFolder | None
    resume: Folder | None
    init: Annotated[Path, AfterValidator(_model_or_run)] | None
    labels: Literal["given", "self"]
    keep_labels: Count | None
    seed: Count
    rounds: Steps
    local_rounds: Count
    vehicles_per_round: PositiveCount | None
    device: Device
    precision: Precision
    local_norm: StrictBool
    check_data: StrictBool
    eval_every: PositiveCount | None
    checkpoint_every_s: NonNegative
    tensorboard: StrictBool
    # Parts come before the task and the aggregator that use them, so a fault gets its own key.
    model: DetectorConfig
    training: Training
    labelling: Labelling
    dataset: DatasetOptions
    region: Region  # of the run's own ap.csv
    link: Link
    channel: Channel
    solver: Solver
    payload: Payload
    aggregator: Aggregator
    algorithm: Algorithm
    task: TaskSettings
    executor: Executor

    @classmethod
    def adjustments(cls, config: dict[str, Any], request: Request) -> dict[str, Any]:
        """Under the command that began it, a run keeps what was decided or the default then."""
        values: dict[str, Any] = {}
        if "proximal_mu" in config["training"]:
            values["training.proximal_mu"] = ...
            if mu := config["training"]["proximal_mu"]:
                if config["algorithm"]["_target_"] != TARGETS["fedavg"]:
                    raise UserError(
                        "training.proximal_mu chooses algorithm=fedprox. Give algorithm.mu instead."
                    )
                values["algorithm"] = {"_target_": TARGETS["fedprox"], "mu": mu}
        stated = {*request.keys, *request.keys_in_experiment}
        if (init := Path(str(config["init"]))).exists():
            if network := former_network(init, config, stated):
                log.info("%s has second_small's earlier network, so this run keeps that.", init)
            values |= network
        if config["out"] and Path(str(config["out"]), RUN_FILE).exists():
            record = Run(Path(str(config["out"]))).record
            for key in record.decided:
                group, name = key.split(".")
                if config[group].get(name) is None:
                    values[key] = record.setting(key)
            values |= former_defaults(record, config, stated)
        return values

    @classmethod
    def idle_options(cls, config: dict[str, Any], unresolved: dict[str, Any]) -> dict[str, str]:
        idle = _unused(unresolved, _DETECTOR)
        reasons = {
            key: f"this task does not take it, as `{key}: ${{{key}}}` in its YAML file would"
            for key in idle
        }
        if "model" in idle:
            collecting = set(CollectOptions.option_names()) - {"out", "seed", "region"}
            reasons |= dict.fromkeys(
                (*collecting, "precision", "labels", "keep_labels", "labelling"),
                "only a task that trains a detector uses it. See task.*",
            )
        return {
            key: why for key, why in reasons.items() if key not in references(unresolved["task"])
        }

    @cached_property
    def unused(self) -> list[str]:
        """The options that neither the task, the aggregator nor the algorithm takes."""
        return _unused(self.unresolved, (*_RADIO, *_DETECTOR))

    @property
    def has_radio(self) -> bool:
        """Whether anything takes both `link` and `channel`."""
        return not {"link", "channel"} & set(self.unused)

    @property
    def radio(self) -> tuple[Link, Channel] | None:
        """The run's link and channel, or else those that the aggregator was given."""
        if self.has_radio:
            return self.link, self.channel
        if isinstance(self.aggregator, OverTheLink):
            return self.aggregator.link, self.aggregator.channel
        return None

    @property
    def trains_detector(self) -> bool:
        """Whether the task takes `model`. Then `run` collects its data and evaluates it."""
        return "model" not in self.unused

    def settings(self, decided: dict[str, Any] | None = None) -> dict[str, Any]:
        """What shapes the result, as a run records it, with any values that the data decided."""
        config = with_names(with_references(self.config))
        # A user's YAML file may leave these to its class.
        config["model"] = (
            self.model.model_dump(mode="json", include={"name", "classes"}) | config["model"]
        )
        for key, value in (decided or {}).items():
            group, name = key.split(".")
            config[group][name] = value
        idle = ("labels", "labelling") if self.labels == "given" else ()
        free = (*_FREE, *idle, *["keep_labels"] * (self.keep_labels is None))
        return {key: config[key] for key in TrainOptions.option_names() if key not in free}

    def identity(self) -> dict[str, Any]:
        return self.settings() | {"data": str(self.data)}

    def earlier_record(self) -> RunRecord | None:
        """Of this same run, begun before in its folder. Any other folder is refused."""
        run = Run(self.out_folder())
        if not (run.path / RUN_FILE).exists():
            require_empty(run.path, but=DATA_FOLDER)
            return None
        record = run.record
        require_same(_comparable(record.settings), _comparable(self.settings()), run.path)
        return record

    def warn_of_unused_options(self, is_sampled: bool, is_moving: bool) -> None:
        """They are not refused, because a sweep over aggregators or channels needs them."""
        unused = {key: "under this aggregator" for key in _RADIO if key in self.unused}
        if "channel" in unused:
            unused["drive"] = unused["channel"]
        if self.labels == "given":
            unused["labelling"] = "without labels=self"
        if self.link.server_power_dbm is not None:
            unused["link.gamma"] = "under link.server_power_dbm"
        if self.config["channel"].get("delay_s") == 0:
            unused["channel.speed_mps"] = "without channel.delay_s"
        if is_sampled:
            unused["payload.feedback"] = unused["payload.max_drift"] = "where vehicles are sampled"
            for group, name in (("payload", "masked"), ("aggregator", "masked_digital")):
                if self.config[group]["_target_"] == TARGETS[name]:
                    unused[f"{group}.share"] = "where vehicles are sampled: then all is sent"
        if isinstance(getattr(self.aggregator, "payload", self.aggregator), ServerSide):
            unused["link.receiver"] = "under this scheme, whose receiver is its own"
            if self.link.downlink == "analog":
                unused["link.downlink"] = "under this scheme, which broadcasts bits"
        if (
            self.link.downlink == "digital"
            or self.config["aggregator"].get("_target_") == TARGETS["tiers"]
        ):
            unused["payload.feedback"] = unused["payload.max_drift"] = "on a digital downlink"
        elif self.config["payload"]["_target_"] == TARGETS["update"]:
            unused["payload.downlink_error"] = "without link.downlink=digital"
        if is_moving:
            unused["link.gamma"] = unused["link.digital.bound"] = "on a moving channel"
        else:
            unused["link.ofdm"] = "on a flat channel"
        for key in (*self.request.keys, *self.request.keys_in_experiment):
            groups = (key.rsplit(".", depth)[0] for depth in range(3))
            if when := next(filter(None, map(unused.get, groups)), None):
                log.warning("%s does nothing %s.", key, when)


class RunOptions(TrainOptions, CollectOptions):
    """The options of `run`: those of `collect` and `train`."""

    command: ClassVar[str] = "run"

    @classmethod
    def idle_options(cls, config: dict[str, Any], unresolved: dict[str, Any]) -> dict[str, str]:
        collecting = ("simulator", "scenario", "recording") if config["data"] else ()
        idle = dict.fromkeys(collecting, "data=DIR is used as it is, and nothing is collected")
        return idle | super().idle_options(config, unresolved)

    def identity(self) -> dict[str, Any]:
        return TrainOptions.identity(self) | CollectOptions.identity(self)


def _unused(unresolved: dict[str, Any], candidates: tuple[str, ...]) -> list[str]:
    used, reached = set[str](), {"task", "aggregator", "algorithm"}
    while reached - used:
        used |= reached
        reached = references([unresolved.get(key) for key in used])
    return [key for key in candidates if key not in used]


def _comparable(settings: dict[str, Any]) -> dict[str, Any]:
    """`rounds` may rise. Files are compared by their content, and `dataset` by what it decides."""
    kept = {
        key: value
        for key, value in settings.items()
        if key not in ("rounds", "init", "drive", "dataset")
    }
    return kept | {"channel": {k: v for k, v in kept["channel"].items() if k not in CHANNEL_PATHS}}
