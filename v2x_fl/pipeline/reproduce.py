"""Recompute the figures of the UM-AirComp paper."""

import logging
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from v2x_fl.common.settings import Count, Positive
from v2x_fl.paper.bound import figure2
from v2x_fl.paper.driving import Driving
from v2x_fl.paper.schemes import figure4
from v2x_fl.paper.setting import Setting
from v2x_fl.paper.solving import figure3, figure5
from v2x_fl.pipeline.commands import execute, options_for
from v2x_fl.pipeline.config.options import Options
from v2x_fl.pipeline.config.overrides import key_of
from v2x_fl.pipeline.progress import Progress
from v2x_fl.pipeline.train_options import DATA_FOLDER, RunOptions

log = logging.getLogger(__name__)

_Number = Literal[2, 3, 4, 5, 6, 7]
_SMALL = {2: figure2, 3: figure3, 4: figure4, 5: figure5}
_SET_BY_THE_PAPER = ("task", "solver", "payload", "aggregator", "resume")


class ReproduceOptions(Options):
    """The options of `reproduce`."""

    command: ClassVar[str] = "reproduce"

    figure: _Number | Literal["all"] | tuple[_Number, ...]
    effort: Annotated[Positive, Field(le=100)]
    seed: Count

    @classmethod
    def passed_on(cls) -> list[str]:
        own = (*cls.option_names(), *_SET_BY_THE_PAPER)
        return [name for name in RunOptions.option_names() if name not in own]

    @classmethod
    def idle_options(cls, config: dict[str, Any], unresolved: dict[str, Any]) -> dict[str, str]:
        chosen, idle = str(config["figure"]).replace("all", "234567"), {}
        if not set(chosen) & set("2345"):
            idle["effort"] = "it is for figures 2 to 5"
        if not set(chosen) & set("67"):
            idle |= dict.fromkeys([*cls.passed_on(), "experiment"], "it is for figures 6 and 7")
        return idle

    def identity(self) -> dict[str, Any]:
        """All figures of one setting share a folder, and so figures 6 and 7 share their runs."""
        words = [*self.request.words, *(f"{k}={v}" for k, v in self.request.values.items())]
        return {"overrides": sorted(word for word in words if key_of(word) != "figure")}


def reproduce(options: ReproduceOptions, progress: Progress) -> Path:
    """Write a PNG, a PDF and a CSV for each figure. Returns their folder."""
    chosen = options.figure if isinstance(options.figure, tuple) else (options.figure,)
    wanted = {number for number in range(2, 8) if number in chosen or "all" in chosen}
    setting = Setting(options.out_folder(), options.seed, options.effort)
    # Built first, so that a bad option is refused before any work.
    runs = _runs(options, setting.out) if wanted & {6, 7} else {}
    for number in sorted(wanted & _SMALL.keys()):
        log.info("Computing figure %d.", number)
        start_s = time.monotonic()
        _SMALL[number](setting)
        log.info("Figure %d took %.0f s.", number, time.monotonic() - start_s)
    if runs:
        for run in runs.values():
            execute(run, progress)
        driving = Driving(setting, {name: run.out_folder() for name, run in runs.items()})
        if 6 in wanted:
            driving.figure6()
        if 7 in wanted:
            driving.figure7()
    return setting.out


def _runs(options: ReproduceOptions, out: Path) -> dict[str, Options]:
    own, request = ("figure", "effort", "out"), options.request
    words = [word for word in request.words if key_of(word) not in own]
    values = {key: value for key, value in request.values.items() if key not in own}
    runs: dict[str, Options] = {}
    for name in ("AGP", "Fixed"):
        fixed = "payload=model", f"solver={name.lower()}", f"out={out / name.lower()}"
        run = options_for(replace(request, command="run", words=[*words, *fixed], values=values))
        if runs and not run.config["data"]:
            run = run.model_copy(update={"data": out / "agp" / DATA_FOLDER})
        runs[name] = run
    return runs
