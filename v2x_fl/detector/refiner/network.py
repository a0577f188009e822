"""A PointNet on each window's points, which gives a better box, its front and its quality."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from v2x_fl.common.arrays import FloatArray, IntArray
from v2x_fl.common.transfer import upload
from v2x_fl.detector.ops.layers import Backend, IntegersOnHost, Norm
from v2x_fl.detector.refiner.windows import Windows

_HARMONICS = 2
_POINT_SCALES = (2.3, 2.0, 2.5)  # bring an object's own points to about unit variance
_WINDOW_FEATURES = 6


class Proposals(NamedTuple):
    """Boxes that the refiner is to look at, in one scan.

    Attributes:
        boxes: (n, 7).
        classes: (n,) indices into the model's classes.
    """

    boxes: FloatArray
    classes: IntArray


class Refined(NamedTuple):
    """The refiner's outputs for n proposals.

    Attributes:
        windows: where it looked.
        codes: (n, 7) each box, as `Windows.encode` gives it.
        reversed_logits: (n,) of the box facing against its window's x.
        quality_logits: (n,) of how well the box fits an object of its class.
    """

    windows: Windows
    codes: Tensor
    reversed_logits: Tensor
    quality_logits: Tensor

    def boxes(self) -> FloatArray:
        """(n, 7) in the scan."""
        values = torch.column_stack([self.codes, self.reversed_logits]).detach().cpu().numpy()
        return self.windows.decode(values[:, :7], values[:, 7] > 0)


class Refiner(IntegersOnHost):
    """Two layers on each point, the maximum over a window, and three layers on that.

    Args:
        sizes_m: (classes, 3) mean sizes, which it keeps whatever anchors the first stage gets.
    """

    sizes_mm: Tensor

    def __init__(self, channels: int, sizes_m: FloatArray, norm_momentum: float) -> None:
        def unit(inputs: int) -> list[nn.Module]:
            linear = nn.Linear(inputs, channels, bias=False)
            return [linear, Norm(channels, norm_momentum), nn.ReLU(inplace=True)]

        super().__init__()
        # As integers, which are never sent and so never take on a link's noise.
        self.register_buffer("sizes_mm", torch.tensor(1000 * sizes_m).round().int().clamp(min=100))
        self.embedding = nn.Linear(3 * (1 + 2 * _HARMONICS) + len(sizes_m), channels // 2)
        self.pooled = nn.Linear(channels // 2, channels, bias=False)
        self.pooled_norm = Norm(channels, norm_momentum)
        self.hidden = nn.Sequential(
            *unit(channels + _WINDOW_FEATURES + len(sizes_m)), *unit(channels)
        )
        self.head = nn.Linear(channels, 9)
        nn.init.normal_(self.head.weight, std=0.01)

    @property
    def sizes_m(self) -> FloatArray:
        """(classes, 3) each class's mean length, width and height."""
        return self.sizes_mm.numpy() / 1000

    def forward(
        self,
        scans: Sequence[FloatArray],
        proposals: Sequence[Proposals],
        road_z_m: float,
        backend: Backend,
    ) -> Refined:
        """The outputs for each scan's proposals, joined. Always in float32."""
        boxes, classes = map(np.concatenate, zip(*proposals, strict=True))
        windows = Windows.around(boxes, self.sizes_m[classes])
        ends = np.cumsum([0, *(len(own.boxes) for own in proposals)])
        parts = map(windows.points, scans, (slice(*span) for span in pairwise(ends)))
        points, counts = map(np.concatenate, zip(*parts, strict=True))
        one_hot = np.eye(len(self.sizes_mm), dtype=np.float32)[classes]
        clearance_m = boxes[:, 2] - windows.sizes_m[:, 2] / 2 - road_z_m
        known = [windows.sensor_view(), 5 * clearance_m, np.log1p(counts) - 3.5, one_hot]

        arrays = points, one_hot.repeat(counts, 0), np.column_stack(known), counts, _POINT_SCALES
        xyz, own_class, context, lengths, scales = (
            upload(array, self.head.weight.device) for array in arrays
        )
        # Waves of the position tell places in the window apart far sooner than the position alone.
        phases = torch.cat([np.pi * k * xyz for k in range(1, _HARMONICS + 1)], dim=1)
        features = [xyz * scales, phases.sin(), phases.cos(), own_class]
        x = self.embedding(torch.cat(features, dim=1)).relu_()
        x = backend.linear_maxima(x, self.pooled.weight, lengths, torch.ones_like(lengths).bool())
        out = self.head(self.hidden(torch.cat([self.pooled_norm(x), context], dim=1)))
        return Refined(windows, out[:, :7], out[:, 7], out[:, 8])
