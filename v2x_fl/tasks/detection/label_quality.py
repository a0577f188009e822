"""How good the fleet's own labels are, against label files that the learner was not shown."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from v2x_fl.cooperation.labelling.fleet import Pass
from v2x_fl.cooperation.labelling.own_frames import CAR, UNSURE, ModelLabels, OwnFrames
from v2x_fl.evaluation.frames import Comparison, LidarView, ScoredFrame
from v2x_fl.evaluation.lidar import LidarCurves
from v2x_fl.kitti.folder import KittiFolder
from v2x_fl.kitti.labels import Labels
from v2x_fl.kitti.region import Region

IOUS = (0.5, 0.7)


def label_rows(
    fleet: Sequence[OwnFrames], made: Pass, truth: Sequence[KittiFolder], region: Region
) -> list[dict[str, Any]]:
    """A row of labels.csv for each vehicle. Precision and recall are of Car in 3d, in percent."""
    return [
        {
            "vehicle": own.vehicle,
            "frames": len(own.to_label()),
            "frames_alone": sum(own.frames[k].episode is None for k in own.to_label()),
            "labels": int(np.sum(labels.classes != UNSURE)),
            "unsure": int(np.sum(labels.classes == UNSURE)),
            "bytes": sent,
        }
        | _quality(own, labels, folder, region)
        for own, labels, sent, folder in zip(fleet, *made, truth, strict=True)
    ]


def _quality(
    own: OwnFrames, labels: ModelLabels, truth: KittiFolder, region: Region
) -> dict[str, float | None]:
    frames = []
    for index in own.to_label():
        frame = own.frames[index]
        if frame.id not in truth.unlabelled and frame.id not in truth.model_labelled:
            _, boxes, classes, scores = labels.in_frame(index)
            names, is_car = np.full(np.sum(classes == CAR), "Car"), classes == CAR
            found = Labels.from_boxes(
                names, boxes[is_car], frame.calibration, scores=scores[is_car]
            )
            rows = truth.annotations[frame.id].labels, found
            view = LidarView.of(truth, frame.id, own.scan(index), rows, region)
            frames.append(ScoredFrame(*rows, view))
    curves, row = frames and LidarCurves(Comparison(frames), "Car"), {}
    for min_iou in IOUS:
        true, false, objects = 0, 0, 0
        if curves:
            matching = curves.matching("3d", min_iou)
            true, false = int(matching.is_true.sum()), int(matching.is_false.sum())
            objects = curves.objects
        for name, total in (("precision", true + false), ("recall", objects)):
            row[f"{name}_{min_iou}"] = round(float(100 * true / total), 2) if total else None
    return row
