"""Every average precision of one set of detections, and ap.csv."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

from v2x_fl.arrays import FloatArray
from v2x_fl.evaluation.devkit import DIFFICULTIES, DevkitCurves
from v2x_fl.evaluation.frames import ScoredFrame
from v2x_fl.evaluation.lidar import LidarCurves
from v2x_fl.files import write_csv

# The benchmark's overlap, then the loose one that is also reported for bev and 3d.
MIN_IOU = {"Car": (0.7, 0.5), "Pedestrian": (0.5, 0.25), "Cyclist": (0.5, 0.25)}
_COLUMNS = ("vehicle", "class", "metric", "iou", "difficulty", "recall_points", "ap", "objects")
_NO_ALPHA = -10


@dataclass(frozen=True)
class ApRow:
    vehicle: str
    name: str
    metric: str
    iou: float
    difficulty: str
    recall_points: int
    ap_percent: float | None  # None without objects
    objects: int

    @property
    def is_headline(self) -> bool:
        return astuple(self)[1:6] == ("Car", "3d", 0.5, "all", 40)


def average_precision(
    vehicle: str, frames: Sequence[ScoredFrame], classes: Sequence[str]
) -> list[ApRow]:
    """Difficulty `all` is included when the frames come with their LiDAR view."""
    rows = []
    for name in classes:
        for metric, min_iou, difficulty, objects, curve in _curves(frames, name):
            for points, slots in ((40, curve[1:]), (11, curve[::4])):
                ap = round(100 * float(slots.mean()), 4) if objects else None
                rows.append(ApRow(vehicle, name, metric, min_iou, difficulty, points, ap, objects))
    return rows


def write_ap(out: Path, rows: Sequence[ApRow]) -> None:
    cells = (dict(zip(_COLUMNS, astuple(row), strict=True)) for row in rows)
    write_csv(out / "ap.csv", _COLUMNS, cells)


def _curves(
    frames: Sequence[ScoredFrame], name: str
) -> Iterator[tuple[str, float, str, int, FloatArray]]:
    strict = MIN_IOU[name][0]
    spatial = [(metric, min_iou) for metric in ("3d", "bev") for min_iou in MIN_IOU[name]]
    if all(frame.lidar_view for frame in frames):
        lidar = LidarCurves(frames, name)
        for metric, min_iou in spatial:
            yield metric, min_iou, "all", lidar.objects, lidar.precision(metric, min_iou)
    oriented = not any((frame.detections.alpha_rad == _NO_ALPHA).any() for frame in frames)
    for difficulty in DIFFICULTIES:
        devkit = DevkitCurves(frames, name, difficulty)
        for metric, min_iou in [*spatial, ("2d", strict)]:
            precision, orientation = devkit.curves(metric, min_iou)
            yield metric, min_iou, difficulty, devkit.objects, precision
            if metric == "2d" and oriented:
                yield "aos", min_iou, difficulty, devkit.objects, orientation
