"""The AP of fusions against the radio's faults and against bytes, a panel for each scene."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from textwrap import fill
from typing import Any, NamedTuple

from matplotlib.figure import SubFigure

from v2x_fl.report.page import Page
from v2x_fl.report.plots import COLOURS, literal
from v2x_fl.runs.fusions import IOUS, Group, label_of

_NOISE_M, _NOISE_DEG = "fusion.pose_noise_m", "fusion.pose_noise_deg"
_RADIO = {
    _NOISE_M: "Pose noise",
    _NOISE_DEG: "Heading noise (°)",
    "fusion.delay_s": "Delay (s)",
    "fusion.loss_probability": "Share of messages lost",
    "fusion.range_m": "Radio range (m)",
}
_MOST_SCENES = 8
_BYTES = "bytes a frame"


class _Panel(NamedTuple):
    """By label, each curve's x and figures."""

    curves: Mapping[str, list[tuple[float, dict[str, Any]]]]
    axes: dict[str, Any]


def add_curves(page: Page, groups: Sequence[Group], stem: Path | None) -> None:
    """A scene is all but the fusion and its radio, so it has one AP without sharing."""
    scenes = defaultdict[str, list[Group]](list)
    for settings, figures in groups:
        shared = {k: v for k, v in settings.items() if k.startswith(("fusion", "sidelink"))}
        scenes[label_of(_without(settings, *shared))].append((shared, figures))
    rows = [
        (title, own, (_against_radio(own), _against_bytes(own)))
        for title, own in list(scenes.items())[:_MOST_SCENES]
    ]
    heights_in = [5.5 + 0.3 * max(len(p.curves) for p in panels) for *_, panels in rows]
    with page.picture("AP against noise and against bytes", 9, sum(heights_in), stem) as figure:
        parts = figure.subfigures(len(rows), squeeze=False, height_ratios=heights_in)[:, 0]
        for part, (title, own, panels) in zip(parts, rows, strict=True):
            part.suptitle(fill(literal(title), 105))
            for half, panel in zip(part.subfigures(1, 2), panels, strict=True):
                _draw(half, panel, own)
    if len(scenes) > _MOST_SCENES:
        page.add("p", f"Only the first {_MOST_SCENES} of {len(scenes)} scenes are drawn.")


def _against_radio(groups: Sequence[Group]) -> _Panel:
    """Along the option with the most values. Degrees that follow the metres split no curve."""
    x = max(_RADIO, key=lambda key: len({own.get(key) for own, _ in groups}))
    along, axes = [x], dict[str, Any](xlabel=_RADIO[x])
    if x == _NOISE_M:
        pairs = sorted({(own[x], own.get(_NOISE_DEG, 0)) for own, _ in groups})
        follows = len(pairs) == len(ticks := dict(pairs))
        along += [_NOISE_DEG] * follows
        names = [f"{m:g} m" + f"\n{deg:g}°" * follows for m, deg in ticks.items()]
        axes |= {"xticks": list(ticks), "xticklabels": names}
    curves = defaultdict(list)
    for own, figures in groups:
        curves[label_of(_without(own, *along))].append((own[x], figures))
    return _Panel(curves, axes)


def _against_bytes(groups: Sequence[Group]) -> _Panel:
    """At the least noise. A fusion's own options move it along its curve, if they change bytes."""
    least_m, joined = min(own[_NOISE_M] for own, _ in groups), defaultdict(list)
    for own, figures in groups:
        if own[_NOISE_M] == least_m and figures[_BYTES]:
            kept = {k: v for k, v in own.items() if k in _RADIO or not k.startswith("fusion.")}
            joined[label_of(kept)].append((own, figures))
    curves = defaultdict(list)
    for label, points in joined.items():
        is_curve = len({figures[_BYTES] for _, figures in points}) == len(points) > 1
        for own, figures in points:
            curves[label if is_curve else label_of(own)].append((figures[_BYTES], figures))
    scale = "log" if curves else "linear"
    return _Panel(curves, {"xlabel": "Bytes that a member sends in a frame", "xscale": scale})


def _draw(figure: SubFigure, panel: _Panel, groups: Sequence[Group]) -> None:
    for iou, axes in zip(IOUS, figure.subplots(len(IOUS), sharex=True), strict=True):
        for number, (label, points) in enumerate(panel.curves.items()):
            xs, figures = zip(*sorted(points, key=lambda point: point[0]), strict=True)
            face = "white" if number // len(COLOURS) % 2 else None
            aps = [own[f"AP {iou}"] for own in figures]
            axes.plot(xs, aps, mfc=face, label=fill(literal(label), 75))
        for number, ap in enumerate({round(own[f"alone {iou}"], 6) for _, own in groups}):
            axes.axhline(ap, color="black", ls=":", lw=1, label=None if number else "alone")
        axes.set_ylabel(f"Car AP (%), IoU {iou}")
    axes.set(**panel.axes)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", fontsize=7)


def _without(settings: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in keys}
