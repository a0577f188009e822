"""PointPillars: pillar features → bird's-eye backbone → anchor head."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.transfer import upload
from v2x_fl.detector.anchor_detector import AnchorDetector
from v2x_fl.detector.base_config import AnchorShape
from v2x_fl.detector.interface import POINT_FEATURES
from v2x_fl.detector.ops.layers import Backend, Norm, Pillars
from v2x_fl.detector.pointpillars.config import PointPillarsConfig

_OFFSETS, _LEVELS = 6, 9


def point_features(pillars: Pillars, config: PointPillarsConfig) -> Tensor:
    """(points, 10): each point, its offset from its pillar's mean, and that from its centre.

    With `shift_invariant` it is (points, 15). The offsets in x and y are in pillars, and the point
    gives way to its nearness to each of 9 levels that span `z_m`. A maximum of linear functions of
    z would find only a pillar's top and bottom, and not what lies between them.
    """
    points, owners, xyz_m = pillars.points, pillars.owners, pillars.points[:, :3]
    constants = [config.grid_step_m, config.bounds_m[0], [*config.pillar_m, 1]]
    step_m, low_m, unit_m = upload(np.array(constants), points.device)
    centres_m = (pillars.cells[:, 1:].flip(1) + 0.5) * step_m + low_m
    origins_m = torch.stack([pillars.means_m, centres_m], dim=1).index_select(0, owners)
    offsets_m = xyz_m[:, None] - origins_m  # (points, 2, 3)
    if not config.shift_invariant:
        return torch.cat([points, offsets_m.flatten(1)], dim=1)
    offsets = offsets_m / unit_m
    level = (offsets_m[:, 1, 2:] / step_m[2] + 0.5) * (_LEVELS - 1)
    nearness = (1 - (level - torch.arange(_LEVELS, device=points.device)).abs()).relu()
    return torch.cat([nearness, offsets.flatten(1)], dim=1)


class PillarEncoder(nn.Module):
    """A linear layer, batch norm and ReLU on each point, then the maximum over each pillar.

    The published network pads every pillar with zeros to `max_points_per_voxel` points, and those
    count in the norm's statistics and in the maximum. Here they count too, but are never made.
    """

    def __init__(self, config: PointPillarsConfig) -> None:
        super().__init__()
        self._places = config.max_points_per_voxel
        width = (_LEVELS if config.shift_invariant else POINT_FEATURES) + _OFFSETS
        self.linear = nn.Linear(width, config.pillar_channels, bias=False)
        self.norm = Norm(config.pillar_channels, config.norm_momentum)

    def forward(self, features: Tensor, pillars: Pillars, backend: Backend) -> Tensor:
        """(pillars, channels) from (points, features). In float32, because it reads positions."""
        # The norm is a line a·x + b, so max ReLU(a·Wf + b) = ReLU(max (aW)f + b).
        mean, variance = self._statistics(features, len(pillars.counts) * self._places)
        a = self.norm.weight * (variance + self.norm.eps).rsqrt()
        weight, padded = a[:, None] * self.linear.weight, pillars.counts < self._places
        maxima = backend.linear_maxima(features, weight, pillars.counts, padded)
        return (maxima + (self.norm.bias - a * mean)).relu_()

    def _statistics(self, features: Tensor, places: int) -> tuple[Tensor, Tensor]:
        """The mean W·E[f] and the variance diag(W·Cov[f]·Wᵀ), over points and padding."""
        if not self.training or places < 2:
            return self.norm.statistics()
        f, weight = features.double(), self.linear.weight.double()
        centre = f.sum(dim=0) / places
        covariance = f.T @ f / places - centre.outer(centre)
        mean, variance = weight @ centre, (weight @ covariance * weight).sum(dim=1)
        self.norm.track(mean.detach(), variance.detach() * places / (places - 1))
        return mean.float(), variance.float()


class PointPillars(AnchorDetector):
    """The PointPillars detector of Lang et al. (2019). Parameters have OpenPCDet's names."""

    config: PointPillarsConfig
    vfe: Any

    def __init__(self, config: PointPillarsConfig, shapes: Mapping[str, AnchorShape]) -> None:
        vfe = nn.ModuleDict({"pfn_layers": nn.ModuleList([PillarEncoder(config)])})
        super().__init__(config, shapes, config.pillar_channels, vfe=vfe)

    def birds_eye(self, scans: Sequence[FloatArray], max_voxels: int, backend: Backend) -> Any:
        """Each pillar's features in its cell, and zeros elsewhere."""
        pillars = backend.pillars(scans, max_voxels)
        features = self.vfe.pfn_layers[0](point_features(pillars, self.config), pillars, backend)
        return backend.scatter(features, pillars, len(scans))
