"""The parts of a page on the labels that a fleet has made, and on a model that was adapted."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from v2x_fl.common.files import ADAPTATION_FILE, LABELS_FILE, read_csv

if TYPE_CHECKING:  # which brings in Matplotlib
    from v2x_fl.report.page import Page

TRAINED_BEFORE = (
    "The models have trained before on {} of these scans. If they had the hidden labels then, the "
    "fleet's labels are better than they would be on new data."
)
_SUMMED = ("frames", "frames_alone", "labels", "unsure", "bytes")
Row = dict[str, object]


def labels_table(folder: Path) -> list[Row]:
    """A row for each pass, over the fleet. Precision and recall are means over the vehicles."""
    passes = defaultdict(list)
    for row in read_csv(folder / LABELS_FILE) if (folder / LABELS_FILE).exists() else ():
        passes[row.get("pass"), row.get("round")].append(row)
    table = []
    for (number, played), rows in passes.items():
        line: Row = {"pass": number, "after round": played} if number else {}
        line |= {key.replace("_", " "): sum(int(row[key]) for row in rows) for key in _SUMMED}
        for key in (key for key in rows[0] if key.startswith(("precision", "recall"))):
            known = [float(row[key]) for row in rows if row[key]]
            line[key.replace("_", " at ")] = f"{fmean(known):.1f}" if known else None
        table.append(line)
    return table


def adaptation_table(run: Path) -> list[Row]:
    """A row for the new data and one for the old, with the vehicles' mean AP before and after."""
    cells = defaultdict[str, dict[str, list[float]]](dict)
    for row in read_csv(run / ADAPTATION_FILE) if (run / ADAPTATION_FILE).exists() else ():
        if row["ap"]:
            column = f"{row['model']}, IoU {row['iou']}"
            cells[row["data"]].setdefault(column, []).append(float(row["ap"]))
    return [
        {"data": data}
        | {key: f"{fmean(own[key]):.1f}" for key in sorted(own, key=lambda k: k[-3:])}
        for data, own in cells.items()
    ]


def add_labels(page: "Page", folder: Path) -> None:
    """If the folder has a labels.csv."""
    if table := labels_table(folder):
        page.add("h2", "The fleet's own labels")
        page.add(
            "p",
            "These frames are model-labelled. Pass 0 is the boxes that vehicles broadcast of "
            "themselves. Precision and recall are in percent, for Car at two 3d IoUs, against "
            "label files that were hidden from the pass. A dash means that there are none. A "
            "frame without a pose or a time is labelled alone.",
        )
        page.table(table)


def add_adaptation(page: "Page", run: Path) -> None:
    """If the run began from `init`, and has been scored."""
    if table := adaptation_table(run):
        page.add("h2", "Before and after")
        page.add(
            "p",
            "Car AP in 3d, of the models from `init` and of this run's. The new data is this "
            "run's val frames. The old is those of the run that `init` names, if they are there.",
        )
        page.table(table)
