"""All that the rounds know of what is learned."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
from torch import nn
from torch.optim import Optimizer

from v2x_fl.compute import Compute


@dataclass(frozen=True)
class LocalUpdate:
    frames: int
    loss: float  # the mean over its steps


class Task(Protocol):
    """Bound to its data. Vehicles call `train` at the same time, from threads or other processes.

    From one round to the next, only the state dicts of the model and the optimiser are kept.
    """

    samples: dict[str, int]  # |D_k|, by vehicle
    fingerprint: dict[str, str]  # of each vehicle's data

    def make_model(self) -> nn.Module:
        """Called with torch's generator seeded. Copies of it are moved to the device."""
        ...

    def make_optimiser(self, model: nn.Module) -> Optimizer: ...

    def train(
        self,
        vehicle: str,
        model: nn.Module,
        optimiser: Optimizer,
        progress: tuple[float, float],
        rng: np.random.Generator,
    ) -> LocalUpdate:
        """One round, from one share of the whole run to the next. Draw from `rng` alone.

        The shares pass 1 when a finished run is carried on.
        """
        ...

    def save(self, model: nn.Module, path: Path) -> None: ...


@runtime_checkable
class Scored(Protocol):
    """A task that scores its own models. The last round's rows of rounds.csv get the figures."""

    def score(self, model: nn.Module) -> dict[str, float]: ...


@runtime_checkable
class TaskSettings(Protocol):
    def open(self, data: Path | None, compute: Compute) -> Task: ...
