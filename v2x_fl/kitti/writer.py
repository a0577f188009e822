"""One vehicle's KITTI folder, for writing. It holds all that OpenPCDet's loader needs."""

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from v2x_fl.arrays import FloatArray
from v2x_fl.files import dump_record, write_whole
from v2x_fl.kitti.calibration import Calibration
from v2x_fl.kitti.folder import SUFFIXES, VEHICLE_FILE
from v2x_fl.kitti.labels import Labels


class KittiWriter:
    def __init__(
        self, root: Path, simulator: str, camera_height_m: float, labelled_fov_deg: float
    ) -> None:
        self.root, self.camera = root, Calibration.virtual()
        self.ids: dict[str, list[str]] = {"train": [], "val": [], "test": []}
        blank = io.BytesIO()  # loaders read an image for its size alone
        Image.new("RGB", self.camera.image_px).save(blank, "PNG")
        self._constant: dict[str, str | bytes] = {
            "calib": self.camera.text(),
            "image_2": blank.getvalue(),
            "planes": f"# Plane\nWidth 4\nHeight 1\n0 -1 0 {camera_height_m}\n",
        }
        record = {"simulator": simulator, "labelled_fov_deg": labelled_fov_deg}
        write_whole(root / VEHICLE_FILE, dump_record(record))

    def add(self, split: str, points: FloatArray, labels: Labels, state: Mapping[str, Any]) -> None:
        frame_id = f"{sum(map(len, self.ids.values())):06d}"
        contents: dict[str, str | bytes] = {
            **self._constant,
            "label_2": labels.text(),
            "state": json.dumps(state) + "\n",
            "velodyne": points.astype("<f4").tobytes(),  # last: a scan marks a whole frame
        }
        for kind, content in contents.items():
            write_whole(self.root / "training" / kind / f"{frame_id}{SUFFIXES[kind]}", content)
        self.ids[split].append(frame_id)

    def finish(self) -> None:
        for split, ids in self.ids.items():
            write_whole(self.root / "ImageSets" / f"{split}.txt", "".join(f"{i}\n" for i in ids))
