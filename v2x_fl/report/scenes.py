"""Scans and boxes, seen from above."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from v2x_fl.common.arrays import FloatArray
from v2x_fl.errors import UserError
from v2x_fl.geometry.boxes import corners
from v2x_fl.geometry.pose import Pose
from v2x_fl.kitti.folder import KittiFolder
from v2x_fl.kitti.labels import read_labels
from v2x_fl.kitti.layout import DATASET_FILE
from v2x_fl.kitti.region import Region
from v2x_fl.kitti.states import read_origin
from v2x_fl.report.plots import COLOURS, literal
from v2x_fl.report.shared_scene import MIN_SCORE

TRUTH, OTHERS = "Ground truth", "Other classes"
_DRAWN_POINTS = 40_000
_CANDIDATES = 200


@dataclass(frozen=True)
class FrameView:
    """One frame of one vehicle, with its boxes in the LiDAR's frame by source.

    Attributes:
        scores: of the sources that are detections.
        number: the vehicle's place in its fleet, which gives it a colour.
    """

    folder: KittiFolder
    frame_id: str
    boxes: dict[str, FloatArray]
    scores: dict[str, FloatArray]
    number: int = 0

    @classmethod
    def read(
        cls,
        folder: KittiFolder,
        frame_id: str,
        detections: Mapping[str, Path],
        classes: Sequence[str] | None = None,
        most: int | None = None,
    ) -> "FrameView":
        """`detections` has a folder of ID.txt for each source, whose `most` best are kept."""
        truth = folder.annotations[frame_id]
        wanted = np.isin(truth.labels.names, classes) if classes else truth.labels.is_object
        boxes, scores = {TRUTH: truth.boxes_lidar[wanted]}, {}
        for source, path in detections.items():
            found = read_labels(path / f"{frame_id}.txt", scored=True)
            assert found.scores is not None
            shown = (found.scores >= MIN_SCORE) & np.isin(found.names, classes or found.names)
            best = np.argsort(-found.scores[shown], kind="stable")[:most]
            boxes[source] = found.boxes(truth.calibration.camera_from_lidar)[shown][best]
            scores[source] = found.scores[shown][best]
        if classes:
            boxes[OTHERS] = truth.boxes_lidar[truth.labels.is_object & ~wanted]
        return cls(folder, frame_id, boxes, scores)

    @cached_property
    def world_from_lidar(self) -> Pose:
        if pose := read_origin(path := self.folder.path("state", self.frame_id)).world_from_lidar:
            return pose
        raise UserError(f"A fleet is drawn by its poses, and {path} has no world_from_lidar.")

    def points(self) -> FloatArray:
        scan = self.folder.scan(self.frame_id)
        return scan[:: 1 + len(scan) // _DRAWN_POINTS]

    def styles(self) -> dict[str, tuple[str, float]]:
        """Colour and line width. The paper's are red for the truth, then blue and green."""
        fixed = {TRUTH: (COLOURS[1], 2.0), OTHERS: (COLOURS[7], 1.0)}
        rest = iter(COLOURS[i] for i in (0, 2, 3))
        return {source: fixed.get(source) or (next(rest), 1.0) for source in self.boxes}


