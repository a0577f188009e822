"""What KITTI's files leave unsaid. Each is decided once for a vehicle's folder, or stated."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from PIL import Image
from pydantic import Field

from v2x_fl.common.arrays import BoolArray, FloatArray
from v2x_fl.common.settings import Positive, PositiveCount, Real, Settings
from v2x_fl.errors import UserError
from v2x_fl.geometry.road import road_z_m
from v2x_fl.kitti.calibration import KITTI_IMAGE_PX, Calibration, read_calibration
from v2x_fl.kitti.labels import SCORED, read_labels
from v2x_fl.kitti.layout import Layout
from v2x_fl.kitti.region import within_fov
from v2x_fl.kitti.scans import MOST_FLOATS, check_scan, count_floats, read_scan

_Floats = Annotated[PositiveCount, Field(ge=3, le=MOST_FLOATS)]
_Scale = Positive | Literal["raw"]
_Height = Annotated[Real, Field(ge=-10_000, le=10_000)]
_View = Annotated[Positive, Field(le=360)] | Literal["camera"]
_Size = tuple[PositiveCount, PositiveCount]

_KNOWN_WIDTHS = (4, 5, 6)  # KITTI's, nuScenes' and Waymo's; the fourth float is the intensity
_FULL_SCALES = (1, 255, 65535)
_SCANS, _LABEL_FILES = 15, 500  # looked at, spread over the folder


class DatasetOptions(Settings):
    """The `dataset.*` options: each is one value, values by vehicle name, or None to decide it."""

    floats_per_point: _Floats | dict[str, _Floats | None] | None = None
    intensity_scale: _Scale | dict[str, _Scale | None] | None = None
    sensor_height_m: _Height | dict[str, _Height | None] | None = None
    labelled_fov_deg: _View | dict[str, _View | None] | None = None
    image_px: _Size | dict[str, _Size | None] | None = None

    def stated_for(self, vehicle: str) -> dict[str, Any]:
        own = {key: v.get(vehicle) if isinstance(v, dict) else v for key, v in self}
        return {key: value for key, value in own.items() if value is not None}

    def require_known(self, vehicles: Sequence[str]) -> None:
        for key, value in self:
            if isinstance(value, dict) and (unknown := value.keys() - set(vehicles)):
                raise UserError(
                    f"dataset.{key} names {min(unknown)}, but the vehicles are "
                    f"{', '.join(vehicles)}."
                )


@dataclass(frozen=True)
class Conventions:
    """How one vehicle's files are read.

    Attributes:
        floats_per_point: in its .bin scans.
        intensity_scale: the stored intensity that counts as 1, or "raw" to keep them as stored.
        sensor_height_m: of the scans' origin above the road. None if no road could be seen.
        labelled_fov_deg: the horizontal field of view that has labels, or "camera" for its view.
        image_px: the camera's width and height.
    """

    floats_per_point: int
    intensity_scale: float | Literal["raw"]
    sensor_height_m: float | None
    labelled_fov_deg: float | Literal["camera"]
    image_px: tuple[int, int]

    def read_scan(self, path: Path) -> FloatArray:
        """(points, 4) of x, y, z and intensity, in the LiDAR's frame."""
        scale = self.intensity_scale
        return read_scan(path, self.floats_per_point, None if scale == "raw" else scale)

    def labelled(self, points_lidar: FloatArray, calibration: Calibration) -> BoolArray:
        """Which points, or centres of boxes, lie in the field of view that was labelled."""
        if self.labelled_fov_deg == "camera":
            return calibration.in_view(points_lidar[:, :3])
        return within_fov(points_lidar, self.labelled_fov_deg)

    def __str__(self) -> str:
        scale, height_m, fov = self.intensity_scale, self.sensor_height_m, self.labelled_fov_deg
        return ", ".join(
            [
                f"{self.floats_per_point} floats a point",
                "intensity as stored" if scale == "raw" else f"intensity from 0 to {scale:g}",
                "no road seen" if height_m is None else f"sensor {height_m:.2f} m above the road",
                "labelled in the camera's view" if fov == "camera" else f"labelled over {fov:g}°",
                "image {} × {}".format(*self.image_px),
            ]
        )


def decide_conventions(layout: Layout, stated: Mapping[str, Any]) -> Conventions:
    """Those that are not stated, each by a majority of frames that are spread over the folder."""

    def sample(kind: str, most: int) -> list[Path]:
        ids = [i for i in layout.ids["all"] if layout.has(kind, i)]
        return [layout.path(kind, i) for i in spaced(ids, most)]

    def choose(key: str, decide: Callable[[], Any]) -> Any:
        return stated[key] if key in stated else decide()

    paths = [path for path in sample("velodyne", _SCANS) if path.stat().st_size]
    floats = choose("floats_per_point", lambda: _floats_per_point(paths))

    @cache
    def measured() -> tuple[list[float], list[float | None]]:
        for path in paths:
            check_scan(path, floats)
        scans = (read_scan(path, floats, None) for path in paths)
        pairs = [(full_scale(scan[:, 3]), road_z_m(scan)) for scan in scans if len(scan)]
        return [scale for scale, _ in pairs], [road_m for _, road_m in pairs]

    cameras = sample("calib", _SCANS)
    image_px = choose("image_px", lambda: _image_px(sample("image_2", _SCANS), cameras))
    camera = read_calibration(cameras[0], image_px) if cameras and image_px else None
    fov = choose(
        "labelled_fov_deg", lambda: _labelled_view(sample("label_2", _LABEL_FILES), camera)
    )
    if fov == "camera" and image_px is None:
        raise UserError(
            f"P2 in {cameras[0]} is a placeholder, so the camera's view is unknown. Say what "
            "was labelled, such as dataset.labelled_fov_deg=90."
        )
    return Conventions(
        floats,
        choose("intensity_scale", lambda: _commonest(measured()[0], 1)),
        choose("sensor_height_m", lambda: _sensor_height_m(measured()[1])),
        fov,
        (image_px[0], image_px[1]) if image_px else KITTI_IMAGE_PX,
    )


