"""report.html for one evaluation of a fusion, or for several."""

import logging
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from v2x_fl.common.files import EVALUATION_FILE, read_record, write_csv
from v2x_fl.geometry.boxes import corners
from v2x_fl.report.fusion_curves import add_curves
from v2x_fl.report.page import Page
from v2x_fl.report.plots import COLOURS, literal
from v2x_fl.report.scenes import TRUTH, draw_boxes, draw_points
from v2x_fl.report.shared_scene import FILE, MIN_SCORE, SharedScene
from v2x_fl.runs.components import name_of
from v2x_fl.runs.fusions import grouped, label_of

log = logging.getLogger(__name__)

CAPTION = "Car AP (%, from above) as the mean over egos, and what the mean member sends"


def write_fusion_page(folders: Sequence[Path], out: Path) -> tuple[Path, list[dict[str, object]]]:
    """Returns the page and its table. Several evaluations also get files for a paper."""
    page = Page("Cooperative perception")
    rows = add_fusions(page, folders, out if len(folders) > 1 else None)
    return page.write(out), rows


def add_fusions(page: Page, folders: Sequence[Path], out: Path | None) -> list[dict[str, object]]:
    """The table, an instant and the curves. With `out`, they are also saved there."""
    groups, records = grouped(folders), [read_record(f / EVALUATION_FILE) for f in folders]
    rows: list[dict[str, object]] = [{"settings": label_of(s), **own} for s, own in groups]
    origins = {
        f"simulator {r['simulator']}, model {r['model']}, device {r['device']}" for r in records
    }
    page.add("h2", "What sharing gains")
    page.add(
        "p",
        f"{CAPTION}; {'; '.join(sorted(origins))}. AP and alone are on the whole fleet's truth, at "
        "IoU 0.5 and 0.7. OpenCOOD is the same detections under its protocol, pooled over egos. "
        "That spans ±140 m, so it counts as missed what lies beyond the models' range.",
    )
    page.table(rows)
    if out:
        write_csv(out / "summary.csv", list(rows[0]), rows)
    shown = max(range(len(folders)), key=lambda k: name_of(records[k]["fusion"]) != "ego")
    try:
        scene, region = SharedScene.read(folders[shown]), records[shown]["region"]
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile):
        log.warning("No instant is shown, since %s is missing or damaged.", folders[shown] / FILE)
    else:
        aspect = np.ptp(region["y_m"]) / np.ptp(region["x_m"])
        with page.picture(
            "Alone and fused", 9, 1 + min(4.2 * aspect, 8), out and out / "instant"
        ) as figure:
            _draw_scene(figure, scene, region, name_of(records[shown]["fusion"]))
        of = label_of(grouped([folders[shown]])[0][0])
        page.add(
            "p",
            f"The instant at which sharing found the most in {folders[shown].name} ({of}). "
            f"Scores from {MIN_SCORE} on.",
        )
    add_curves(page, groups, out and out / "comparison")
    if len(groups) == 1:
        page.add("p", "For curves, sweep fusion.* with --multirun, and give `report` its folder.")
    return rows


def _draw_scene(
    figure: Figure, scene: SharedScene, region: dict[str, list[float]], name: str
) -> None:
    alone, fused = figure.subplots(1, 2, sharey=True)
    draw_points(fused, *scene.other_points_m.T, s=0.5, color=COLOURS[5], alpha=0.6)
    for axes, found, title in (
        (alone, scene.alone, "alone"),
        (fused, scene.fused, f"fusion={name}"),
    ):
        draw_points(axes, *scene.own_points_m.T, s=0.5, color=COLOURS[7])
        axes.plot(*scene.members_m.T, "o", ms=6, color=COLOURS[5], mec="black", label="Fleet")
        draw_boxes(axes, scene.ignored, COLOURS[7], 0.8, "Not counted")
        draw_boxes(axes, scene.truth, COLOURS[1], 1.6, TRUTH)
        draw_boxes(axes, found[:, :7], COLOURS[0], 0.9, "Detected", found[:, 7])
        axes.set(xlim=region["x_m"], ylim=region["y_m"], aspect=1, xlabel="Forward (m)")
        axes.set_title(literal(f"{scene.title}: {title}"))
        axes.grid(False)
    outlines = list(corners(scene.truth[scene.is_gained])[:, [0, 2, 6, 4], :2])
    label = f"Found only by sharing ({len(outlines)})"
    fused.add_collection(PolyCollection(outlines, color=COLOURS[2], alpha=0.55, label=label))
    alone.set_ylabel("Left (m)")
    figure.legend(*fused.get_legend_handles_labels(), loc="outside lower center", ncols=5)
