"""A vehicle's local update, as a function of its state, the round and the seed alone."""

import inspect
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.compute import Compute
from v2x_fl.common.seeding import generator
from v2x_fl.errors import UserError
from v2x_fl.federated.algorithms import Algorithm
from v2x_fl.federated.layout import Segment
from v2x_fl.federated.parameters import load_vector, vector_of
from v2x_fl.federated.private_state import Private, StateDict, pack, unpack
from v2x_fl.tasks.interface import Task

Columns = Mapping[str, Any]  # of rounds.csv


class Vehicle(NamedTuple):
    """A vehicle's state between rounds."""

    name: str
    number: int
    vector: FloatArray  # what travels
    private: Private  # the rest of its model, and its optimiser
    algorithm_state: Mapping[str, FloatArray] = {}


@dataclass(frozen=True, eq=False)
class LocalTrainer:
    """Trains and scores any vehicle of a run, from its state. A remote worker is sent it once."""

    task: Task
    algorithm: Algorithm
    initial: nn.Module
    layout: Sequence[Segment]
    compute: Compute
    seed: int
    rounds: int  # of the learning-rate schedule

    def update(self, vehicle: Vehicle, round_index: int, is_local: bool) -> tuple[Vehicle, Columns]:
        """One round of local training: the vehicle's new state, and its columns of rounds.csv."""
        kept, optimiser_state = unpack(vehicle.private, torch.device(self.compute.device))
        model = self._assemble(vehicle.vector, kept, self.compute)
        optimiser = self.task.make_optimiser(model)
        if optimiser_state:
            _restore(optimiser, optimiser_state)
        self.algorithm.begin_local_update(model, optimiser)
        start_s = time.perf_counter()
        rng = generator(self.seed, "local update", round_index, vehicle.number)
        progress = ((round_index - 1) / self.rounds, round_index / self.rounds)
        tensors, own = model.state_dict(keep_vars=True), dict(vehicle.algorithm_state)
        shared = [tensors[name] for name, kind, _ in self.layout if kind == "parameter"]
        # What it remembers of the fleet, as SCAFFOLD's correction, would undo the fine-tuning.
        with nullcontext() if is_local else self.algorithm.local_update(shared, optimiser, own):
            update = self.task.train(vehicle.name, model, optimiser, progress, rng)
        train_s = round(time.perf_counter() - start_s, 4)
        row = {"frames": update.frames, "loss": update.loss, "train_s": train_s}
        state = model.state_dict()
        packed = pack(state, optimiser.state_dict(), self.layout)
        vector = vector_of(state, self.layout)  # waits, so another stream may read `packed` next
        return vehicle._replace(vector=vector, private=packed, algorithm_state=own), row

    def score(self, vehicle: Vehicle) -> Columns:
        """The task's scores of the vehicle's model, in evaluation mode."""
        score, model = cast(Any, self.task).score, self.model(vehicle, self.compute).eval()
        asks_who = "vehicle" in inspect.signature(score).parameters
        scores = score(model, vehicle=vehicle.name) if asks_who else score(model)
        try:
            return {str(k): None if v is None else float(v) for k, v in scores.items()}
        except (AttributeError, TypeError, ValueError):
            raise UserError(
                f"A task's score must return numbers by name, such as {{'accuracy': 0.9}}, "
                f"not {scores!r}."
            ) from None

    def model(self, vehicle: Vehicle, compute: Compute) -> nn.Module:
        """A copy of the vehicle's model, on that device."""
        kept, _ = unpack(vehicle.private, torch.device(compute.device))
        return self._assemble(vehicle.vector, kept, compute)

    def _assemble(self, vector: FloatArray, kept: StateDict, compute: Compute) -> nn.Module:
        model = compute.copy_of(self.initial)
        if kept:
            model.load_state_dict(kept, strict=False)
        load_vector(model, vector, self.layout)
        return model


def _restore(optimiser: Optimizer, stored: StateDict) -> None:
    state = {int(number): own for number, own in stored["state"].items()}
    optimiser.load_state_dict(optimiser.state_dict() | dict(stored) | {"state": state})
    # Fused optimisers need each moment laid out in memory as its parameter is.
    for parameter, own in optimiser.state.items():
        if parameter.is_contiguous():
            continue
        for key, value in own.items():
            if isinstance(value, Tensor) and value.shape == parameter.shape:
                own[key] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)
