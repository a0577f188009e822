"""What SECOND and PointPillars share: all from the bird's-eye map to the loss and the boxes."""

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from typing_extensions import Self

from v2x_fl.common.arrays import FloatArray
from v2x_fl.detector.anchor_config import AnchorDetectorConfig
from v2x_fl.detector.anchors import Anchors, decode, recoding
from v2x_fl.detector.base_config import AnchorShape, Objects
from v2x_fl.detector.bev import BevBackbone
from v2x_fl.detector.head import AnchorHead
from v2x_fl.detector.interface import Detections, Detector, LossOptions
from v2x_fl.detector.loss import Predictions, detection_loss
from v2x_fl.detector.ops.choice import backend_for
from v2x_fl.detector.ops.layers import Backend
from v2x_fl.geometry.overlap import suppress, vote


class AnchorDetector(Detector):
    """A detector with a bird's-eye backbone and an anchor head. A subclass makes the first map."""

    config: AnchorDetectorConfig

    def __init__(
        self,
        config: AnchorDetectorConfig,
        shapes: Mapping[str, AnchorShape],
        channels: int,
        **encoder: nn.Module,
    ) -> None:
        """`encoder` names the layers that `birds_eye` uses, and `channels` is its map's width."""
        super().__init__(config, shapes)
        self.anchors = Anchors(config, shapes)
        for name, module in encoder.items():
            self.add_module(name, module)
        self.backbone_2d = BevBackbone(config, channels)
        stacked = config.upsampled_channels * len(config.bev_channels)
        self.dense_head = AnchorHead(stacked, len(config.classes))

    @abstractmethod
    def birds_eye(self, scans: Sequence[FloatArray], max_voxels: int, backend: Backend) -> Any:
        """The map that the 2D backbone reads, in the backend's form, from a batch of scans."""

    def forward(
        self, scans: Sequence[FloatArray], dtype: torch.dtype = torch.float32
    ) -> Predictions:
        """The head's outputs for a batch of (points, 4) scans. Convolutions multiply in `dtype`."""
        scans = [np.ascontiguousarray(points, np.float32) for points in scans]
        config = self.config
        backend = backend_for(config, self.dense_head.conv_cls.weight.device, dtype)
        max_voxels = config.max_voxels_train if self.training else config.max_voxels_test
        x = self.birds_eye(scans, max_voxels, backend)
        return self.dense_head(self.backbone_2d(x, backend), backend)

    def loss(
        self, scans: Sequence[FloatArray], objects: Sequence[Objects], options: LossOptions
    ) -> Tensor:
        """Match anchors to each frame's objects, and return the batch's `detection_loss`."""
        targets = [self.anchors.assign(own) for own in objects]
        predictions = self(scans, options.dtype)
        return detection_loss(predictions, targets, options.box_weight, options.box_beta)

    @torch.no_grad()
    def with_anchors(self, shapes: Mapping[str, AnchorShape]) -> Self:
        """A copy that gives the same boxes from other anchors. The box head absorbs the change."""
        model = copy.deepcopy(self)
        model.anchors, head = Anchors(self.config, shapes), model.dense_head.conv_box
        model.shapes = model.anchors.shapes
        old, new = (m.anchors.boxes[: self.dense_head.anchors_per_cell] for m in (self, model))
        scale, shift = (head.weight.new_tensor(part).flatten() for part in recoding(old, new))
        head.weight.mul_(scale[:, None, None, None])
        cast(Tensor, head.bias).mul_(scale).add_(shift)
        return model

    def predict(self, points: FloatArray, dtype: torch.dtype) -> Detections:
        """Decode the best-scoring anchors of one scan, and suppress boxes that overlap."""
        config = self.config
        logits, residuals, directions = (p[0].cpu() for p in self([points], dtype))
        top, best = logits.amax(dim=1).topk(min(config.nms_candidates, len(logits)))
        scores = top.double().sigmoid()  # float32 would tie the surest at 1
        sure = (scores >= config.min_score) & residuals[best].isfinite().all(dim=1)
        best, scores = best[sure], scores[sure]
        bins, classes = (part[best].argmax(dim=1).numpy() for part in (directions, logits))
        boxes = decode(residuals[best].numpy(), bins, self.anchors.boxes[best.numpy()])
        kept = suppress(boxes, config.nms_iou, config.max_detections)
        if config.vote_iou is not None:
            alike = classes[kept, None] == classes
            boxes[kept] = vote(boxes[kept], boxes, alike * scores.numpy() ** 2, config.vote_iou)
        return Detections(
            boxes[kept], np.array(config.classes)[classes[kept]], scores.numpy()[kept]
        )
