"""Finished runs, grouped by the settings that differ between them, with statistics over seeds."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, combinations
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import stdtrit

from v2x_fl.common.files import REGIONS_FILE, RUN_FILE, digest, read_csv, read_record
from v2x_fl.errors import UserError
from v2x_fl.evaluation.ap import HEADLINE, read_ap_cells
from v2x_fl.kitti.layout import DATASET_FILE
from v2x_fl.runs.components import NAME_KEY
from v2x_fl.runs.folder import Run
from v2x_fl.runs.record import RunRecord
from v2x_fl.runs.totals import totals_of
from v2x_fl.wireless.link import default_noise_dbm

METRICS = {
    "ap": "Car AP (%, 3d, IoU 0.5)",
    "test_error": "Test error",
    "fleet_loss": "Loss on the whole fleet's samples",
}
_COLLECTION = ("simulator", "scenario", "recording")


@dataclass(frozen=True)
class Outcome:
    """One finished run, as a comparison sees it."""

    path: Path
    seed: int
    settings: dict[str, Any]  # those in use, by dotted key
    content: tuple[str, str | None]  # digests of its data, and of its val scans if it has one
    origin: str
    metric: str
    values: dict[str, float]  # by vehicle
    by_round: dict[int, float]  # the fleet's mean, where it was scored
    totals: dict[str, float]  # of the whole run, by column of rounds.csv
    caveats: Sequence[str]
    trains_detector: bool

    @property
    def mean(self) -> float:
        return float(np.mean(list(self.values.values())))


def find_runs(paths: Sequence[Path]) -> list[Path]:
    """Each path is a run, or a sweep's folder of them."""
    runs = []
    for path in paths:
        inside = sorted(
            (p.parent for p in path.glob(f"*/{RUN_FILE}")), key=lambda p: (len(p.name), p)
        )
        if not (found := [path] if (path / RUN_FILE).exists() else inside):
            raise UserError(
                f"{path} is no run, and holds none. Give the out=DIR of `run` or `train`."
            )
        runs += found
    return list(dict.fromkeys(runs))


def read_outcome(path: Path, metric: str | None = None) -> Outcome:
    """By `metric`, an AP or a column of rounds.csv. None is the first score, or else the loss."""
    if not (record := Run(path).record).complete:
        raise UserError(
            f"Training in {path} was cut short. Finish it, or leave it out of runs=[…]."
        )
    rounds, metric = Run(path).round_rows(), metric or [*record.metrics, "loss"][0]
    if metric.partition(":")[0] == "ap" and record.trains_detector:
        if not (path / "ap.csv").exists():
            raise UserError(f"{path} has no ap.csv. Score it with: v2x-fl evaluate run={path}")
        cells = _ap_cells(path, metric)
    elif metric not in rounds[0] or metric == "vehicle":
        raise UserError(
            f"{path} has no metric {metric}. Its rounds.csv has {', '.join(rounds[0])}."
        )
    else:
        cells = {
            row["vehicle"]: row[metric] for row in rounds if row["round"] == str(record.rounds)
        }
    if set(cells) not in (set(record.vehicles), set(record.fingerprint)) or not all(cells.values()):
        raise UserError(
            f"{path} has no {'Car AP' if metric == 'ap' else metric} for some vehicle, so it has "
            "no mean. Leave it out."
        )
    by_round = defaultdict(list)
    for row in (row for row in rounds if row.get(metric)):
        by_round[int(row["round"])].append(float(row[metric]))
    content = digest(record.fingerprint)
    data = _collection(path, record) or ({"data": content} if record.data else {})
    used = {key: value for key, value in record.settings.items() if key not in record.unused}
    used |= {"labels": used.get("labels", "given"), "keep_labels": used.get("keep_labels")}
    facts = record.model_dump(include={"device", "precision", "init"})
    flat = dict(flattened(used | data | facts | {"sources": record.sources or {}}))
    flat.pop("channel.cache", None)
    for key in flat.keys() & {"link.server_noise_dbm", "link.vehicle_noise_dbm"}:
        if flat[key] is None:  # stated or not, it is the same link
            flat[key] = _whole(default_noise_dbm(flat.get("link.bandwidth_hz", 1)))
    if record.scheduled_rounds != record.rounds:
        flat["scheduled_rounds"] = record.scheduled_rounds
    model = f"simulator {flat.get('simulator.name', 'external')}, model {flat.get('model.name')}"
    return Outcome(
        path,
        flat.pop("seed"),
        flat,
        (content, digest(record.scans["val"]) if record.scans else None),
        f"{model if record.trains_detector else 'task ' + flat['task']}, device {record.device}",
        metric,
        {vehicle: float(cell) for vehicle, cell in cells.items()},
        {index: float(np.mean(values)) for index, values in by_round.items()},
        totals_of(rounds),
        record.caveats,
        record.trains_detector,
    )


