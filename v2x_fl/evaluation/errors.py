"""Where a detector's AP is lost, and how much mending each kind of error would gain.

All of it is for 3d AP at difficulty `all`. Each kind is mended alone, so gains do not add up.
"""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from v2x_fl.common.arrays import BoolArray, FloatArray, IntArray
from v2x_fl.common.files import write_csv
from v2x_fl.evaluation.ap import BAND_EDGES_M, MIN_IOU
from v2x_fl.evaluation.frames import Comparison, Pairs
from v2x_fl.evaluation.lidar import LidarCurves
from v2x_fl.geometry.overlap import paired_iou
from v2x_fl.kitti.region import MIN_POINTS

COLUMNS = ("vehicle", "class", "iou", "group", "kind", "count", "out_of", "mean", "unit", "gain")
_POINT_EDGES = (MIN_POINTS, 30, 100, 300, np.inf)
_OCCLUSIONS = {"none": 0, "partly": 1, "largely": 2}
_TOUCHING_IOU = 0.1  # from above: a detection is of this object, however badly it fits
_NEAR_M = 30
# The columns of a box that each kind of error lies in.
_BOX_PARTS = {
    "centre": [0, 1],
    "length and width": [3, 4],
    "centre, length and width": [0, 1, 3, 4],
    "z and height": [2, 5],
    "heading": [6],
}


@dataclass(frozen=True)
class ErrorRow:
    """One kind of error: a row of errors.csv. A figure that does not apply to it is None.

    Attributes:
        group: such as `missed, by distance`.
        count: of objects or detections with this error.
        out_of: how many could have had it.
        mean: of the error's size, in `unit`.
        gain: the points of AP that mending it alone would add.
    """

    group: str
    kind: str
    count: int | None = None
    out_of: int | None = None
    mean: float | None = None
    unit: str | None = None
    gain: float | None = None


def error_rows(
    vehicle: str, comparison: Comparison, classes: Sequence[str]
) -> list[dict[str, object]]:
    """The rows of errors.csv, for each class that has objects and each of its two IoUs."""
    return [
        dict(zip(COLUMNS, (vehicle, name, min_iou, *map(_rounded, astuple(row))), strict=True))
        for name in classes
        if (curves := LidarCurves(comparison, name)).objects
        for min_iou in sorted(MIN_IOU[name])
        for row in _Breakdown(comparison, curves, min_iou).rows()
    ]


def write_errors(out: Path, rows: Sequence[dict[str, object]]) -> None:
    """Write errors.csv into the folder `out`."""
    write_csv(out / "errors.csv", COLUMNS, rows)


