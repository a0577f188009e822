"""What the layouts of one vehicle have in common: their frames, and how these are written."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from v2x_fl.errors import UserError
from v2x_fl.kitti.calibration import KITTI_IMAGE_PX, read_calibration
from v2x_fl.kitti.labels import DONT_CARE, NO_LABELS, parse_labels
from v2x_fl.kitti.split_lists import cut_last_fifth, find_lists, unlisted
from v2x_fl.kitti.text import read_ids
from v2x_fl.kitti.writer import Contents, write_frame, write_splits

from .cloud_files import READERS
from .source import Source, some_of

log = logging.getLogger(__name__)

SCAN_SUFFIXES = (".bin", *READERS)
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm")
# Beside a label_all, as in Waymo's exports, label_2 is of one side camera.
LABEL_FOLDERS = ("label_all", "label_2", "label_02", "labels", "label")
IMAGE_FOLDERS = ("image_2", "image_02")

Row = tuple[str, list[str]]  # a label's place for messages, and its fields in KITTI's order
Splits = dict[str, list[str]]  # ids under "train" and "val"


@dataclass(frozen=True)
class Frame:
    scan: Path
    labelled: bool
    read: Callable[[], Contents]  # its other files, by KITTI's folder names


@dataclass(frozen=True)
class Dataset:
    """One vehicle's frames by id. A split that is not given is left to KITTI's reader."""

    frames: dict[str, Frame]
    splits: Splits


def write_dataset(source: Source, dataset: Dataset, out: Path) -> Iterator[None]:
    """Yields after each frame."""
    unlabelled = [source.name(f.scan) for f in dataset.frames.values() if not f.labelled]
    if unlabelled:
        log.warning(
            "No labels for %d of %d scans: %s. `evaluate` writes detections for them, and "
            "`train` refuses them.",
            *(len(unlabelled), len(dataset.frames), some_of(unlabelled)),
        )
    for frame_id, frame in dataset.frames.items():
        # A .bin does not say how many floats a point has: KITTI's reader finds that out.
        is_raw = source.use(frame.scan).suffix.lower() == ".bin"
        scan = frame.scan if is_raw else source.clouds.read(frame.scan).tobytes()
        write_frame(out, frame_id, {**frame.read(), "velodyne": scan})
        yield
    if dataset.splits:
        write_splits(out, dataset.splits)


def listed_splits(source: Source, root: Path, known: Sequence[str], unit: str) -> Splits:
    """The frames or sequences in ImageSets. A split without a list gets those in no list."""
    above = [folder for folder in root.parents if folder.is_relative_to(source.root)]
    splits, present, lists = Splits(), set(known), find_lists([root, root / "training", *above])
    for split in ("train", "val"):
        if path := lists.get(split):
            splits[split] = read_ids(source.use(path))
            if absent := [name for name in splits[split] if name not in present]:
                raise UserError(
                    f"{path} lists {unit}s that have no scan: {some_of(absent)}. "
                    f"Write each {unit} on a line, as in {known[0]}."
                )
    test = read_ids(source.use(lists["test"])) if "test" in lists else []
    rest = unlisted(known, splits | {"test": test})
    if splits:
        splits = {"train": rest, "val": rest} | splits
    elif len(rest) < len(known):
        splits["train"], splits["val"] = cut_last_fifth(rest)
    used = {name for names in splits.values() for name in names}
    if splits and (unused := [name for name in known if name not in used]):
        log.warning("Converted, but in neither train nor val, so unused: %s.", some_of(unused))
    return splits


def label_text(rows: Sequence[Row]) -> str:
    """Checked while the source's lines can still be named. OpenPCDet needs DontCare last."""
    lines = [(place, " ".join(fields)) for place, fields in rows]
    parse_labels(lines, scored=False)
    lines.sort(key=lambda line: line[1].startswith(f"{DONT_CARE} "))
    return "".join(f"{line}\n" for _, line in lines) or NO_LABELS.text()


def checked_calibration(source: Source, path: Path | None, scan: Path) -> Path:
    if path is None:
        raise UserError(
            f"{scan} has no calibration. Add a .txt file of its name to calib/, beside its "
            "labels' folder."
        )
    read_calibration(source.use(path), KITTI_IMAGE_PX)
    return path
