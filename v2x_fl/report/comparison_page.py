"""report.html for several runs, and the tables and plots that a paper needs."""

import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from v2x_fl.common.files import write_csv, write_whole
from v2x_fl.report.page import Page
from v2x_fl.report.plots import COLOURS, literal
from v2x_fl.runs.compare import (
    METRICS,
    Outcome,
    differing_keys,
    grouped,
    label_of,
    mean_and_interval,
    read_outcomes,
)

Groups = Mapping[str, Mapping[int, Outcome]]
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "#$%&_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # after a row's end they would be its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "}
)


def write_comparison(
    runs: Sequence[Path], out: Path, metric: str | None = None
) -> tuple[Path, str, list[dict[str, str]]]:
    """Write the page, tables and plots. Returns the page, and its table's caption and rows."""
    outcomes = read_outcomes(runs, metric)
    keys, metric = differing_keys(outcomes), outcomes[0].metric
    groups, name = grouped(outcomes, keys), METRICS.get(metric, metric)
    summary = [
        _summary(label, seeds, next(iter(groups.values()))) for label, seeds in groups.items()
    ]
    tidy = [
        {"run": str(o.path), "seed": o.seed, **{key: o.settings.get(key) for key in keys}}
        | {"vehicle": vehicle, "metric": metric, "value": value}
        for o in outcomes
        for vehicle, value in o.values.items()
    ]
    write_csv(out / "runs.csv", list(tidy[0]), tidy)
    write_csv(out / "summary.csv", list(summary[0]), summary)
    shown = [_formatted(row, ".1f" if metric == "ap" else ".3g") for row in summary]
    origin = f"{name}, mean over vehicles; {'; '.join(sorted({o.origin for o in outcomes}))}"
    write_whole(out / "table.tex", _latex(shown, origin))

    page = Page(f"{len(outcomes)} runs compared")
    page.add(
        "p",
        f"{origin}. ± is Student's 95% interval over seeds, where there are two or more. "
        "A difference is from the first row, paired by seed.",
    )
    page.table(shown)
    for outcome in (outcome for outcome in outcomes if outcome.caveats):
        page.add(
            "p", f"{outcome.path} keeps faults of an earlier v2x-fl: {'; '.join(outcome.caveats)}."
        )
    swept = _swept_key(outcomes, keys)
    height_in = 3.8 if swept else 1.2 + 0.35 * len(groups)
    with page.picture("Each seed, and their mean", 7, height_in, out / "comparison") as figure:
        if swept:
            _draw_sweep(figure.subplots(), outcomes, keys, swept)
            figure.legend(loc="outside upper center", ncols=2)
        else:
            _draw_groups(figure.subplots(), groups, name)
    if any(len(outcome.by_round) > 1 for outcome in outcomes):
        with page.picture("By round, mean over seeds", 7, 3.8, out / "by_round") as figure:
            _draw_rounds(figure.subplots(), groups, name)
            figure.legend(loc="outside upper center", ncols=2)
    page.add("h2", "Runs")
    page.table(
        [
            {"run": str(o.path), "settings": label_of(o, keys), "seed": o.seed, metric: o.mean}
            for o in outcomes
        ]
    )
    return page.write(out), origin, shown


def _summary(
    label: str, seeds: Mapping[int, Outcome], first: Mapping[int, Outcome]
) -> dict[str, Any]:
    paired = [
        o.mean - first[seed].mean
        for seed, o in seeds.items()
        if seed in first and seeds is not first
    ]
    mean, interval = mean_and_interval([outcome.mean for outcome in seeds.values()])
    difference, difference_interval = mean_and_interval(paired)
    return {
        "settings": label,
        "seeds": len(seeds),
        "mean": mean,
        "interval": interval,
        "pairs": len(paired),
        "difference": difference,
        "difference_interval": difference_interval,
    }


def _formatted(row: Mapping[str, Any], digits: str) -> dict[str, str]:
    def text(mean: float | None, interval: float | None, sign: str = "") -> str:
        if mean is None:
            return "-"
        return f"{mean:{sign}{digits}}" + ("" if interval is None else f" ± {interval:{digits}}")

    return {
        "Settings": row["settings"],
        "Seeds": str(row["seeds"]),
        "Mean": text(row["mean"], row["interval"]),
        "Pairs": str(row["pairs"]),
        "Difference": text(row["difference"], row["difference_interval"], "+"),
    }


def _latex(rows: Sequence[Mapping[str, str]], origin: str) -> str:
    def line(cells: Sequence[str]) -> str:
        return " & ".join(cell.translate(_LATEX).replace("±", r"$\pm$") for cell in cells) + r" \\"

    lines = [
        f"% {' '.join(origin.split())}",
        r"\begin{tabular}{lrrrr}",
        r"\hline",
        line(list(rows[0])),
        r"\hline",
    ]
    lines += [line(list(row.values())) for row in rows]
    return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])


def _swept_key(outcomes: Sequence[Outcome], keys: Sequence[str]) -> str | None:
    """The setting that takes the most numbers, if any takes numbers alone."""
    taken = {key: [o.settings[key] for o in outcomes if key in o.settings] for key in keys}
    counts = {k: len(set(v)) for k, v in taken.items() if all(type(x) in (int, float) for x in v)}
    return max((key for key in counts if counts[key] > 1), key=counts.__getitem__, default=None)


def _draw_sweep(axes: Axes, outcomes: Sequence[Outcome], keys: Sequence[str], swept: str) -> None:
    """Runs that do not use the swept setting are level lines."""
    series = defaultdict(list)
    for outcome in outcomes:
        series[label_of(outcome, [key for key in keys if key != swept])].append(outcome)
    for number, (label, own) in enumerate(series.items()):
        style: dict[str, Any] = {
            "color": COLOURS[number % 8],
            "label": literal(label),
            "marker": "",
        }
        x, y = np.array([(o.settings.get(swept, np.nan), o.mean) for o in own]).T
        if np.isnan(x).all():
            axes.axhline(y.mean(), linestyle="--", **style)
        else:
            axes.plot(np.unique(x), [y[x == at].mean() for at in np.unique(x)], **style)
            axes.plot(x, y, "o", color=style["color"], alpha=0.7)
    axes.set(
        xlabel=literal(swept), ylabel=literal(METRICS.get(outcomes[0].metric, outcomes[0].metric))
    )


def _draw_groups(axes: Axes, groups: Groups, metric_name: str) -> None:
    for place, seeds in enumerate(groups.values()):
        means = [outcome.mean for outcome in seeds.values()]
        axes.plot(means, [place] * len(means), "o", color=COLOURS[0], alpha=0.6)
        axes.plot(np.mean(means), place, "|", color="black", markersize=14)
    axes.set_yticks(range(len(groups)), [literal(textwrap.fill(label, 50)) for label in groups])
    axes.set(xlabel=literal(metric_name), ylim=(len(groups) - 0.5, -0.5))


def _draw_rounds(axes: Axes, groups: Groups, metric_name: str) -> None:
    for label, seeds in groups.items():
        curves = [outcome.by_round for outcome in seeds.values() if outcome.by_round]
        if curves and (rounds := sorted(set.intersection(*map(set, curves)))):
            axes.plot(
                rounds, [np.mean([c[i] for c in curves]) for i in rounds], label=literal(label)
            )
    axes.set(xlabel="Round", ylabel=literal(metric_name))
