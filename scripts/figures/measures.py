"""The numbers that tables take from a finished command's folder."""

from collections import defaultdict
from statistics import fmean, median

from v2x_fl.common.files import read_csv
from v2x_fl.evaluation.ap import HEADLINE, read_ap_cells
from v2x_fl.runs.places import IOUS, by_place, read_cells
from v2x_fl.runs.totals import totals_of

_OVERHEADS = ("sweep_uses", "pilot_uses", "guard_uses", "control_uses")


def measure(folder):
    readers = {
        "ap.csv": _precisions,
        "errors.csv": _backwards,
        "rounds.csv": _costs,
        "labels.csv": _labels,
        "adaptation.csv": _adaptation,
        "messages.csv": _messages,
        "comparison.csv": _solvers,
    }
    return {
        key: float(f"{value:.5g}")
        for name, reader in readers.items()
        if (folder / name).exists()
        for key, value in reader(read_csv(folder / name), folder)
    }


def _precisions(_, folder):
    rows = read_ap_cells(folder)
    for iou in IOUS:
        cells = read_cells(folder, iou)
        yield from ((f"{place} {iou}", ap) for place, ap in by_place(cells).items())
        if at_home := [cell.ap for cell in cells if cell.is_home]:
            yield f"worst {iou}", min(at_home)
        wanted = {key: str(v) for key, v in (HEADLINE | {"iou": iou, "metric": "bev"}).items()}
        yield from _mean(f"bev {iou}", (r["ap"] for r in rows if wanted.items() <= r.items()))


def _backwards(rows, _):
    wanted = {"class": "Car", "iou": "0.5", "group": "facing backwards", "kind": "within 30 m"}
    rows = [row for row in rows if wanted.items() <= row.items()]
    if matched := sum(int(row["out_of"]) for row in rows):
        yield "backwards", 100 * sum(int(row["count"]) for row in rows) / matched


def _costs(rows, _):
    totals = totals_of(rows)
    if "airtime_s" in totals:
        yield "airtime_ms", 1e3 * totals["airtime_s"]
        yield from ((key, totals[key]) for key in ("joules", "bytes") if key in totals)
    if "took_part" in totals:
        yield "sending", 100 * totals["took_part"]
    if "pilot_uses" in totals:
        yield "overheads", 100 * sum(totals[key] for key in _OVERHEADS) / totals["channel_uses"]
    last = [row for row in rows if row["round"] == rows[-1]["round"]]
    yield from _mean("test_error", (row.get("test_error") for row in last), 100)


def _labels(rows, _):
    last = [row for row in rows if row["pass"] == rows[-1]["pass"]]
    for kind in ("precision", "recall"):
        for iou in IOUS:
            yield from _mean(f"{kind} {iou}", (row.get(f"{kind}_{iou}") for row in last))


def _adaptation(rows, _):
    groups = defaultdict(list)
    for row in rows:
        groups[f"{row['data']} {row['model']} {row['iou']}"].append(row["ap"])
    for key, cells in groups.items():
        yield from _mean(key, cells)


def _messages(rows, _):
    if count := sum(float(row["messages"]) for row in rows):
        yield "message_bytes", sum(float(row["bytes"]) for row in rows) / count


def _solvers(rows, _):
    errors = defaultdict(list)
    for row in rows:
        errors[row["solver"]].append(float(row["mse"]))
    for name, own in errors.items():
        yield name, median(own)
        for other in errors.keys() - {name}:
            yield (
                f"{name} over {other}",
                median(a / b for a, b in zip(own, errors[other], strict=True)),
            )


def _mean(key, cells, factor=1):
    if values := [float(cell) for cell in cells if cell]:
        yield key, factor * fmean(values)
