"""Stored evaluations of fusions, grouped by their settings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from v2x_fl.common.files import EVALUATION_FILE, RUN_FILE, digest, read_csv, read_record
from v2x_fl.errors import DamagedError
from v2x_fl.evaluation.ap import read_ap_cells
from v2x_fl.evaluation.joint import POOLED
from v2x_fl.runs.compare import flattened, mean_and_interval

IOUS = ("0.5", "0.7")
_SETTINGS = (
    *("fusion", "fusion_sources", "sidelink", "region", "split", "truth"),
    *("scene", "members", "dataset", "training", "precision", "device"),
)
_CONTENT = ("run", "fingerprint", "scans", "conventions", "states")
_ALWAYS_SHOWN = ("fusion", "fusion.pose_noise_m")
_SHOWN_IF_SET = ("fusion.pose_noise_deg", "fusion.delay_s", "fusion.loss_probability")

Group = tuple[dict[str, Any], dict[str, Any]]  # settings, and the means of their figures


def find_fusions(paths: Sequence[Path]) -> list[Path]:
    """Those of the paths that are a fusion's evaluation, and those directly inside the others.

    A run, or a folder that holds one, stands for runs.
    """
    paths = [p for p in paths if not ((p / RUN_FILE).exists() or any(p.glob(f"*/{RUN_FILE}")))]
    markers = (
        marker
        for path in paths
        for marker in (
            path / EVALUATION_FILE,
            *sorted(path.glob(f"*/{EVALUATION_FILE}"), key=lambda p: (len(p.parent.name), p)),
        )
    )
    found = (m.parent for m in markers if m.exists() and "fusion" in read_record(m))
    return list(dict.fromkeys(found))


def figures_of(folder: Path) -> dict[str, float]:
    """Car AP from above as the mean over egos, and what the mean member sends in a frame."""
    try:
        sent, theirs = read_csv(folder / "messages.csv"), read_csv(folder / "ap_opencood.csv")
        tables = {
            "AP": read_ap_cells(folder),
            "alone": read_csv(folder / "ap_alone.csv"),
            "OpenCOOD": [row for row in theirs if row["vehicle"] == POOLED],
        }
        figures = {f"{k} {iou}": _mean_ap(rows, iou) for k, rows in tables.items() for iou in IOUS}
        messages, size, airtime_s = (
            sum(float(row[key]) for row in sent) for key in ("messages", "bytes", "airtime_s")
        )
        return figures | {
            "bytes a message": size / max(messages, 1),
            "bytes a frame": size / len(sent),
            "airtime a frame (ms)": 1000 * airtime_s / len(sent),
        }
    except (FileNotFoundError, KeyError, ValueError, ZeroDivisionError):
        raise DamagedError(
            f"A table in {folder} is missing or damaged. Score the fusion again."
        ) from None


def grouped(folders: Sequence[Path]) -> list[Group]:
    """Those that differ only in seeds make a group, with the settings that tell it apart."""
    records = [read_record(folder / EVALUATION_FILE) for folder in folders]
    settings = [dict(flattened({key: record[key] for key in _SETTINGS})) for record in records]
    contents = [digest([record[key] for key in _CONTENT]) for record in records]
    by_seeds = defaultdict[tuple[str, str], set[str]](set)
    for own, record, content in zip(settings, records, contents, strict=True):
        by_seeds[str(own), str(record["seeds"][1:])].add(content)
    edited = {own for (own, _), seen in by_seeds.items() if len(seen) > 1}
    for own, content in zip(settings, contents, strict=True):
        if str(own) in edited:
            own["content"] = content
    keys = [key for key in dict.fromkeys(chain(*settings)) if _tells_apart(key, settings)]
    shown, figures = {}, defaultdict[str, dict[str, dict[int, dict[str, float]]]](dict)
    for folder, own, record in zip(folders, settings, records, strict=True):
        noise_seed, *others = record["seeds"]
        shown[str(own)] = {key: own[key] for key in keys if key in own}
        figures[str(own)].setdefault(str(others), {})[noise_seed] = figures_of(folder)
    # Other noise on the same drive and models is no independent trial.
    return [
        (shown[key], _over_seeds([_mean(list(draws.values())) for draws in trials.values()]))
        for key, trials in figures.items()
    ]


def _tells_apart(key: str, settings: Sequence[Mapping[str, Any]]) -> bool:
    if key in _SHOWN_IF_SET:
        return any(own.get(key) for own in settings)
    # A fusion's name says enough of the options that only it has.
    having = [own for own in settings if key in own or not key.startswith("fusion")]
    return key in _ALWAYS_SHOWN or len({str(own.get(key)) for own in having}) > 1


def _mean(figures: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: float(np.mean([own[name] for own in figures])) for name in figures[0]}


def _over_seeds(figures: Sequence[Mapping[str, float]]) -> dict[str, Any]:
    """The means, and for the fused AP the half-width of Student's 95% interval."""
    means: dict[str, Any] = {"seeds": len(figures)}
    for name in figures[0]:
        means[name], interval = mean_and_interval([own[name] for own in figures])
        if name.startswith("AP"):
            means[f"{name} ±"] = interval
    return means


def label_of(settings: Mapping[str, Any]) -> str:
    """As the options would be typed, less `fusion.`."""
    keys = (key.removeprefix("fusion.").removeprefix("scene.") for key in settings)
    return ", ".join(f"{key}={value}" for key, value in zip(keys, settings.values(), strict=True))


def _mean_ap(rows: Sequence[Mapping[str, str]], iou: str) -> float:
    wanted = "Car", "bev", iou, "40"
    cells = [
        float(row["ap"])
        for row in rows
        if (row["class"], row["metric"], row["iou"], row.get("recall_points", "40")) == wanted
        and row["ap"]
    ]
    return float(np.mean(cells)) if cells else np.nan
