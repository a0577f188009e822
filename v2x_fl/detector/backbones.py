"""SECOND's sparse and bird's-eye backbones. Parameters have OpenPCDet's names."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from v2x_fl.detector.config import LAST_STAGE_PADDING, SecondConfig
from v2x_fl.detector.sparse.conv import SparseConv, SparseTensor

_POINT_FEATURES = 4
_NORM_EPS = 1e-3


class SparseUnit(nn.ModuleList):
    """Convolution, batch norm and ReLU."""

    def __init__(self, conv: SparseConv) -> None:
        super().__init__([conv, nn.BatchNorm1d(len(conv.weight), _NORM_EPS)])

    def forward(self, x: SparseTensor) -> SparseTensor:
        conv, norm = self
        features, sites = conv(x)
        if self.training and len(features) < 2:  # too few for a variance
            return SparseTensor(features.relu(), sites)
        return SparseTensor(norm(features).relu_(), sites)


class SparseBackbone(nn.Sequential):
    def __init__(self, config: SecondConfig) -> None:
        super().__init__()
        channels = config.sparse_channels
        self.conv_input = SparseUnit(SparseConv(_POINT_FEATURES, channels[0]))
        self.conv1 = nn.Sequential(SparseUnit(SparseConv(channels[0], channels[0])))
        for stage, (before, after) in enumerate(pairwise(channels), start=2):
            padding = LAST_STAGE_PADDING if stage == len(channels) else (1, 1, 1)
            convs = [SparseConv(before, after, stride=(2, 2, 2), padding=padding)]
            convs += [SparseConv(after, after) for _ in range(config.sparse_layers)]
            self.add_module(f"conv{stage}", nn.Sequential(*map(SparseUnit, convs)))
        self.conv_out = SparseUnit(
            SparseConv(channels[-1], config.sparse_out_channels, (3, 1, 1), (2, 1, 1), (0, 0, 0))
        )


def birds_eye(x: SparseTensor, batch_size: int, dtype: torch.dtype) -> Tensor:
    """(batch, channels · depth, rows, columns), channels last. Channel c at z is c·depth + z."""
    (depth, rows, columns), channels = x.sites.shape, x.features.shape[1]
    batch, z, y, column = torch.from_numpy(x.sites.cells.T.astype(np.int64)).to(x.features.device)
    dense = x.features.new_zeros(batch_size, rows, columns, channels, depth, dtype=dtype)
    dense[batch, y, column, :, z] = x.features.to(dtype)
    return dense.flatten(3).permute(0, 3, 1, 2)


class BevBackbone(nn.Module):
    """Each block halves the map; all are brought back to full size and stacked."""

    def __init__(self, config: SecondConfig) -> None:
        super().__init__()
        self.blocks, self.deblocks = nn.ModuleList(), nn.ModuleList()
        channels = [config.sparse_out_channels * config.map_shape[0], *config.bev_channels]
        for level, (before, after) in enumerate(pairwise(channels)):
            # OpenPCDet pads in a layer of its own at index 0.
            layers = [
                nn.Identity(),
                *_unit(nn.Conv2d(before, after, 3, 1 + (level > 0), 1, bias=False)),
            ]
            for _ in range(config.bev_layers):
                layers += _unit(nn.Conv2d(after, after, 3, padding=1, bias=False))
            self.blocks.append(nn.Sequential(*layers))
            up = nn.ConvTranspose2d(
                after, config.upsampled_channels, 2**level, 2**level, bias=False
            )
            self.deblocks.append(nn.Sequential(*_unit(up)))

    def forward(self, x: Tensor) -> Tensor:
        scales = []
        for block, deblock in zip(self.blocks, self.deblocks, strict=True):
            x = block(x)
            scales.append(deblock(x))
        return torch.cat(scales, dim=1)


def _unit(conv: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
    return [conv, nn.BatchNorm2d(conv.out_channels, _NORM_EPS), nn.ReLU(inplace=True)]
