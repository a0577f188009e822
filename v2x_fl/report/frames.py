"""Draw a dataset's frames from above, on Matplotlib axes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from v2x_fl.common.arrays import FloatArray
from v2x_fl.errors import UserError
from v2x_fl.geometry.boxes import corners
from v2x_fl.geometry.pose import Pose
from v2x_fl.kitti.dataset import Frame
from v2x_fl.report.plots import COLOURS, literal
from v2x_fl.report.scenes import MIN_SCORE, TRUTH, draw_points

_DRAWN_POINTS = 40_000


def draw_frame(
    frame: Frame, detections: Any = None, axes: Axes | None = None, min_score: float = MIN_SCORE
) -> Axes:
    """A scan with its labels in red and any detections in blue. A line marks each box's front.

    Args:
        detections: what `Detector.detect` returned, or boxes (n, 7).
        axes: where to draw. None makes a new pyplot figure, which is `axes.figure`.
        min_score: detections under it are left out.
    """
    axes, level = axes or _new_axes(), Pose(np.eye(3), np.zeros(3))
    x, y, z, _ = _thinned(frame).T
    draw_points(
        axes, x, y, c=z + (frame.sensor_height_m or 0), s=0.9, cmap="bone_r", vmin=-1.5, vmax=1.7
    )
    _draw_boxes(axes, frame, level, _boxes_of(detections, min_score), labelled=True)
    axes.set(aspect=1, xlabel="Forward (m)", ylabel="Left (m)")
    axes.set_title(literal(f"{frame.vehicle}, frame {frame.id}"))
    axes.legend(loc="upper right")
    return axes


def draw_tick(
    tick: Mapping[str, Frame],
    detections: Mapping[str, Any] | None = None,
    axes: Axes | None = None,
    min_score: float = MIN_SCORE,
) -> Axes:
    """One instant of `Dataset.ticks` in the world's frame, each vehicle's scan in its own colour.

    Args:
        detections: by vehicle, each as for `draw_frame` and in that vehicle's frame.
    """
    axes = axes or _new_axes()
    for number, (name, frame) in enumerate(tick.items()):
        if (pose := frame.world_from_lidar) is None:
            raise UserError(f"{name} has no recorded pose. Draw each frame alone, with draw_frame.")
        colour = COLOURS[3 + number % 4]
        draw_points(
            axes, *pose.apply(_thinned(frame)[:, :3])[:, :2].T, s=0.4, color=colour, alpha=0.5
        )
        axes.plot(
            *pose.translation_m[:2], "o", color=colour, ms=7, mec="black", label=literal(name)
        )
        found = _boxes_of((detections or {}).get(name), min_score)
        _draw_boxes(axes, frame, pose, found, labelled=number == len(tick) - 1)
    axes.set(aspect=1, xlabel="x (m)", ylabel="y (m)")
    axes.set_adjustable("datalim")
    axes.legend(loc="upper right")
    return axes


def _new_axes() -> Axes:
    from matplotlib import pyplot as plt  # only here, since it chooses a backend

    return plt.subplots(figsize=(9, 7), layout="constrained")[1]


def _thinned(frame: Frame) -> FloatArray:
    return frame.points[:: 1 + len(frame.points) // _DRAWN_POINTS]


def _boxes_of(detections: Any, min_score: float) -> FloatArray | None:
    if hasattr(detections, "scores"):
        return detections.boxes[detections.scores >= min_score]
    return None if detections is None else np.reshape(detections, (-1, 7))


def _draw_boxes(
    axes: Axes, frame: Frame, drawn_from_lidar: Pose, detected: FloatArray | None, labelled: bool
) -> None:
    sources = ((TRUTH, frame.boxes, COLOURS[1], 1.6), ("Detected", detected, COLOURS[0], 1.0))
    for label, boxes, colour, width in sources:
        if boxes is not None:
            moved = drawn_from_lidar.apply_to_boxes(boxes)
            around = corners(moved)[:, [4, 0, 2, 6, 4], :2]
            front = around[:, 3:].mean(axis=1, keepdims=True)
            lines = np.concatenate([around, front, moved[:, None, :2]], axis=1)
            style: Any = {"color": colour, "linewidth": width, "label": label if labelled else None}
            axes.add_collection(LineCollection(list(lines), **style))
