"""Run trained detectors over frames, and pair their detections with the truth."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from v2x_fl.compute import Compute
from v2x_fl.detector.second import Second
from v2x_fl.evaluation.frames import LidarView, ScoredFrame
from v2x_fl.kitti.folder import KittiFolder
from v2x_fl.kitti.labels import Labels, parse_labels
from v2x_fl.kitti.region import Region
from v2x_fl.tasks.detection.frames import labelled_points


class Detected(NamedTuple):
    frame_id: str
    text: str  # in KITTI's format
    frame: ScoredFrame | None  # if it has labels


@dataclass(frozen=True, eq=False)
class Examiner:
    """What all the jobs of an evaluation have in common."""

    folders: dict[str, KittiFolder]
    region: Region
    compute: Compute

    def detect(self, model: Second, folder: str, ids: Sequence[str]) -> list[Detected]:
        model, dtype = self.compute.copy_of(model), self.compute.dtype
        return list(detect_frames(model, self.folders[folder], ids, self.region, dtype))


def detect_frames(
    model: Second, folder: KittiFolder, ids: Sequence[str], region: Region, dtype: torch.dtype
) -> Iterator[Detected]:
    for frame_id in ids:
        truth, scan = folder.annotations[frame_id], folder.scan(frame_id)
        boxes, names, scores = model.detect(labelled_points(folder, frame_id, scan), dtype)
        text = Labels.from_boxes(names, boxes, truth.calibration, scores=scores).text()
        if frame_id in folder.unlabelled:
            yield Detected(frame_id, text, None)
            continue
        view = LidarView(
            region.counts(truth.boxes_lidar, scan) & folder.labelled(frame_id, truth.boxes_lidar),
            region.holds(boxes) & folder.labelled(frame_id, boxes),
            np.hypot(*truth.boxes_lidar[:, :2].T),
            np.hypot(*boxes[:, :2].T),
        )
        # Score the rounded text, so that any other evaluator gets the same digits from its file.
        place = f"The detections on frame {frame_id} of {folder.name}"
        detections = parse_labels(((place, line) for line in text.splitlines()), scored=True)
        yield Detected(frame_id, text, ScoredFrame(truth.labels, detections, view))
