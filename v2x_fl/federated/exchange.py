"""Aggregate torch models, whatever trains them."""

from collections.abc import Sequence

import numpy as np
from torch import nn

from v2x_fl.arrays import FloatArray
from v2x_fl.errors import UserError
from v2x_fl.federated.interface import Aggregator, Round
from v2x_fl.federated.parameters import layout_of, load_vector, to_vector
from v2x_fl.wireless.channels import Drive, no_drive

_LARGEST = 1e15  # past this, sums of squares overflow in float32
Costs = dict[str, float | None]


class Exchange:
    """Make one while the models are still equal, and call it after each round of training."""

    def __init__(
        self,
        models: Sequence[nn.Module],
        aggregator: Aggregator,
        samples: Sequence[float] | None = None,
        *,
        seed: int = 0,
        names: Sequence[str] | None = None,
        local_norm: bool = False,
        drive: Drive = no_drive,
    ) -> None:
        """`samples` is each vehicle's amount of data, which weighs it in the mean."""
        self.models, self.aggregator, self._seed, self._drive = models, aggregator, seed, drive
        self.names = names or [f"model {number}" for number in range(len(models))]
        amounts = np.ones(len(models)) if samples is None else np.array(samples, float)
        if amounts.shape != (len(models),) or not (
            len(models) and 0 < amounts.min() <= amounts.max() < np.inf
        ):
            raise UserError("Give one model or more, and a number of samples above 0 for each.")
        self._weights, self.layout = amounts / amounts.sum(), layout_of(models[0], local_norm)
        self._initial = to_vector(models[0], self.layout)
        if len(set(map(id, models))) < len(models) or not all(
            layout_of(model, local_norm) == self.layout
            and np.array_equal(to_vector(model, self.layout), self._initial, equal_nan=True)
            for model in models[1:]
        ):
            raise UserError(
                "The models must be separate and start equal. Make each with copy.deepcopy, and "
                "make the Exchange before training them."
            )
        self.rounds_done = 0
        self.state: dict[str, FloatArray] = {}  # the aggregator's

    def round(self, index: int) -> Round:
        fleet = self.names, self._weights, self.layout
        return Round(index, self._seed, *fleet, self.state, self._initial, self._drive)

    def __call__(self) -> list[Costs]:
        """Give each model what its vehicle receives. Returns each one's columns of rounds.csv."""
        sent = np.stack([to_vector(model, self.layout) for model in self.models])
        self._require_sane(
            sent,
            "local training. Either the learning rate is too high, or the link's errors "
            "(mse_realised) have ruined it",
        )
        with np.errstate(over="ignore", invalid="ignore"):  # reported below
            result = self.aggregator(sent, self.round(self.rounds_done + 1))
        if result.models.shape != sent.shape:
            raise UserError(f"The aggregator must return a model for each vehicle: {sent.shape}.")
        self._require_sane(result.models, "aggregation. Check the link and the solver")
        for model, received in zip(self.models, result.models, strict=True):
            load_vector(model, received, self.layout)
        self.rounds_done += 1
        columns = {key: np.asarray(cost).tolist() for key, cost in result.costs.items()}
        return [{key: column[k] for key, column in columns.items()} for k in range(len(sent))]

    def _require_sane(self, models: FloatArray, stage_and_cure: str) -> None:
        for name, model in zip(self.names, models, strict=True):
            if not -_LARGEST < model.min() <= model.max() < _LARGEST:
                raise UserError(
                    f"Round {self.rounds_done + 1}: {name}'s model has blown up after "
                    f"{stage_and_cure}."
                )
