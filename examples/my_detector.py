"""A detector of your own: a small CNN on a bird's-eye occupancy grid, compared with SECOND.

Each cell of the grid says whether a car's centre lies in it, and gives that car's box.
This size learns nothing. Leave out "experiment=smoke" for a real AP.
"""

import numpy as np
from torch import nn
from torch.nn import functional

import v2x_fl
from v2x_fl.detector import Detections, Detector, DetectorConfig
from v2x_fl.geometry import suppress


class OccupancyConfig(DetectorConfig):
    """It inherits `classes`, and the bounds `x_m`, `y_m` and `z_m`."""

    name: str = "occupancy"
    cell_m: float = 0.4  # of the input; an output cell is twice as wide
    slices: int = 8  # in height
    channels: int = 32

    def build(self, shapes):
        return Occupancy(self, shapes)


class Occupancy(Detector):
    def __init__(self, config, shapes):
        super().__init__(config, shapes)
        width = config.channels
        self.network = nn.Sequential(
            *block(config.slices, width, stride=2),
            *block(width, width),
            *block(width, width, dilation=2),
            nn.Conv2d(width, 9, 1),  # a logit, and the 8 numbers of `encode`
        )
        nn.init.constant_(self.network[-1].bias[:1], -4)  # few cells hold a car
        self.low_m, self.high_m = config.bounds_m
        self.mean_size_m = np.array(self.shapes["Car"][:3])

    def forward(self, scans):
        """Scans, each (points, 4) → (scans, cells in x, cells in y, 9)."""
        cells = np.rint((self.high_m - self.low_m)[:2] / self.config.cell_m).astype(int)
        bins = (*cells, self.config.slices)
        bounds_m = self.config.bounds_m.T
        occupied = np.stack([np.histogramdd(s[:, :3], bins, bounds_m)[0] > 0 for s in scans])
        grid = self.network[0].weight.new_tensor(occupied)  # on the model's device
        return self.network(grid.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)

    def loss(self, scans, objects, options):
        output = self(scans)
        is_car, codes = np.zeros(output.shape[:3]), np.zeros((*output.shape[:3], 8))
        is_taught = np.ones(output.shape[:3])
        for frame, own in enumerate(objects):
            cars = own[(own.classes == 0) & self.config.holds(own.boxes)]
            x, y, codes_of_cars = self.encode(cars.boxes, output.shape[1:3])
            is_car[frame, x, y] = is_taught[frame, x, y] = ~cars.ignored
            codes[frame, x, y] = codes_of_cars
        is_car, is_taught, codes = map(output.new_tensor, (is_car, is_taught, codes))
        found = functional.binary_cross_entropy_with_logits(
            output[..., 0], is_car, is_taught, reduction="sum"
        )
        fitted = (is_car[..., None] * (output[..., 1:] - codes).abs()).sum()
        return (found + options.box_weight * fitted) / is_car.sum().clamp(min=1)

    def predict(self, points, dtype):
        output = self([points])[0].cpu()
        scores, best = output[..., 0].sigmoid().flatten().topk(100)
        x, y = np.unravel_index(best.numpy(), output.shape[:2])
        boxes = self.decode(x, y, output[x, y, 1:].numpy())
        kept = suppress(boxes, 0.01, 50)  # the surest of the boxes that overlap
        return Detections(boxes[kept], np.full(len(kept), "Car"), scores.numpy()[kept])

    def encode(self, boxes, cells):
        """Each box's cell, and its offset in that cell, z, log sizes, and twice its heading."""
        place = (boxes[:, :2] - self.low_m[:2]) / (2 * self.config.cell_m)
        cell = np.minimum(place.astype(int), np.subtract(cells, 1))
        sizes = np.log(boxes[:, 3:6] / self.mean_size_m)
        turn = 2 * boxes[:, 6]  # a box overlaps the same after half a turn
        return *cell.T, np.c_[place - cell - 0.5, boxes[:, 2], sizes, np.cos(turn), np.sin(turn)]

    def decode(self, x, y, codes):
        """The boxes (n, 7) that `encode` describes."""
        centres_m = self.low_m[:2] + (np.c_[x, y] + 0.5 + codes[:, :2]) * 2 * self.config.cell_m
        sizes_m = self.mean_size_m * np.exp(codes[:, 3:6].clip(-2, 2))
        return np.c_[centres_m, codes[:, 2], sizes_m, np.arctan2(codes[:, 7], codes[:, 6]) / 2]


def block(inputs, outputs, stride=1, dilation=1):
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return convolution, nn.BatchNorm2d(outputs), nn.ReLU()


if __name__ == "__main__":
    data = v2x_fl.collect("experiment=smoke", "scenario.vehicles=2", out="detector/data")
    second = v2x_fl.run("experiment=smoke", data=data, out="detector/second")
    mine = v2x_fl.run("experiment=smoke", data=data, model=OccupancyConfig(), out="detector/mine")
    print(mine.headline)
    report = v2x_fl.write_report(runs=[second, mine], out="detector/report")
    print(report.summary[["settings", "mean"]].to_string())
