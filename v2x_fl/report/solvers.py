"""Solvers' error and time, against one setting or side by side."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from v2x_fl.report.plots import COLOURS, literal
from v2x_fl.wireless.comparison import BOUND, Row

_AXIS_LABELS = {"antennas": "Antennas, N", "vehicles": "Vehicles, K", "power_dbm": "Power (dBm)"}


def draw_comparison(figure: Figure, summary: Sequence[Row], swept: str | None) -> None:
    """Medians over the draws, with the error's quartiles."""
    time_axes, error_axes = figure.subplots(1, 2)
    names = list(dict.fromkeys(row["solver"] for row in summary))
    for number, name in enumerate(names):
        rows = [row for row in summary if row["solver"] == name]
        x = [row[swept] for row in rows] if swept else [number]
        mse, low, high = np.array([[r["mse"], r["mse_q25"], r["mse_q75"]] for r in rows]).T
        waived = " (unconstrained)" if any(row["unconstrained"] for row in rows) else ""
        style: dict[str, Any] = {"color": COLOURS[number % 8], "marker": "osD^v<>x"[number % 8]}
        if name == BOUND:
            style = {"color": "grey", "marker": "_", "linestyle": "--"}
        else:
            time_axes.plot(x, [row["solve_s"] for row in rows], **style)
        error_axes.plot(x, mse, label=literal(name) + waived, **style)
        error_axes.vlines(x, low, high, style["color"], linewidth=0.8)
    time_axes.set(ylabel="Median time (s)", yscale="log")
    error_axes.set(ylabel="Worst vehicle's normalised error", yscale="log")
    for axes in (time_axes, error_axes):
        if swept is None:
            axes.set_xticks(range(len(names)), list(map(literal, names)), rotation=30, ha="right")
            axes.set_xlim(-0.5, len(names) - 0.5)
            continue
        values = sorted({row[swept] for row in summary})
        axes.set(xlabel=_AXIS_LABELS[swept], xscale="linear" if swept == "power_dbm" else "log")
        axes.set_xticks(values, [f"{value:g}" for value in values])
        axes.set_xticks([], minor=True)
    figure.legend(loc="outside upper center", ncols=min(len(names), 5))
