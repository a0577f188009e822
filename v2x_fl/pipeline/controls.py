"""Run an experiment beside the controls that say what its federation is worth."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from v2x_fl.common.files import claimed
from v2x_fl.errors import UserError
from v2x_fl.pipeline.commands import execute
from v2x_fl.pipeline.compare import SeededRunsOptions, part_of, run_options
from v2x_fl.pipeline.config.overrides import key_of
from v2x_fl.pipeline.config.request import Request
from v2x_fl.pipeline.progress import Progress
from v2x_fl.pipeline.report import FILES, Report
from v2x_fl.pipeline.train_options import TrainOptions
from v2x_fl.runs.components import TARGETS
from v2x_fl.runs.folder import Run

log = logging.getLogger(__name__)

Control = Literal["alone", "pooled", "few_frames"]
_OF_FEDERATING = ("aggregator", "algorithm", "link", "channel", "solver", "payload", "drive")
_FEW = 0.01  # of the frames


class ControlsOptions(SeededRunsOptions):
    """The options of `controls`."""

    command: ClassVar[str] = "controls"

    controls: Annotated[tuple[Control, ...], Field(min_length=1)]

    @property
    def passed(self) -> Request:
        """The options of the experiment."""
        return part_of(self.request, self.option_names(), wanted=False)

    def identity(self) -> dict[str, Any]:
        """Other seeds and controls go into the same folder, and keep the runs there."""
        return {"words": self.passed.words, "values": self.passed.values}


def controls(options: ControlsOptions, progress: Progress) -> Report:
    """Each run has a folder of its own in `out`, and carries on where it stopped."""
    from v2x_fl.report.controls_page import write_controls  # which brings in Matplotlib

    if options.request.config_name:
        raise UserError(
            "`v2x-fl controls` takes no --config-name. Save the options as experiment/NAME.yaml in "
            "your --config-dir, and give experiment=NAME."
        )
    runs: dict[str, dict[int, Run]] = {name: {} for name in ("federated", *options.controls)}
    for seed in dict.fromkeys(options.seeds):
        federated = _job(options, "federated", seed, options.passed, {})
        _require_federation(federated)
        for name, by_seed in runs.items():
            log.info("Seed %d: %s.", seed, name)
            job = federated
            if name != "federated":
                samples = runs["federated"][seed].record.samples
                job = _job(options, name, seed, *_control(name, options.passed, federated, samples))
            by_seed[seed] = execute(job, progress)
    with claimed(out := options.out_folder(), FILES, "report"):
        page, caption, rows = write_controls(runs, out)
    return Report(page, caption, tuple(rows))


def _require_federation(run: TrainOptions) -> None:
    if not run.trains_detector:
        raise UserError("`v2x-fl controls` is for experiments that train a detector.")
    if run.labels == "self" or run.training.pooled:
        key = "labels=self" if run.labels == "self" else "training.pooled=true"
        raise UserError(f"These controls are for vehicles with labels of their own, not {key}.")


def _control(
    name: str, passed: Request, federated: TrainOptions, samples: Sequence[float]
) -> tuple[Request, dict[str, object]]:
    """The experiment's options that it takes, and its own. Each has the fleet's steps in all."""
    working = federated.vehicles_per_round or len(samples)
    epochs = (math.ceil(frames / federated.training.batch_size) for frames in samples)
    steps = federated.training.steps or fmean(epochs)  # of the mean vehicle, in a round
    if name == "few_frames":
        kept = max(round(_FEW * fmean(samples)), 1)
        return passed, {"keep_labels": kept, "training.steps": round(steps)}
    own: dict[str, object] = {"aggregator": "none", "local_rounds": 0, "vehicles_per_round": "null"}
    own |= {"local_norm": "false", "training.proximal_mu": 0, "training.fleet_rate_factor": "null"}
    if name == "pooled":  # which takes every vehicle's steps in each round
        rounds = max(round(federated.rounds * working / len(samples)), 1)
        own |= {"training.pooled": "true", "rounds": rounds}
    else:
        own |= {"training.steps": round(steps * working)}
    taken = part_of(passed, _OF_FEDERATING, wanted=False)
    plain = {"algorithm": {"_target_": TARGETS["fedavg"]}}  # an experiment's file may name another
    return replace(taken, values={**taken.values, **plain}), own


def _job(
    options: ControlsOptions, name: str, seed: int, given: Request, own: dict[str, object]
) -> TrainOptions:
    own = own | {"seed": seed, "out": options.out_folder() / f"{name}-seed{seed}"}
    words = [word for word in given.words if key_of(word) not in own]
    values = {key: value for key, value in given.values.items() if key not in own}
    words += [f"{key}={value}" for key, value in own.items()]
    return run_options(replace(given, words=words, values=values))