def read_outcomes(runs: Sequence[Path], metric: str | None = None) -> list[Outcome]:
    """Of runs that are to be compared with each other."""
    outcomes = [read_outcome(run, metric) for run in runs]
    # Data that was changed after it was made has the same settings, and must be told apart.
    fingerprints, scans = (defaultdict[str, set[str | None]](set) for _ in range(2))
    for outcome in (outcome for outcome in outcomes if outcome.trains_detector):
        keys = (key for key in outcome.settings if key.startswith((*_COLLECTION, "data")))
        made = json.dumps({key: outcome.settings[key] for key in keys})
        fingerprints[made].add(outcome.content[0])
        scans[made] |= {outcome.content[1]} - {None}
    if any(len(seen) > 1 for seen in (*fingerprints.values(), *scans.values())):
        for outcome in outcomes:
            outcome.settings["data"] = digest(outcome.content)
    for key in ("scenario.seed", "task.seed"):  # no setting, if it follows `seed` throughout
        if all(outcome.settings.get(key, outcome.seed) == outcome.seed for outcome in outcomes):
            for outcome in outcomes:
                outcome.settings.pop(key, None)
    return outcomes


def differing_keys(outcomes: Sequence[Outcome]) -> list[str]:
    """Enough keys to tell all the runs' settings apart, their seeds aside."""
    values = defaultdict(set)
    for outcome in outcomes:
        for key, value in outcome.settings.items():
            values[key].add(json.dumps(value))
    keys = [key for key, seen in values.items() if len(seen) > 1 or key == "scheduled_rounds"]
    for first, second in combinations(outcomes, 2):
        lone = sorted(first.settings.keys() ^ second.settings.keys())
        keys += [k for k in lone if k not in keys and _is_of_same_part(k, first, second)]
        if label_of(first, keys) == label_of(second, keys):
            keys += sorted(lone, key="data".__ne__)[:1]
    return keys


def _is_of_same_part(key: str, first: Outcome, second: Outcome) -> bool:
    """Whether no choice by name, such as of another aggregator, explains that one run lacks it."""
    parts = list(accumulate(key.split(".")[:-1], "{}.{}".format))
    names = [*parts, *(f"{part}.name" for part in parts)]
    ours, theirs = ([own.settings.get(name) for name in names] for own in (first, second))
    return any(ours) and ours == theirs


def label_of(outcome: Outcome, keys: Sequence[str]) -> str:
    return ", ".join(f"{k}={outcome.settings[k]}" for k in keys if k in outcome.settings) or "base"


def grouped(outcomes: Sequence[Outcome], keys: Sequence[str]) -> dict[str, dict[int, Outcome]]:
    """By label, then by seed."""
    groups: dict[str, dict[int, Outcome]] = defaultdict(dict)
    for outcome in outcomes:
        twin = groups[label_of(outcome, keys)].setdefault(outcome.seed, outcome)
        if twin is not outcome or outcome.metric != outcomes[0].metric:
            fault = (
                "have the same settings and seed"
                if twin is not outcome
                else "learn different tasks"
            )
            other = twin if twin is not outcome else outcomes[0]
            raise UserError(f"{other.path} and {outcome.path} {fault}. Leave one out.")
    return groups


def mean_and_interval(values: Sequence[float]) -> tuple[float | None, float | None]:
    """With the half-width of Student's 95% interval, which one value cannot give."""
    if len(values) < 2:
        return (values[0] if values else None), None
    error = np.std(values, ddof=1) / np.sqrt(len(values))
    return float(np.mean(values)), float(stdtrit(len(values) - 1, 0.975) * error)


def title_of(metric: str) -> str:
    """For an axis or a caption."""
    if metric.startswith("ap:"):
        return f"AP (%), {metric.removeprefix('ap:').replace(':', ', ')}"
    return METRICS.get(metric, metric)


def with_ap(outcome: Outcome, metric: str) -> Outcome:
    """The same run of a detector, by another AP."""
    values = {vehicle: float(cell) for vehicle, cell in _ap_cells(outcome.path, metric).items()}
    return replace(outcome, metric=metric, values=values, by_round={})


def _ap_cells(run: Path, metric: str) -> dict[str, str]:
    """`ap:0.7:bev` is the headline's row of ap.csv, with those values in the columns they fit."""
    rows, wanted = read_ap_cells(run), {column: str(value) for column, value in HEADLINE.items()}
    columns = {row[column]: column for row in rows for column in wanted}
    for value in metric.split(":")[1:]:
        if value not in columns:
            raise UserError(f"{run}/ap.csv has no {value}. It has {', '.join(sorted(columns))}.")
        wanted[columns[value]] = value
    cells = {row["vehicle"]: row["ap"] for row in rows if wanted.items() <= row.items()}
    if cells.keys() == {"pooled"} and (run / REGIONS_FILE).exists():
        # One AP over all the frames is not the mean of the vehicles' APs, which others have.
        places = [row for row in read_csv(run / REGIONS_FILE) if wanted.items() <= row.items()]
        if 0 < len(by_vehicle := {row["frames_of"]: row["ap"] for row in places}) == len(places):
            return by_vehicle
    return cells


def _collection(run: Path, record: RunRecord) -> dict[str, Any]:
    """Collected data is known by its settings."""
    made = record.collected
    if not made and record.data and (path := run / record.data / DATASET_FILE).exists():
        made = read_record(path)["settings"]
    return {key: made[key] for key in _COLLECTION} if made else {}


def flattened(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """By dotted key. A reference such as `${link}` is left out, since its option is there too."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        elif key in (NAME_KEY, "_target_"):
            yield prefix[:-1], value
        elif value != f"${{{key}}}" and not (prefix == "dataset." and value is None):
            yield prefix + key, _whole(value)


def _whole(value: Any) -> Any:
    """So that −40 and −40.0 are one setting."""
    if isinstance(value, list):
        return list(map(_whole, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value
