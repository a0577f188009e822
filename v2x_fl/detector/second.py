"""SECOND: voxel means → sparse backbone → bird's-eye backbone → anchor head."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from v2x_fl.arrays import FloatArray
from v2x_fl.detector.anchors import HEADINGS_RAD, Anchors, AnchorShape, decode
from v2x_fl.detector.backbones import BevBackbone, SparseBackbone, birds_eye
from v2x_fl.detector.config import SecondConfig
from v2x_fl.detector.sparse.conv import SparseTensor
from v2x_fl.detector.sparse.sites import Sites
from v2x_fl.detector.voxels import voxelise
from v2x_fl.geometry.overlap import suppress
from v2x_fl.kitti.labels import Names


class Predictions(NamedTuple):
    """Each is (batch, anchors, …)."""

    class_logits: Tensor
    residuals: Tensor
    direction_logits: Tensor


class Detections(NamedTuple):
    """By falling score."""

    boxes: FloatArray
    names: Names
    scores: FloatArray


class AnchorHead(nn.Module):
    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.anchors_per_cell = classes * len(HEADINGS_RAD)
        self.conv_cls = nn.Conv2d(channels, self.anchors_per_cell * classes, 1)
        self.conv_box = nn.Conv2d(channels, self.anchors_per_cell * 7, 1)
        self.conv_dir_cls = nn.Conv2d(channels, self.anchors_per_cell * 2, 1)
        assert self.conv_cls.bias is not None
        nn.init.constant_(self.conv_cls.bias, -math.log(99))  # every score starts at 0.01
        nn.init.normal_(self.conv_box.weight, std=0.001)

    def forward(self, x: Tensor) -> Predictions:
        convs = (self.conv_cls, self.conv_box, self.conv_dir_cls)
        # One product reads the map once.
        weight, bias = (torch.cat([getattr(c, key) for c in convs]) for key in ("weight", "bias"))
        cells = nn.functional.conv2d(x, weight, bias).permute(0, 2, 3, 1)
        parts = cells.split([conv.out_channels for conv in convs], dim=-1)
        anchors = x.shape[2] * x.shape[3] * self.anchors_per_cell
        return Predictions(*(part.float().reshape(len(x), anchors, -1) for part in parts))


class Second(nn.Module):
    def __init__(self, config: SecondConfig, shapes: Mapping[str, AnchorShape]) -> None:
        super().__init__()
        self.config, self.anchors = config, Anchors(config, shapes)
        self.backbone_3d = SparseBackbone(config)
        self.backbone_2d = BevBackbone(config)
        channels = config.upsampled_channels * len(config.bev_channels)
        self.dense_head = AnchorHead(channels, len(config.classes))

    def forward(
        self, scans: Sequence[FloatArray], dtype: torch.dtype = torch.float32
    ) -> Predictions:
        """`dtype` is that of the bird's-eye layers, which hold most of the arithmetic."""
        config, device = self.config, self.dense_head.conv_cls.weight.device
        max_voxels = config.max_voxels_train if self.training else config.max_voxels_test
        features, cells = voxelise(scans, config, max_voxels)
        depth, rows, columns = config.grid_shape
        x = SparseTensor(
            torch.from_numpy(features).to(device), Sites(cells, (depth + 1, rows, columns))
        )
        overhead = birds_eye(self.backbone_3d(x), len(scans), dtype)
        with torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            overhead = self.backbone_2d(overhead)
            if self.training:
                return self.dense_head(overhead)
        return self.dense_head(overhead.float())  # bfloat16 scores would tie

    @torch.no_grad()
    def detect(self, points: FloatArray, dtype: torch.dtype = torch.float32) -> Detections:
        """Boxes in the frame of (points, 4)."""
        config = self.config
        logits, residuals, directions = (p[0].cpu() for p in self.eval()([points], dtype))
        scores, classes = (values.numpy() for values in logits.sigmoid().max(dim=1))
        best = np.flatnonzero(
            (scores >= config.min_score) & residuals.isfinite().all(dim=1).numpy()
        )
        best = best[np.argsort(-scores[best], kind="stable")[: config.nms_candidates]]
        bins = directions.numpy()[best].argmax(axis=1)
        boxes = decode(residuals.numpy()[best], bins, self.anchors.boxes[best])
        kept = suppress(boxes, config.nms_iou)[: config.max_detections]
        names = np.array(config.classes)[classes[best[kept]]]
        return Detections(boxes[kept], names, scores[best[kept]].astype(float))