class _Breakdown:
    def __init__(self, comparison: Comparison, curves: LidarCurves, min_iou: float) -> None:
        self._comparison, self._curves, self._min_iou = comparison, curves, min_iou
        self._found = curves.matching("3d", min_iou)
        self._ap = self._found.ap_percent
        self._near = comparison.pairs("bev", 0, curves.relevant, curves.kept)
        self._is_matched = np.zeros(len(curves.counts), bool)
        self._is_matched[self._found.object_of[self._found.object_of >= 0]] = True

    def rows(self) -> Iterator[ErrorRow]:
        yield from self._misses()
        yield from self._false_alarms()
        yield from self._boxes()
        yield self._ranking()

    def _misses(self) -> Iterator[ErrorRow]:
        """Mended by leaving the missed objects out of the count."""
        view, occluded = self._comparison.lidar_view, self._comparison.truth.occluded
        assert view is not None
        touched = np.zeros(len(occluded), bool)
        touched[self._near.objects[self._near.overlaps > _TOUCHING_IOU]] = True
        groups = {
            "missed": {"with a box that fits badly": touched, "with no box near": ~touched},
            "missed, by distance": _bands(view.truth_distance_m, BAND_EDGES_M, "m"),
            "missed, by points": _bands(view.truth_points, _POINT_EDGES, "points"),
            "missed, by occlusion": {kind: occluded == level for kind, level in _OCCLUSIONS.items()}
            | {"unknown": ~np.isin(occluded, list(_OCCLUSIONS.values()))},
        }
        for group, kinds in groups.items():
            for kind, own in kinds.items():
                counted = self._curves.counts & (own | (group == "missed"))
                missed = int(np.sum(counted & own & ~self._is_matched))
                without = replace(self._found, objects=self._found.objects - missed)
                if counted.any():
                    gain = without.ap_percent - self._ap if without.objects else None
                    yield ErrorRow(group, kind, missed, int(counted.sum()), gain=gain)

    def _false_alarms(self) -> Iterator[ErrorRow]:
        """Each goes by the labelled object that it overlaps most, and is mended by dropping it."""
        comparison, is_false = self._comparison, self._found.is_false
        i, j, overlaps = comparison.pairs(
            "bev", _TOUCHING_IOU, comparison.truth.is_object, is_false
        )
        hit, order = np.full(len(is_false), -1), np.argsort(overlaps)
        hit[j[order]] = i[order]
        on_own = (hit >= 0) & self._curves.relevant[hit]
        kinds = {
            "an object that it fits badly": on_own & ~self._is_matched[hit],
            "an object that is found already": on_own & self._is_matched[hit],
            "another class": (hit >= 0) & ~on_own,
            "nothing labelled": hit < 0,
        }
        for kind, own in kinds.items():
            gain = replace(self._found, is_false=is_false & ~own).ap_percent - self._ap
            yield ErrorRow(
                "false alarm on", kind, int(np.sum(own & is_false)), int(is_false.sum()), gain=gain
            )

    def _boxes(self) -> Iterator[ErrorRow]:
        """Over the counted objects that a detection touches, each with its highest-scoring one."""
        comparison, near = self._comparison, self._near
        touching = near.above(_TOUCHING_IOU)
        loose = self._curves.match(touching, comparison.scores)
        j = np.flatnonzero(loose.is_true)
        if not len(i := loose.object_of[j]):
            return
        truth, found = comparison.truth_boxes[i], comparison.detection_boxes[j]
        dx, dy, dz, *sizes_m = (found - truth)[:, :6].T
        offset_m = (dx + 1j * dy) * np.exp(-1j * truth[:, 6])
        names = ("along", "across", "up", "length", "width", "height")
        for kind, error_m in zip(names, (offset_m.real, offset_m.imag, dz, *sizes_m), strict=True):
            yield ErrorRow("box error", kind, None, len(i), np.abs(error_m).mean(), "m")
        turn_deg = np.degrees(np.abs(comparison.heading_errors_rad(i, j)))
        off_axis_deg = np.minimum(turn_deg, 180 - turn_deg).mean()
        yield ErrorRow("box error", "heading, either way", None, len(i), off_axis_deg, "deg")
        yield from self._backwards()
        for kind, columns in _BOX_PARTS.items():
            yield ErrorRow(
                "box made right", kind, gain=self._ap_with_true(columns, i, j) - self._ap
            )

    def _backwards(self) -> Iterator[ErrorRow]:
        """Among the true positives. It costs no AP, only heading-weighted AP."""
        view, j = self._comparison.lidar_view, np.flatnonzero(self._found.is_true)
        assert view is not None
        i = self._found.object_of[j]
        backwards = np.abs(self._comparison.heading_errors_rad(i, j)) > np.pi / 2
        for kind, own in (
            ("all", i >= 0),
            (f"within {_NEAR_M} m", view.truth_distance_m[i] < _NEAR_M),
        ):
            yield ErrorRow("facing backwards", kind, int(np.sum(backwards & own)), int(own.sum()))

    def _ap_with_true(self, columns: list[int], i: IntArray, j: IntArray) -> float:
        comparison, (objects, detections, _) = self._comparison, self._near
        mended = comparison.detection_boxes.copy()
        mended[j[:, None], columns] = comparison.truth_boxes[i[:, None], columns]
        overlaps = paired_iou(comparison.truth_boxes, mended, objects, detections)[1]
        pairs = Pairs(objects, detections, overlaps).above(self._min_iou)
        return self._curves.match(pairs, comparison.scores).ap_percent

    def _ranking(self) -> ErrorRow:
        comparison, curves = self._comparison, self._curves
        _, j, overlaps = comparison.pairs("3d", 0, curves.relevant, curves.kept)
        np.maximum.at(best := np.zeros(len(comparison.scores)), j, overlaps)
        pairs = comparison.pairs("3d", self._min_iou, curves.relevant, curves.kept)
        return ErrorRow(
            "scores", "ranked by true IoU", gain=curves.match(pairs, best).ap_percent - self._ap
        )


def _bands(
    values: FloatArray | IntArray, edges: Sequence[float], unit: str
) -> dict[str, BoolArray]:
    return {
        f"{low:g} to {high:g} {unit}" if high < np.inf else f"{low:g} {unit} or more": (
            values >= low
        )
        & (values < high)
        for low, high in pairwise(edges)
    }


def _rounded(cell: object) -> object:
    return round(float(cell), 4) if isinstance(cell, float) else cell
