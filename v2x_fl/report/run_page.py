"""report.html for one run."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from v2x_fl.errors import UserError
from v2x_fl.evaluation.ap import MIN_IOU
from v2x_fl.files import EVALUATION_FILE, read_csv, read_record, read_run, read_text
from v2x_fl.kitti.folder import fleet_fingerprint, open_fleet
from v2x_fl.kitti.region import Region
from v2x_fl.report.page import Page
from v2x_fl.report.plots import literal
from v2x_fl.report.scenes import (
    MIN_SCORE,
    Sight,
    busiest_frames,
    draw_fleet,
    draw_sights,
    is_one_moment,
)

log = logging.getLogger(__name__)

Table = list[dict[str, str]]
_MOST_SHOWN = 8  # vehicles with a panel or a name in a legend
_BY_ROUND = {
    "loss": "Training loss",
    "mse_realised": "Realised link error",
    "ap": "Car AP on val (%, 3d, IoU 0.5)",
    "test_error": "Test error",
    "drift": "Drift from the server's model",
}


def write_run_page(run: Path, out: Path) -> Path:
    record, page = read_run(run), Page(f"Run {run.name}")
    rounds = read_csv(run / "rounds.csv") if (run / "rounds.csv").exists() else []
    scored = (run / "ap.csv").exists() and (run / EVALUATION_FILE).exists()
    page.add("p", _origin(run, record))
    if not record["complete"]:
        page.add("p", "Training was cut short. The same command carries it on.")
    if scored:
        _add_ap(page, run)
    if rounds:
        _add_rounds(page, rounds)
    if scored:
        try:
            _add_scenes(page, run, record)
        except (UserError, OSError) as error:
            log.warning("The report shows no frames: %s", error)
            page.add("p", f"No frames are shown: {error}")
    page.add("h2", "Config")
    page.add("pre", read_text(run / "config.yaml"))
    page.add("p", ", ".join(f"{name} {number}" for name, number in record["versions"].items()))
    return page.write(out)


def _origin(run: Path, record: dict[str, Any]) -> str:
    settings = record["settings"]
    task, aggregator = (
        settings[key]["_target_"].rpartition(".")[2] for key in ("task", "aggregator")
    )
    model = f"model {settings['model']['name']}" if task == "Detection" else f"task {task}"
    sampled = f" ({count} a round)" if (count := settings.get("vehicles_per_round")) else ""
    return (
        f"{len(record['vehicles'])} vehicles{sampled}, {settings['rounds']} rounds, "
        f"seed {settings['seed']}, aggregator {aggregator}, {model}, "
        f"device {record['device']} ({record['precision']})."
    )


def _add_ap(page: Page, run: Path) -> None:
    page.add("h2", "Average precision")
    page.add(
        "p",
        "Percent, on each vehicle's val frames, at 40 recall points. The headline is Car, 3d 0.5 "
        "all. A dash means that no object counts, and * that KITTI's rule caps an AP of 40 "
        "objects or fewer.",
    )
    lines: dict[tuple[str, str], dict[str, object]] = {}
    for row in read_csv(run / "ap.csv"):
        line = lines.setdefault((row["class"], row["vehicle"]), {"vehicle": row["vehicle"]})
        is_lidar = row["difficulty"] == "all"
        strict = float(row["iou"]) == MIN_IOU[row["class"]][0]
        if row["recall_points"] == "40" and (is_lidar or (row["metric"] == "3d" and strict)):
            capped = "*" * (not is_lidar and int(row["objects"]) <= 40)
            text = f"{float(row['ap']):.1f}{capped}" if row["ap"] else None
            line[f"{row['metric']} {row['iou']} {row['difficulty']}"] = text
            line.setdefault("objects", row["objects"])
    for name in dict.fromkeys(name for name, _ in lines):
        page.add("h3", name)
        own = [line for (other, _), line in lines.items() if other == name]
        page.table([{key: line[key] for key in sorted(line, key=_column_order)} for line in own])
    for reason in read_text(path).splitlines() if (path := run / "reasons.txt").exists() else ():
        page.add("p", reason)

    curves: dict[str, Table] = defaultdict(list)
    for row in read_csv(run / "precision.csv") if (run / "precision.csv").exists() else ():
        if row["metric"] == "3d":
            curves[f"{row['class']}, 3d, IoU {row['iou']}"].append(row)
    if curves:
        with page.picture("Precision against recall", 9, 0.3 + 1.4 * len(curves)) as figure:
            for axes, (title, rows) in zip(
                figure.subplots(len(curves) // 2, 2).flat, curves.items(), strict=True
            ):
                _lines(axes, rows, "recall", "precision")
                axes.set(title=title, xlabel="Recall", ylabel="Precision", ylim=(-0.02, 1.02))
            _legend(axes)


def _column_order(key: str) -> tuple[bool, bool, bool, str]:
    return (
        key != "vehicle",
        key == "objects",
        not key.endswith("all"),
        key if key.endswith("all") else "",
    )


def _add_rounds(page: Page, rounds: Table) -> None:
    shown = [key for key in _BY_ROUND if any(row.get(key) for row in rounds)]
    with page.picture("By round", 9, 0.3 + 2.6 * ((len(shown) + 1) // 2)) as figure:
        for number, key in enumerate(shown, start=1):
            axes = figure.add_subplot((len(shown) + 1) // 2, 2, number)
            _lines(axes, rounds, "round", key)
            axes.set(title=_BY_ROUND[key], xlabel="Round")
            axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
            if key == "mse_realised" and all(float(row[key] or 1) > 0 for row in rounds):
                axes.set_yscale("log")
        _legend(figure.axes[0])


def _add_scenes(page: Page, run: Path, record: dict[str, Any]) -> None:
    fleet, region = open_fleet(run / record["data"]), Region(**record["region"])
    scoring = read_record(run / EVALUATION_FILE)
    if fleet_fingerprint(fleet) != scoring["fingerprint"]:
        raise UserError(f"{run / record['data']} has changed since it was scored.")
    shown, classes = fleet[:_MOST_SHOWN], record["settings"]["model"]["classes"]
    sights = [
        Sight.read(
            folder, frame_id, {"Detected": own_detections(run, record, folder.name)}, classes
        )
        for folder, frame_id in zip(shown, busiest_frames(shown, region), strict=True)
    ]
    with page.picture(
        "Detections against the truth", 9, 0.4 + 2.8 * ((len(sights) + 1) // 2)
    ) as figure:
        draw_sights(figure, sights, region.x_m, 20)
    simulators = ", ".join(sorted({folder.simulator for folder in fleet}))
    page.add(
        "p", f"The busiest val frame, with scores of {MIN_SCORE} or more. Simulator {simulators}."
    )
    if is_one_moment(sights):
        with page.picture("The fleet from above", 9, 6) as figure:
            draw_fleet(figure.subplots(), sights)
            figure.legend(loc="outside right upper")


def own_detections(run: Path, record: dict[str, Any], vehicle: str) -> Path:
    """The folder of a run's detections on one vehicle's val frames. A pooled run has one model."""
    if vehicle in record["vehicles"]:
        return run / "detections" / vehicle
    pooled = run / "detections" / record["vehicles"][0]
    return pooled / vehicle if len(record["fingerprint"]) > 1 else pooled


def _lines(axes: Axes, rows: Sequence[dict[str, str]], x: str, y: str) -> None:
    points = defaultdict(list)
    for row in (row for row in rows if row.get(y)):
        points[row["vehicle"]].append((float(row[x]), float(row[y])))
    for name, own in points.items():
        axes.plot(*np.transpose(own), label=literal(name), markersize=4 * (len(own) < 30), lw=1)


def _legend(axes: Axes) -> None:
    handles, labels = axes.get_legend_handles_labels()
    if 0 < len(labels) <= _MOST_SHOWN and (figure := axes.get_figure()):
        figure.legend(handles, labels, loc="outside lower center", ncols=len(labels))
