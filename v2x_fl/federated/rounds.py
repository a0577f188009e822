"""The loop: the vehicles train, then the aggregator gives each a new model."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.compute import CPU, Compute
from v2x_fl.common.jobs import Map
from v2x_fl.common.memory import return_freed_memory
from v2x_fl.common.seeding import generator
from v2x_fl.errors import UserError
from v2x_fl.federated.aggregators import Alone
from v2x_fl.federated.algorithms import Algorithm, FedAvg
from v2x_fl.federated.client import LocalTrainer, Vehicle
from v2x_fl.federated.client_states import ClientStateStore
from v2x_fl.federated.executors.interface import in_turn
from v2x_fl.federated.interface import Aggregator
from v2x_fl.federated.parameters import layout_of, to_vector
from v2x_fl.federated.private_state import pack
from v2x_fl.federated.server import Server
from v2x_fl.federated.variances import Variances
from v2x_fl.tasks.interface import Task
from v2x_fl.wireless.channels import Trajectory, no_trajectory
from v2x_fl.wireless.ledger import Costs

_LARGE_FLEET_BYTES = 256 << 20
_IDLE = {"frames": 0, "loss": None, "train_s": 0.0}


class Federation:
    """All the state of a run. Vehicles start from one model, then each keeps its own.

    `rounds` is the length of the learning-rate schedule. More may be played. Its last
    `local_rounds` are not aggregated. A large fleet's optimisers wait in `folder`.
    """

    def __init__(
        self,
        task: Task,
        aggregator: Aggregator,
        rounds: int,
        seed: int,
        *,
        algorithm: Algorithm | None = None,
        local_norm: bool = False,
        local_rounds: int = 0,
        vehicles_per_round: int | None = None,
        drive: Trajectory = no_trajectory,
        compute: Compute = CPU,
        folder: Path | None = None,
    ) -> None:
        if local_rounds >= rounds:
            raise UserError(
                f"local_rounds={local_rounds} leaves none of the {rounds} rounds to aggregate. "
                "Lower it, or use aggregator=none."
            )
        self._local = range(rounds - local_rounds + 1, rounds + 1)
        self.task, self.rounds, self.seed, self.names = task, rounds, seed, list(task.samples)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(int(generator(seed, "initial model").integers(2**63)))
            initial = task.make_model()
        self.layout = layout_of(initial, local_norm)
        self._trainer = LocalTrainer(
            task, algorithm or FedAvg(), initial, self.layout, compute, seed, rounds
        )
        self.server = Server(
            aggregator,
            to_vector(initial, self.layout),
            self.layout,
            self.names,
            list(task.samples.values()),
            seed=seed,
            algorithm=algorithm,
            drive=drive,
            vehicles_per_round=vehicles_per_round,
            rounds=rounds,
        )
        self.client_states = ClientStateStore(folder)
        for number, model in enumerate(getattr(task, "own_models", tuple)()):
            self.server.start_from(number, to_vector(model, self.layout))
            self.client_states[number] = pack(model.state_dict(), {}, self.layout)
        self.labels: Mapping[str, FloatArray] = {}  # the task's own, if it makes any
        self.label_log: list[dict[str, Any]] = []  # the rows of labels.csv
        self.variances = Variances(self.layout, self.names)
        self.log: list[dict[str, Any]] = []  # the rows of rounds.csv
        self._own_columns = {"round", "vehicle", *_IDLE, *Costs.__annotations__}
        self._scored = -1, list[str]()  # the last round that was, and the metrics

    @property
    def rounds_done(self) -> int:
        return self.server.rounds_done

    def models(self) -> Iterator[nn.Module]:
        """A copy of each vehicle's, on the CPU."""
        return (self._trainer.model(self._vehicle(k), CPU) for k in range(len(self.names)))

    def run_round(self, parallel_map: Map = in_turn) -> None:
        """The sampled vehicles train, and the server aggregates. Adds a row for each to `log`."""
        index, labelling_costs = self.rounds_done + 1, self._relabel(parallel_map)
        sampled = np.flatnonzero(self.server.round(index).weights).tolist()
        sample = self.variances.sample(generator(self.seed, "variances", index))
        places, changes = np.concatenate(sample), []
        rows = [{"round": index, "vehicle": name} | _IDLE for name in self.names]
        jobs = ((self._vehicle(number), index, index in self._local) for number in sampled)
        for (_, number, vector, private, own), row in parallel_map(
            LocalTrainer.update, self._trainer, jobs
        ):
            changes.append(vector[places] - self.server.models[number, places])
            self.server.models[number], self.client_states[number] = vector, private
            self.server.vehicle_states[number] = dict(own)
            rows[number] |= row
        self._make_room()
        costs = self.server.aggregate(Alone() if index in self._local else None)
        self._make_room()
        for key, column in labelling_costs.items():
            for cost, spent in zip(costs, column.tolist(), strict=True):
                cost[key] = (cost.get(key) or 0) + spent
        self.variances.add(index, sample, sampled, np.stack(changes))
        self._own_columns |= {*rows[0], *costs[0]}
        self.log += [row | cost for row, cost in zip(rows, costs, strict=True)]

    def use_labels(self, labels: Mapping[str, FloatArray]) -> None:
        """From now on, train on these labels that the task has made."""
        self.labels, self.task = labels, cast(Any, self.task).under(labels)
        self._trainer = replace(self._trainer, task=self.task)

    def _relabel(self, parallel_map: Map) -> Mapping[str, FloatArray]:
        """If the task does so before this round. Returns what that cost."""

        def model_of(name: str) -> nn.Module:
            return self._trainer.model(self._vehicle(self.names.index(name)), CPU)

        relabel = getattr(self.task, "relabel", None)
        made = relabel and relabel(self.rounds_done, self.rounds, model_of, parallel_map)
        if not made:
            return {}
        self.use_labels(made.state)
        self.label_log += made.rows
        return made.costs

    def score(self, parallel_map: Map = in_turn) -> list[str]:
        """Add the task's scores to each vehicle's row of the last round. Returns their names.

        Before the first round, they go into rows of round 0.
        """
        self.log = self.log or [{"round": 0, "vehicle": name} | _IDLE for name in self.names]
        if self._scored[0] != self.rounds_done:
            jobs = ((self._vehicle(number),) for number in range(len(self.names)))
            scores = list(parallel_map(LocalTrainer.score, self._trainer, jobs))
            self._scored = self.rounds_done, list({name: None for own in scores for name in own})
            self._require_free(self._scored[1])
            for row, own in zip(self.log[-len(self.names) :], scores, strict=True):
                row |= dict.fromkeys(self._scored[1]) | own
        return self._scored[1]

    def try_scoring(self, parallel_map: Map = in_turn) -> None:
        """Score one model and keep nothing, so that a fault shows before any training."""
        (scores,) = parallel_map(LocalTrainer.score, self._trainer, [(self._vehicle(0),)])
        self._require_free(scores)

    def _require_free(self, metrics: Iterable[str]) -> None:
        if taken := self._own_columns.intersection(metrics):
            raise UserError(
                f"The task's score {min(taken)} is a column of rounds.csv already. Rename it."
            )

    def _vehicle(self, number: int) -> Vehicle:
        parts = self.server.models[number], self.client_states[number]
        return Vehicle(self.names[number], number, *parts, self.server.vehicle_states[number])

    def _make_room(self) -> None:
        """So that the peaks of training and of aggregating do not add up."""
        if self.server.models.nbytes > _LARGE_FLEET_BYTES:
            return_freed_memory()
