"""`v2x-fl reproduce`"""

import logging
import time
from pathlib import Path
from typing import Annotated, Any, Literal

from hydra import compose
from pydantic import Field

from v2x_fl.cli.command import Command, key_of
from v2x_fl.cli.run import Run
from v2x_fl.paper.bound import figure2
from v2x_fl.paper.driving import Driving
from v2x_fl.paper.schemes import figure4
from v2x_fl.paper.setting import Setting
from v2x_fl.paper.solving import figure3, figure5
from v2x_fl.settings import Count, Positive

log = logging.getLogger(__name__)

_Number = Literal[2, 3, 4, 5, 6, 7]
_SMALL = {2: figure2, 3: figure3, 4: figure4, 5: figure5}
_SET_BY_THE_PAPER = ("task", "solver", "payload", "aggregator")


class Reproduce(Command):
    figure: _Number | Literal["all"] | tuple[_Number, ...]
    effort: Annotated[Positive, Field(le=100)]
    seed: Count

    @classmethod
    def passed_on(cls) -> list[str]:
        own = (*cls.option_names(), *_SET_BY_THE_PAPER)
        return [name for name in Run.option_names() if name not in own]

    @classmethod
    def idle_options(cls, config: dict[str, Any]) -> dict[str, str]:
        chosen, idle = str(config["figure"]).replace("all", "234567"), {}
        if not set(chosen) & set("2345"):
            idle["effort"] = "it is for figures 2 to 5"
        if not set(chosen) & set("67"):
            idle |= dict.fromkeys([*cls.passed_on(), "experiment"], "it is for figures 6 and 7")
        return idle

    def identity(self) -> dict[str, Any]:
        """All figures of one setting share a folder, and so figures 6 and 7 share their runs."""
        return {"overrides": sorted(word for word in self.overrides if key_of(word) != "figure")}

    def __call__(self) -> None:
        chosen = self.figure if isinstance(self.figure, tuple) else (self.figure,)
        wanted = {number for number in range(2, 8) if number in chosen or "all" in chosen}
        setting = Setting(self.out_folder(), self.seed, self.effort)
        # Built first, so that a bad option is refused before any work.
        runs = self._runs(setting.out) if wanted & {6, 7} else {}
        for number in sorted(wanted & _SMALL.keys()):
            log.info("Computing figure %d.", number)
            start_s = time.monotonic()
            _SMALL[number](setting)
            log.info("Figure %d took %.0f s.", number, time.monotonic() - start_s)
        if runs:
            for run in runs.values():
                run.execute()
            driving = Driving(setting, {name: run.out_folder() for name, run in runs.items()})
            if 6 in wanted:
                driving.figure6()
            if 7 in wanted:
                driving.figure7()
        print(f"Figures: {setting.out}")

    def _runs(self, out: Path) -> dict[str, Run]:
        words = [word for word in self.overrides if key_of(word) not in ("figure", "effort", "out")]
        runs: dict[str, Run] = {}
        for name in ("AGP", "Fixed"):
            config = compose("pipeline", [*words, "payload=model", f"solver={name.lower()}"])
            run = Run.from_config(config, words)
            data = run.data or (out / "agp" / "data" if runs else None)
            runs[name] = run.model_copy(update={"out": out / name.lower(), "data": data})
        return runs
