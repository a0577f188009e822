"""Results on the terminal."""

from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from v2x_fl.evaluation.ap import MIN_IOU, ApRow
from v2x_fl.evaluation.devkit import DIFFICULTIES, RECALL_STEPS
from v2x_fl.report.cells import cell_text


def print_ap(rows: Sequence[ApRow], origin: str, reasons: Sequence[str]) -> None:
    """A table for each class, at 40 recall points. `origin` names simulator, model and device."""
    rows = [row for row in rows if row.recall_points == RECALL_STEPS]
    by_key = {(r.name, r.vehicle, r.metric, r.iou, r.difficulty): r for r in rows}
    vehicles = list(dict.fromkeys(row.vehicle for row in rows))
    for name in dict.fromkeys(row.name for row in rows):
        strict, loose = MIN_IOU[name]
        columns = [("3d", strict, difficulty) for difficulty in DIFFICULTIES]
        if all(row.difficulty == "all" for row in rows):
            columns = [(metric, iou, "all") for metric in ("3d", "bev") for iou in (loose, strict)]
        elif any(row.difficulty == "all" for row in rows):
            columns = [("3d", loose, "all"), ("3d", strict, "all"), ("bev", loose, "all"), *columns]
        else:
            columns += [("bev", strict, difficulty) for difficulty in DIFFICULTIES]
        cells = {
            vehicle: [by_key[(name, vehicle, *column)] for column in columns]
            for vehicle in vehicles
        }
        first = next(iter(cells.values()))
        _print(
            f"{name} AP (%, 40 recall points); {origin}",
            ["vehicle", *map(_heading, first), f"objects\n{first[0].difficulty}"],
            ([vehicle, *map(_cell, line), str(line[0].objects)] for vehicle, line in cells.items()),
        )
        if any(_is_capped(row) for line in cells.values() for row in line):
            print("* N ≤ 40 objects: the KITTI devkit's rule caps this AP at 100·(N − 1)/40.")
    for reason in reasons:
        print(reason)


def print_dataset(vehicles: Mapping[str, Mapping[str, int]], simulator: str) -> None:
    keys = ("train_frames", "train_cars", "val_frames", "val_cars")
    _print(
        f"Frames and counted cars; simulator {simulator}",
        ["vehicle", *(key.replace("_", " ") for key in keys)],
        ([name, *(str(counts[key]) for key in keys)] for name, counts in vehicles.items()),
    )


def print_rows(title: str, rows: Sequence[Mapping[str, object]]) -> None:
    _print(title, list(rows[0]), ([cell_text(cell) for cell in row.values()] for row in rows))


def _heading(row: ApRow) -> str:
    return f"{row.metric} {row.iou}\n{'headline' if row.is_headline else row.difficulty}"


def _is_capped(row: ApRow) -> bool:
    return row.difficulty != "all" and 0 < row.objects <= RECALL_STEPS


def _cell(row: ApRow) -> str:
    return "-" if row.ap_percent is None else f"{row.ap_percent:.2f}{'*' * _is_capped(row)}"


def _print(title: str, headings: Sequence[str], lines: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="right" if index else "left")
    for line in lines:
        table.add_row(*line)
    print(title)
    # Wide, because a cut number is worse than a wrapped line. Names are never markup.
    Console(markup=False, emoji=False, highlight=False, width=1000).print(table)
