"""What in a folder would ruin its AP without a word."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from v2x_fl.kitti.labels import CLASSES, DONT_CARE
from v2x_fl.kitti.region import MIN_POINTS
from v2x_fl.kitti.scans import MOST_UNIT_INTENSITY
from v2x_fl.kitti.survey import REMEDIES, Survey

_ENOUGH_BOXES = 3  # to judge their fit
_RECALL_POINTS = 40
_LEARNED = ("Car", "Pedestrian", "Cyclist")


class Finding(NamedTuple):
    is_error: bool  # no useful detector can be trained or scored on it
    text: str


def quick_findings(found: Survey) -> Iterator[Finding]:
    """Those that a sample of the frames can show."""
    yield from _fit(found)
    yield from _labels(found)
    if found.peak_intensity > MOST_UNIT_INTENSITY:
        yield Finding(
            False, "Intensities run past 255. Scale them to 0–1, as model=second reads them."
        )


def all_findings(found: Survey, fleet: Sequence[Survey]) -> Iterator[Finding]:
    """From surveys of every frame."""
    yield from quick_findings(found)
    folder, val = found.folder, found.folder.shared_ids("val", "all")
    if len(found.names) and not found.points.any():
        yield Finding(
            True, "No box holds a point. Check that labels and scans of one id belong together."
        )
    if not any(folder.class_counts["all"][name] for name in _LEARNED):
        yield Finding(
            True, f"There is no {', '.join(_LEARNED)} label. Rename the classes in label_2."
        )
    elif not found.in_region.any():
        yield Finding(
            True, "No object lies in the region. Check the units, region.x_m and region.y_m."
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
    for name in (name for name in _LEARNED if name in found.names):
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
