"""The 2D backbone, on the bird's-eye-view (BEV) map. Parameters have OpenPCDet's names."""

from typing import Any

from torch import nn

from v2x_fl.detector.anchor_config import AnchorDetectorConfig
from v2x_fl.detector.ops.layers import Backend, Norm, units


class BevBackbone(nn.Module):
    """Blocks of convolutions at falling resolution, each then brought to the head's."""

    def __init__(self, config: AnchorDetectorConfig, channels: int) -> None:
        def unit(conv: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
            # OpenPCDet's ReLUs and its first padding are layers, which the names count.
            return [conv, Norm(conv.out_channels, config.norm_momentum), nn.Identity()]

        super().__init__()
        self.blocks, self.deblocks = nn.ModuleList(), nn.ModuleList()
        for width, stride, depth, factor in config.bev_blocks:
            layers = [nn.Identity(), *unit(nn.Conv2d(channels, width, 3, stride, 1, bias=False))]
            for _ in range(depth):
                layers += unit(nn.Conv2d(width, width, 3, padding=1, bias=False))
            self.blocks.append(nn.ModuleList(layers))
            up = nn.ConvTranspose2d(width, config.upsampled_channels, factor, factor, bias=False)
            self.deblocks.append(nn.ModuleList(unit(up)))
            channels = width

    def forward(self, x: Any, backend: Backend) -> list[Any]:
        """One feature map for each block, all of one size, in the backend's form."""
        scales = []
        for block, deblock in zip(self.blocks, self.deblocks, strict=True):
            for conv, norm in units(block):
                x = backend.plane_unit(x, conv, norm)
            scales += [backend.plane_unit(x, conv, norm) for conv, norm in units(deblock)]
        return scales
