"""The one reader of scans: a point-cloud file in, rows of x, y, z and intensity out."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from v2x_fl.common.arrays import FloatArray
from v2x_fl.errors import UserError

from .cloud_files import READERS, Columns

log = logging.getLogger(__name__)

# The first that a file has is taken. CARLA writes I, and CloudCompare scalar_Intensity.
_INTENSITY_FIELDS = (
    *("intensity", "intensities", "i", "scalar_intensity"),
    *("reflectance", "scalar_reflectance", "reflectivity", "remission", "signal"),
)
_PACKED_COLOUR_FIELDS = ("rgb", "rgba")
_RED_FIELDS = ("red", "r", "diffuse_red")


class CloudReader:
    """Reads a dataset's scans, and keeps count of what it took and what it left."""

    def __init__(self) -> None:
        self._intensity_fields: Counter[str | None] = Counter()  # scans by field
        self._other_fields: dict[str, None] = {}
        self._missed_returns = 0

    def read(self, path: Path) -> FloatArray:
        """(points, 4) in float32, without the NaN of missed returns. Intensity is as stored."""
        try:
            columns = READERS[path.suffix.lower()](path)
        except ValueError as error:
            raise UserError(f"{path} {error}.") from None
        known = (*_INTENSITY_FIELDS, *_PACKED_COLOUR_FIELDS, *_RED_FIELDS)
        field = next((name for name in known if name in columns), None)
        taken = ("x", "y", "z", field) if field else ("x", "y", "z")
        if not all(name in columns and _is_numbers(columns[name]) for name in taken):
            raise UserError(
                f"{path} needs real numbers in fields {', '.join(taken)}. It has "
                f"{', '.join(f'{name} ({column.dtype})' for name, column in columns.items())}."
            )
        with np.errstate(all="ignore"):
            intensity = _intensity(columns, field) if field else np.zeros(len(columns["x"]))
            points = np.stack([*(columns[axis] for axis in "xyz"), intensity], 1, dtype="<f4")
        finite = np.isfinite(points).all(axis=1)
        self._intensity_fields[field] += 1
        self._other_fields |= {name: None for name in columns if name not in (*taken, "_")}
        self._missed_returns += len(points) - int(finite.sum())
        return points[finite]

    def report(self) -> None:
        for field, scans in self._intensity_fields.items():
            if field is None:
                log.warning(
                    "Scans without an intensity, which is written as 0: %d. A model that was "
                    "trained with intensities may score lower on them.",
                    scans,
                )
            elif field in _INTENSITY_FIELDS:
                log.info("Scans whose intensity is the field `%s`, as stored: %d.", field, scans)
            else:
                log.info("Scans whose intensity is the red of their colours, 0 to 1: %d.", scans)
        if self._other_fields:
            log.info("Fields of the scans that are left out: %s.", ", ".join(self._other_fields))
        if self._missed_returns:
            log.info("Points left out as NaN or infinite: %d.", self._missed_returns)


def _is_numbers(column: NDArray[Any]) -> bool:
    return column.dtype.kind in "fiu"


def _intensity(columns: Columns, field: str) -> NDArray[Any]:
    """A colour is a share of its type's range, whatever the scan's brightest point."""
    values = columns[field]
    if field in _PACKED_COLOUR_FIELDS:
        # 0xAARRGGBB, which PCL stores as an integer or in the bits of a float.
        packed = values.astype("f4").view("u4") if values.dtype.kind == "f" else values
        return (packed.astype(np.int64) >> 16 & 255) / 255
    if field in _RED_FIELDS and values.dtype.kind != "f":
        return values / (65535 if values.dtype.itemsize == 2 else 255)
    return values
