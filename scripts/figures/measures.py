"""The numbers that tables take from a finished command's folder."""

import itertools
from collections import defaultdict
from statistics import fmean, median

from figures import paper
from v2x_fl.coding.statistics import DIAGNOSTICS
from v2x_fl.common.files import read_csv, read_record
from v2x_fl.evaluation.ap import HEADLINE, read_ap_cells
from v2x_fl.runs.places import IOUS, by_place, read_cells
from v2x_fl.runs.totals import totals_of

_USES = ("analog_uses", "sweep_uses", "pilot_uses", "guard_uses", "control_uses")
_ENERGIES = ("energy_j", "drawn_j", "server_energy_j", "server_drawn_j")


def measure(folder):
    readers = {
        "ap.csv": _precisions,
        "errors.csv": _backwards,
        "rounds.csv": _costs,
        "labels.csv": _labels,
        "adaptation.csv": _adaptation,
        "messages.csv": _messages,
        "comparison.csv": _solvers,
        "rate_by_round.csv": _rate,
        **paper.READERS,
    }
    return {
        key: float(f"{value:.5g}")
        for name, reader in readers.items()
        if (folder / name).exists()
        for key, value in reader(read_csv(folder / name), folder)
    }


def _precisions(_, folder):
    rows, by_class = read_ap_cells(folder), defaultdict(list)
    for iou in IOUS:
        cells = read_cells(folder, iou)
        yield from ((f"{place} {iou}", ap) for place, ap in by_place(cells).items())
        if at_home := [cell.ap for cell in cells if cell.is_home]:
            yield f"worst {iou}", min(at_home)
        wanted = {key: str(v) for key, v in (HEADLINE | {"iou": iou, "metric": "bev"}).items()}
        yield from _mean(f"bev {iou}", (r["ap"] for r in rows if wanted.items() <= r.items()))
    for row in rows:
        if (row["metric"], row["difficulty"], str(row["recall_points"])) == ("3d", "all", "40"):
            by_class[f"{row['class']} {row['iou']}"].append(row["ap"])
    for key, cells in by_class.items():
        yield from _mean(key, cells)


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
        shares = {key: 100 * totals[key] / totals["channel_uses"] for key in _USES}
        yield from shares.items()
        yield "digital_uses", 100 - sum(shares.values())
        yield "overheads", sum(shares.values()) - shares["analog_uses"]
        yield from ((key, totals[key]) for key in _ENERGIES)
    last = [row for row in rows if row["round"] == rows[-1]["round"]]
    yield from _mean("test_error", (row.get("test_error") for row in last), 100)


def _labels(rows, _):
    vehicles = {row["vehicle"] for row in rows}
    yield "label_kb", sum(int(row["bytes"]) for row in rows) / len(vehicles) / 1e3
    for number in dict.fromkeys(row["pass"] for row in rows):
        own = [row for row in rows if row["pass"] == number]
        yield from _mean(f"labels in {number}", (row["labels"] for row in own))
        for kind, iou in itertools.product(("precision", "recall"), IOUS):
            for key in (f"{kind} in {number} {iou}", f"{kind} {iou}"):  # the last pass's stays
                yield from _mean(key, (row.get(f"{kind}_{iou}") for row in own))


def _rate(_, folder):
    record = read_record(folder / "rate.json")
    values = record["devices"] * record["dimensions"]
    yield "sent bits", record["sent_bits_for_the_mean"] / values
    yield "least bits", record["sum_rate_bits"] / values
    yield from ((key, record[key]) for key in DIAGNOSTICS)
    for name in ("first_tenth", "last_tenth"):
        yield f"{name} bits", record[name]["sum_rate_bits"] / values
        yield f"{name} shared", record[name]["signal_var"] / record[name]["noise_var"]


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
