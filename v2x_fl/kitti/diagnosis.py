"""What in a folder would ruin its AP without a word."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from v2x_fl.errors import UserError
from v2x_fl.kitti.folder import KittiFolder
from v2x_fl.kitti.label_checks import ENOUGH_BOXES, label_faults
from v2x_fl.kitti.labels import CLASSES, DONT_CARE, SCORED
from v2x_fl.kitti.region import MIN_POINTS, Region
from v2x_fl.kitti.survey import REMEDIES, Survey, survey

log = logging.getLogger(__name__)

_CHECKED_FRAMES = 30
_RECALL_POINTS = 40
_MOST_TILT_DEG, _LEVEL_DEG = 8, 1.5  # of a camera, and of a LiDAR


class Finding(NamedTuple):
    is_error: bool  # no useful detector can be trained or scored on it
    text: str


def quick_findings(found: Survey) -> Iterator[Finding]:
    """Those that a sample of the frames can show."""
    # A fault in the labels' own numbers also spoils their fit, which would then mislead.
    if faults := [*_camera(found), *label_faults(found.names, found.camera_boxes)]:
        yield Finding(True, faults[0])
    else:
        yield from _sensor(found)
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


def _camera(found: Survey) -> Iterator[str]:
    if (tilt_deg := max((own.tilt_deg for own in found.cameras), default=0)) > _MOST_TILT_DEG:
        is_lidars = abs(tilt_deg - 90) < 5
        yield (
            f"By Tr_velo_to_cam the camera's y is {tilt_deg:.0f}° from vertical, and KITTI's "
            "boxes stand on that axis. "
            + "The labels seem to be in the LiDAR's frame, not in a camera's. "
            * is_lidars
            + "Give labels in a level camera frame (x right, y down, z forward), scans with z up, "
            "and the transform between them."
        )
    centres_px = [own.pixel_from_camera[0, 2] for own in found.cameras] or [0]
    if not found.folder.labelled_fov_deg and max(centres_px) > 1.15 * min(centres_px):
        yield (
            f"The principal point in P2 runs from {min(centres_px):.0f} to {max(centres_px):.0f} "
            "pixels, so one image size cannot suit every frame. Put each camera's frames in a "
            "folder of their own, or state dataset.labelled_fov_deg."
        )


def _sensor(found: Survey) -> Iterator[Finding]:
    """A vehicle pitches with a hill, so a slope that most scans share is the sensor's own."""
    slopes, roads_z_m = found.road_slopes, found.roads_z_m
    slope = np.median(slopes, axis=0) if len(slopes) >= ENOUGH_BOXES else np.zeros(2)
    slope_deg = np.degrees(np.arctan(np.hypot(*slope)))
    # A hill ahead can look like a tilt. But then the camera is level with the LiDAR.
    is_tilted = (
        slope_deg > _LEVEL_DEG and np.median([c.tilt_deg for c in found.cameras]) > _LEVEL_DEG
    )
    if is_tilted or slope_deg > 2 * _LEVEL_DEG:
        yield Finding(
            bool(is_tilted),
            f"The road slopes by {slope_deg:.1f}° in most scans. If the LiDAR is tilted, a model "
            "from level scans misses far objects: turn the scans and Tr_velo_to_cam so that z "
            "points straight up.",
        )
    elif len(roads_z_m) and np.mean(np.abs(roads_z_m - np.median(roads_z_m)) > 0.4) > 0.25:
        yield Finding(
            True,
            f"The road lies at z = {roads_z_m.min():.1f} m in some scans and "
            f"{roads_z_m.max():.1f} m in others. "
            "A folder has one sensor height: give each sensor its own.",
        )
    if found.folder.conventions.sensor_height_m is None:
        yield Finding(
            False,
            "No road is seen in the scans, so they are taken to be at the model's sensor height. "
            "If they are not, state dataset.sensor_height_m.",
        )
    if not found.folder.labelled_fov_deg and not all(own.looks_forward for own in found.cameras):
        yield Finding(
            False,
            "The camera does not look along the scans' x, so a region ahead holds only part of "
            "the labels. Turn the scans and Tr_velo_to_cam so that x points forward.",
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
            f"{min(folder.unlabelled)}. Training refuses them without labels=self, and scoring "
            "passes over them.",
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
    clearance = float(np.median(clearances)) if len(clearances) >= ENOUGH_BOXES else 0.0
    empty = np.mean(found.points[found.in_region] == 0) if found.in_region.any() else 0.0
    told = f"{empty:.0%} of the boxes in range hold no points"
    if (convincing := (wins >= max(ENOUGH_BOXES, 0.2 * len(given))) & (gains > 4 * losses)).any():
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
    alike = len(labelled) >= ENOUGH_BOXES and np.ptp(labelled) == 0 < np.ptp(projected)
    if alike or (len(labelled) and np.mean(labelled < 0.1 * projected) > 0.5):
        yield Finding(
            False,
            "The 2D boxes are placeholders. Easy, moderate and hard go by their heights, so those "
            "APs mean nothing. Read difficulty `all`, or fill in fields 5 to 8.",
        )
