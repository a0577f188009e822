"""The UM-AirComp paper's linear regression, on which its loss bound is exact."""

from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import nn

from v2x_fl.common.compute import Compute
from v2x_fl.common.seeding import generator
from v2x_fl.common.settings import Count, Positive, PositiveCount, Settings, Steps
from v2x_fl.errors import UserError
from v2x_fl.tasks.descent import DescentTask

_MOST_VALUES = 100_000_000


class Regression(Settings):
    """The options of `task=regression`: least squares on synthetic samples.

    Inputs d are N(0, 0.1 I), and outputs 1ᵀd plus N(0, 1).

    Attributes:
        vehicles: K, the size of the fleet, up to 1,024.
        samples: of each vehicle. Vehicles × samples × dimensions may reach 100 million.
        dimensions: of an input, and so of the model, up to 1,024.
        steps: of full-batch gradient descent, in each round.
        learning_rate: None is the loss bound's D/(K L), for D samples in all.
        seed: of the samples.
    """

    vehicles: Annotated[PositiveCount, Field(le=1024)] = 10
    samples: Annotated[PositiveCount, Field(le=_MOST_VALUES)] = 100
    dimensions: Annotated[PositiveCount, Field(le=1024)] = 10
    steps: Steps = 1
    learning_rate: Positive | None = None
    seed: Count = 0

    def open(self, data: Path | None, compute: Compute) -> "RegressionTask":
        """Draw the samples. `data` must be None."""
        if data is not None:
            raise UserError("task=regression draws its own samples. Leave out data=DIR.")
        if self.vehicles * self.samples * self.dimensions > _MOST_VALUES:
            raise UserError(f"Vehicles × samples × dimensions must not exceed {_MOST_VALUES:,}.")
        return RegressionTask(self)


class RegressionTask(DescentTask):
    """Linear regression, with the constants of the loss bound computed from its samples.

    Attributes:
        smoothness: L, the largest eigenvalue of any vehicle's Hessian, summed over its samples.
        convexity: μ, the least eigenvalue of the mean loss's Hessian.
        least_loss: Λ*, that of the least-squares solution.
    """

    def __init__(self, settings: Regression) -> None:
        rng = generator(settings.seed, "regression samples")
        x = rng.normal(0, 0.1**0.5, (settings.vehicles, settings.samples, settings.dimensions))
        y = x.sum(axis=2, keepdims=True) + rng.normal(size=(*x.shape[:2], 1))
        all_x, all_y = x.reshape(-1, settings.dimensions), y.ravel()
        self.smoothness = max(float(np.linalg.norm(own, 2)) ** 2 for own in x)  # L
        self.convexity = float(np.linalg.eigvalsh(all_x.T @ all_x / len(all_x))[0])  # μ
        residuals = all_x @ np.linalg.lstsq(all_x, all_y)[0] - all_y
        self.least_loss = float(np.mean(residuals**2) / 2)  # Λ*
        self._dimensions = settings.dimensions
        shares = list(zip(torch.tensor(x).float(), torch.tensor(y).float(), strict=True))
        learning_rate = settings.learning_rate or settings.samples / self.smoothness
        super().__init__(shares, settings.steps, learning_rate)

    def make_model(self) -> nn.Module:
        """A linear map to one output, without bias."""
        return nn.Linear(self._dimensions, 1, bias=False)

    def score(self, model: nn.Module) -> dict[str, float]:
        """`fleet_loss`, and `excess_loss`, which is how far that lies above the least."""
        scores = super().score(model)
        return scores | {"excess_loss": scores["fleet_loss"] - self.least_loss}
