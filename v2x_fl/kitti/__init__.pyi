from .calibration import Calibration, read_calibration
from .conventions import Conventions, DatasetOptions
from .dataset import Dataset, Frame, open_dataset
from .folder import KittiFolder, open_fleet
from .labels import Labels, read_labels
from .region import Region
from .scans import read_scan
from .writer import KittiWriter

__all__ = [
    "Calibration",
    "Conventions",
    "Dataset",
    "DatasetOptions",
    "Frame",
    "KittiFolder",
    "KittiWriter",
    "Labels",
    "Region",
    "open_dataset",
    "open_fleet",
    "read_calibration",
    "read_labels",
    "read_scan",
]
