"""Run trained detectors over frames, and pair their detections with the truth."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from v2x_fl.common.compute import Compute
from v2x_fl.detector.interface import Detector, assumed_height_m
from v2x_fl.evaluation.frames import LidarView, ScoredFrame
from v2x_fl.kitti.folder import KittiFolder
from v2x_fl.kitti.labels import Labels, parse_labels
from v2x_fl.kitti.region import Region
from v2x_fl.kitti.scans import scan_digest


class Detected(NamedTuple):
    """One frame's detections."""

    frame_id: str
    text: str  # in KITTI's format
    frame: ScoredFrame | None  # if it has labels
    scan_digest: int


@dataclass(frozen=True, eq=False)
class Evaluator:
    """Runs detectors over the frames of these folders. A remote worker is sent it once."""

    folders: dict[str, KittiFolder]
    region: Region
    compute: Compute
    align_road: bool

    def detect(self, model: Detector, folder: str, ids: Sequence[str]) -> list[Detected]:
        """The model's detections on some frames of the folder of this name."""
        model, dtype = self.compute.copy_of(model), self.compute.dtype
        return list(
            detect_frames(model, self.folders[folder], ids, self.region, dtype, self.align_road)
        )


def detect_frames(
    model: Detector,
    folder: KittiFolder,
    ids: Sequence[str],
    region: Region,
    dtype: torch.dtype,
    align_road: bool = True,
) -> Iterator[Detected]:
    """Each frame's detections, paired with its labels."""
    height_m = assumed_height_m(model, folder.conventions.sensor_height_m, align_road)
    for frame_id in ids:
        truth, scan = folder.annotations[frame_id], folder.scan(frame_id)
        points = folder.labelled_points(frame_id, scan)
        boxes, names, scores = model.detect(points, dtype, sensor_height_m=height_m)
        text = Labels.from_boxes(names, boxes, truth.calibration, scores=scores).text()
        if frame_id in folder.unlabelled:
            yield Detected(frame_id, text, None, scan_digest(scan))
            continue
        # Score the rounded text, so that any other evaluator gets the same digits from its file.
        place = f"The detections on frame {frame_id} of {folder.name}"
        detections = parse_labels(((place, line) for line in text.splitlines()), scored=True)
        view = LidarView.of(folder, frame_id, scan, (truth.labels, detections), region)
        yield Detected(
            frame_id, text, ScoredFrame(truth.labels, detections, view), scan_digest(scan)
        )
