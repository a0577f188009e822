"""Why an AP is 0 or undefined."""

from collections.abc import Iterator, Sequence

import numpy as np

from v2x_fl.evaluation.ap import MIN_IOU, ApRow
from v2x_fl.evaluation.devkit import DIFFICULTIES, RECALL_STEPS
from v2x_fl.evaluation.frames import Comparison
from v2x_fl.kitti.region import MIN_POINTS


def explanations(comparison: Comparison, rows: Sequence[ApRow]) -> Iterator[str]:
    """A line of text for each distinct reason why one vehicle's 3d AP is 0 or undefined."""
    affected: dict[tuple[str, str, str], dict[str, None]] = {}
    for row in rows:
        is_shown = row.difficulty == "all" or row.iou == MIN_IOU[row.name][0]  # in the tables
        if (
            (row.metric, row.recall_points) == ("3d", RECALL_STEPS)
            and is_shown
            and not row.ap_percent
        ):
            verdict, reason = ("0", _why_zero) if row.objects else ("undefined", _why_undefined)
            key = row.name, verdict, reason(comparison, row)
            affected.setdefault(key, {})[
                f"{row.difficulty} at IoU {row.iou}" if row.difficulty == "all" else row.difficulty
            ] = None
    for (name, verdict, text), difficulties in affected.items():
        yield f"{rows[0].vehicle}: {name} AP is {verdict} ({', '.join(difficulties)}): {text}"


def _why_undefined(comparison: Comparison, row: ApRow) -> str:
    truth = comparison.truth
    if not (own := truth.names == row.name).any():
        present = ", ".join(np.unique(truth.names[truth.is_object])[:10]) or "no objects"
        return f"these frames have no {row.name} label. They hold {present}."
    if row.difficulty == "all":
        return (
            f"none of the {own.sum()} labels lies in the region with {MIN_POINTS} points or more. "
            "`v2x-fl inspect` tells whether the boxes fit the scans."
        )
    if (np.diff(truth.image_boxes_px[own, 1::2]) <= DIFFICULTIES["hard"][0]).all():
        return "every label's 2D box is too low to count. Are fields 5 to 8 placeholders?"
    return "every label is too small in the image, too occluded or too truncated to count."


def _why_zero(comparison: Comparison, row: ApRow) -> str:
    detections, view = comparison.detections, comparison.lidar_view
    if not (own := detections.names == row.name).any():
        return (
            f"there is no {row.name} detection. A model of ours makes none if it has trained too "
            "briefly or the link has ruined it: see loss and mse_realised in rounds.csv."
        )
    if row.difficulty == "all" and view and not (own & view.detection_in_region).any():
        return "every detection lies outside the region or the labelled view."
    heights_px = np.abs(np.diff(detections.image_boxes_px[own, 1::2]))
    if row.difficulty != "all" and (heights_px < DIFFICULTIES["hard"][0]).all():
        return "every detection's 2D box is too low to count. Are fields 5 to 8 placeholders?"
    solid, flat = (
        comparison.pairs(metric, 0, comparison.truth.names == row.name, own).overlaps
        for metric in ("3d", "bev")
    )
    if not len(flat):
        return (
            "no detection overlaps any object. The model is untrained, or the two are in "
            "different frames: both must be in the camera's."
        )
    if (best := solid.max(initial=0)) <= row.iou and (flat > row.iou).sum() > 0.2 * row.objects:
        return (
            f"boxes match from above, but the best 3d IoU is {best:.2f}. Check their heights, "
            "and that a location is the centre of the bottom face."
        )
    if best <= row.iou:
        return (
            f"the best IoU is {best:.2f}. The model is undertrained, or sizes or headings are off."
        )
    if row.difficulty != "all" and row.objects == 1:
        return "KITTI's rule gives 0 for a single object."
    return "too few of the objects that count are found to reach the first recall point."
