"""A vehicle's local update, as a function of its state, the round and the seed alone."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from safetensors.torch import load, save
from torch import Tensor, nn
from torch.optim import Optimizer

from v2x_fl.arrays import FloatArray
from v2x_fl.compute import Compute
from v2x_fl.federated.parameters import Segment, load_vector, to_vector
from v2x_fl.seeding import generator
from v2x_fl.tasks.interface import Task

Columns = Mapping[str, Any]  # of rounds.csv
Scorer = Callable[[Any, str, nn.Module], Columns]  # of the task, the vehicle's name and its model


class Vehicle(NamedTuple):
    """Between rounds."""

    name: str
    number: int
    vector: FloatArray  # what travels
    private: bytes  # the rest of its model and its optimiser, as safetensors; empty at the start


@dataclass(frozen=True, eq=False)
class Workshop:
    """What all the vehicles' work has in common. A remote worker is sent it once."""

    task: Task
    initial: nn.Module
    layout: Sequence[Segment]
    compute: Compute
    seed: int
    rounds: int  # of the learning-rate schedule

    def update(self, vehicle: Vehicle, round_index: int) -> tuple[Vehicle, Columns]:
        private = _unpacked(vehicle.private)
        model = self._assemble(vehicle.vector, private, self.compute)
        optimiser = self.task.make_optimiser(model)
        if private:
            _restore(optimiser, private)
        start_s = time.perf_counter()
        rng = generator(self.seed, "local update", round_index, vehicle.number)
        progress = ((round_index - 1) / self.rounds, round_index / self.rounds)
        update = self.task.train(vehicle.name, model, optimiser, progress, rng)
        train_s = round(time.perf_counter() - start_s, 4)
        row = {"frames": update.frames, "loss": update.loss, "train_s": train_s}
        packed = pack(model.state_dict(), optimiser.state_dict(), self.layout)
        return vehicle._replace(vector=to_vector(model, self.layout), private=packed), row

    def score(self, vehicle: Vehicle, scorer: Scorer) -> Columns:
        return scorer(self.task, vehicle.name, self.model(vehicle, self.compute))

    def model(self, vehicle: Vehicle, compute: Compute) -> nn.Module:
        return self._assemble(vehicle.vector, _unpacked(vehicle.private), compute)

    def _assemble(
        self, vector: FloatArray, private: dict[str, dict[str, Tensor]], compute: Compute
    ) -> nn.Module:
        model = compute.copy_of(self.initial)
        if "model" in private:
            model.load_state_dict(private["model"], strict=False)
        load_vector(model, vector, self.layout)
        return model


def pack(
    model: Mapping[str, Tensor], optimiser: Mapping[str, Any], layout: Sequence[Segment]
) -> bytes:
    """A vehicle's private part, from the two state dicts."""
    travelling = {segment.name for segment in layout}
    tensors = {f"model/{key}": t.clone() for key, t in model.items() if key not in travelling}
    for parameter, state in optimiser["state"].items():
        tensors |= {f"{parameter}/{key}": tensor for key, tensor in state.items()}
    groups = [
        {key: value for key, value in group.items() if not isinstance(value, Tensor)}
        for group in optimiser["param_groups"]
    ]
    tensors["groups/json"] = torch.frombuffer(
        bytearray(json.dumps(groups), "ascii"), dtype=torch.uint8
    )
    return save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})


def by_owner(tensors: Mapping[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    """Names are OWNER/KEY."""
    owners: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        owner, _, key = name.partition("/")
        owners[owner][key] = tensor
    return owners


def _unpacked(private: bytes) -> dict[str, dict[str, Tensor]]:
    return by_owner(load(private) if private else {})


def _restore(optimiser: Optimizer, private: dict[str, dict[str, Tensor]]) -> None:
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    for group, stored in zip(
        optimiser.param_groups,
        json.loads(private["groups"]["json"].numpy().tobytes()),
        strict=False,
    ):
        group |= {key: value for key, value in stored.items() if key != "params"}
    # Fused optimisers need each moment laid out in memory as its parameter is.
    state = {
        number: {
            key: t if p.is_contiguous() or t.shape != p.shape else torch.empty_like(p).copy_(t)
            for key, t in private[str(number)].items()
        }
        for number, p in enumerate(parameters)
        if str(number) in private
    }
    if state:
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