def spaced(ids: Sequence[str], most: int | None) -> list[str]:
    """Up to `most` ids, evenly spread."""
    count = min(most or len(ids), len(ids))
    return [ids[i * len(ids) // count] for i in range(count)]


def full_scale(intensities: FloatArray) -> int:
    """1, 255 or 65535: the least that holds nine returns in ten, with room for noise."""
    high = np.quantile(intensities[:: 1 + len(intensities) // 2000], 0.9)
    return next((scale for scale in _FULL_SCALES if high <= 1.5 * scale), _FULL_SCALES[-1])


def _sensor_height_m(roads_z_m: Sequence[float | None]) -> float | None:
    """From the road's z in some scans, to the nearest 2 cm, which is about a LiDAR's noise."""
    seen = [z_m for z_m in roads_z_m if z_m is not None]
    return round(-50 * float(np.median(seen))) / 50 if 2 * len(seen) > len(roads_z_m) else None


def _commonest(votes: Sequence[Any], default: Any) -> Any:
    return Counter(votes).most_common(1)[0][0] if votes else default


def _floats_per_point(scans: Sequence[Path]) -> int:
    votes = {path: count for path in scans[:: 1 + len(scans) // 6] if (count := count_floats(path))}
    fitting = [w for w in _KNOWN_WIDTHS if all(p.stat().st_size % (4 * w) == 0 for p in scans)]
    count = _commonest(list(votes.values()), [*fitting, 4][0])
    if count not in _KNOWN_WIDTHS:
        path = next(path for path, vote in votes.items() if vote == count)
        columns = "x, y and z, and no intensity" if count == 3 else "x, y, z and intensity first"
        raise UserError(
            f"{path} has {count} floats a point, where KITTI has 4. If they are {columns}, pass "
            f"dataset.floats_per_point={count}. Otherwise export x, y, z and intensity alone."
        )
    return count


def _labelled_view(label_files: Sequence[Path], camera: Calibration | None) -> float | str:
    """The camera's view, unless several different objects lie wholly behind it or beside it.

    A stray row, or one that every frame repeats, is too little to go by.
    """
    boxes: list[FloatArray] = [np.empty((0, 7))]
    for labels in map(read_labels, label_files):
        boxes.append(labels.camera_boxes[np.isin(labels.names, (*SCORED, "Van", "Truck"))])
    length_m, right_m, _, depth_m = np.unique(np.concatenate(boxes)[:, 2:6].round(1), axis=0).T
    behind = depth_m < -length_m
    if behind.sum() >= max(3, 0.1 * len(depth_m)):
        return 360.0
    if camera is None or not camera.looks_forward:
        return "camera"
    focal_px, _, centre_px, _ = camera.pixel_from_camera[0]
    edge = max(centre_px, camera.image_px[0] - centre_px) / focal_px  # tan of half the view
    beside = ~behind & (np.abs(right_m) - edge * depth_m > length_m / 2 * np.hypot(1, edge))
    if beside.sum() < max(3, 0.03 * len(depth_m)):
        return "camera"
    # The second widest, so that one stray row does not set it.
    widest_deg = np.sort(np.degrees(np.arctan2(np.abs(right_m), depth_m))[beside])[-2]
    return float(min(10 * np.ceil(widest_deg / 5), 180))


def _image_px(images: Sequence[Path], calibrations: Sequence[Path]) -> tuple[int, int] | None:
    """The images' size, unless P2 is plainly of another. Then twice P2's principal point.

    None if P2 is a placeholder.
    """
    if not calibrations:
        return KITTI_IMAGE_PX  # the missing files are named later
    projections = [read_calibration(p, KITTI_IMAGE_PX).pixel_from_camera for p in calibrations]
    (focal_px, _, centre_u, _), (_, _, centre_v, _), _ = np.median(projections, axis=0)
    size = _commonest([_size_of(path) for path in images], None)
    if size and 0.3 < centre_u / size[0] < 0.7:
        return size
    if 700 < focal_px < 725 and 595 < centre_u < 615:  # KITTI's own, which is off centre
        return KITTI_IMAGE_PX
    if min(centre_u, centre_v) >= 8:
        return round(2 * centre_u), round(2 * centre_v)
    return None


def _size_of(image: Path) -> tuple[int, int]:
    try:
        with Image.open(image) as opened:
            return opened.size
    except (OSError, Image.DecompressionBombError):
        raise UserError(f"{image} is no image. Delete it: only its size is used.") from None
