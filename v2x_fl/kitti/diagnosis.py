"""What in a folder would ruin its AP without a word."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from v2x_fl.common.arrays import BoolArray, FloatArray
from v2x_fl.errors import UserError
from v2x_fl.kitti.folder import KittiFolder
from v2x_fl.kitti.labels import CLASSES, DONT_CARE, SCORED, Names
from v2x_fl.kitti.region import MIN_POINTS, Region
from v2x_fl.kitti.survey import REMEDIES, Survey, survey

log = logging.getLogger(__name__)

_CHECKED_FRAMES = 30
_ENOUGH_BOXES = 3  # to judge their fit
_RECALL_POINTS = 40
_MOST_TILT_DEG = 8
_CAR_SIZES_M = (1.0, 1.2, 2.2), (3.0, 3.0, 7.5)  # height, width and length: least, and most


class Finding(NamedTuple):
    is_error: bool  # no useful detector can be trained or scored on it
    text: str


def quick_findings(found: Survey) -> Iterator[Finding]:
    """Those that a sample of the frames can show."""
    # A fault in the labels' own numbers also spoils their fit, which would then mislead.
    if faults := [*_camera(found), *label_faults(found.names, found.camera_boxes)]:
        yield Finding(True, faults[0])
    else:
        yield from _fit(found)
    yield from _labels(found)
    if len(found.names) and (unseen := np.mean(~found.in_view)) > 0.2:
        yield Finding(
            False,
            f"{unseen:.0%} of the objects lie outside the view that is taken to be labelled, and "
            "are not scored. If a wider one was labelled, state it with dataset.labelled_fov_deg.",
        )
    if odd := found.odd_intensity_ids:
        yield Finding(
            len(odd) > 1,
            f"The intensities of {len(odd)} of the scans looked at, such as {odd[0]}, are not on "
            f"the folder's scale of 0 to {found.folder.conventions.intensity_scale:g}. Bring all "
            "scans to one scale, or state it with dataset.intensity_scale.",
        )


def label_faults(names: Names, camera_boxes: FloatArray) -> Iterator[str]:
    """What is implausible in many labels or detections, from their numbers alone.

    Args:
        camera_boxes: (rows, 7) fields 9 to 15: height, width, length, location and rotation_y.
    """
    boxes = camera_boxes[np.isin(names, SCORED) & (camera_boxes[:, :3] > 0).all(axis=1)]
    cars_m = camera_boxes[(names == "Car") & (camera_boxes[:, :3] > 0).all(axis=1), :3]
    # In radians, even an angle that was never wrapped stays within two turns.
    if len(boxes) and np.mean(np.abs(boxes[:, 6]) > 4 * np.pi) > 0.1:
        yield (
            f"rotation_y (field 15) reaches {np.abs(boxes[:, 6]).max():.0f}, so it is in degrees. "
            "Multiply it by π/180."
        )
    if len(boxes) >= _ENOUGH_BOXES:
        _, down_m, depth_m = np.abs(boxes[:, 3:6] - np.median(boxes[:, 3:6], axis=0)).mean(axis=0)
        if down_m > max(1, 2 * depth_m):
            yield (
                "The locations vary in y and hardly in z, so the labels are in the LiDAR's frame. "
                "KITTI's are in the camera's frame, with y down and z forward: move them by "
                "Tr_velo_to_cam."
            )
    if fault := _size_fault(cars_m):
        yield fault


def _size_fault(cars_m: FloatArray) -> str | None:
    """Of (cars, 3) heights, widths and lengths."""
    distinct_m = np.unique(cars_m, axis=0)
    # Either is plausible alone, but few cars are higher than they are wide.
    is_upended = len(distinct_m) >= 8 and np.mean(distinct_m[:, 0] > distinct_m[:, 1]) > 0.8
    is_odd = ~_is_car_sized(cars_m) | is_upended
    if len(cars_m) < _ENOUGH_BOXES or is_odd.mean() <= 0.4:
        return None
    height_m, width_m, length_m = typical_m = np.median(cars_m[is_odd], axis=0)
    order = np.argsort(typical_m)  # a car's height is least, and its length most
    cause = "Sizes are whole extents in metres, and two-wheelers and lorries are no Cars."
    if _is_car_sized(cars_m[:, order]).mean() > 0.7:
        given = ", ".join(("height", "width", "length")[i] for i in np.argsort(order))
        cause = (
            f"The sizes seem to be swapped, into the order {given}. Fields 9 to 11 are height, "
            "width, length. If rotation_y is along the width, also give each box a quarter turn."
        )
    return (
        f"{is_odd.mean():.0%} of the Cars have no car's size: they are about {height_m:.3g} m "
        f"high, {width_m:.3g} m wide and {length_m:.3g} m long. {cause}"
    )


def _is_car_sized(sizes_m: FloatArray) -> BoolArray:
    low, high = _CAR_SIZES_M
    return ((sizes_m >= low) & (sizes_m <= high)).all(axis=1) & (sizes_m[:, 2] > sizes_m[:, 1])


def _camera(found: Survey) -> Iterator[str]:
    if found.tilt_deg > _MOST_TILT_DEG:
        is_lidars = abs(found.tilt_deg - 90) < 5
        yield (
            f"By Tr_velo_to_cam the camera's y is {found.tilt_deg:.0f}° from vertical, and KITTI's "
            "boxes stand on that axis. "
            + "The labels seem to be in the LiDAR's frame, not in a camera's. "
            * is_lidars
            + "Give labels in a level camera frame (x right, y down, z forward), scans with z up, "
            "and the transform between them."
        )
    if not found.folder.labelled_fov_deg and found.focal_px.max() > 1.15 * found.focal_px.min():
        yield (
            f"The focal length in P2 runs from {found.focal_px.min():.0f} to "
            f"{found.focal_px.max():.0f} pixels, so one image size cannot suit every frame. Put "
            "each camera's frames in a folder of their own, or state dataset.labelled_fov_deg."
        )


def check_folder(folder: KittiFolder, region: Region) -> None:
    """Refuse a folder for an error that a sample of its frames shows, and log the warnings."""
    for is_error, text in quick_findings(survey(folder, region, _CHECKED_FRAMES)):
        if is_error:
            raise UserError(f"{folder.name}: {text} To go on all the same, pass check_data=false.")
        log.warning("%s: %s", folder.name, text)


def all_findings(found: Survey, fleet: Sequence[Survey]) -> Iterator[Finding]:
    """From surveys of every frame."""
    yield from quick_findings(found)
    folder, val = found.folder, found.folder.shared_ids("val", "all")
    if len(found.names) and not found.points.any():
        yield Finding(
            True, "No box holds a point. Check that labels and scans of one id belong together."
        )
    is_car = found.names == "Car"
    if len(folder.unlabelled) == len(folder.ids("all")):
        pass  # said below
    elif not is_car.any():
        yield Finding(
            True,
            "There is no Car label, and the headline AP is for cars. Rename the classes in "
            "label_2, or train others with model.classes.",
        )
    elif not found.in_region.any():
        yield Finding(
            True, "No object lies in the region. Check the units, region.x_m and region.y_m."
        )
    elif not (usable := is_car & found.counted).any() or (
        len(val) < len(folder.ids("all")) and not (usable & found.in_train).any()
    ):
        yield Finding(
            True,
            f"No Car{' of the train frames' * bool(usable.any())} is usable: none lies in the "
            f"region and the labelled view with {MIN_POINTS} points or more in its box.",
        )
    elif (outside := np.mean(~found.in_region)) > 0.3:
        yield Finding(
            False,
            f"{outside:.0%} of the objects lie outside the range that is scored. If they should "
            "count, widen region.x_m and region.y_m, and model.x_m and model.y_m with them.",
        )
    if empty := np.count_nonzero(found.points_per_scan == 0):
        yield Finding(False, f"{empty} scans hold no points.")
    if folder.unlabelled:
        yield Finding(
            bool(folder.unlabelled & folder.shared_ids("train", "all")),
            f"{len(folder.unlabelled)} frames have no label file, such as "
            f"{min(folder.unlabelled)}. Training refuses them, and scoring passes over them.",
        )
    trained = {
        other.scan_digests.get(frame_id)
        for other in fleet
        for frame_id in other.folder.shared_ids("train", "all")
    } - {None}
    if shared := sum(found.scan_digests.get(frame_id) in trained for frame_id in val):
        yield Finding(
            False,
            f"{shared} of {len(val)} val frames are shared with the fleet's train frames, so their "
            "AP is no test of new data. Part them in ImageSets/train.txt and val.txt.",
        )
    for name in (name for name in SCORED if name in found.names):
        count = (found.counted & found.in_val & (found.names == name)).sum()
        if count <= _RECALL_POINTS:
            yield Finding(
                False,
                f"Val has {count} {name} objects in range with {MIN_POINTS} points or more: "
                f"too few for {_RECALL_POINTS} recall points. The AP will be rough, and KITTI's "
                "rule caps it.",
            )


def _fit(found: Survey) -> Iterator[Finding]:
    given, remedied = found.fits[:, :1], found.fits[:, 1:]
    changes = (remedied - given) / (remedied + given + 10)  # from −1 to 1
    wins, gains, losses = (
        (changes > 0.13).sum(axis=0),
        changes.clip(0).sum(axis=0),
        -changes.clip(max=0).sum(axis=0),
    )
    clearances = found.clearances[np.isfinite(found.clearances)]
    clearance = float(np.median(clearances)) if len(clearances) >= _ENOUGH_BOXES else 0.0
    empty = np.mean(found.points[found.in_region] == 0) if found.in_region.any() else 0.0
    told = f"{empty:.0%} of the boxes in range hold no points"
    if (convincing := (wins >= max(_ENOUGH_BOXES, 0.2 * len(given))) & (gains > 4 * losses)).any():
        best = int(np.argmax(convincing * (gains - losses)))
        yield Finding(
            True,
            f"The boxes miss their points ({told}). {wins[best]} of {len(given)} near vehicles "
            f"would hold far more if {list(REMEDIES)[best]}.",
        )
    elif abs(clearance) > 0.3:
        yield Finding(
            True,
            f"The boxes {'float above' if clearance > 0 else 'sink into'} the road by "
            f"{abs(clearance):.1f} of their height ({told}). If that is half their height, shift "
            "them: a label's location is the centre of its bottom face, "
            "and the camera's y points down.",
        )
    elif empty > 0.3:
        yield Finding(
            False,
            f"{told}, and no mirror, turn or shift fills them. If hidden objects are labelled, "
            "that does no harm at difficulty `all`, but it lowers easy, moderate and hard.",
        )


def _labels(found: Survey) -> Iterator[Finding]:
    counts = found.folder.class_counts["all"]
    if unknown := [
        f"{name} ({n})" for name, n in counts.most_common() if name not in (*CLASSES, DONT_CARE)
    ]:
        yield Finding(
            False,
            "Classes that are not KITTI's are neither learned nor scored: "
            f"{', '.join(unknown[:10])}"
            f"{', …' * (len(unknown) > 10)}. Rename those that should count to Car, "
            "Pedestrian or Cyclist.",
        )
    labelled, projected = found.image_heights_px[found.image_heights_px[:, 1] > 0].T
    alike = len(labelled) >= _ENOUGH_BOXES and np.ptp(labelled) == 0 < np.ptp(projected)
    if alike or (len(labelled) and np.mean(labelled < 0.1 * projected) > 0.5):
        yield Finding(
            False,
            "The 2D boxes are placeholders. Easy, moderate and hard go by their heights, so those "
            "APs mean nothing. Read difficulty `all`, or fill in fields 5 to 8.",
        )
