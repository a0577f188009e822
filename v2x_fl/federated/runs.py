"""A run's folder: play a federation into it, and find what it holds."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from v2x_fl.errors import UserError
from v2x_fl.federated.checkpoints import load_checkpoint, save_checkpoint
from v2x_fl.federated.executor import Map
from v2x_fl.federated.migrations import upgraded
from v2x_fl.federated.rounds import Federation
from v2x_fl.files import (
    RUN_FILE,
    RUN_FORMAT_VERSION,
    dump_record,
    read_record,
    require_empty,
    write_csv,
    write_whole,
)
from v2x_fl.settings import require_same

log = logging.getLogger(__name__)

_CHECKPOINT_EVERY_S = 30.0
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
        """Of this same run, begun before. A folder that holds anything else is refused."""
        if not (self.path / RUN_FILE).exists():
            require_empty(self.path, but=self.data.name)
            return None
        record = self._read_record()
        require_same(upgraded(record["settings"]), settings, self.path)
        return record

    def finished_record(self) -> dict[str, Any]:
        if not (self.path / RUN_FILE).exists():
            raise UserError(
                f"run={self.path} has no {RUN_FILE}. Give the out=DIR of `train` or `run`."
            )
        record = self._read_record()
        if not record["complete"]:
            raise UserError(f"Training in {self.path} was cut short. Run the same command again.")
        return record

    def write_record(self, record: dict[str, Any]) -> None:
        write_whole(self.path / RUN_FILE, dump_record(record, RUN_FORMAT_VERSION))

    def _read_record(self) -> dict[str, Any]:
        return read_record(self.path / RUN_FILE, RUN_FORMAT_VERSION)

    def begin(self, record: dict[str, Any], config: dict[str, Any]) -> None:
        self.write_record(record | {"complete": False})
        write_whole(self.path / "config.yaml", yaml.safe_dump(config, sort_keys=False))

    def play(self, federation: Federation, parallel_map: Map, on_round: Callable[[], None]) -> None:
        """Carry on from the checkpoint, if there is one, to the last round."""
        checkpoint = self.path / "checkpoints" / "latest.safetensors"
        if checkpoint.exists():
            load_checkpoint(federation, checkpoint)
            log.info("Resuming after round %d of %d.", federation.rounds_done, federation.rounds)
        saved_s = time.monotonic()
        try:
            while federation.rounds_done < federation.rounds:
                federation.play_round(parallel_map)
                on_round()
                is_last = federation.rounds_done == federation.rounds
                if is_last or time.monotonic() - saved_s > _CHECKPOINT_EVERY_S:
                    save_checkpoint(federation, checkpoint)
                    self._write_rounds(federation)
                    saved_s = time.monotonic()
        finally:
            self._write_rounds(federation)
        federation.variances.write(self.path)
        for vehicle in federation.vehicles:
            federation.task.save(vehicle.model, self.model(vehicle.name))
        self.write_record(self._read_record() | {"complete": True})

    def _write_rounds(self, federation: Federation) -> None:
        columns = dict.fromkeys([*_COLUMNS, *(key for row in federation.log for key in row)])
        write_csv(self.path / "rounds.csv", list(columns), federation.log)
