"""Finished runs, grouped by the settings that differ between them, with statistics over seeds."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import stdtrit

from v2x_fl.errors import UserError
from v2x_fl.evaluation.ap import read_headline
from v2x_fl.federated.migrations import scheduled_rounds, upgraded
from v2x_fl.files import RUN_FILE, digest, read_csv, read_record, read_run
from v2x_fl.kitti.folder import DATASET_FILE

METRICS = {
    "ap": "Car AP (%, 3d, IoU 0.5)",
    "test_error": "Test error",
    "fleet_loss": "Training loss",
}
_COLLECTION = ("simulator", "scenario", "recording")
_PARTS = {
    "aggregator": ("link", "channel", "solver", "payload"),
    "task": ("model", "training", "init"),
}


@dataclass(frozen=True)
class Outcome:
    path: Path
    seed: int
    settings: dict[str, Any]  # those in use, by dotted key
    content: tuple[str, str | None]  # digests of its data, and of its val scans if it has one
    origin: str
    metric: str
    values: dict[str, float]  # by vehicle
    by_round: dict[int, float]  # the fleet's mean, where it was scored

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


def read_outcome(run: Path) -> Outcome:
    if not (record := read_run(run))["complete"]:
        raise UserError(f"Training in {run} was cut short. Finish it, or leave it out of runs=[…].")
    rounds, settings = read_csv(run / "rounds.csv"), upgraded(record["settings"])
    metric = next((key for key in ("test_error", "fleet_loss") if key in rounds[0]), "ap")
    if metric != "ap":
        cells = {row["vehicle"]: row[metric] for row in rounds}
    elif (run / "ap.csv").exists():
        cells = {row["vehicle"]: row["ap"] for row in read_headline(run)}
    else:
        raise UserError(f"{run} has no ap.csv. Score it with: v2x-fl evaluate run={run}")
    if not cells or not all(cells.values()):
        raise UserError(f"{run} has no Car AP for some vehicle, so it has no mean. Leave it out.")
    by_round = defaultdict(list)
    for row in (row for row in rounds if row.get(metric)):
        by_round[int(row["round"])].append(float(row[metric]))
    content = digest(record["fingerprint"])
    data = _collection(run, record) or ({"data": content} if record["data"] else {})
    flat = dict(
        _flattened(
            _in_use(settings)
            | data
            | {k: record[k] for k in ("region", "device", "precision", "init")}
            | {"sources": record.get("sources", {})}
        )
    )
    if scheduled_rounds(record) != settings["rounds"]:
        flat["scheduled_rounds"] = record["scheduled_rounds"]
    model = f"simulator {flat.get('simulator.name', 'external')}, model {flat.get('model.name')}"
    return Outcome(
        run,
        flat.pop("seed"),
        flat,
        (content, record.get("scans") and digest(record["scans"]["val"])),
        f"{model if metric == 'ap' else 'task ' + flat['task']}, device {record['device']}",
        metric,
        {vehicle: float(cell) for vehicle, cell in cells.items()},
        {index: float(np.mean(values)) for index, values in by_round.items()},
    )


def read_outcomes(runs: Sequence[Path]) -> list[Outcome]:
    outcomes = [read_outcome(run) for run in runs]
    # Data that was changed after it was made has the same settings, and must be told apart.
    fingerprints, scans = (defaultdict[str, set[str | None]](set) for _ in range(2))
    for outcome in (outcome for outcome in outcomes if outcome.metric == "ap"):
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
    """A key that only some runs have goes without saying, unless those differ in it."""
    values = defaultdict(set)
    for outcome in outcomes:
        for key, value in outcome.settings.items():
            values[key].add(json.dumps(value))
    keys = [key for key, seen in values.items() if len(seen) > 1 or key == "scheduled_rounds"]
    external = {"data" in outcome.settings for outcome in outcomes}
    return [*keys, "data"] if len(external) > 1 and "data" not in keys else keys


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


def _in_use(settings: dict[str, Any]) -> dict[str, Any]:
    """Each part once, and none that the aggregator or the task does not take."""
    used = dict(settings)
    for owner, parts in _PARTS.items():
        used[owner] = {key: value for key, value in settings[owner].items() if key not in parts}
        for part in parts:
            used.pop(part)
            if part in settings[owner]:
                used[part] = settings[owner][part]
    return used


def _collection(run: Path, record: dict[str, Any]) -> dict[str, Any]:
    """Collected data is known by its settings."""
    made = record.get("collected")
    if not made and record["data"] and (path := run / record["data"] / DATASET_FILE).exists():
        made = read_record(path)["settings"]
    return {key: made[key] for key in _COLLECTION} if made else {}


def _flattened(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif key == "_target_":
            yield prefix[:-1], value.rpartition(".")[2] if value.startswith("v2x_fl.") else value
        else:
            yield prefix + key, value
