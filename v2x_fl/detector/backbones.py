"""SECOND's sparse and bird's-eye backbones. Parameters have OpenPCDet's names."""

from itertools import pairwise
from typing import Any

from torch import nn

from v2x_fl.detector.config import LAST_STAGE_PADDING, SecondConfig
from v2x_fl.detector.layers import Backend, Norm, SparseConv, feature_count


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
        """From voxel features to a volume of `config.map_shape`, both in the backend's form."""
        for conv, norm in _units(self):
            x = backend.sparse_unit(x, conv, norm)
        return x


class BevBackbone(nn.Module):
    """SECOND's 2D backbone, on the bird's-eye-view (BEV) map.

    Each block after the first halves the map, and each is brought back to full size.
    """

    def __init__(self, config: SecondConfig) -> None:
        def unit(conv: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
            # OpenPCDet's ReLUs and its first padding are layers, which the names count.
            return [conv, Norm(conv.out_channels, config.norm_momentum), nn.Identity()]

        super().__init__()
        self.blocks, self.deblocks = nn.ModuleList(), nn.ModuleList()
        channels = [config.sparse_out_channels * config.map_shape[0], *config.bev_channels]
        for level, (before, after) in enumerate(pairwise(channels)):
            layers = [
                nn.Identity(),
                *unit(nn.Conv2d(before, after, 3, 1 + (level > 0), 1, bias=False)),
            ]
            for _ in range(config.bev_layers):
                layers += unit(nn.Conv2d(after, after, 3, padding=1, bias=False))
            self.blocks.append(nn.ModuleList(layers))
            up = nn.ConvTranspose2d(
                after, config.upsampled_channels, 2**level, 2**level, bias=False
            )
            self.deblocks.append(nn.ModuleList(unit(up)))

    def forward(self, x: Any, backend: Backend) -> list[Any]:
        """One full-size feature map for each block, in the backend's form."""
        scales = []
        for block, deblock in zip(self.blocks, self.deblocks, strict=True):
            for conv, norm in _units(block):
                x = backend.plane_unit(x, conv, norm)
            scales += [backend.plane_unit(x, conv, norm) for conv, norm in _units(deblock)]
        return scales


def _units(module: nn.Module) -> list[tuple[Any, Norm]]:
    """Each norm, with the convolution before it."""
    return [(conv, norm) for conv, norm in pairwise(module.modules()) if isinstance(norm, Norm)]
