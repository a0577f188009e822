"""`v2x-fl inspect`"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from v2x_fl.cli.command import Command, Folder
from v2x_fl.errors import UserError
from v2x_fl.kitti.diagnosis import all_findings
from v2x_fl.kitti.folder import open_fleet
from v2x_fl.kitti.region import Region
from v2x_fl.kitti.survey import Survey, survey
from v2x_fl.report.tables import print_rows


class Inspect(Command):
    data: Folder
    region: Region

    @classmethod
    def idle_options(cls, config: dict[str, Any]) -> dict[str, str]:
        return {"out": "`inspect` only prints"}

    def folder_to_lock(self) -> Path | None:
        return None

    def __call__(self) -> None:
        with ThreadPoolExecutor(4) as pool:
            fleet = list(pool.map(partial(survey, region=self.region), open_fleet(self.data)))
        print_rows("Vehicles", [_sensor_row(found) for found in fleet])
        if rows := [_class_row(found, name) for found in fleet for name in np.unique(found.names)]:
            print_rows(
                "Objects; points and sizes are medians, and `counted` is for difficulty `all`", rows
            )
        errors = 0
        for found in fleet:
            for is_error, text in all_findings(found, fleet):
                print(f"{'Error' if is_error else 'Warning'}: {found.folder.name}: {text}")
                errors += is_error
        if errors:
            raise UserError(f"{self.data} needs mending: see the {errors} marked Error above.")
        print("No errors.")


def _sensor_row(found: Survey) -> dict[str, object]:
    folder = found.folder
    return {
        "vehicle": folder.name,
        "train frames": len(folder.shared_ids("train", "all")),
        "val frames": len(folder.shared_ids("val", "all")),
        "points a scan": round(np.median(found.points_per_scan)),
        "sensor height (m)": None
        if np.isnan(found.sensor_height_m)
        else f"{found.sensor_height_m:.2f}",
        "field of view": f"{found.scanned_fov_deg}°",
        "labelled": f"{fov:g}°" if (fov := folder.labelled_fov_deg) else "camera's view",
    }


def _class_row(found: Survey, name: str) -> dict[str, object]:
    own = found.names == name
    return {
        "vehicle": found.folder.name,
        "class": name,
        "objects": own.sum(),
        "counted in val": (own & found.counted & found.in_val).sum(),
        "points a box": round(np.median(found.points[own])),
        "empty boxes": (found.points[own] == 0).sum(),
        "l × w × h (m)": " × ".join(
            f"{x:.2f}" for x in np.median(found.boxes_lidar[own, 3:6], axis=0)
        ),
    }
