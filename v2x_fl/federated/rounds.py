"""The loop: every vehicle trains, then the aggregator gives each a new model."""

import copy
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer

from v2x_fl.arrays import FloatArray
from v2x_fl.errors import UserError
from v2x_fl.federated.aggregators import Aggregator, Round
from v2x_fl.federated.executor import Map
from v2x_fl.federated.parameters import layout_of, load_vector, to_vector
from v2x_fl.seeding import generator
from v2x_fl.tasks.interface import Task


@dataclass(frozen=True)
class Vehicle:
    name: str
    number: int
    model: nn.Module
    optimiser: Optimizer


class Federation:
    """All the state of a run. Vehicles start from one model, then each keeps its own."""

    def __init__(
        self, task: Task, aggregator: Aggregator, rounds: int, seed: int, local_norm: bool = False
    ) -> None:
        self.task, self.aggregator, self.rounds, self.seed = task, aggregator, rounds, seed
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(int(generator(seed, "initial model").integers(2**63)))
            initial = task.make_model()
        self.layout = layout_of(initial, local_norm)
        self.vehicles = []
        for number, name in enumerate(task.samples):
            model = copy.deepcopy(initial)
            self.vehicles.append(Vehicle(name, number, model, task.make_optimiser(model)))
        self.rounds_done = 0
        self.aggregator_state: dict[str, FloatArray] = {}
        self.log: list[dict[str, Any]] = []  # the rows of rounds.csv

    def play_round(self, parallel_map: Map) -> None:
        index = self.rounds_done + 1
        rows = list(parallel_map(self._update, self.vehicles))
        models = np.stack([to_vector(vehicle.model, self.layout) for vehicle in self.vehicles])
        self._require_finite(models, "local training. Lower training.learning_rate")

        samples = np.array(list(self.task.samples.values()))
        names, weights = list(self.task.samples), samples / samples.sum()
        result = self.aggregator(
            models, Round(index, self.seed, names, weights, self.layout, self.aggregator_state)
        )
        if result.models.shape != models.shape:
            raise UserError(f"The aggregator must return a model for each vehicle: {models.shape}.")
        self._require_finite(result.models, "aggregation. Check the link and the solver")

        for vehicle, row in zip(self.vehicles, rows, strict=True):
            load_vector(vehicle.model, result.models[vehicle.number], self.layout)
            costs = {
                key: np.asarray(cost)[vehicle.number].item() for key, cost in result.costs.items()
            }
            self.log.append({"round": index, "vehicle": vehicle.name, **row, **costs})
        self.rounds_done = index

    def _update(self, vehicle: Vehicle) -> dict[str, Any]:
        start_s, done = time.perf_counter(), self.rounds_done
        rng = generator(self.seed, "local update", done + 1, vehicle.number)
        progress = (done / self.rounds, (done + 1) / self.rounds)
        update = self.task.train(vehicle.name, vehicle.model, vehicle.optimiser, progress, rng)
        train_s = round(time.perf_counter() - start_s, 4)
        return {"frames": update.frames, "loss": update.loss, "train_s": train_s}

    def _require_finite(self, models: FloatArray, stage_and_cure: str) -> None:
        for vehicle, model in zip(self.vehicles, models, strict=True):
            if not np.isfinite(model).all():
                raise UserError(
                    f"Round {self.rounds_done + 1}: {vehicle.name}'s model is not finite after "
                    f"{stage_and_cure}."
                )
