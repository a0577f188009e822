"""Tables of how sure the headline AP is, and of where AP is lost."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from v2x_fl.common.files import read_csv
from v2x_fl.errors import DamagedError
from v2x_fl.evaluation.ap import read_headline


def lost_ap_tables(folder: Path) -> dict[str, list[dict[str, str]]]:
    """For each class, a row for each kind of error, with its extent and its gain at both IoUs.

    Counts are summed over the vehicles, and sizes and gains are their means.
    """
    path = folder / "errors.csv"
    kinds: dict[tuple[str, ...], dict[str, list[dict[str, str]]]] = defaultdict(
        lambda: defaultdict(list)
    )
    tables, scored = defaultdict(list), defaultdict(set)
    try:
        for row in read_csv(path) if path.exists() else ():
            kinds[row["class"], row["group"], row["kind"]][row["iou"]].append(row)
            if row["gain"]:  # a vehicle with no object in a band has no row there, and gains 0
                scored[row["class"]].add(row["vehicle"])
        for (name, group, kind), by_iou in kinds.items():
            line = {"error": f"{group}: {kind}"}
            for iou, rows in by_iou.items():
                gains = [float(row["gain"]) for row in rows if row["gain"]]
                line[f"at IoU {iou}"] = _extent(rows)
                line[f"gain at {iou}"] = f"{sum(gains) / len(scored[name]):+.1f}" if gains else ""
            tables[name].append(line)
    except (KeyError, ValueError):
        raise DamagedError(f"{path} is damaged. Score the run again.") from None
    return tables


def _extent(rows: Sequence[dict[str, str]]) -> str:
    if rows[0]["mean"]:
        return f"{fmean(float(row['mean']) for row in rows):.2f} {rows[0]['unit']}"
    if rows[0]["count"]:
        count, out_of = (sum(int(row[key]) for row in rows) for key in ("count", "out_of"))
        return f"{count} of {out_of}"
    return ""


def headline_table(folder: Path) -> list[dict[str, str | None]]:
    """For each vehicle: the headline AP, its 95% interval, and the same AP weighted by heading."""
    if not (folder / "ap_heading.csv").exists():
        return []
    files = (read_headline(folder, name) for name in ("ap_intervals.csv", "ap_heading.csv"))
    return [
        {
            "vehicle": plain["vehicle"],
            "headline AP": f"{float(plain['ap']):.1f}",
            "95% interval": f"{float(plain['low']):.1f} to {float(plain['high']):.1f}"
            if plain["low"]
            else None,
            "weighted by heading": f"{float(weighted['ap']):.1f}",
        }
        for plain, weighted in zip(*files, strict=False)
        if plain["ap"]
    ]
