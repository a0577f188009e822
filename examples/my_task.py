"""A task of your own, with its own metric: tell which quadrant a point lies in.

Each vehicle has points of only two quadrants, so it needs the others to learn all four.
"""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import v2x_fl
from v2x_fl.common import generator, write_tensors
from v2x_fl.tasks import LocalUpdate


class Quadrants(v2x_fl.Settings):
    """The task's options."""

    samples: int = 100  # of each vehicle
    learning_rate: float = 0.5

    def open(self, data, compute):
        return QuadrantsTask(self, compute.device)


class QuadrantsTask:
    """The task, bound to each vehicle's data."""

    def __init__(self, settings, device):
        def draw(count, quadrants, purpose):
            rng = generator(0, purpose)
            labels = rng.choice(quadrants, count)
            angles_rad = (labels + rng.random(count)) * np.pi / 2
            points = np.c_[np.cos(angles_rad), np.sin(angles_rad)].astype(np.float32)
            return torch.tensor(points, device=device), torch.tensor(labels, device=device)

        self.settings, self.test = settings, draw(1000, [0, 1, 2, 3], "test")
        self.data = {
            f"vehicle_{k}": draw(settings.samples, [k, (k + 1) % 4], f"train {k}") for k in range(4)
        }
        self.samples = dict.fromkeys(self.data, settings.samples)
        self.fingerprint = dict.fromkeys(self.data, "drawn")  # for files, give a digest of each

    def make_model(self):
        return nn.Linear(2, 4)

    def make_optimiser(self, model):
        return torch.optim.SGD(model.parameters(), self.settings.learning_rate)

    def train(self, vehicle, model, optimiser, progress, rng):
        points, labels = self.data[vehicle]
        losses = []
        for batch in np.array_split(rng.permutation(len(points)), 4):
            optimiser.zero_grad()
            loss = functional.cross_entropy(model(points[batch]), labels[batch])
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        return LocalUpdate(frames=len(points), loss=float(np.mean(losses)))

    def score(self, model):
        points, labels = self.test
        return {"accuracy": (model(points).argmax(dim=1) == labels).float().mean().item()}

    def save(self, model, path):
        write_tensors(path, model.state_dict(), {"task": "quadrants"})


if __name__ == "__main__":
    runs = [
        v2x_fl.train(task=Quadrants(), aggregator=name, rounds=20, eval_every=5, out=f"task/{name}")
        for name in ("none", "aircomp")
    ]
    print(runs[1].scores)
    report = v2x_fl.write_report(runs=runs, out="task/report")
    print(report.summary[["settings", "mean"]].to_string())
