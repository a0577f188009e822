"""The options of `evaluate`."""

from pathlib import Path
from typing import Any, ClassVar

from pydantic import StrictBool

from v2x_fl.common.settings import Count, Device, Interval, Precision, Settings
from v2x_fl.cooperation.interface import Fusion
from v2x_fl.detector.anchor_config import BackendName
from v2x_fl.federated.executors.interface import Executor
from v2x_fl.kitti.conventions import DatasetOptions
from v2x_fl.kitti.layout import Split
from v2x_fl.kitti.region import Region
from v2x_fl.pipeline.config.options import DataFolder, Folder, Options
from v2x_fl.wireless.sidelink import Sidelink


class ModelOptions(Settings):
    """The one `model.*` option that a trained model leaves open."""

    sparse_backend: BackendName


class RegionOptions(Settings):
    """Sides of the region to score. None is the run's own."""

    x_m: Interval | None = None
    y_m: Interval | None = None


class EvaluateOptions(Options):
    """The options of `evaluate`."""

    command: ClassVar[str] = "evaluate"

    run: Folder
    data: DataFolder | None
    split: Split
    common: StrictBool
    check_data: StrictBool | None
    dataset: DatasetOptions
    region: RegionOptions | Region
    model: ModelOptions
    device: Device
    precision: Precision
    executor: Executor
    fusion: Fusion | None = None
    seed: Count = 0
    sidelink: Sidelink = Sidelink()

    @classmethod
    def idle_options(cls, config: dict[str, Any], unresolved: dict[str, Any]) -> dict[str, str]:
        if config["fusion"] is None:
            return dict.fromkeys(("seed", "sidelink"), "it is for fusion=late or fusion=early")
        return {"common": "under a fusion, each member of the fleet detects in its own scans"}

    def folder_to_lock(self) -> Path | None:
        return None  # it is chosen later
