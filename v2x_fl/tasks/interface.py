"""All that the rounds know of what is learned."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np

from v2x_fl.common.arrays import FloatArray

if TYPE_CHECKING:  # so that options are checked without waiting for torch
    from torch import nn
    from torch.optim import Optimizer

    from v2x_fl.common.compute import Compute


@dataclass(frozen=True)
class LocalUpdate:
    """What one round of local training did: the samples that it saw, and its steps' mean loss."""

    frames: int
    loss: float


@dataclass(frozen=True)
class Relabelled:
    """New labels that a task has made between two rounds.

    Attributes:
        state: all that its `under(state)` needs. Checkpoints keep it.
        costs: (vehicles,) columns to add to those of the next round.
        rows: of labels.csv.
    """

    state: Mapping[str, FloatArray]
    costs: Mapping[str, FloatArray]
    rows: Sequence[dict[str, Any]]


class Task(Protocol):
    """A learning problem, bound to each vehicle's data.

    Vehicles call `train` at the same time, from threads or other processes. From one round to the
    next, only the state dicts of the model and the optimiser are kept.

    A task that scores its models has one more method, `score(model)` or `score(model, vehicle)`.
    It returns numbers under names of its own choice, which become columns of rounds.csv. Reports
    compare runs by the first.

    One whose vehicles start from different models yields those from `own_models()`. One that labels
    its own data has `relabel(rounds_done, rounds, model_of, parallel_map)`, which is called before
    each round and gives `Relabelled` or None. Its `under(state)` is then the task from there on.

    Attributes:
        samples: each vehicle's number of training samples, by name. They weigh it in the mean.
        fingerprint: a digest of each vehicle's data. A run does not carry on if one has changed.
    """

    samples: dict[str, int]
    fingerprint: dict[str, str]

    def make_model(self) -> nn.Module:
        """Called with torch's generator seeded. Copies of it are moved to the device."""
        ...

    def make_optimiser(self, model: nn.Module) -> Optimizer:
        """A new optimiser. The vehicle's own state is then loaded into it."""
        ...

    def train(
        self,
        vehicle: str,
        model: nn.Module,
        optimiser: Optimizer,
        progress: tuple[float, float],
        rng: np.random.Generator,
    ) -> LocalUpdate:
        """Train for one round, drawing from `rng` alone.

        Args:
            progress: the share of the run that is done before and after this round, for a
                learning-rate schedule. It passes 1 when a finished run is carried on.
        """
        ...

    def save(self, model: nn.Module, path: Path) -> None:
        """Write a vehicle's final model to this file. It is tried once before training."""
        ...


@runtime_checkable
class TaskSettings(Protocol):
    """What `task=…` builds: a task's options, before any data is read."""

    def open(self, data: Path | None, compute: Compute) -> Task:
        """Load or make the vehicles' data. `data` is the option of that name."""
        ...


@dataclass(frozen=True)
class DataFacts:
    """What a task may add to the run's record, as its attribute `facts`.

    Attributes:
        scans: checksums of the train and the val scans, by split and then by vehicle.
        conventions: how each vehicle's files were read.
        decided: values that the data gave to options left as null, by dotted key.
        trained_scans: a digest of each scan that is trained on.
        without_val: the folders that have no val frames.
    """

    scans: dict[str, dict[str, int]] | None = None
    conventions: dict[str, dict[str, Any]] | None = None
    decided: dict[str, Any] = field(default_factory=dict)
    trained_scans: frozenset[int] = frozenset()
    without_val: tuple[Path, ...] = ()
