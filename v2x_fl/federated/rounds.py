"""The loop: every vehicle trains, then the aggregator gives each a new model."""

import copy
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer

from v2x_fl.arrays import FloatArray, IntArray
from v2x_fl.federated.exchange import Exchange
from v2x_fl.federated.executor import Map
from v2x_fl.federated.interface import Aggregator
from v2x_fl.federated.parameters import to_vector
from v2x_fl.federated.variances import Variances
from v2x_fl.seeding import generator
from v2x_fl.tasks.interface import Task
from v2x_fl.wireless.channels import Drive, no_drive


@dataclass(frozen=True)
class Vehicle:
    name: str
    number: int
    model: nn.Module
    optimiser: Optimizer


class Federation:
    """All the state of a run. Vehicles start from one model, then each keeps its own.

    `rounds` is the length of the learning-rate schedule. More may be played.
    """

    def __init__(
        self,
        task: Task,
        aggregator: Aggregator,
        rounds: int,
        seed: int,
        local_norm: bool = False,
        drive: Drive = no_drive,
    ) -> None:
        self.task, self.rounds, self.seed = task, rounds, seed
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(int(generator(seed, "initial model").integers(2**63)))
            initial = task.make_model()
        names, models = list(task.samples), [copy.deepcopy(initial) for _ in task.samples]
        self.vehicles = [
            Vehicle(names[number], number, model, task.make_optimiser(model))
            for number, model in enumerate(models)
        ]
        self.exchange = Exchange(
            models,
            aggregator,
            list(task.samples.values()),
            seed=seed,
            names=names,
            local_norm=local_norm,
            drive=drive,
        )
        self.layout = self.exchange.layout
        self.variances = Variances(self.layout, names)
        self.log: list[dict[str, Any]] = []  # the rows of rounds.csv

    @property
    def rounds_done(self) -> int:
        return self.exchange.rounds_done

    def play_round(self, parallel_map: Map) -> None:
        index = self.rounds_done + 1
        sample = self.variances.sample(generator(self.seed, "variances", index))
        update = partial(self._update, places=np.concatenate(sample))
        rows, changes = zip(*parallel_map(update, self.vehicles), strict=True)
        costs = self.exchange()
        self.variances.add(index, sample, np.stack(changes))
        for vehicle, row, cost in zip(self.vehicles, rows, costs, strict=True):
            self.log.append({"round": index, "vehicle": vehicle.name, **row, **cost})

    def score(self, scorer: Callable[[Vehicle], Mapping[str, Any]], parallel_map: Map) -> None:
        """Add columns to the rows of the last round."""
        rows = self.log[-len(self.vehicles) :]
        for row, scores in zip(rows, parallel_map(scorer, self.vehicles), strict=True):
            row |= scores

    def _update(self, vehicle: Vehicle, places: IntArray) -> tuple[dict[str, Any], FloatArray]:
        """Its columns of rounds.csv, and how its model changed at some places."""
        before = to_vector(vehicle.model, self.layout)[places]
        start_s, done = time.perf_counter(), self.rounds_done
        rng = generator(self.seed, "local update", done + 1, vehicle.number)
        progress = (done / self.rounds, (done + 1) / self.rounds)
        update = self.task.train(vehicle.name, vehicle.model, vehicle.optimiser, progress, rng)
        train_s = round(time.perf_counter() - start_s, 4)
        row = {"frames": update.frames, "loss": update.loss, "train_s": train_s}
        return row, to_vector(vehicle.model, self.layout)[places] - before
