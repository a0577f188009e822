"""KITTI's tracking layout: velodyne/SEQUENCE/FRAME.bin, and label and calib files by sequence."""

import json
import logging
import re
from collections import defaultdict
from functools import lru_cache, partial
from pathlib import Path

from v2x_fl.common.files import read_text
from v2x_fl.errors import UserError
from v2x_fl.kitti.calibration import Calibration
from v2x_fl.kitti.labels import DONT_CARE
from v2x_fl.kitti.split_lists import cut_last_fifth
from v2x_fl.kitti.text import numbered_lines
from v2x_fl.kitti.writer import Contents, camera_files

from .frames import (
    IMAGE_FOLDERS,
    IMAGE_SUFFIXES,
    LABEL_FOLDERS,
    Dataset,
    Frame,
    Row,
    Splits,
    checked_calibration,
    label_text,
    listed_splits,
)
from .listing import child, files_by_stem, subfolders
from .source import Source, some_of

log = logging.getLogger(__name__)

_CLASSES = {"person": "Person_sitting"}  # the label files' name for the devkit's class
_OBJECT_KEYS = {
    "R_rect": "R0_rect",
    "Tr_velo_cam": "Tr_velo_to_cam",
    "Tr_imu_velo": "Tr_imu_to_velo",
}
# Size, location and rotation_y of a DontCare region. The tracking set has them in another order.
_NO_BOX = ["-1", "-1", "-1", "-1000", "-1000", "-1000", "-10"]
_MOST_LABEL_BYTES = 256 << 20

Tracks = dict[int, list[tuple[int, Row]]]  # by frame number, each row after its track's id


def read_tracking(
    source: Source, root: Path | None, folder: Path, sequences: dict[str, dict[str, Path]]
) -> Dataset:
    """`sequences` holds each one's scans by name. A frame's id is SEQUENCE_FRAME.

    `root` may hold ImageSets. It is None where the folder is one split already.
    """
    log.info("%s is read as KITTI's tracking layout.", folder)
    labels = files_by_stem(child(folder, *LABEL_FOLDERS), [".txt"])
    calibrations = files_by_stem(child(folder, "calib"), [".txt"])
    image_folders = {path.name: path for path in subfolders(child(folder, *IMAGE_FOLDERS))}

    @lru_cache(1)  # frames are written in order, so one sequence's labels are held at a time
    def open_sequence(name: str) -> tuple[Contents, dict[str, Path], Tracks | None]:
        scans = sequences[name]
        if not (labels or calibrations):
            return camera_files(Calibration.virtual()), {}, None
        path = checked_calibration(
            source, calibrations.get(name), next(iter(scans.values())).parent
        )
        return (
            {"calib": _with_object_keys(read_text(path))},
            files_by_stem(image_folders.get(name), IMAGE_SUFFIXES),
            _read_tracks(source, labels[name], scans) if name in labels else None,
        )

    def read(name: str, stem: str) -> Contents:
        camera, images, tracks = open_sequence(name)
        files, state = dict(camera), dict[str, object](source=source.name(sequences[name][stem]))
        if stem in images:
            files["image_2"] = source.use(images[stem])
        if tracks is not None:
            rows = tracks.get(int(stem), [])
            files["label_2"] = label_text([row for _, row in rows])
            state["object_ids"] = [track for track, (_, fields) in rows if fields[0] != DONT_CARE]
        return files | {"state": json.dumps(state) + "\n"}

    ids = {name: [f"{name}_{stem}" for stem in scans] for name, scans in sequences.items()}
    frames = {
        frame_id: Frame(scan, name in labels, partial(read, name, stem))
        for name, scans in sequences.items()
        for frame_id, (stem, scan) in zip(ids[name], scans.items(), strict=True)
    }
    labelled = [name for name in ids if name in labels]
    return Dataset(frames, _splits(source, root, ids, labelled) if root else {})


def _splits(source: Source, root: Path, ids: dict[str, list[str]], labelled: list[str]) -> Splits:
    """By whole sequences, since neighbouring frames show the same cars."""
    if not (names := listed_splits(source, root, list(ids), "sequence")):
        train = cut_last_fifth(labelled)[0]
        names = {"train": train, "val": [name for name in ids if name not in train]}
        if len(labelled) == 1:
            log.warning(
                "Sequence %s is the only one with labels, so its last fifth is val. "
                "Train and val may show the same cars.",
                labelled[0],
            )
            train, val = cut_last_fifth(ids[labelled[0]])
            unlabelled = [i for name in ids if name not in labelled for i in ids[name]]
            return {"train": train, "val": val + unlabelled}
    log.info("Sequences in val: %s.", some_of(names["val"]) or "none")
    return {split: [i for name in own for i in ids[name]] for split, own in names.items()}


def _read_tracks(source: Source, path: Path, scans: dict[str, Path]) -> Tracks:
    """A row is a frame's number, a track's id, and then the 15 fields of an object label."""
    if odd := next((scan for stem, scan in scans.items() if not stem.isdecimal()), None):
        raise UserError(f"{odd} must be named by its frame's number in {path}, such as 000012.")
    scanned, unscanned, tracks = set(map(int, scans)), set(), defaultdict(list)
    for place, line in numbered_lines(source.use(path), _MOST_LABEL_BYTES):
        words = line.split()
        if len(words) < 17 or not re.fullmatch(r"\d{1,18} -?\d{1,18}", " ".join(words[:2])):
            raise UserError(
                f"{place}: a tracking label has 17 fields between spaces: the frame and the track "
                f"as whole numbers, then KITTI's 15. Found {len(words)}, from {words[0]!r} on."
            )
        frame, track, name, *numbers = words
        if int(frame) not in scanned:
            unscanned.add(int(frame))
            continue
        if (name := source.classes.rename(name, _CLASSES)) == DONT_CARE:
            numbers[7:] = _NO_BOX
        tracks[int(frame)].append((int(track), (place, [name, *numbers])))
    if unscanned and not tracks:
        raise UserError(
            f"No row of {path} has a scan: its frames begin at {min(unscanned)}, and the scans at "
            f"{min(scanned)}. Name each scan by its frame's number."
        )
    if not tracks:
        log.warning("%s is empty, so its %d frames have no objects.", source.name(path), len(scans))
    if unscanned:
        log.warning(
            "%s has rows for frames without a scan, which are left out: %s.",
            source.name(path),
            some_of([str(frame) for frame in sorted(unscanned)]),
        )
    return tracks


def _with_object_keys(calibration: str) -> str:
    """The same numbers, under the object set's keys."""
    rows = (words for line in calibration.splitlines() if (words := line.replace(":", " ").split()))
    return "".join(f"{_OBJECT_KEYS.get(key, key)}: {' '.join(values)}\n" for key, *values in rows)
