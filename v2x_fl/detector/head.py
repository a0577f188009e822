"""The anchor head. Parameters have OpenPCDet's names."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from v2x_fl.detector.anchors import HEADINGS_RAD
from v2x_fl.detector.loss import Predictions
from v2x_fl.detector.ops.layers import Backend


class AnchorHead(nn.Module):
    """The detection head: 1 × 1 convolutions for each anchor's class, box and direction."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.anchors_per_cell = classes * len(HEADINGS_RAD)
        self.conv_cls = nn.Conv2d(channels, self.anchors_per_cell * classes, 1)
        self.conv_box = nn.Conv2d(channels, self.anchors_per_cell * 7, 1)
        self.conv_dir_cls = nn.Conv2d(channels, self.anchors_per_cell * 2, 1)
        assert self.conv_cls.bias is not None
        nn.init.constant_(self.conv_cls.bias, -math.log(99))  # every score starts at 0.01
        nn.init.normal_(self.conv_box.weight, std=0.001)

    def forward(self, scales: Sequence[Any], backend: Backend) -> Predictions:
        """The predictions for every anchor, from the 2D backbone's feature maps."""
        convs = (self.conv_cls, self.conv_box, self.conv_dir_cls)
        # One product reads the map once.
        weight, bias = (torch.cat([getattr(c, key) for c in convs]) for key in ("weight", "bias"))
        cells = backend.head(scales, weight.flatten(1), bias)
        parts = cells.split([conv.out_channels for conv in convs], dim=-1)
        anchors = cells.shape[1] * cells.shape[2] * self.anchors_per_cell
        return Predictions(*(part.reshape(len(cells), anchors, -1) for part in parts))
