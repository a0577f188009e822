"""Measure a vehicle's folder: its objects, its sensor, and how its boxes fit its points."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from v2x_fl.common.arrays import BoolArray, FloatArray, IntArray
from v2x_fl.geometry.boxes import count_inside, enlarged, points_inside
from v2x_fl.geometry.road import road_plane, road_z_m
from v2x_fl.kitti.calibration import Calibration
from v2x_fl.kitti.conventions import full_scale, spaced
from v2x_fl.kitti.folder import KittiFolder
from v2x_fl.kitti.labels import Labels, Names
from v2x_fl.kitti.region import MIN_POINTS, Region
from v2x_fl.kitti.scans import read_scan, scan_digest

_FIT_FRAMES, _FIT_WITHIN_M = 40, 40


def _turned(boxes: FloatArray, quarters: int) -> FloatArray:
    centres = (boxes[:, 0] + 1j * boxes[:, 1]) * 1j**quarters
    heading = boxes[:, 6] + quarters * np.pi / 2
    return np.column_stack([centres.real, centres.imag, boxes[:, 2:6], heading])


# Common slips in other people's labels: what would undo each, and its cure.
REMEDIES: dict[str, Callable[[FloatArray], FloatArray]] = {
    "mirrored left to right. The scans seem left-handed, as CARLA's are: negate y in each": (
        lambda boxes: boxes * [1, -1, 1, 1, 1, 1, -1]
    ),
    "mirrored front to back. Check the sign of x in the scans and in Tr_velo_to_cam": (
        lambda boxes: boxes * [-1, 1, 1, 1, 1, 1, -1]
    ),
    "each given a quarter turn. The sizes are height, width, length, and rotation_y is −π/2 for "
    "a car that drives straight away": lambda boxes: boxes + np.pi / 2 * np.eye(7)[6],
    "each turned the other way. Negate the heading before taking rotation_y = −heading − π/2": (
        lambda boxes: boxes * [1, 1, 1, 1, 1, 1, -1]
    ),
    **{
        f"moved {turn} about the sensor. The scans' x must point forward, or Tr_velo_to_cam "
        "must say where it points": partial(_turned, quarters=quarters)
        for quarters, turn in enumerate(
            ("a quarter turn left", "half a turn", "a quarter turn right"), start=1
        )
    },
}


@dataclass(frozen=True)
class Survey:
    folder: KittiFolder
    scan_digests: dict[str, int]  # of the frames surveyed that hold points
    points_per_scan: IntArray
    scanned_fov_deg: int
    odd_intensity_ids: list[str]  # of the fitted frames, those on another scale than the folder
    cameras: list[Calibration]  # of the fitted frames
    roads_z_m: FloatArray  # of those that show a road
    road_slopes: FloatArray  # (frames, 2) dz/dx and dz/dy
    # A row for each object.
    names: Names
    boxes_lidar: FloatArray
    camera_boxes: FloatArray  # as labelled
    points: IntArray
    in_train: BoolArray
    in_val: BoolArray
    in_view: BoolArray  # the labelled one
    in_region: BoolArray  # and in that view
    image_heights_px: FloatArray  # (objects, 2): as labelled, and as the box projects
    # A row for each near vehicle of some frames.
    fits: IntArray  # points above the road as labelled, and under each of REMEDIES
    clearances: FloatArray  # from the ground up to the box, over its height

    @property
    def counted(self) -> BoolArray:
        return self.in_region & (self.points >= MIN_POINTS)


def survey(folder: KittiFolder, region: Region, most_frames: int | None = None) -> Survey:
    ids, val = spaced(folder.ids("all"), most_frames), folder.shared_ids("val", "all")
    fitted, train = set(spaced(ids, _FIT_FRAMES)), folder.shared_ids("train", "all")
    digests, objects, fits, sizes = {}, [], [], []
    fovs_deg, odd, cameras, roads_z_m, slopes = [], list[str](), [], [], []
    for frame_id in ids:
        scan, truth = folder.scan(frame_id), folder.annotations[frame_id]
        real = truth.labels.is_object
        names, boxes = truth.labels.names[real], truth.boxes_lidar[real]
        sizes.append(len(scan))
        if len(scan):
            digests[frame_id] = scan_digest(scan)
        outlines = [truth.labels.image_boxes_px[real]]
        outlines.append(Labels.from_boxes(names, boxes, truth.calibration).image_boxes_px)
        objects.append(
            (
                names,
                boxes,
                truth.labels.camera_boxes[real],
                count_inside(boxes, scan),
                np.full(len(names), frame_id in train),
                np.full(len(names), frame_id in val),
                in_view := folder.labelled(frame_id, boxes),
                region.holds(boxes) & in_view,
                np.column_stack([outline[:, 3] - outline[:, 1] for outline in outlines]),
            )
        )
        if frame_id in fitted and len(scan):
            is_large = np.isin(names, ("Car", "Van", "Truck")) & (boxes[:, 3:5].max(axis=1) > 2.5)
            near = boxes[is_large & (np.hypot(*boxes[:, :2].T) < _FIT_WITHIN_M)]
            fits.append(
                np.column_stack([near[:, :2].round(), _fits(near, scan), _clearances(near, scan)])
            )
            fovs_deg.append(_scanned_fov_deg(scan))
            cameras.append(truth.calibration)
            roads_z_m.append(road_z_m(scan))
            slopes.append(None if (plane := road_plane(scan)) is None else plane[:2])
            odd += [frame_id] * _is_on_another_scale(folder, frame_id)
    table = np.concatenate([np.empty((0, len(REMEDIES) + 4)), *fits])
    # A parked fleet sees one car many times, which is one piece of evidence.
    table = table[np.unique(table[:, :2], axis=0, return_index=True)[1], 2:]
    names, boxes, camera_boxes, points, in_train, in_val, in_view, in_region, heights = map(
        np.concatenate, zip(*objects, strict=True)
    )
    return Survey(
        folder,
        digests,
        np.array(sizes),
        round(np.median(fovs_deg or [0])),
        odd,
        cameras,
        np.array([z_m for z_m in roads_z_m if z_m is not None]),
        np.reshape([slope for slope in slopes if slope is not None], (-1, 2)),
        *(names, boxes, camera_boxes, points, in_train, in_val, in_view, in_region, heights),
        fits=table[:, :-1].astype(int),
        clearances=table[:, -1].astype(float),
    )


def _is_on_another_scale(folder: KittiFolder, frame_id: str) -> bool:
    """Too bright for the folder's scale, or as dim as only a scan from 0 to 1 is."""
    conventions = folder.conventions
    if (scale := conventions.intensity_scale) == "raw":
        return False
    stored = read_scan(folder.path("velodyne", frame_id), conventions.floats_per_point, None)[:, 3]
    return bool(full_scale(stored) > 100 * scale or 0 < stored.max() <= 1 < scale / 100)


def _fits(boxes: FloatArray, scan: FloatArray) -> IntArray:
    """Without each box's lowest third, or the road would fill a box wherever it lay."""
    upper = enlarged(boxes, 0.1)
    upper[:, 2], upper[:, 5] = upper[:, 2] + upper[:, 5] / 6, upper[:, 5] * 2 / 3
    moved = [upper, *(remedy(upper) for remedy in REMEDIES.values())]
    return np.column_stack([count_inside(tried, scan) for tried in moved])


def _clearances(boxes: FloatArray, scan: FloatArray) -> FloatArray:
    around = points_inside(boxes + np.array([0, 0, 0, 3, 3, 6, 0]), scan)
    ground_m = [np.quantile(scan[row, 2], 0.05) if len(row) >= 50 else np.nan for row in around]
    return (boxes[:, 2] - np.array(ground_m)) / boxes[:, 5] - 0.5


def _scanned_fov_deg(scan: FloatArray) -> float:
    x, y = scan[np.hypot(scan[:, 0], scan[:, 1]) > 3, :2].T
    bearings_deg = np.sort(np.degrees(np.arctan2(y, x)))
    return 360 - np.diff(bearings_deg, append=bearings_deg[:1] + 360).max(initial=0)
