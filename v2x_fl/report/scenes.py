"""Scans and boxes, seen from above."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from v2x_fl.arrays import FloatArray
from v2x_fl.geometry.boxes import corners

MIN_SCORE = 0.3  # of a detection that is drawn


def draw_points(axes: Axes, points: FloatArray, size: float = 0.6) -> None:
    """In the LiDAR's frame, darker with height. As pixels, or a PDF would take minutes to open."""
    x, y, z = points[:, :3].T
    axes.scatter(
        x, y, c=z, s=size, lw=0, marker="o", cmap="bone_r", vmin=-3, vmax=0, rasterized=True
    )


def draw_boxes(axes: Axes, boxes: FloatArray, colour: str, **style: Any) -> None:
    outlines = list(corners(boxes)[:, [0, 2, 6, 4], :2])
    axes.add_collection(PolyCollection(outlines, facecolor="none", edgecolor=colour, **style))
