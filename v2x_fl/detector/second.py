"""SECOND: voxel means → sparse backbone → bird's-eye backbone → anchor head."""

import copy
import math
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from typing_extensions import Self

from v2x_fl.common.arrays import FloatArray
from v2x_fl.detector.anchors import HEADINGS_RAD, Anchors, decode, recoding
from v2x_fl.detector.backbones import BevBackbone, SparseBackbone
from v2x_fl.detector.base_config import AnchorShape, Objects
from v2x_fl.detector.config import SecondConfig
from v2x_fl.detector.cpu.backend import NumbaBackend
from v2x_fl.detector.interface import Detections, Detector, LossOptions
from v2x_fl.detector.layers import Backend
from v2x_fl.detector.loss import Predictions, detection_loss
from v2x_fl.detector.torch_backend import TorchBackend
from v2x_fl.errors import UserError
from v2x_fl.geometry.overlap import suppress, vote


class AnchorHead(nn.Module):
    """SECOND's detection head: 1 × 1 convolutions for each anchor's class, box and direction."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.anchors_per_cell = classes * len(HEADINGS_RAD)
        self.conv_cls = nn.Conv2d(channels, self.anchors_per_cell * classes, 1)
        self.conv_box = nn.Conv2d(channels, self.anchors_per_cell * 7, 1)
        self.conv_dir_cls = nn.Conv2d(channels, self.anchors_per_cell * 2, 1)
        assert self.conv_cls.bias is not None
        nn.init.constant_(self.conv_cls.bias, -math.log(99))  # every score starts at 0.01
        nn.init.normal_(self.conv_box.weight, std=0.001)

    def forward(self, scales: list[Any], backend: Backend) -> Predictions:
        """The predictions for every anchor, from the 2D backbone's feature maps."""
        convs = (self.conv_cls, self.conv_box, self.conv_dir_cls)
        # One product reads the map once.
        weight, bias = (torch.cat([getattr(c, key) for c in convs]) for key in ("weight", "bias"))
        cells = backend.head(scales, weight.flatten(1), bias)
        parts = cells.split([conv.out_channels for conv in convs], dim=-1)
        anchors = cells.shape[1] * cells.shape[2] * self.anchors_per_cell
        return Predictions(*(part.reshape(len(cells), anchors, -1) for part in parts))


class Second(Detector):
    """The SECOND detector of Yan, Mao and Li (2018), with OpenPCDet's names for its parameters."""

    config: SecondConfig

    def __init__(self, config: SecondConfig, shapes: Mapping[str, AnchorShape]) -> None:
        super().__init__(config, shapes)
        self.anchors = Anchors(config, shapes)
        self.backbone_3d = SparseBackbone(config)
        self.backbone_2d = BevBackbone(config)
        channels = config.upsampled_channels * len(config.bev_channels)
        self.dense_head = AnchorHead(channels, len(config.classes))

    def forward(
        self, scans: Sequence[FloatArray], dtype: torch.dtype = torch.float32
    ) -> Predictions:
        """The head's outputs for a batch of (points, 4) scans. Convolutions multiply in `dtype`."""
        scans = [np.ascontiguousarray(points, np.float32) for points in scans]
        config = self.config
        backend = backend_for(config, self.dense_head.conv_cls.weight.device, dtype)
        x = backend.voxels(
            scans, config.max_voxels_train if self.training else config.max_voxels_test
        )
        x = backend.birds_eye(self.backbone_3d(x, backend), len(scans))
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


def backend_for(config: SecondConfig, device: torch.device, dtype: torch.dtype) -> Backend:
    """The backend that `config.sparse_backend` names. `auto` is Numba on a CPU, else torch."""
    if config.sparse_backend == "spconv":
        if find_spec("spconv") is None:
            raise UserError(
                "model.sparse_backend=spconv needs spconv, such as `pip install spconv-cu126`."
            )
        from v2x_fl.detector.spconv_backend import SpconvBackend

        return SpconvBackend(config, device, dtype)
    if config.sparse_backend == "auto" and device.type == "cpu":
        return NumbaBackend(config, device, dtype)
    return TorchBackend(config, device, dtype)
