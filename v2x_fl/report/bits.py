"""The fewest bits a round for a real run, and how well the paper's model fits that run."""

import itertools
import logging
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from v2x_fl.coding.source import Source
from v2x_fl.coding.statistics import DIAGNOSTICS, NOISE_PREFIX, VARIANCES_FILE
from v2x_fl.coding.sum_rate import least_sum_rate
from v2x_fl.coding.uplink import RELATIVE_ERROR
from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.files import read_csv, write_csv
from v2x_fl.errors import UserError
from v2x_fl.report.plots import plot
from v2x_fl.runs.folder import Run

log = logging.getLogger(__name__)

Row = dict[str, Any]
_LEAST_NOISE = 1e-6  # of a tensor's mean square; an estimate can fall to 0 or under


def report_run(
    run: Path, distortion: float | None, relative_error: float | None, out: Path
) -> dict[str, Any]:
    """Writes rate_by_round.csv and its plot, and returns the record for rate.json."""
    if not (run / VARIANCES_FILE).exists():
        raise UserError(
            f"run={run} has no {VARIANCES_FILE}. Give the out=DIR of a finished run of two "
            "vehicles or more a round (vehicles_per_round), trained by v2x-fl 0.2 or later."
        )
    record = Run(run).record
    aggregator, samples = record.settings["aggregator"], np.array(record.samples)
    relative_error = relative_error or aggregator.get("relative_error", RELATIVE_ERROR)
    try:
        tensors, sent_bits = read_csv(run / VARIANCES_FILE), Counter[int]()
        rows = Run(run).round_rows()
        # The limit is for the whole model and all who trained, so fewer would seem to beat it.
        short = {r["round"] for r in rows if r.get("took_part") == "0" and float(r["frames"] or 0)}
        for row in rows if aggregator.get("share", 1) == 1 else ():
            if not float(row.get("analog_uses") or 0) and row["round"] not in short:
                sent_bits[int(row["round"])] += round(float(row.get("uplink_bits") or 0))
        rounds = [
            _round(index, list(rows), distortion, relative_error, samples)
            | {"sent_bits": sent_bits[index] or None}
            for index, rows in itertools.groupby(tensors, lambda row: int(row["round"]))
        ]
        shares = np.array([row.pop("device_rate_bits") for row in rounds])
        columns = list(rounds[0])
    except (LookupError, ValueError, TypeError):
        raise UserError(f"{VARIANCES_FILE} or rounds.csv in {run} has been damaged.") from None
    write_csv(out / "rate_by_round.csv", columns, rounds)
    with plot(out / "rate_by_round", 7.2, 5) as figure:
        _draw(figure, rounds)

    def mean(key: str, rows: list[Row] = rounds) -> float | None:
        values = [row[key] for row in rows if row[key] is not None]
        return float(np.mean(values)) if values else None

    if (noiseless := mean("noiseless_share") or 0) > 0.05:
        log.warning(
            "For %.0f%% of the parameters a vehicle's noise is estimated at 0 or less, and is "
            "taken as almost none. The paper's model fits this run poorly, so distrust the limit.",
            100 * noiseless,
        )
    tenth = max(len(rounds) // 10, 1)
    return {
        "rounds": len(rounds),
        "devices": shares.shape[1],
        "dimensions": rounds[0]["dimensions"],
        "relative_error": None if distortion else relative_error,
        **{key: mean(key) for key in ("distortion", "distortion_floor", "sum_rate_bits")},
        "device_rate_bits": shares.mean(axis=0).tolist(),
        "total_bits": float(shares.sum()),
        "sent_bits_for_the_mean": mean("sent_bits"),
        **{key: mean(key) for key in (*DIAGNOSTICS, "noiseless_share")},
        **{
            name: {key: mean(key, rows) for key in ("sum_rate_bits", "signal_var", "noise_var")}
            for name, rows in (("first_tenth", rounds[:tenth]), ("last_tenth", rounds[-tenth:]))
        },
    }


def _round(
    index: int,
    rows: list[Row],
    distortion: float | None,
    relative_error: float,
    samples: FloatArray,
) -> Row:
    """Without a total distortion, each tensor gets its floor plus the digital code's error.

    That code estimates the vehicles' mean, to Σα² Δ²/12. The mean itself misses the gradient by
    about the floor.
    """
    sizes, signal = np.array([[row["size"], row["signal_var"]] for row in rows], float).T
    cells = np.array([[v for k, v in row.items() if k.startswith(NOISE_PREFIX)] for row in rows])
    sampled = cells[0] != ""
    noise, weights = cells[:, sampled].astype(float), samples[sampled] / samples[sampled].sum()
    squares, error_share = signal + noise.mean(axis=1), relative_error * (weights @ weights)
    figures: Row = {"round": index, "dimensions": int(sizes.sum())}
    figures |= {"signal_var": sizes @ signal / sizes.sum()}
    figures |= {"noise_var": sizes @ noise.mean(axis=1) / sizes.sum()}
    for key in DIAGNOSTICS:
        known = np.array([(row["size"], row[key]) for row in rows if row[key]], float)
        figures[key] = np.average(known[:, 1], weights=known[:, 0]) if len(known) else None

    figures["noiseless_share"] = sizes @ ((noise <= 0).any(axis=1) & (squares > 0)) / sizes.sum()
    moving = np.flatnonzero(squares > 0)  # a tensor that no vehicle changed costs nothing
    signal, noise = signal.clip(0), np.maximum(noise, _LEAST_NOISE * squares[:, None])
    if distortion is None:
        parts = [Source.of(signal[i], noise[i], dimensions=sizes[i]) for i in moving]
        errors = (error_share * squares * sizes)[moving]
        totals = [part.distortion_floor + error for part, error in zip(parts, errors, strict=True)]
    else:
        parts = [Source.of(signal[moving], noise[moving], dimensions=sizes[moving])][: len(moving)]
        totals = [distortion] * len(parts)
    try:
        rates = [least_sum_rate(*pair).device_rate_bits for pair in zip(parts, totals, strict=True)]
    except UserError as error:
        raise UserError(f"Round {index}: {error}") from None
    device_rate_bits = np.zeros(len(samples))
    device_rate_bits[sampled] = np.sum(rates, axis=0)
    return figures | {
        "distortion_floor": sum(part.distortion_floor for part in parts),
        "distortion": sum(totals),
        "sum_rate_bits": float(np.sum(rates)),
        "device_rate_bits": device_rate_bits,
    }


def _draw(figure: Figure, rounds: list[Row]) -> None:
    table = {key: np.array([row[key] for row in rounds], float) for key in rounds[0]}
    panels = {
        "Uplink bits a parameter, all vehicles": {
            "sum_rate_bits": "limit, for the gradient",
            "sent_bits": "sent, for the mean",
        },
        "Variance of a parameter's local update": {
            "signal_var": "shared",
            "noise_var": "a vehicle's own",
        },
        "Excess kurtosis (0 if Gaussian)": {"excess_kurtosis": "updates"},
        "Correlation (0 if independent)": {
            "noise_correlation": "values",
            "size_correlation": "sizes",
        },
    }
    for axes, (title, lines) in zip(figure.subplots(2, 2).flat, panels.items(), strict=True):
        for key, label in lines.items():
            if np.isfinite(
                values := table[key] / (table["dimensions"] if "bits" in key else 1)
            ).any():
                axes.plot(
                    table["round"], values, label=label, marker="" if len(rounds) > 20 else "o"
                )
        axes.set(title=title, xlabel="Round")
        if "signal_var" in lines and (table["noise_var"] > 0).any():
            axes.set_yscale("log", nonpositive="mask")
        else:
            axes.axhline(0, color="grey", linewidth=0.8, marker="")
        if len(axes.get_legend_handles_labels()[0]) > 1:
            axes.legend()
