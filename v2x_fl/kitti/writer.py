"""One vehicle's KITTI folder, for writing. It holds all that OpenPCDet's loader needs."""

import io
import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.files import dump_record, require_empty, write_whole
from v2x_fl.errors import UserError
from v2x_fl.kitti.calibration import Calibration
from v2x_fl.kitti.folder import KittiFolder
from v2x_fl.kitti.labels import Labels
from v2x_fl.kitti.layout import STAGING, SUFFIXES, VEHICLE_FILE
from v2x_fl.kitti.text import ids_in

# A frame's files by their folders' names, such as "calib". A path is a file to copy.
Contents = dict[str, str | bytes | Path]


class KittiWriter:
    """Numbered frames, seen by the virtual camera."""

    def __init__(
        self, root: Path, simulator: str, camera_height_m: float | None, labelled_fov_deg: float
    ) -> None:
        """Without a height, no road planes are written."""
        self._root, self._simulator, self.labelled_fov_deg = root, simulator, labelled_fov_deg
        self.camera = Calibration.virtual()
        self._fixed = camera_files(self.camera)
        if camera_height_m is not None:
            self._fixed["planes"] = f"# Plane\nWidth 4\nHeight 1\n0 -1 0 {camera_height_m}\n"

    def begin(self, first_frame: int, **facts: Any) -> None:
        """Frames from this one on are deleted. `facts` go into vehicle.json."""
        record = {"simulator": self._simulator, "labelled_fov_deg": self.labelled_fov_deg, **facts}
        write_whole(self._root / VEHICLE_FILE, dump_record(record))
        for kind, suffix in SUFFIXES.items():
            for frame in self._frames(kind):
                if frame >= first_frame:
                    (self._root / "training" / kind / f"{frame:06d}{suffix}").unlink()

    def add(
        self,
        frame: int,
        points: FloatArray,
        labels: Labels,
        state: Mapping[str, Any],
        image: NDArray[np.uint8] | None = None,
    ) -> None:
        contents: Contents = {
            **self._fixed,
            "label_2": labels.text(),
            "state": json.dumps(state) + "\n",
            "velodyne": points.astype("<f4", copy=False).tobytes(),
        }
        if image is not None:
            contents["image_2"] = _png(Image.fromarray(image), level=1)
        write_frame(self._root, f"{frame:06d}", contents)

    def list_frames(self, first_val_frame: int) -> None:
        splits: dict[str, list[str]] = {"train": [], "val": []}
        for frame in self._frames("velodyne"):
            splits["train" if frame < first_val_frame else "val"].append(f"{frame:06d}")
        write_splits(self._root, splits)

    def _frames(self, kind: str) -> list[int]:
        ids = ids_in(self._root / "training" / kind, SUFFIXES[kind])
        return [int(frame_id) for frame_id in ids if frame_id.isdecimal()]


@contextmanager
def new_dataset(out: Path, source: Path) -> Iterator[Path]:
    """A folder to write in. What it holds moves into the empty `out` once all is there."""
    if out.is_relative_to(source):
        raise UserError(f"out={out} lies in data={source}. Choose a folder outside the source.")
    require_empty(out)
    shutil.rmtree(staging := out / STAGING, ignore_errors=True)
    try:
        yield staging
        for path in sorted(staging.iterdir()):
            path.rename(out / path.name)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def frame_files(folder: KittiFolder, frame_id: str) -> Contents:
    """Those that a frame has, to copy."""
    return {kind: path for kind in SUFFIXES if (path := folder.path(kind, frame_id)).exists()}


def write_frame(root: Path, frame_id: str, contents: Contents) -> None:
    """The scan is written last, as it marks a whole frame. A copy keeps its file's type."""
    for kind in sorted(contents, key=lambda kind: kind == "velodyne"):
        content, suffix = contents[kind], SUFFIXES[kind]
        if isinstance(content, Path):
            suffix, content = content.suffix.lower(), content.read_bytes()
        write_whole(root / "training" / kind / f"{frame_id}{suffix}", content)


def write_splits(root: Path, splits: Mapping[Any, Sequence[str]]) -> None:
    """The ids under "train" and "val". OpenPCDet needs a test.txt too, which is empty."""
    for split in ("train", "val", "test"):
        listed = "".join(f"{frame_id}\n" for frame_id in splits.get(split, ()))
        write_whole(root / "ImageSets" / f"{split}.txt", listed)


def camera_files(camera: Calibration) -> Contents:
    """The calibration, and a black image from which loaders read the size."""
    return {"calib": camera.text(), "image_2": _blank_png(camera.image_px)}


@cache
def _blank_png(size_px: tuple[int, int]) -> bytes:
    return _png(Image.new("RGB", size_px), level=9)


def _png(image: Image.Image, level: int) -> bytes:
    encoded = io.BytesIO()
    image.save(encoded, "PNG", compress_level=level)
    return encoded.getvalue()
