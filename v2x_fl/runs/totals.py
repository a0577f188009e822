"""One number for a whole run from each column of its rounds.csv, to plot scores against."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from statistics import fmean

from v2x_fl.wireless.ledger import EACH_VEHICLES, Costs

TITLES = {
    "airtime_s": "Airtime of the run (s)",
    "bytes": "Bytes sent digitally, in both directions",
    "joules": "Energy drawn by vehicles and server (J)",
    "snr_db": "SNR in a vehicle's best beam (dB)",
}
_COSTS = {field.name for field in fields(Costs)}
_WHOLE_ROUNDS = _COSTS - {*EACH_VEHICLES}  # repeated for every vehicle


def totals_of(rows: Sequence[Mapping[str, str]]) -> dict[str, float]:
    """A cost is summed over the rounds and the fleet. Any other column gives its mean."""
    columns = defaultdict[str, list[float]](list)
    for row in (row for row in rows if row["round"] != "0"):
        for name, cell in row.items():
            is_repeat = name in _WHOLE_ROUNDS and row["vehicle"] != rows[0]["vehicle"]
            with suppress(ValueError):
                columns[name] += [] if is_repeat or name in ("round", "vehicle") else [float(cell)]
    totals = {k: sum(v) if k in _COSTS else fmean(v) for k, v in columns.items() if v}
    if "uplink_bits" in totals:
        totals["bytes"] = (totals["uplink_bits"] + totals["downlink_bits"]) / 8
    if "drawn_j" in totals:
        totals["joules"] = totals["drawn_j"] + totals["server_drawn_j"]
    if "best_snr_db" in totals:
        totals["snr_db"] = totals["best_snr_db"]
    return totals
