"""report.html for one run."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from v2x_fl.common.files import EVALUATION_FILE, read_csv, read_record, read_text
from v2x_fl.errors import UserError
from v2x_fl.evaluation.ap import MIN_IOU, read_ap
from v2x_fl.kitti.folder import fleet_fingerprint
from v2x_fl.report.fusion_page import add_fusions
from v2x_fl.report.labels_page import add_adaptation, add_labels
from v2x_fl.report.lost_ap import headline_table, lost_ap_tables
from v2x_fl.report.page import Page
from v2x_fl.report.plots import literal
from v2x_fl.report.regions_page import add_regions
from v2x_fl.report.scenes import (
    FrameView,
    busiest_frames,
    draw_fleet,
    draw_views,
    height_in,
    is_one_moment,
)
from v2x_fl.report.shared_scene import MIN_SCORE
from v2x_fl.runs.compare import METRICS
from v2x_fl.runs.components import name_of
from v2x_fl.runs.folder import CONFIG_FILE, Run
from v2x_fl.runs.fusions import find_fusions
from v2x_fl.runs.record import RunRecord

log = logging.getLogger(__name__)

Table = list[dict[str, str]]
_MOST_SHOWN = 8  # vehicles with a panel or a name in a legend
_BY_ROUND = {
    "loss": "Training loss",
    "mse_realised": "Realised link error",
    "drift": "Drift from the server's model",
}

_USES = {
    "sweep": "Beam sweeps",
    "pilot": "Pilots",
    "guard": "Guards",
    "control": "Control",
    "analog": "Analog values",
}


def write_run_page(run: Run, out: Path) -> Path:
    """Write out/report.html, from whatever the run holds so far."""
    record, page, folder = run.record, Page(f"Run {run.path.name}"), run.path
    rounds = run.round_rows()
    scored = (folder / "ap.csv").exists() and (folder / EVALUATION_FILE).exists()
    page.add("p", _origin(record))
    if not record.complete:
        page.add("p", "Training was cut short. The same command carries it on.")
    for fault in record.caveats:
        page.add("p", f"An earlier v2x-fl began this run, and its numbers keep a fault: {fault}.")
    if scored:
        _add_ap(page, folder)
        add_regions(page, folder)
        add_adaptation(page, folder)
        _add_lost_ap(page, folder)
    elif record.complete and record.metrics and not record.trains_detector and rounds:
        page.add("h2", "Scores")
        page.table(
            [
                {"vehicle": row["vehicle"]} | {m: float(row[m] or "nan") for m in record.metrics}
                for row in rounds[-len(record.vehicles) :]
            ]
        )
    add_labels(page, folder)
    if rounds:
        _add_rounds(page, rounds, record.metrics)
        _add_airtime(page, rounds)
    if scored:
        try:
            _add_scenes(page, run)
        except (UserError, OSError) as error:
            log.warning("The report shows no frames: %s", error)
            page.add("p", f"No frames are shown: {error}")
    try:
        if fusions := find_fusions([folder / "evaluations"]):
            add_fusions(page, fusions, None)
    except UserError as error:
        page.add("p", f"No fusions are shown: {error}")
    page.add("h2", "Config")
    page.add("pre", read_text(folder / CONFIG_FILE))
    page.add("p", ", ".join(f"{name} {number}" for name, number in record.versions.items()))
    return page.write(out)


def _origin(record: RunRecord) -> str:
    task, aggregator, algorithm = (
        name_of(record.settings[key]) for key in ("task", "aggregator", "algorithm")
    )
    model = f"model {record.setting('model.name')}" if record.trains_detector else f"task {task}"
    sampled = f" ({count} a round)" if (count := record.setting("vehicles_per_round")) else ""
    if (kept := record.setting("keep_labels")) is not None:
        model += f", {kept} labelled train frames a vehicle"
    return (
        f"{len(record.vehicles)} vehicles{sampled}, {record.rounds} rounds, "
        f"seed {record.settings['seed']}, algorithm {algorithm}, aggregator {aggregator}, {model}, "
        f"device {record.device} ({record.precision})."
    )


def _add_airtime(page: Page, rounds: Table) -> None:
    """For a link that counts its overheads."""
    if not (rows := {row["round"]: row for row in rounds if row.get("sweep_uses")}.values()):
        return
    uses = {name: sum(float(row[f"{key}_uses"]) for row in rows) for key, name in _USES.items()}
    total = sum(float(row["channel_uses"]) for row in rows)
    uses["Digital values"] = total - sum(uses.values())
    airtime_s = sum(float(row["airtime_s"]) for row in rows)
    page.add("h2", "Airtime")
    page.table(
        [
            {"use": name, "seconds": airtime_s * count / total, "percent": 100 * count / total}
            for name, count in uses.items()
        ]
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
    read_ap(run)  # refuses a damaged one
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


def _add_lost_ap(page: Page, run: Path) -> None:
    if rows := headline_table(run):
        page.add("h2", "How sure the headline is")
        page.add(
            "p",
            "The interval comes from leaving out each tenth of the drive in turn. It does not "
            "cover the luck of training. Weighted by heading, a backwards box earns nothing.",
        )
        page.table(rows)
    for name, lines in lost_ap_tables(run).items():
        page.add("h2", f"Where {name} AP is lost")
        page.add(
            "p",
            "Over the whole fleet, for 3d AP at difficulty all. A gain is the points that mending "
            "that error alone would add, so gains do not add up.",
        )
        page.table(lines)


def _column_order(key: str) -> tuple[bool, bool, bool, str]:
    return (
        key != "vehicle",
        key == "objects",
        not key.endswith("all"),
        key if key.endswith("all") else "",
    )


def _add_rounds(page: Page, rounds: Table, metrics: Sequence[str]) -> None:
    titles = _BY_ROUND | {name: METRICS.get(name, name) for name in metrics[:_MOST_SHOWN]}
    shown = [key for key in titles if any(row.get(key) for row in rounds)]
    with page.picture("By round", 9, 0.3 + 2.6 * ((len(shown) + 1) // 2)) as figure:
        for number, key in enumerate(shown, start=1):
            axes = figure.add_subplot((len(shown) + 1) // 2, 2, number)
            _lines(axes, rounds, "round", key)
            axes.set(title=literal(titles[key]), xlabel="Round")
            axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
            if key == "mse_realised" and all(float(row[key] or 1) > 0 for row in rounds):
                axes.set_yscale("log")
        _legend(figure.axes[0])


def _add_scenes(page: Page, run: Run) -> None:
    dataset, region = run.dataset(was_checked=True), run.record.region
    fleet = dataset.folders
    if fleet_fingerprint(fleet) != read_record(run.path / EVALUATION_FILE)["fingerprint"]:
        raise UserError(f"{dataset.path} has changed since it was scored.")
    shown = fleet[:_MOST_SHOWN]
    views = [
        FrameView.read(
            folder, frame_id, {"Detected": run.detections_folder(folder.name)}, run.classes
        )
        for folder, frame_id in zip(shown, busiest_frames(shown, region), strict=True)
    ]
    with page.picture("Detections against the truth", 9, height_in(len(views), region)) as figure:
        draw_views(figure, views, region)
    simulators = ", ".join(sorted({folder.simulator for folder in fleet}))
    page.add(
        "p", f"The busiest val frame, with scores of {MIN_SCORE} or more. Simulator {simulators}."
    )
    if is_one_moment(views):
        with page.picture("The fleet from above", 9, 6) as figure:
            draw_fleet(figure.subplots(), views)
            figure.legend(loc="outside right upper")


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
