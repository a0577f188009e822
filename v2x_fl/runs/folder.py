"""A run's folder, and what it holds."""

import logging
import os
import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from pydantic import ValidationError

from v2x_fl.common.files import (
    ADAPTATION_FILE,
    EVALUATION_FILE,
    LABELS_FILE,
    RUN_FILE,
    RUN_FORMAT_VERSION,
    SCORE_FILES,
    dump_record,
    parse_versioned,
    read_csv,
    read_text,
    write_whole,
)
from v2x_fl.errors import DamagedError, UserError
from v2x_fl.kitti.conventions import DatasetOptions
from v2x_fl.kitti.dataset import Dataset
from v2x_fl.kitti.discovery import resolve_data
from v2x_fl.kitti.folder import KittiFolder, fleet_fingerprint, open_fleet
from v2x_fl.kitti.scans import scan_digest
from v2x_fl.runs.migrations import upgrade_record
from v2x_fl.runs.record import RunRecord
from v2x_fl.runs.results import Evaluation, as_table

if TYPE_CHECKING:
    import pandas as pd

    from v2x_fl.detector.interface import Detector

log = logging.getLogger(__name__)

CONFIG_FILE = "config.yaml"
_TRAINED_SCANS_FILE = "trained_scans.txt"


@dataclass(frozen=True)
class Run(Evaluation):
    """A run's folder. Each attribute reads its file when it is asked for.

    `ap`, `headline` and the other scores are those of the run's own val frames.
    """

    @property
    def record(self) -> RunRecord:
        """run.json, brought up to date if an earlier release wrote it."""
        if not (path := self.path / RUN_FILE).exists():
            raise UserError(
                f"run={self.path} has no {RUN_FILE}. Give the out=DIR of `train` or `run`."
            )
        version, stored = parse_versioned(read_text(path), path, RUN_FORMAT_VERSION)
        try:
            return RunRecord(**upgrade_record(stored, version, self.path))
        except (ValidationError, LookupError, TypeError, AttributeError):
            raise DamagedError(f"{path} is damaged, or was not written by v2x-fl.") from None

    @property
    def rounds(self) -> "pd.DataFrame":
        """rounds.csv: a row for each round and vehicle, with its loss, costs and scores."""
        return as_table(self.round_rows(), text=("vehicle",))

    @property
    def labels(self) -> "pd.DataFrame":
        """Under `labels=self`: each pass's labels by vehicle, with their precision and recall."""
        return self._table(LABELS_FILE, "`labels=self` writes it, for frames without labels")

    @property
    def adaptation(self) -> "pd.DataFrame":
        """From `init`: each vehicle's AP before and after, on the new data and on the old."""
        return self._table(ADAPTATION_FILE, "`evaluate` writes it, for a run from `init`")

    def round_rows(self) -> list[dict[str, str]]:
        """rounds.csv as text. A finished run's must have every round."""
        record, path = self.record, self.path / "rounds.csv"
        rows = read_csv(path) if record.complete or path.exists() else []
        played = sum(row.get("round") != "0" for row in rows)  # a run from `init` scores round 0
        if record.complete and played != record.rounds * len(record.vehicles):
            raise DamagedError(f"{path} is cut off or edited: it has {len(rows)} rows. Restore it.")
        return rows

    @property
    def scores(self) -> "pd.DataFrame":
        """The final models' scores under the task's own metrics, by vehicle."""
        record = self.finished_record()
        if record.trains_detector:
            return self.headline.to_frame()
        last = self.rounds.tail(len(record.vehicles))
        return last.set_index("vehicle")[list(record.metrics)]

    @property
    def classes(self) -> list[str]:
        """Those that its detectors know."""
        return list(self.record.setting("model.classes") or ["Car"])

    @property
    def report(self) -> Path:
        """Where its report.html is, once `run` or `report` has written it."""
        return self.path / "report.html"

    def model_file(self, vehicle: str) -> Path:
        """Where a vehicle's final model is."""
        return self.path / "models" / f"{vehicle}.safetensors"

    def detector(self, vehicle: str) -> "Detector":
        """A vehicle's final detector."""
        from v2x_fl.detector.storage import load_detector  # brings in torch

        if vehicle not in (vehicles := self.finished_record().vehicles):
            raise UserError(
                f"{self.path} has no {vehicle}. Its vehicles are {', '.join(vehicles)}."
            )
        return load_detector(self.model_file(vehicle))

    def dataset(
        self,
        data: Path | None = None,
        options: DatasetOptions | None = None,
        everyone: bool = False,
        was_checked: bool = False,
    ) -> Dataset:
        """The data that it was trained on, read as it was then; or other `data`, read to suit.

        Args:
            options: `dataset.*` options, which win over the run's own.
            everyone: as for `open_fleet`.
            was_checked: likewise.
        """
        record, options = self.record, options or DatasetOptions()
        own = resolve_data(self.path / record.data) if record.data else None
        if (data := resolve_data(data) if data else own) is None:
            raise UserError(f"{self.path} was trained on no dataset. Give data=DIR.")
        # A model that learned from intensities as they are stored needs them so in any data.
        if record.setting("dataset.intensity_scale") == "raw" and options.intensity_scale is None:
            options = options.model_copy(update={"intensity_scale": "raw"})
        recorded = record.conventions if data == own else None
        return Dataset(data, open_fleet(data, options, recorded, everyone, was_checked))

    def aligns_road(self, fleet: Sequence[KittiFolder], options: DatasetOptions) -> bool:
        """Whether these scans are lifted. Those that it learned from as they are stay so."""
        record = self.record
        if record.setting("training.align_road") or options.sensor_height_m is not None:
            return True
        views = {name: own["labelled_fov_deg"] for name, own in (record.conventions or {}).items()}
        return record.fingerprint != {f.name: f.fingerprint(views.get(f.name)) for f in fleet}

    def detections_folder(self, vehicle: str) -> Path:
        """Where the detections on one vehicle's val frames are. A pooled run has one model."""
        if vehicle in (record := self.record).vehicles:
            return self.path / "detections" / vehicle
        pooled = self.path / "detections" / record.vehicles[0]
        return pooled / vehicle if len(record.fingerprint) > 1 else pooled

    def finished_record(self) -> RunRecord:
        """The record, of a run that has reached its last round."""
        if not (record := self.record).complete:
            raise UserError(
                f"Training in {self.path} was cut short. Run the same command again, or "
                f"`v2x-fl train resume={self.path}`."
            )
        return record

    def trained_scans(self) -> set[int]:
        """The digest of each scan that its models have learned from."""
        if not (path := self.path / _TRAINED_SCANS_FILE).exists():
            return self._scans_of_its_data()
        try:
            return {int(line, 16) for line in read_text(path).split()}
        except ValueError:
            raise DamagedError(f"{path} is damaged. Restore or delete it.") from None

    def _scans_of_its_data(self) -> set[int]:
        """For a run that kept no list of them."""
        with suppress(UserError, OSError):
            if not (record := self.record).trains_detector:
                return set()
            if fleet_fingerprint(fleet := self.dataset().folders) == record.fingerprint:
                split = record.setting("training.split")
                return {scan_digest(folder.scan(i)) for folder in fleet for i in folder.ids(split)}
        log.warning(
            "The data of %s has changed or gone, so frames that it trained on go unnoticed.",
            self.path,
        )
        return set()

    def write_record(self, record: RunRecord) -> None:
        text = dump_record(record.model_dump(mode="json"), RUN_FORMAT_VERSION)
        write_whole(self.path / RUN_FILE, text)

    def begin(self, record: RunRecord, config: dict[str, Any], trained: Collection[int]) -> None:
        """Write what is known before the first round."""
        self.write_record(record)
        write_whole(self.path / CONFIG_FILE, yaml.safe_dump(config, sort_keys=False))
        if trained:
            text = "".join(f"{scan:x}\n" for scan in sorted(trained))
            write_whole(self.path / _TRAINED_SCANS_FILE, text)

    def set_results_aside(self, rounds: int) -> Path:
        """Before a finished run carries on, so that its AP is neither lost nor taken as new."""
        aside = self.path / "earlier" / f"rounds-{rounds}"
        shutil.copytree(self.path / "models", aside / "models", dirs_exist_ok=True)
        for name in (RUN_FILE, CONFIG_FILE, "rounds.csv", LABELS_FILE, _TRAINED_SCANS_FILE):
            if (self.path / name).exists():
                shutil.copyfile(self.path / name, aside / name)
        for name in (*SCORE_FILES, "evaluations", "report.html", EVALUATION_FILE):
            if (self.path / name).exists():
                shutil.rmtree(aside / name, ignore_errors=True)
                (self.path / name).replace(aside / name)
        return aside


def run_of_model(path: Path) -> Run | None:
    """The run that a path names, or in whose `models` it lies."""
    folder = path.resolve() if path.is_dir() else path.resolve().parent.parent
    return Run(folder) if (folder / RUN_FILE).exists() else None


def open_run(path: str | os.PathLike[str]) -> Run:
    """A stored run of any release, by the `out` that it was given."""
    run = Run(Path(path).expanduser().resolve())
    _ = run.record  # so that another folder is refused now
    return run
