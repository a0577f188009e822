"""A run's folder: play a federation into it, and find what it holds."""

import errno
import logging
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from v2x_fl.errors import UserError
from v2x_fl.federated.checkpoints import load_newest, save_in_turn
from v2x_fl.federated.executor import Map
from v2x_fl.federated.migrations import LINK_REVISION, link_revision, upgraded, with_fixed_noise
from v2x_fl.federated.rounds import Federation
from v2x_fl.files import (
    EVALUATION_FILE,
    RUN_FILE,
    RUN_FORMAT_VERSION,
    SCORE_FILES,
    dump_record,
    read_run,
    require_empty,
    write_csv,
    write_whole,
)
from v2x_fl.settings import require_same

log = logging.getLogger(__name__)

_COLUMNS = ("round", "vehicle", "frames", "loss", "train_s", "mse_predicted", "mse_realised")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def data(self) -> Path:
        """Where `run` collects."""
        return self.path / "data"

    def model(self, vehicle: str) -> Path:
        return self.path / "models" / f"{vehicle}.safetensors"

    def earlier_record(self, settings: dict[str, Any]) -> dict[str, Any] | None:
        """Of this same run, begun before with any `rounds`. Any other folder is refused."""
        if not (self.path / RUN_FILE).exists():
            require_empty(self.path, but=self.data.name)
            return None
        record = read_run(self.path)
        if "link_revision" not in record:
            settings = with_fixed_noise(settings)
        require_same(
            upgraded(record["settings"]) | {"rounds": settings["rounds"]}, settings, self.path
        )
        return record

    def finished_record(self) -> dict[str, Any]:
        record = read_run(self.path)
        if not record["complete"]:
            raise UserError(f"Training in {self.path} was cut short. Run the same command again.")
        return record

    def write_record(self, record: dict[str, Any]) -> None:
        write_whole(self.path / RUN_FILE, dump_record(record, RUN_FORMAT_VERSION))

    def begin(self, record: dict[str, Any], config: dict[str, Any]) -> None:
        is_new = not (self.path / RUN_FILE).exists()
        revision = LINK_REVISION if is_new else link_revision(read_run(self.path))
        self.write_record(record | {"link_revision": revision, "complete": False})
        write_whole(self.path / "config.yaml", yaml.safe_dump(config, sort_keys=False))

    def set_results_aside(self, rounds: int) -> Path:
        """Before a finished run carries on, so that its AP is neither lost nor taken as new."""
        aside = self.path / "earlier" / f"rounds-{rounds}"
        shutil.copytree(self.path / "models", aside / "models", dirs_exist_ok=True)
        for name in (RUN_FILE, "config.yaml", "rounds.csv"):
            shutil.copyfile(self.path / name, aside / name)
        for name in (*SCORE_FILES, "evaluations", "report.html", EVALUATION_FILE):
            if (self.path / name).exists():
                shutil.rmtree(aside / name, ignore_errors=True)
                (self.path / name).replace(aside / name)
        return aside

    def resume(self, federation: Federation, rounds: int, earlier: dict[str, Any]) -> None:
        load_newest(federation, self.path / "checkpoints")
        played = earlier["settings"]["rounds"] if earlier["complete"] else federation.rounds_done
        if played > rounds:
            raise UserError(
                f"{self.path} has played {played} rounds, more than rounds={rounds}. "
                "Choose another folder with out=DIR."
            )
        if federation.rounds_done:
            log.info("Resuming after round %d of %d.", federation.rounds_done, rounds)
        else:
            log.warning("%s has no checkpoint, so training starts from round 1.", self.path)

    def play(
        self,
        federation: Federation,
        rounds: int,
        parallel_map: Map,
        on_round: Callable[[], None],
        checkpoint_every_s: float,
    ) -> None:
        due_s = time.monotonic() + checkpoint_every_s
        try:
            while federation.rounds_done < rounds:
                federation.play_round(parallel_map)
                on_round()
                if (now_s := time.monotonic()) >= due_s or federation.rounds_done == rounds:
                    save_in_turn(federation, self.path / "checkpoints")
                    self._write_rounds(federation)
                    if checkpoint_every_s:  # a large fleet's may take a tenth of the time at most
                        due_s = now_s + max(checkpoint_every_s, 10 * (time.monotonic() - now_s))
            self._write_rounds(federation)
            federation.variances.write(self.path)
            for name, model in zip(federation.names, federation.models(), strict=True):
                federation.task.save(model, self.model(name))
            self.write_record(read_run(self.path) | {"complete": True})
        except BaseException as error:
            with suppress(OSError):  # the rounds so far may show the cause
                self._write_rounds(federation)
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise UserError(
                    f"The disk is full at round {federation.rounds_done}, in writing "
                    f"{error.filename or self.path}. Make room and run the same command again. "
                    "It falls back to the last whole checkpoint."
                ) from None
            raise

    def _write_rounds(self, federation: Federation) -> None:
        columns = dict.fromkeys([*_COLUMNS, *(key for row in federation.log for key in row)])
        write_csv(self.path / "rounds.csv", list(columns), federation.log)
