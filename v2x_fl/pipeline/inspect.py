"""Describe a dataset, and find what would ruin its AP."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from v2x_fl.kitti.conventions import DatasetOptions
from v2x_fl.kitti.diagnosis import all_findings
from v2x_fl.kitti.folder import log_conventions, open_fleet
from v2x_fl.kitti.region import Region
from v2x_fl.kitti.survey import Survey, survey
from v2x_fl.pipeline.config.options import DataFolder, Options
from v2x_fl.pipeline.progress import Progress


class InspectOptions(Options):
    """The options of `inspect`."""

    command: ClassVar[str] = "inspect"

    data: DataFolder
    dataset: DatasetOptions
    region: Region

    @classmethod
    def idle_options(cls, config: dict[str, Any], unresolved: dict[str, Any]) -> dict[str, str]:
        return {"out": "`inspect` writes nothing"}

    def folder_to_lock(self) -> Path | None:
        return None


@dataclass(frozen=True)
class Inspection:
    """What `inspect` found.

    Attributes:
        vehicles: a row for each vehicle, on its frames and its sensor.
        objects: a row for each vehicle and class.
        errors: faults under which no useful detector can be trained or scored.
        warnings: lesser ones.
    """

    vehicles: list[dict[str, object]]
    objects: list[dict[str, object]]
    errors: list[str]
    warnings: list[str]


def inspect(options: InspectOptions, progress: Progress) -> Inspection:
    """Read every frame."""
    log_conventions(folders := open_fleet(options.data, options.dataset))
    behind = any(folder.is_labelled_behind for folder in folders)
    region = options.region.all_round() if behind else options.region
    with ThreadPoolExecutor(4) as pool:
        fleet = list(pool.map(partial(survey, region=region), folders))
    findings = [
        (is_error, f"{found.folder.name}: {text}")
        for found in fleet
        for is_error, text in all_findings(found, fleet)
    ]
    return Inspection(
        [_sensor_row(found) for found in fleet],
        [_class_row(found, str(name)) for found in fleet for name in np.unique(found.names)],
        [text for is_error, text in findings if is_error],
        [text for is_error, text in findings if not is_error],
    )


def _sensor_row(found: Survey) -> dict[str, object]:
    folder, height_m = found.folder, found.folder.conventions.sensor_height_m
    return {
        "vehicle": folder.name,
        "train frames": len(folder.shared_ids("train", "all")),
        "val frames": len(folder.shared_ids("val", "all")),
        "points a scan": round(np.median(found.points_per_scan)),
        "sensor height (m)": None if height_m is None else f"{height_m:.2f}",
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
