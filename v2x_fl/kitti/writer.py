"""One vehicle's KITTI folder, for writing. It holds all that OpenPCDet's loader needs."""

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from v2x_fl.arrays import FloatArray
from v2x_fl.files import dump_record, write_whole
from v2x_fl.kitti.calibration import Calibration
from v2x_fl.kitti.folder import SUFFIXES, VEHICLE_FILE
from v2x_fl.kitti.labels import Labels
from v2x_fl.kitti.text import ids_in


class KittiWriter:
    def __init__(
        self, root: Path, simulator: str, camera_height_m: float, labelled_fov_deg: float
    ) -> None:
        self._root, self._simulator, self.labelled_fov_deg = root, simulator, labelled_fov_deg
        self.camera = Calibration.virtual()
        self._calib = self.camera.text()
        self._plane = f"# Plane\nWidth 4\nHeight 1\n0 -1 0 {camera_height_m}\n"
        self._blank = _png(Image.new("RGB", self.camera.image_px), level=9)  # loaders read its size

    def begin(self, first_frame: int) -> None:
        """Frames from this one on are deleted."""
        record = {"simulator": self._simulator, "labelled_fov_deg": self.labelled_fov_deg}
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
        contents: dict[str, str | bytes] = {
            "calib": self._calib,
            "planes": self._plane,
            "image_2": self._blank if image is None else _png(Image.fromarray(image), level=1),
            "label_2": labels.text(),
            "state": json.dumps(state) + "\n",
            "velodyne": points.astype("<f4", copy=False).tobytes(),  # last: it marks a whole frame
        }
        for kind, content in contents.items():
            write_whole(self._root / "training" / kind / f"{frame:06d}{SUFFIXES[kind]}", content)

    def list_frames(self, first_val_frame: int) -> None:
        lists = dict.fromkeys(("train", "val", "test"), "")
        for frame in self._frames("velodyne"):
            lists["train" if frame < first_val_frame else "val"] += f"{frame:06d}\n"
        for split, text in lists.items():
            write_whole(self._root / "ImageSets" / f"{split}.txt", text)

    def _frames(self, kind: str) -> list[int]:
        ids = ids_in(self._root / "training" / kind, SUFFIXES[kind])
        return [int(frame_id) for frame_id in ids if frame_id.isdecimal()]


def _png(image: Image.Image, level: int) -> bytes:
    encoded = io.BytesIO()
    image.save(encoded, "PNG", compress_level=level)
    return encoded.getvalue()
