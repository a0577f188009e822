"""Plain gradient descent on samples held in memory, as in the paper's two small tasks."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from v2x_fl.common.tensors import write_tensors
from v2x_fl.tasks.interface import LocalUpdate
from v2x_fl.tasks.uncompiled import UncompiledSGD

Samples = tuple[Tensor, Tensor]  # inputs and targets
_CHUNK = 1000  # samples in memory at once


class DescentTask(ABC):
    """The base of a task that minimises a square loss by full-batch gradient descent.

    Each local step follows the mean gradient over all of a vehicle's samples, in float32.

    Args:
        shares: each vehicle's inputs and targets, with a row for each sample.
        steps: of each vehicle, in a round.
    """

    def __init__(self, shares: Sequence[Samples], steps: int, learning_rate: float) -> None:
        self._shares = named = {f"vehicle_{k}": share for k, share in enumerate(shares)}
        self.samples = {name: len(inputs) for name, (inputs, _) in named.items()}
        self.fingerprint = {name: _digest(share) for name, share in named.items()}
        self._pooled = torch.cat([x for x, _ in shares]), torch.cat([y for _, y in shares])
        self._steps, self._learning_rate = steps, learning_rate

    @abstractmethod
    def make_model(self) -> nn.Module:
        """An untrained network from a batch of inputs to their targets."""
        ...

    def make_optimiser(self, model: nn.Module) -> Optimizer:
        """Plain SGD, at a constant learning rate and without momentum."""
        return UncompiledSGD(model.parameters(), self._learning_rate)

    def train(
        self,
        vehicle: str,
        model: nn.Module,
        optimiser: Optimizer,
        progress: tuple[float, float],
        rng: np.random.Generator,
    ) -> LocalUpdate:
        """Take one round's steps on a vehicle's samples. It has no schedule, and draws nothing."""
        total = 0.0
        for _ in range(self._steps):
            for chunk in _chunks(self._shares[vehicle]):
                loss = _summed_loss(model, chunk) / self.samples[vehicle]
                loss.backward()
                total += loss.item()
            optimiser.step()
            optimiser.zero_grad()
        return LocalUpdate(self._steps * self.samples[vehicle], total / self._steps)

    @torch.no_grad()
    def score(self, model: nn.Module) -> dict[str, float]:
        """`fleet_loss`: Λ, the mean of ‖f(input) − target‖²/2 over every vehicle's samples."""
        total = sum(_summed_loss(model, chunk).item() for chunk in _chunks(self._pooled))
        return {"fleet_loss": total / sum(self.samples.values())}

    def save(self, model: nn.Module, path: Path) -> None:
        """Write the model's state dict as a safetensors file."""
        write_tensors(path, model.state_dict(), {})


def predict(model: nn.Module, inputs: Tensor) -> Tensor:
    """The model's outputs, computed on its own device."""
    return model(inputs.to(next(model.parameters()).device))


def _digest(samples: Samples) -> str:
    return hashlib.sha256(b"".join(part.numpy().tobytes() for part in samples)).hexdigest()[:16]


def _chunks(samples: Samples) -> list[Samples]:
    return list(zip(samples[0].split(_CHUNK), samples[1].split(_CHUNK), strict=True))


def _summed_loss(model: nn.Module, samples: Samples) -> Tensor:
    """Θ = ‖f(input) − target‖²/2"""
    outputs = predict(model, samples[0])
    return (outputs - samples[1].to(outputs.device)).square().sum() / 2
