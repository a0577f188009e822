"""What an aggregator is given, and what it returns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from v2x_fl.arrays import FloatArray
from v2x_fl.federated.parameters import Segment
from v2x_fl.seeding import generator
from v2x_fl.wireless.channels import Drive, no_drive

Rows = Iterable[FloatArray]  # models, which need not be copied into one array


@dataclass(frozen=True)
class Round:
    index: int  # from 1
    seed: int
    vehicles: Sequence[str]  # in the order of the rows
    weights: FloatArray  # α_k = |D_k| / Σ|D_j| over the sampled vehicles, and 0 for the others
    layout: Sequence[Segment]
    state: dict[str, FloatArray]  # the aggregator's own: kept between rounds, and checkpointed
    initial: FloatArray  # the model that every vehicle began the run with
    drive: Drive = no_drive

    def rng(self, purpose: str, vehicle: int = 0) -> np.random.Generator:
        return generator(self.seed, purpose, self.index, vehicle)


@dataclass(frozen=True)
class Aggregation:
    models: FloatArray  # (vehicles, parameters)
    costs: Mapping[str, FloatArray] = field(default_factory=dict)  # columns of rounds.csv


# Takes (vehicles, parameters) float32. A vehicle that was not sampled has not trained.
Aggregator = Callable[[FloatArray, Round], Aggregation]
