"""report.html for several runs, and the tables and plots that a paper needs."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from v2x_fl.common.files import write_csv, write_whole
from v2x_fl.report.page import Page
from v2x_fl.report.plots import COLOURS, MARKERS, literal
from v2x_fl.runs.compare import (
    Outcome,
    differing_keys,
    grouped,
    label_of,
    mean_and_interval,
    read_outcomes,
    title_of,
    with_ap,
)
from v2x_fl.runs.curves import Curves, Point, by_name, join, points_of, require_x, swept_key, x_of
from v2x_fl.runs.totals import TITLES

Groups = Mapping[str, Mapping[int, Outcome]]
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "#$%&_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # after a row's end they would be its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "}
)


def write_comparison(
    runs: Sequence[Path],
    out: Path,
    metric: str | None = None,
    x: str | None = None,
    schemes: Mapping[Path, str] | None = None,
    notes: Sequence[str] = (),
) -> tuple[Path, str, list[dict[str, str]]]:
    """Write the page, tables and plots. Returns the page, and its table's caption and rows.

    Args:
        x: the option or total to plot against. None is the option that was swept, if any.
        schemes: names each run's curve. None joins them by their settings.
        notes: sentences to go with the table and the plot.
    """
    outcomes = read_outcomes(runs, metric)
    keys, metric = differing_keys(outcomes), outcomes[0].metric
    named, keys = by_name(outcomes, keys, schemes) if schemes else ({}, keys)
    groups, name = grouped(outcomes, keys), title_of(metric)
    if x := x or swept_key(outcomes, keys):
        require_x(outcomes, x)
    summary = [
        _summary(label, seeds, next(iter(groups.values()))) for label, seeds in groups.items()
    ]
    tidy = [
        {"run": str(o.path), "seed": o.seed, **{key: o.settings.get(key) for key in keys}}
        | ({x: x_of(o, x)} if x else {})
        | {"vehicle": vehicle, "metric": metric, "value": value}
        for o in outcomes
        for vehicle, value in o.values.items()
    ]
    write_csv(out / "runs.csv", list(tidy[0]), tidy)
    write_csv(out / "summary.csv", list(summary[0]), summary)
    shown = [
        _formatted(row, ".1f" if metric.partition(":")[0] == "ap" else ".3g") for row in summary
    ]
    origin = f"{name}, mean over vehicles; {'; '.join(sorted({o.origin for o in outcomes}))}"
    if x == "bytes" and any(outcome.totals.get("analog_uses") for outcome in outcomes):
        notes = [*notes, "Analog values are no bytes. Compare those schemes by x=airtime_s."]
    if len({"pooled" in outcome.values for outcome in outcomes}) > 1:
        notes = [*notes, "A pooled run has one AP over all frames, which is no mean over vehicles."]
    origin = ". ".join([origin, *(note.removesuffix(".") for note in notes)])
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
    if x:
        _add_curves(page, named or join(outcomes, keys, x), keys, x, notes, out)
    else:
        height_in = 1.2 + 0.35 * len(groups)
        with page.picture("Each seed, and their mean", 7, height_in, out / "comparison") as figure:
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


def _add_curves(
    page: Page, curves: Curves, keys: Sequence[str], x: str, notes: Sequence[str], out: Path
) -> None:
    """A plot of the metric, and one of AP at IoU 0.7 beside the headline's."""
    first = next(iter(curves.values()))[0]
    panels = {first.metric: points_of(curves, keys, x)}
    if first.metric == "ap" and first.trains_detector:
        stricter = {name: [with_ap(o, "ap:0.7") for o in own] for name, own in curves.items()}
        panels["ap:0.7"] = points_of(stricter, keys, x)
    rows = [{"metric": name} | point._asdict() for name, own in panels.items() for point in own]
    write_csv(out / "curves.csv", list(rows[0]), rows)
    caption = "Mean over seeds, in a band from the lowest to the highest"
    with page.picture(caption, 7, 4.2, out / "comparison") as figure:
        for axes, (name, points) in zip(
            figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
        ):
            _draw_curves(axes, points)
            axes.set(xlabel=literal(TITLES.get(x, x)), ylabel=literal(title_of(name)))
        columns = 5 if max(map(len, curves)) < 18 else 2
        figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=columns)
        figure.supxlabel(literal("\n".join(notes)), fontsize=7)


def _draw_curves(axes: Axes, points: Sequence[Point]) -> None:
    """Runs that have no x are level lines."""
    for number, name in enumerate(dict.fromkeys(point.curve for point in points)):
        own = [(p.x, p.mean, p.lowest, p.highest) for p in points if p.curve == name]
        x, mean, lowest, highest = np.array(own, float).T
        colour, label, level = COLOURS[number % 8], literal(textwrap.fill(name, 55)), np.isnan(x)
        for y in mean[level]:
            axes.axhline(y, linestyle="--", marker="", color=colour, label=label)
            label = "_"  # once in the legend
        if not level.all():
            axes.plot(x, mean, marker=MARKERS[number % 7], color=colour, label=label)
            axes.fill_between(x, lowest, highest, color=colour, alpha=0.1, linewidth=0)
    xs = [point.x for point in points if point.x is not None]
    axes.set_xscale("log" if 0 < 10 * min(xs) < max(xs) else "linear")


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