def busiest_frames(fleet: Sequence[KittiFolder], region: Region) -> list[str]:
    """A val frame of each vehicle, the same one if they share ids: where the most cars are seen."""

    def cars(folder: KittiFolder, frame_id: str) -> int:
        truth = folder.annotations[frame_id]
        return int((region.holds(truth.boxes_lidar) & (truth.labels.names == "Car")).sum())

    def best(folders: Sequence[KittiFolder], ids: Sequence[str]) -> str:
        ids = ids[:: 1 + len(ids) // _CANDIDATES]
        return max(ids, key=lambda frame_id: sorted(cars(folder, frame_id) for folder in folders))

    if shared := set.intersection(*(set(folder.ids("val")) for folder in fleet)):
        return [best(fleet, sorted(shared))] * len(fleet)
    return [best([folder], folder.ids("val")) for folder in fleet]


def height_in(views: int, region: Region) -> float:
    """Of a figure 9 inches wide that `draw_views` fills."""
    aspect = np.ptp(region.y_m) / np.ptp(region.x_m)
    return float(0.5 + (0.6 + min(8 / min(views, 2) * aspect, 9)) * ((views + 1) // 2))


def draw_views(figure: Figure, views: Sequence[FrameView], region: Region) -> None:
    """The whole region in a panel for each, two to a row."""
    for number, view in enumerate(views):
        axes = figure.add_subplot((len(views) + 1) // 2, min(len(views), 2), number + 1)
        x, y, z, _ = view.points().T
        draw_points(axes, x, y, c=z, s=0.9, cmap="bone_r", vmin=-3.2, vmax=0)
        for source, style in view.styles().items():
            label = None if number else source
            draw_boxes(axes, view.boxes[source], *style, label, view.scores.get(source))
        axes.set(xlim=region.x_m, ylim=region.y_m, aspect=1)
        axes.set(xlabel="Forward (m)", ylabel="Left (m)")
        axes.set_title(literal(f"{view.folder.name}, frame {view.frame_id}"))
        axes.grid(False)
    figure.legend(loc="outside lower center", ncols=4)


def is_one_moment(views: Sequence[FrameView]) -> bool:
    """Whether they can be drawn in one world. Imported recordings mix scenarios under one id."""
    return len({view.frame_id for view in views}) == 1 and all(
        (view.folder.root.parent / DATASET_FILE).exists()
        and view.folder.path("state", view.frame_id).exists()
        for view in views
    )


def draw_fleet(axes: Axes, views: Sequence[FrameView]) -> None:
    for number, view in enumerate(views):
        pose, colour = view.world_from_lidar, fleet_colour(number)
        draw_points(
            axes, *pose.apply(view.points()[:, :3])[:, :2].T, s=0.4, color=colour, alpha=0.5
        )
        x_m, y_m, _ = pose.translation_m
        axes.plot(x_m, y_m, "o", color=colour, ms=7, mec="black", label=literal(view.folder.name))
        for source, (colour, width) in view.styles().items():
            label = source if number == len(views) - 1 else None
            draw_boxes(axes, pose.apply_to_boxes(view.boxes[source]), colour, 0.6 * width, label)
    axes.set(aspect=1, adjustable="datalim", xlabel="x (m)", ylabel="y (m)")


def draw_points(axes: Axes, *xy: FloatArray, **style: Any) -> None:
    """As pixels, or a PDF would take minutes to open."""
    axes.scatter(*xy, lw=0, marker="o", rasterized=True, **style)


def fleet_colour(number: int) -> str:
    """Of a vehicle's scan, apart from those of boxes."""
    return COLOURS[3 + number % 5]


def box_lines(boxes: FloatArray) -> FloatArray:
    """(boxes, 7, 2) each outline from above, ending in a line from its front to its centre."""
    around = corners(boxes)[:, [4, 0, 2, 6, 4], :2]
    front = around[:, 3:].mean(axis=1, keepdims=True)
    return np.concatenate([around, front, boxes[:, None, :2]], axis=1)


def draw_boxes(
    axes: Axes,
    boxes: FloatArray,
    colour: str,
    width: float,
    label: str | None,
    scores: FloatArray | None = None,
) -> None:
    """With their headings, and any scores beside them."""
    lines = box_lines(boxes)
    axes.add_collection(LineCollection(list(lines), color=colour, linewidth=width, label=label))
    for line, score in zip(lines, () if scores is None else scores, strict=False):
        place = line[:, 0].mean(), line[:, 1].max()
        text = axes.text(*place, f"{score:.2f}", color=colour, size=5, ha="center", va="bottom")
        text.set(clip_on=True, in_layout=False)
