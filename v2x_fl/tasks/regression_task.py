"""The model, samples and scores of `task=regression`."""

import numpy as np
import torch
from torch import nn

from v2x_fl.common.seeding import generator
from v2x_fl.tasks.descent import DescentTask
from v2x_fl.tasks.regression import Regression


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
        self._hessian, self._best = all_x.T @ all_x / len(all_x), np.linalg.lstsq(all_x, all_y)[0]
        self.convexity = float(np.linalg.eigvalsh(self._hessian)[0])  # μ
        residuals = all_x @ self._best - all_y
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
        # (w − w*)ᵀ H (w − w*) / 2. A difference of float32 losses would be rounding under 1e-7.
        off = next(model.parameters()).numpy(force=True).ravel() - self._best
        return super().score(model) | {"excess_loss": float(off @ self._hessian @ off / 2)}
