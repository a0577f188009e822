"""The focal, box and direction losses of an anchor head."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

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
    logits = predictions.class_logits

    def joined(field: str) -> Tensor:
        values = np.concatenate([getattr(frame, field) for frame in targets])
        return torch.from_numpy(values).to(logits.device)

    def frames_of(field: str) -> Tensor:
        counts = [len(getattr(frame, field)) for frame in targets]
        return torch.from_numpy(np.repeat(np.arange(len(targets)), counts)).to(logits.device)

    frame, anchor = frames_of("positives"), joined("positives")
    share = logits.new_tensor([1 / max(len(t.positives), 1) / len(targets) for t in targets])

    # Focal loss: α_t (1 − p_t)² (−ln p_t), where 1 − p_t = sigmoid(wrongness).
    sign, weight = torch.ones_like(logits), torch.full_like(logits, 1 - _FOCAL_ALPHA)
    sign[frame, anchor, joined("classes")] = -1
    weight[frame, anchor, joined("classes")] = _FOCAL_ALPHA
    weight[frames_of("ignored"), joined("ignored")] = 0
    wrongness = sign * logits
    focal = weight * wrongness.sigmoid().square() * functional.softplus(wrongness)

    error = predictions.residuals[frame, anchor] - joined("residuals").float()
    error = torch.cat([error[:, :6], error[:, 6:].sin()], dim=1)
    box = functional.smooth_l1_loss(error, torch.zeros_like(error), reduction="none", beta=box_beta)
    direction = functional.cross_entropy(
        predictions.direction_logits[frame, anchor], joined("directions"), reduction="none"
    )
    at_positives = box_weight * box.sum(dim=1) + direction_weight * direction
    return focal.sum(dim=(1, 2)) @ share + at_positives @ share[frame]
