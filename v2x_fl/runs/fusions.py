"""Stored evaluations of fusions, grouped by their settings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from v2x_fl.common.files import EVALUATION_FILE, RUN_FILE, read_csv, read_record
from v2x_fl.errors import DamagedError
from v2x_fl.evaluation.ap import read_ap_cells
from v2x_fl.runs.compare import flattened

IOUS = ("0.5", "0.7")
_SETTINGS = (
    "fusion",
    "fusion_sources",
    "sidelink",
    "region",
    "split",
    "truth",
    "scene",
    "training",
)
_SHOWN_IF_SET = ("fusion.pose_noise_deg", "fusion.delay_s", "fusion.loss_probability")

Group = tuple[dict[str, Any], dict[str, float]]  # settings, and the means of their figures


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
    sent = read_csv(folder / "messages.csv")
    tables = {
        "AP": read_ap_cells(folder),
        "alone": read_csv(folder / "ap_alone.csv"),
        "OpenCOOD": read_csv(folder / "ap_opencood.csv"),
    }
    try:
        figures = {f"{k} {iou}": _mean_ap(rows, iou) for k, rows in tables.items() for iou in IOUS}
        messages, size, airtime_s = (
            sum(float(row[key]) for row in sent) for key in ("messages", "bytes", "airtime_s")
        )
        return figures | {
            "bytes a message": size / max(messages, 1),
            "bytes a frame": size / len(sent),
            "airtime a frame (ms)": 1000 * airtime_s / len(sent),
        }
    except (KeyError, ValueError, ZeroDivisionError):
        raise DamagedError(f"A table in {folder} is damaged. Score the fusion again.") from None


def grouped(folders: Sequence[Path]) -> list[Group]:
    """Those that differ only in seeds make a group, with the settings that tell it apart."""
    settings = [_settings(folder) for folder in folders]
    keys = [
        key
        for key in dict.fromkeys(key for own in settings for key in own)
        if key in ("fusion", "fusion.pose_noise_m")
        or (key in _SHOWN_IF_SET and any(own.get(key) for own in settings))
        or len({str(own[key]) for own in settings if key in own}) > 1
    ]
    shown, figures = {}, defaultdict(list)
    for folder, own in zip(folders, settings, strict=True):
        shown[str(own)] = {key: own[key] for key in keys if key in own}
        figures[str(own)].append(figures_of(folder))
    return [
        (shown[k], {"seeds": len(own)} | {f: float(np.mean([o[f] for o in own])) for f in own[0]})
        for k, own in figures.items()
    ]


def label_of(settings: Mapping[str, Any]) -> str:
    """As the options would be typed, less `fusion.`."""
    return ", ".join(f"{key.removeprefix('fusion.')}={value}" for key, value in settings.items())


def _settings(folder: Path) -> dict[str, Any]:
    record = read_record(folder / EVALUATION_FILE)
    return dict(flattened({key: record[key] for key in _SETTINGS}))


def _mean_ap(rows: Sequence[Mapping[str, str]], iou: str) -> float:
    wanted = "Car", "bev", iou, "40"
    cells = [
        float(row["ap"])
        for row in rows
        if (row["class"], row["metric"], row["iou"], row.get("recall_points", "40")) == wanted
        and row["ap"]
    ]
    return float(np.mean(cells)) if cells else np.nan
