"""Score a folder of detection files against a folder of labels."""

import logging
from pathlib import Path

import numpy as np

from v2x_fl.errors import UserError
from v2x_fl.evaluation.ap import MIN_IOU
from v2x_fl.evaluation.frames import Comparison, LidarView, ScoredFrame
from v2x_fl.evaluation.scores import Scores
from v2x_fl.kitti.folder import KittiFolder
from v2x_fl.kitti.label_checks import label_faults
from v2x_fl.kitti.labels import read_labels
from v2x_fl.kitti.region import Region
from v2x_fl.kitti.text import files_in, ids_in, in_drive_order, read_ids

log = logging.getLogger(__name__)


def score_folders(
    labels: Path,
    detections: Path,
    ids_file: Path | None = None,
    check: bool = True,
    scans: tuple[KittiFolder, Region] | None = None,
) -> Scores:
    """KITTI's AP of a folder of detection files, and the reasons for any that is 0.

    There are rows for each class that was detected at all, or for Car if none was.

    Args:
        ids_file: lists the frames to score. None is all of them.
        check: refuse implausible angles, sizes and locations, and the scans of other frames.
        scans: the folder that holds these frames' scans, and a region. They add difficulty `all`.
    """
    for key, folder in (("labels", labels), ("detections", detections)):
        if not ids_in(folder, ".txt"):
            raise UserError(f"{key}={folder} must be a folder with a .txt file for each frame.")
    ids = read_ids(ids_file) if ids_file else ids_in(labels, ".txt") + ids_in(detections, ".txt")
    if not ids:
        raise UserError(f"ids={ids_file} lists no frames. Write one id on each line.")
    frames, names = [], {folder: files_in(folder, (".txt",)) for folder in (labels, detections)}
    unlike = 0
    for frame_id in dict.fromkeys(in_drive_order(ids)):
        truth_path, detected_path = (
            folder / names[folder].get(frame_id, f"{frame_id}.txt")
            for folder in (labels, detections)
        )
        # Skipping the frame, or reading it as empty, would each change the AP unseen.
        if absent := next(
            (path for path in (truth_path, detected_path) if not path.exists()), None
        ):
            raise UserError(
                f"{absent} is missing. List the frames to score with ids=FILE; "
                "a frame with nothing in it needs an empty file."
            )
        rows, view = (read_labels(truth_path), read_labels(detected_path, scored=True)), None
        if scans and scans[0].layout.has("velodyne", frame_id):
            view = LidarView.of(scans[0], frame_id, scans[0].scan(frame_id), rows, scans[1])
            is_beside = scans[0].path("velodyne", frame_id).parents[1].samefile(labels.parent)
            if not is_beside and scans[0].layout.has("label_2", frame_id):
                own_labels = read_labels(scans[0].path("label_2", frame_id))
                unlike += not np.array_equal(own_labels.camera_boxes, rows[0].camera_boxes)
        frames.append(ScoredFrame(*rows, view))
    if scans and check and unlike > len(frames) / 2:
        raise UserError(
            f"{scans[0].root} has other labels than {labels} under these ids, so its scans seem to "
            "be of other frames. Name their folder as data=DIR, or pass check_data=false."
        )
    if scans and (lacking := sum(frame.lidar_view is None for frame in frames)):
        log.warning("%d frames have no scan, so difficulty `all` is left out.", lacking)
    if scans and (made := len(scans[0].model_labelled.intersection(ids))):
        log.warning("%d frames are model-labelled, so this AP is agreement with a model.", made)
    comparison = Comparison(frames)
    for folder, own in ((labels, comparison.truth), (detections, comparison.detections)):
        if check and (fault := next(label_faults(own.names, own.camera_boxes), None)):
            raise UserError(f"{folder}: {fault} To score all the same, pass check_data=false.")
    classes = [name for name in MIN_IOU if name in comparison.detections.names] or ["Car"]
    return Scores.of(detections.name, comparison, classes)
