"""Run a trained detector over frames, and pair its detections with the truth."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from v2x_fl.detector.second import Second
from v2x_fl.evaluation.frames import LidarView, ScoredFrame
from v2x_fl.files import write_whole
from v2x_fl.kitti.folder import KittiFolder, Split
from v2x_fl.kitti.labels import Labels, read_labels
from v2x_fl.kitti.region import Region
from v2x_fl.tasks.detection.frames import labelled_points


def detect_frames(
    model: Second,
    folders: Sequence[KittiFolder],
    *,
    split: Split,
    region: Region,
    dtype: torch.dtype,
    out: Path,
    on_frame: Callable[[], None],
) -> list[ScoredFrame]:
    """The labelled frames, ready to score.

    Every frame's detections go to out/ID.txt, or to out/FOLDER/ID.txt where ids could clash.
    """
    frames = []
    for folder in folders:
        for frame_id in folder.ids(split):
            truth, scan = folder.annotations[frame_id], folder.scan(frame_id)
            boxes, names, scores = model.detect(labelled_points(folder, frame_id, scan), dtype)
            path = (out / folder.name if len(folders) > 1 else out) / f"{frame_id}.txt"
            write_whole(
                path, Labels.from_boxes(names, boxes, truth.calibration, scores=scores).text()
            )
            on_frame()
            if frame_id in folder.unlabelled:
                continue
            view = LidarView(
                region.counts(truth.boxes_lidar, scan)
                & folder.labelled(frame_id, truth.boxes_lidar),
                region.holds(boxes) & folder.labelled(frame_id, boxes),
                np.hypot(*truth.boxes_lidar[:, :2].T),
                np.hypot(*boxes[:, :2].T),
            )
            # Score the rounded file, so that any other evaluator gets the same digits from it.
            frames.append(ScoredFrame(truth.labels, read_labels(path, scored=True), view))
    return frames
