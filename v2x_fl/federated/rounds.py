"""The loop: the vehicles train, then the aggregator gives each a new model."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from v2x_fl.compute import CPU, Compute, return_freed_memory
from v2x_fl.federated.executor import Map, in_turn
from v2x_fl.federated.garage import Garage
from v2x_fl.federated.interface import Aggregator
from v2x_fl.federated.parameters import layout_of, to_vector
from v2x_fl.federated.server import Server
from v2x_fl.federated.variances import Variances
from v2x_fl.federated.vehicles import Columns, Scorer, Vehicle, Workshop
from v2x_fl.seeding import generator
from v2x_fl.tasks.interface import Task
from v2x_fl.wireless.channels import Drive, no_drive

_LARGE_FLEET_BYTES = 256 << 20
_IDLE = {"frames": 0, "loss": None, "train_s": 0.0}


class Federation:
    """All the state of a run. Vehicles start from one model, then each keeps its own.

    `rounds` is the length of the learning-rate schedule. More may be played. A large fleet's
    optimisers wait in `folder`.
    """

    def __init__(
        self,
        task: Task,
        aggregator: Aggregator,
        rounds: int,
        seed: int,
        *,
        local_norm: bool = False,
        vehicles_per_round: int | None = None,
        drive: Drive = no_drive,
        compute: Compute = CPU,
        folder: Path | None = None,
    ) -> None:
        self.task, self.rounds, self.seed, self.names = task, rounds, seed, list(task.samples)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(int(generator(seed, "initial model").integers(2**63)))
            initial = task.make_model()
        self.layout = layout_of(initial, local_norm)
        self._workshop = Workshop(task, initial, self.layout, compute, seed, rounds)
        self.server = Server(
            aggregator,
            to_vector(initial, self.layout),
            self.layout,
            self.names,
            list(task.samples.values()),
            seed=seed,
            drive=drive,
            vehicles_per_round=vehicles_per_round,
        )
        self.garage = Garage(folder)
        self.variances = Variances(self.layout, self.names)
        self.log: list[dict[str, Any]] = []  # the rows of rounds.csv

    @property
    def rounds_done(self) -> int:
        return self.server.rounds_done

    def models(self) -> Iterator[nn.Module]:
        """A copy of each vehicle's, on the CPU."""
        return (self._workshop.model(self._vehicle(k), CPU) for k in range(len(self.names)))

    def play_round(self, parallel_map: Map = in_turn) -> None:
        index = self.rounds_done + 1
        sampled = np.flatnonzero(self.server.round(index).weights).tolist()
        sample = self.variances.sample(generator(self.seed, "variances", index))
        places, changes = np.concatenate(sample), []
        rows = [{"round": index, "vehicle": name} | _IDLE for name in self.names]
        jobs = ((self._vehicle(number), index) for number in sampled)
        for (_, number, vector, private), row in parallel_map(
            Workshop.update, self._workshop, jobs
        ):
            changes.append(vector[places] - self.server.models[number, places])
            self.server.models[number], self.garage[number] = vector, private
            rows[number] |= row
        self._make_room()
        costs = self.server.aggregate()
        self._make_room()
        self.variances.add(index, sample, sampled, np.stack(changes))
        self.log += [row | cost for row, cost in zip(rows, costs, strict=True)]

    def score(self, scorer: Scorer, parallel_map: Map = in_turn) -> dict[str, Columns]:
        """Each vehicle's scores, which also join its row of the last round."""
        jobs = ((self._vehicle(number), scorer) for number in range(len(self.names)))
        scores = dict(
            zip(self.names, parallel_map(Workshop.score, self._workshop, jobs), strict=True)
        )
        for row in self.log[-len(self.names) :]:
            row |= scores[row["vehicle"]]
        return scores

    def _vehicle(self, number: int) -> Vehicle:
        return Vehicle(self.names[number], number, self.server.models[number], self.garage[number])

    def _make_room(self) -> None:
        """So that the peaks of training and of aggregating do not add up."""
        if self.server.models.nbytes > _LARGE_FLEET_BYTES:
            return_freed_memory()
