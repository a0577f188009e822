"""The focal, box and direction losses of an anchor head."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from v2x_fl.common.arrays import IntArray
from v2x_fl.common.transfer import upload
from v2x_fl.detector.anchors import Targets

_FOCAL_ALPHA = 0.25


class Predictions(NamedTuple):
    """The outputs of an anchor head.

    Attributes:
        class_logits: (batch, anchors, classes).
        residuals: (batch, anchors, 7) each box, relative to its anchor.
        direction_logits: (batch, anchors, 2) which end of the box is its front.
    """

    class_logits: Tensor
    residuals: Tensor
    direction_logits: Tensor


def detection_loss(
    predictions: Predictions,
    targets: Sequence[Targets],
    box_weight: float = 2.0,
    box_beta: float = 1 / 9,
    direction_weight: float = 0.2,
) -> Tensor:
    """SECOND's loss: focal + `box_weight` × smooth L1 on the boxes + `direction_weight` × front.

    Each frame's sum over anchors is divided by its number of positives, and the frames are
    averaged.
    """
    frames, anchors, classes = predictions.class_logits.shape
    logits, residuals, directions = (part.flatten(0, 1) for part in predictions)

    def joined(field: str) -> NDArray[Any]:
        return np.concatenate([getattr(frame, field) for frame in targets])

    def rows_of(field: str) -> IntArray:
        return np.concatenate([k * anchors + getattr(t, field) for k, t in enumerate(targets)])

    rows, shares = rows_of("positives"), 1 / np.maximum([len(t.positives) for t in targets], 1)
    positives, true, ignored, boxes, fronts, share, positives_share = (
        upload(own, logits.device)
        for own in (
            rows,
            rows * classes + joined("classes"),
            rows_of("ignored"),
            joined("residuals"),
            joined("directions"),
            shares / frames,
            shares[rows // anchors] / frames,
        )
    )

    # Focal loss: α_t (1 − p_t)² (−ln p_t), where 1 − p_t = sigmoid(wrongness).
    sign, weight = torch.ones_like(logits), torch.full_like(logits, 1 - _FOCAL_ALPHA)
    sign.view(-1).index_fill_(0, true, -1)
    weight.view(-1).index_fill_(0, true, _FOCAL_ALPHA)
    weight.index_fill_(0, ignored, 0)
    wrongness = sign * logits
    focal = weight * wrongness.sigmoid().square() * functional.softplus(wrongness)

    error = residuals.index_select(0, positives) - boxes
    error = torch.cat([error[:, :6], error[:, 6:].sin()], dim=1)
    box = functional.smooth_l1_loss(error, torch.zeros_like(error), reduction="none", beta=box_beta)
    direction = functional.cross_entropy(
        directions.index_select(0, positives), fronts, reduction="none"
    )
    at_positives = box_weight * box.sum(dim=1) + direction_weight * direction
    return focal.view(frames, -1).sum(dim=1) @ share + at_positives @ positives_share
