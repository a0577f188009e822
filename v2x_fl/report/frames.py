"""Draw a dataset's frames from above, on Matplotlib axes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from v2x_fl.common.arrays import FloatArray
from v2x_fl.errors import UserError
from v2x_fl.geometry.pose import Pose
from v2x_fl.kitti.dataset import Frame
from v2x_fl.report.plots import COLOURS, literal
from v2x_fl.report.scenes import TRUTH, draw_boxes, draw_points, fleet_colour
from v2x_fl.report.shared_scene import MIN_SCORE

_DRAWN_POINTS = 40_000


def draw_frame(
    frame: Frame, detections: Any = None, axes: Axes | None = None, min_score: float = MIN_SCORE
) -> Axes:
    """A scan with its labels in red and any detections in blue, with their scores.

    A line marks each box's front.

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
    _draw_boxes(axes, frame, level, detections, min_score, labelled=True)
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
        colour = fleet_colour(number)
        draw_points(
            axes, *pose.apply(_thinned(frame)[:, :3])[:, :2].T, s=0.4, color=colour, alpha=0.5
        )
        axes.plot(
            *pose.translation_m[:2], "o", color=colour, ms=7, mec="black", label=literal(name)
        )
        found = (detections or {}).get(name)
        _draw_boxes(axes, frame, pose, found, min_score, labelled=number == len(tick) - 1)
    axes.set(aspect=1, xlabel="x (m)", ylabel="y (m)")
    axes.set_adjustable("datalim")
    axes.legend(loc="upper right")
    return axes


def _new_axes() -> Axes:
    from matplotlib import pyplot as plt  # only here, since it chooses a backend

    return plt.subplots(figsize=(9, 7), layout="constrained")[1]


def _thinned(frame: Frame) -> FloatArray:
    return frame.points[:: 1 + len(frame.points) // _DRAWN_POINTS]


def _draw_boxes(
    axes: Axes,
    frame: Frame,
    drawn_from_lidar: Pose,
    detections: Any,
    min_score: float,
    labelled: bool,
) -> None:
    moved, scores = drawn_from_lidar.apply_to_boxes, getattr(detections, "scores", None)
    draw_boxes(axes, moved(frame.boxes), COLOURS[1], 1.6, TRUTH if labelled else None)
    if scores is not None:
        detections, scores = detections.boxes[scores >= min_score], scores[scores >= min_score]
    if detections is not None:
        boxes = moved(np.reshape(detections, (-1, 7)))
        draw_boxes(axes, boxes, COLOURS[0], 1.0, "Detected" if labelled else None, scores)
