"""Ways to turn the vehicles' models into one model for each vehicle."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from v2x_fl.arrays import FloatArray
from v2x_fl.federated.parameters import Segment
from v2x_fl.seeding import generator
from v2x_fl.settings import Settings
from v2x_fl.wireless.channels import Channel
from v2x_fl.wireless.link import Link, Solver, check_design, predicted_mse
from v2x_fl.wireless.transmission import transmit


@dataclass(frozen=True)
class Round:
    index: int  # from 1
    seed: int
    vehicles: Sequence[str]  # who takes part, in the order of the rows
    weights: FloatArray  # α_k = |D_k| / Σ|D_j|
    layout: Sequence[Segment]
    state: dict[str, FloatArray]  # the aggregator's own: kept between rounds, and checkpointed

    def rng(self, purpose: str) -> np.random.Generator:
        return generator(self.seed, purpose, self.index)


@dataclass(frozen=True)
class Aggregation:
    models: FloatArray  # (vehicles, parameters)
    costs: Mapping[str, FloatArray] = field(default_factory=dict)  # columns of rounds.csv


# Takes (vehicles, parameters) float32.
Aggregator = Callable[[FloatArray, Round], Aggregation]


class AirComp(Settings):
    """UM-AirComp: new channels, a new design, and the parameters sent through both."""

    link: Link
    channel: Channel
    solver: Solver
    payload: Literal["model"]

    def __call__(self, models: FloatArray, this: Round) -> Aggregation:
        h, g = self.channel(this.index, len(models), self.link.antennas, this.rng("channel"))
        problem = self.link.problem(h, g, this.weights)
        design = self.solver(problem, this.rng("solver"))
        check_design(problem, design)
        reception = transmit(problem, design, models, this.rng("noise"))
        costs = {
            "mse_predicted": predicted_mse(problem, design),
            "mse_realised": reception.mse,
            "power_w": reception.power_w,
            "unconstrained": np.full(len(models), int(design.unconstrained)),
        }
        return Aggregation(reception.parameters, costs)


class Ideal(Settings):
    """Every vehicle gets exactly θ = Σ α_k x_k."""

    def __call__(self, models: FloatArray, this: Round) -> Aggregation:
        mean = this.weights.astype(np.float32) @ models
        exact = np.zeros(len(models))
        costs = {"mse_predicted": exact, "mse_realised": exact}
        return Aggregation(np.tile(mean, (len(models), 1)), costs)


class Alone(Settings):
    """Every vehicle keeps its own model."""

    def __call__(self, models: FloatArray, this: Round) -> Aggregation:
        return Aggregation(models)
