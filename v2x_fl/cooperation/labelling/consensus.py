"""A vehicle's labels, from its own survey of an episode and the standing cars that it hears of."""

from collections.abc import Sequence

import numpy as np

from v2x_fl.common.arrays import BoolArray, FloatArray
from v2x_fl.cooperation.labelling import faces
from v2x_fl.cooperation.labelling.messages import WorldBoxes
from v2x_fl.cooperation.labelling.options import Labelling
from v2x_fl.cooperation.labelling.own_frames import (
    CAR,
    TALLEST_CAR_M,
    UNSURE,
    ModelLabels,
    OwnFrames,
)
from v2x_fl.cooperation.labelling.survey import Survey
from v2x_fl.cooperation.labelling.tracks import mean_box
from v2x_fl.geometry.boxes import covers_origin, enlarged
from v2x_fl.geometry.overlap import iou, suppress

_SAME_IOU, _TOUCHING_IOU = 0.55, 0.05
_FARTHEST_M = 100.0
_VACANT_RAYS = 8  # through a box's middle, that show that no car is there
_UNSURE_SHARE = 0.85  # of `min_score`, from which a box is no longer background


def agreed_labels(
    own: OwnFrames, episode: Sequence[int], found: Survey, heard: bytes, options: Labelling
) -> ModelLabels:
    """For these frames of one episode.

    A car whose place is never seen empty is parked, and labels every frame that has points on it.
    Any other standing car labels only the frames in which it was found.
    """
    standing, sighted = _merged(found, WorldBoxes.decode(heard))
    views, is_parked = [], np.ones(len(standing.boxes), bool)
    counts = standing.scores >= _UNSURE_SHARE * options.min_score  # the rest are background
    for index, pose in zip(episode, found.poses, strict=True):
        boxes = pose.inverse().apply_to_boxes(standing.boxes)
        rows = np.flatnonzero(counts & (np.hypot(boxes[:, 0], boxes[:, 1]) < _FARTHEST_M))
        seen = faces.bounds(boxes[rows], own.points(index), own.sensor_z_m)
        is_parked[rows[seen.through >= np.maximum(_VACANT_RAYS, seen.points / 4)]] = False
        for k in np.flatnonzero(seen.points) if options.box_noise_m else ():
            limits = seen.least_m[k], seen.most_m[k]
            box = boxes[rows[k]]
            boxes[rows[k]] = faces.placed(box, box[3:6], limits, options.box_noise_m / 2)
        # Others report this vehicle too, and a real scan has points on its own bonnet.
        rows = rows[(seen.points > 0) & ~covers_origin(boxes[rows])]
        views.append((rows, boxes[rows]))
    labels, passing = [], found.passing
    for frame, (index, (rows, boxes)) in enumerate(zip(episode, views, strict=True)):
        kept, here = is_parked[rows] | sighted[rows, frame], passing.frames == frame
        boxes = np.vstack([boxes[kept], passing.boxes[here]])
        scores = np.concatenate([standing.scores[rows[kept]], passing.scores[here]])
        is_standing = np.arange(len(boxes)) < kept.sum()
        labels.append(_judged(index, boxes, scores, is_standing, options.min_score))
    return ModelLabels.joined(labels)


def _judged(
    index: int, boxes: FloatArray, scores: FloatArray, is_standing: BoolArray, min_score: float
) -> ModelLabels:
    """Where sure boxes overlap, that of a standing car wins, as it rests on more views."""
    is_sure = (scores >= min_score) & (boxes[:, 5] < TALLEST_CAR_M)
    order = np.lexsort((-scores, ~is_standing))
    order = order[is_sure[order]]
    sure = order[suppress(boxes[order], _TOUCHING_IOU)]
    unsure = ~is_sure & (scores >= _UNSURE_SHARE * min_score)
    return ModelLabels.joined(
        [
            ModelLabels.of_frame(index, boxes[sure], CAR, scores[sure]),
            ModelLabels.of_frame(index, enlarged(boxes[unsure], 0.2), UNSURE, scores[unsure]),
        ]
    )


def _merged(found: Survey, heard: WorldBoxes) -> tuple[WorldBoxes, BoolArray]:
    """One box for each standing car, and the vehicle's own frames in which it found that car."""
    boxes, scores, errors_m = map(np.concatenate, zip(found.standing, heard, strict=True))
    sighted = np.pad(found.sighted, ((0, len(heard.boxes)), (0, 0)))
    is_free, groups = np.ones(len(boxes), bool), []
    for best in np.argsort(errors_m, kind="stable"):
        if is_free[best]:
            is_alike = iou(boxes[best, None], boxes)[0][0] > _SAME_IOU
            groups.append(np.union1d(np.flatnonzero(is_free & is_alike), best))
            is_free[groups[-1]] = False
    merged = WorldBoxes(
        np.reshape([mean_box(boxes[rows], errors_m[rows]) for rows in groups], (-1, 7)),
        np.array([np.average(scores[rows], weights=errors_m[rows] ** -2.0) for rows in groups]),
        np.array([errors_m[rows].min() for rows in groups]),
    )
    shape = len(groups), sighted.shape[1]
    return merged, np.reshape([sighted[rows].any(axis=0) for rows in groups], shape).astype(bool)
