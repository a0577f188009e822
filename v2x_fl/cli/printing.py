"""What each command prints of its result."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from v2x_fl.cli.tables import print_ap, print_dataset, print_rows
from v2x_fl.common.files import EVALUATION_FILE, read_record
from v2x_fl.errors import UserError
from v2x_fl.evaluation.ap import read_ap
from v2x_fl.kitti.layout import DATASET_FILE
from v2x_fl.report.labels_page import adaptation_table, labels_table
from v2x_fl.report.lost_ap import headline_table, lost_ap_tables
from v2x_fl.report.regions_page import BY_REGION, regions_table
from v2x_fl.runs.components import name_of
from v2x_fl.runs.folder import Run
from v2x_fl.runs.fusions import figures_of, find_fusions
from v2x_fl.runs.results import Evaluation, Labelled

if TYPE_CHECKING:  # some of these bring in torch or Matplotlib
    from v2x_fl.pipeline.beamform import Beamformed
    from v2x_fl.pipeline.collect import Collected
    from v2x_fl.pipeline.convert import Converted
    from v2x_fl.pipeline.inspect import Inspection
    from v2x_fl.pipeline.report import Report
    from v2x_fl.pipeline.view import FrameList

# errors.csv and the report also have the misses by distance, points and occlusion.
_PRINTED_ERRORS = ("missed:", "false alarm", "box made right", "facing backwards", "scores")


def _run(options: Any, run: Run) -> None:
    if options.trains_detector and options.data is None:
        stored = read_record((data := run.path / str(run.record.data)) / DATASET_FILE)
        print_dataset(stored["vehicles"], stored["settings"]["simulator"]["name"])
        print(f"Data: {data}")
    if options.trains_detector:
        _labels(run.path)
        _evaluate(options, run)
    else:
        _task_scores(run)
    print(f"Report: {run.report}")


def _collect(options: Any, collected: "Collected") -> None:
    print_dataset(collected.counts, options.simulator.describe()["name"])
    print(f"Data: {collected.path}")


def _train(options: Any, run: Run) -> None:
    if options.trains_detector:
        _labels(run.path)
        print(f"Score it with: v2x-fl evaluate run={run.path}")
    else:
        _task_scores(run)
        print(f"Results: {run.path / 'rounds.csv'}")


def _labels(folder: Path) -> None:
    if rows := labels_table(folder):
        print_rows("The fleet's own labels; precision and recall need hidden label files", rows)


def _label(options: Any, labelled: Labelled) -> None:
    _labels(labelled.path)
    print(f"Model-labelled data: {labelled.path}")


def _task_scores(run: Run) -> None:
    if (record := run.record).metrics:
        rows = [
            {"vehicle": row["vehicle"]}
            | {m: float(row[m]) if row[m] else None for m in record.metrics}
            for row in run.round_rows()[-len(record.vehicles) :]
        ]
        print_rows(f"task {name_of(record.settings['task'])}, device {record.device}", rows)


def _evaluate(options: Any, scores: Evaluation) -> None:
    if find_fusions([scores.path]) == [scores.path]:
        return _fusion(scores)
    if (scores.path / "ap.csv").exists():
        how = read_record(scores.path / EVALUATION_FILE)
        print_ap(
            read_ap(scores.path),
            f"{'all vehicles’' if how['common'] else 'own'} frames, split {how['split']}, "
            + _place(how),
            scores.reasons,
        )
    if rows := regions_table(scores.path):
        print_rows(BY_REGION, rows)
    _lost_ap(scores)
    if rows := adaptation_table(scores.path):
        print_rows("Car AP before and after, on this run's data and on that of `init`", rows)
    print(f"Results: {scores.path}")


def _fusion(scores: Evaluation) -> None:
    how = read_record(scores.path / EVALUATION_FILE)
    truth = "the world's objects" if how["truth"] == "world" else "the union of the labels"
    print_ap(
        read_ap(scores.path),
        f"fusion {name_of(how['fusion'])}, on {truth}, split {how['split']}, {_place(how)}",
        scores.reasons,
    )
    print_rows("Means: Car AP from above, and what a member sends", [figures_of(scores.path)])
    print(f"Report: {scores.path / 'report.html'}")
    print(f"Results: {scores.path}")


def _place(how: dict[str, Any]) -> str:
    return (
        f"x {how['region']['x_m']} m, y {how['region']['y_m']} m\n"
        f"simulator {how.get('simulator')}, model {how.get('model')}, "
        f"device {how['device']} ({how['precision']})"
    )


def _lost_ap(scores: Evaluation) -> None:
    if rows := headline_table(scores.path):
        print_rows("Car, with an interval over stretches of the drive", rows)
    for name, lines in lost_ap_tables(scores.path).items():
        shown = [line for line in lines if line["error"].startswith(_PRINTED_ERRORS)]
        print_rows(f"{name}: where 3d AP is lost, and what mending each alone would gain", shown)


def _score(options: Any, scores: Evaluation) -> None:
    origin = "detection files name no simulator, model or device"
    print_ap(read_ap(scores.path), origin, scores.reasons)
    _lost_ap(scores)
    print(f"Every AP: {scores.path / 'ap.csv'}")


def _report(options: Any, report: "Report") -> None:
    if report.rows:
        print_rows(report.caption, report.rows)
    print(f"Report: {report.page}")


def _controls(options: Any, report: "Report") -> None:
    print(report.caption)
    print_rows("Car AP (3d) at IoU 0.5 / 0.7", report.rows)
    print(f"Report: {report.page}")


def _inspect(options: Any, found: "Inspection") -> None:
    print_rows("Vehicles", found.vehicles)
    if found.objects:
        title = "Objects; points and sizes are medians, and `counted` is for difficulty `all`"
        print_rows(title, found.objects)
    for level, texts in (("Warning", found.warnings), ("Error", found.errors)):
        for text in texts:
            print(f"{level}: {text}")
    if found.errors:
        raise UserError(
            f"{options.data} needs mending: see the {len(found.errors)} marked Error above."
        )
    print("No errors.")


def _view(options: Any, frames: "FrameList") -> None:
    has_display = any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY"))
    has_display |= sys.platform != "linux"
    if options.png or options.gif or not has_display:
        if options.png or not frames.is_fleet:
            print(f"Picture: {frames.save_from_above(frames.start)}")
        if options.gif or (frames.is_fleet and not options.png):
            print(f"Animation: {frames.save_animation()}")
    else:
        from v2x_fl.cli.viewer import browse

        browse(frames)


def _beamform(options: Any, result: "Beamformed") -> None:
    print_rows(result.caption, result.rows)
    print(
        f"Design: {result.path / 'design.npz'}"
        if result.design
        else f"Tables and plot: {result.path}"
    )


def _rate(options: Any, record: dict[str, Any]) -> None:
    shown = {key: value for key, value in record.items() if not isinstance(value, list)}
    for key in [key for key, value in shown.items() if isinstance(value, dict)]:
        shown |= {f"{key}.{name}": value for name, value in shown.pop(key).items()}
    print_rows("", [{"figure": key, "value": value} for key, value in shown.items()])
    print(f"With each device's share: {options.out_folder() / 'rate.json'}")


def _convert(options: Any, converted: "Converted") -> None:
    if converted.counts:
        print_rows("Frames", converted.counts)
    print(f"{'Data' if converted.counts else 'For OpenPCDet'}: {converted.path}")


PRINTERS: dict[str, Callable[[Any, Any], None]] = {
    "run": _run,
    "collect": _collect,
    "train": _train,
    "evaluate": _evaluate,
    "label": _label,
    "score": _score,
    "report": _report,
    "compare": _report,
    "controls": _controls,
    "inspect": _inspect,
    "view": _view,
    "beamform": _beamform,
    "rate": _rate,
    "reproduce": lambda options, out: print(f"Figures: {out}"),
    "convert": _convert,
}
