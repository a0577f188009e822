"""SECOND: voxel means → sparse 3D backbone → bird's-eye backbone → anchor head."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from torch import nn

from v2x_fl.common.arrays import FloatArray
from v2x_fl.detector.anchor_detector import AnchorDetector
from v2x_fl.detector.base_config import AnchorShape
from v2x_fl.detector.ops.layers import Backend, Norm, SparseConv, feature_count, units
from v2x_fl.detector.second.config import LAST_STAGE_PADDING, SecondConfig


class SparseBackbone(nn.Module):
    """SECOND's 3D backbone: stages of sparse convolutions, each after the first at half size."""

    def __init__(self, config: SecondConfig) -> None:
        def unit(conv: SparseConv) -> nn.Module:
            return nn.ModuleList([conv, Norm(len(conv.weight), config.norm_momentum)])

        super().__init__()
        channels = config.sparse_channels
        self.conv_input = unit(SparseConv(feature_count(config), channels[0]))
        self.conv1 = nn.ModuleList([unit(SparseConv(channels[0], channels[0]))])
        for stage, (before, after) in enumerate(pairwise(channels), start=2):
            padding = LAST_STAGE_PADDING if stage == len(channels) else (1, 1, 1)
            convs = [SparseConv(before, after, stride=(2, 2, 2), padding=padding)]
            convs += [SparseConv(after, after) for _ in range(config.sparse_layers)]
            self.add_module(f"conv{stage}", nn.ModuleList(map(unit, convs)))
        self.conv_out = unit(
            SparseConv(channels[-1], config.sparse_out_channels, (3, 1, 1), (2, 1, 1), (0, 0, 0))
        )

    def forward(self, x: Any, backend: Backend) -> Any:
        """From voxel features to a volume `config.map_depth` deep, both in the backend's form."""
        for conv, norm in units(self):
            x = backend.sparse_unit(x, conv, norm)
        return x


class Second(AnchorDetector):
    """The SECOND detector of Yan, Mao and Li (2018), with OpenPCDet's names for its parameters."""

    config: SecondConfig
    backbone_3d: SparseBackbone

    def __init__(self, config: SecondConfig, shapes: Mapping[str, AnchorShape]) -> None:
        channels = config.sparse_out_channels * config.map_depth
        super().__init__(config, shapes, channels, backbone_3d=SparseBackbone(config))

    def birds_eye(self, scans: Sequence[FloatArray], max_voxels: int, backend: Backend) -> Any:
        """The 3D backbone's output, with its height folded into channels."""
        volume = backend.sparse_backbone(self.backbone_3d, backend.voxels(scans, max_voxels))
        return backend.birds_eye(volume, len(scans))
