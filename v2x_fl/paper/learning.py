"""Training for figures 2 and 4."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from v2x_fl.common.arrays import FloatArray
from v2x_fl.federated.executors import LocalExecutor
from v2x_fl.federated.interface import Aggregation, Aggregator, Round
from v2x_fl.federated.rounds import Federation
from v2x_fl.tasks.descent import DescentTask


def train_rounds(
    task: DescentTask, aggregator: Aggregator, rounds: int, seed: int
) -> Iterator[Federation]:
    """Train a task, and yield its federation before the first round and after each."""
    with LocalExecutor().pool(1) as parallel_map:
        yield (federation := Federation(task, aggregator, rounds, seed))
        for _ in range(rounds):
            federation.run_round(parallel_map)
            yield federation


@dataclass(frozen=True)
class NoisyMean:
    """The exact mean plus Gaussian noise, which is how the authors' public code models the link.

    Attributes:
        variance: from the models and the round, that of one parameter's noise, by vehicle.
    """

    variance: Callable[[FloatArray, Round], FloatArray | float]

    def __call__(self, models: FloatArray, context: Round) -> Aggregation:
        """The weighted mean for each vehicle, with its own independent noise."""
        deviation = np.sqrt(self.variance(models, context)).reshape(-1, 1)
        noise = deviation * context.rng("noise").standard_normal(models.shape)
        return Aggregation((context.weights @ models + noise).astype(np.float32))
