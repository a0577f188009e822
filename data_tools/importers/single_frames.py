"""Layouts with a file for each frame: KITTI's objects, OpenPCDet's custom data, or scans alone."""

import logging
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from v2x_fl.errors import UserError
from v2x_fl.kitti.calibration import Calibration
from v2x_fl.kitti.labels import Labels
from v2x_fl.kitti.layout import SUFFIXES
from v2x_fl.kitti.text import numbered_lines, parse_numbers
from v2x_fl.kitti.writer import Contents, camera_files

from .frames import (
    IMAGE_FOLDERS,
    IMAGE_SUFFIXES,
    LABEL_FOLDERS,
    Dataset,
    Frame,
    Row,
    checked_calibration,
    label_text,
    listed_splits,
)
from .listing import child, files_by_stem
from .source import Source

log = logging.getLogger(__name__)

_OPENPCDET_CLASSES = {"vehicle": "Car"}  # its MAP_CLASS_TO_KITTI
_OPENPCDET_ROW = "x y z dx dy dz heading class"
_MOST_HEADING_RAD = 4 * np.pi  # sums of two unwrapped angles stay below this


def read_single_frames(
    source: Source, root: Path | None, folder: Path, scans: dict[str, Path]
) -> Dataset:
    """`folder` holds the folders of labels, calibrations and images.

    `root` may hold ImageSets. It is None where the folder is one split already.
    """
    labels = files_by_stem(child(folder, *LABEL_FOLDERS), [".txt"])
    calibrations = files_by_stem(child(folder, "calib"), [".txt"])
    copied = {
        "image_2": files_by_stem(child(folder, *IMAGE_FOLDERS), IMAGE_SUFFIXES),
        **{k: files_by_stem(child(folder, k), [SUFFIXES[k]]) for k in ("planes", "state")},
    }
    camera = camera_files(Calibration.virtual())

    def in_camera_frame(frame_id: str) -> Contents:
        files: Contents = {
            kind: source.use(paths[frame_id]) for kind, paths in copied.items() if frame_id in paths
        }
        files["calib"] = checked_calibration(source, calibrations.get(frame_id), scans[frame_id])
        if frame_id in labels:
            files["label_2"] = label_text(
                [
                    (place, [source.classes.rename(name, {}), *numbers])
                    for place, (name, *numbers) in _rows(source.use(labels[frame_id]))
                ]
            )
        return files

    def in_lidar_frame(frame_id: str) -> Contents:
        if frame_id not in labels:
            return camera
        return camera | {"label_2": _openpcdet_labels(source, labels[frame_id])}

    first = _first_row(path for frame_id, path in labels.items() if frame_id in scans)
    # KITTI's rows begin with the class and have 15 fields. OpenPCDet's end with it, and have 8.
    has_camera = len(first) > 11 if first else bool(calibrations)
    if has_camera:
        log.info("%s is read as KITTI's object layout.", folder)
    elif labels:
        log.info("%s is read as OpenPCDet's custom layout: %s.", folder, _OPENPCDET_ROW)
    read = in_camera_frame if has_camera else in_lidar_frame
    return Dataset(
        {i: Frame(scan, i in labels, partial(read, i)) for i, scan in scans.items()},
        listed_splits(source, root, list(scans), "frame") if root else {},
    )


def _rows(path: Path) -> Iterator[Row]:
    """Without comments, which OpenPCDet's own example has."""
    return ((place, line.split()) for place, line in numbered_lines(path) if line[0] != "#")


def _first_row(paths: Iterable[Path]) -> list[str]:
    return next((fields for path in paths for _, fields in _rows(path)), [])


def _openpcdet_labels(source: Source, path: Path) -> str:
    """Its boxes are ours: the centre, length, width, height and heading, in the LiDAR's frame."""
    places, names, boxes = [], [], []
    for place, fields in _rows(source.use(path)):
        if len(fields) != 8:
            raise UserError(
                f"{place}: found {len(fields)} fields between spaces, not 8. "
                f"Write {_OPENPCDET_ROW}, with a class name without spaces."
            )
        try:
            box = parse_numbers(fields[:7], place)
        except UserError as error:
            raise UserError(f"{error} A row is {_OPENPCDET_ROW}.") from None
        if min(box[3:6]) <= 0:
            raise UserError(f"{place}: dx, dy and dz (fields 4 to 6) must be above 0.")
        # Once wrapped into KITTI's range, degrees could no longer be told from radians.
        if abs(box[6]) > _MOST_HEADING_RAD:
            raise UserError(f"{place}: the heading {fields[6]} seems to be degrees. Give radians.")
        places.append(place)
        names.append(source.classes.rename(fields[7], _OPENPCDET_CLASSES))
        boxes.append(box)
    labels = Labels.from_boxes(
        np.array(names, str),
        np.reshape(boxes, (-1, 7)),
        Calibration.virtual(),
        occluded=np.zeros(len(names), int),
    )
    return label_text(list(zip(places, map(str.split, labels.text().splitlines()), strict=False)))
