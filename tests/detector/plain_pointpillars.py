"""PointPillars from stock torch layers, with OpenPCDet's names and rules for KITTI.

It shares no code with ours. Tests compare with it, and the benchmark times it.
"""

import numpy as np
import torch
from torch import nn

PUBLISHED_RANGE_M = (0, -39.68, -3, 69.12, 39.68, 1)
PILLAR_M, PLACES = (0.16, 0.16, 4), 32
NORM = {"eps": 1e-3, "momentum": 0.01}
ANCHORS = [(3.9, 1.6, 1.56, -1.78), (0.8, 0.6, 1.73, -0.6), (1.76, 0.6, 1.73, -0.6)]


def activated(conv):
    return [conv, nn.BatchNorm2d(conv.out_channels, **NORM), nn.ReLU()]


def block(before, width, layers):
    parts = [nn.ZeroPad2d(1), *activated(nn.Conv2d(before, width, 3, stride=2, bias=False))]
    for _ in range(layers):
        parts += activated(nn.Conv2d(width, width, 3, padding=1, bias=False))
    return nn.Sequential(*parts)


class PlainPointPillars(nn.Module):
    def __init__(self, range_m=PUBLISHED_RANGE_M):
        super().__init__()
        self.range_m = range_m
        self.low_m, self.step_m = np.float32(range_m[:3]), np.float32(PILLAR_M)
        self.grid = np.rint(np.subtract(range_m[3:], range_m[:3]) / PILLAR_M).astype(int)
        self.register_buffer("global_step", torch.zeros(1, dtype=torch.int64))
        layer = {"linear": nn.Linear(10, 64, bias=False), "norm": nn.BatchNorm1d(64, **NORM)}
        self.vfe = nn.ModuleDict({"pfn_layers": nn.ModuleList([nn.ModuleDict(layer)])})
        blocks = [block(64, 64, 3), block(64, 128, 5), block(128, 256, 5)]
        deblocks = [
            nn.Sequential(*activated(nn.ConvTranspose2d(64 * n, 128, n, stride=n, bias=False)))
            for n in (1, 2, 4)
        ]
        self.backbone_2d = nn.ModuleDict(
            {"blocks": nn.ModuleList(blocks), "deblocks": nn.ModuleList(deblocks)}
        )
        outputs = {"conv_cls": 18, "conv_box": 42, "conv_dir_cls": 12}
        self.dense_head = nn.ModuleDict({name: nn.Conv2d(384, n, 1) for name, n in outputs.items()})

    def pillars(self, scans, most=16_000):
        """Zero-padded points, counts and (batch, x, y, z) cells, as its data loader gives them."""
        members = {}
        for index, scan in enumerate(scans):
            cells, full = np.floor((scan[:, :3] - self.low_m) / self.step_m), len(members) + most
            inside = ((cells >= 0) & (cells < self.grid)).all(axis=1)
            for point, cell in zip(scan[inside], cells[inside].astype(int).tolist(), strict=True):
                if (index, *cell) in members or len(members) < full:
                    members.setdefault((index, *cell), []).append(point)
        padded = np.zeros((len(members), PLACES, 4), np.float32)
        for row, points in zip(padded, members.values(), strict=True):
            row[: len(points)] = points[:PLACES]
        counts = [min(len(points), PLACES) for points in members.values()]
        return torch.from_numpy(padded), torch.tensor(counts), torch.tensor(list(members))

    def forward(self, points, counts, cells):
        """Class logits, box residuals and direction logits, each (batch, anchors, n)."""
        layer = self.vfe["pfn_layers"][0]
        points = points.to(layer["linear"].weight.dtype)
        xyz_m, batch = points[..., :3], int(cells[-1, 0]) + 1
        means_m = xyz_m.sum(dim=1) / counts[:, None]
        centres_m = (cells[:, 1:] + 0.5) * points.new_tensor(PILLAR_M) + torch.tensor(self.low_m)
        x = torch.cat([points, xyz_m - means_m[:, None], xyz_m - centres_m[:, None]], dim=2)
        x = layer["linear"](x * (torch.arange(PLACES) < counts[:, None])[..., None])
        features = layer["norm"](x.flatten(0, 1)).view_as(x).relu().max(dim=1).values

        x, scales = features.new_zeros(batch, 64, self.grid[1], self.grid[0]), []
        x[cells[:, 0], :, cells[:, 2], cells[:, 1]] = features
        for down, up in zip(*self.backbone_2d.values(), strict=True):
            scales.append(up(x := down(x)))
        x = torch.cat(scales, dim=1)
        return [
            conv(x).permute(0, 2, 3, 1).reshape(batch, -1, conv.out_channels // 6)
            for conv in self.dense_head.values()
        ]

    def boxes(self, residuals, direction_logits):
        """(anchors, 7) from one scan's outputs, as NumPy arrays."""
        x0, y0, _, x1, y1, _ = self.range_m
        a, r = np.array([
            [x, y, bottom + height / 2, length, width, height, turn]
            for y in np.linspace(y0, y1, self.grid[1] // 2)
            for x in np.linspace(x0, x1, self.grid[0] // 2)
            for length, width, height, bottom in ANCHORS for turn in (0, 1.57)
        ]), residuals  # fmt: skip
        scales_m = np.column_stack([np.hypot(a[:, 3], a[:, 4])] * 2 + [a[:, 5]])
        heading = (a[:, 6] + r[:, 6] - 0.78539) % np.pi + 0.78539
        heading += np.pi * direction_logits.argmax(axis=1)
        return np.column_stack(
            [a[:, :3] + r[:, :3] * scales_m, a[:, 3:6] * np.exp(r[:, 3:6]), heading]
        )
