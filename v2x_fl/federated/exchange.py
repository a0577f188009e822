"""Aggregate torch models, whatever trains them."""

from collections.abc import Sequence

import numpy as np
from torch import nn

from v2x_fl.errors import UserError
from v2x_fl.federated.interface import Aggregator
from v2x_fl.federated.parameters import layout_of, load_vector, to_vector
from v2x_fl.federated.server import Columns, Server
from v2x_fl.wireless.channels import Trajectory, no_trajectory


class Exchange:
    """Federated aggregation for torch models that your own loop trains.

    Make one while the models are still equal, and call it after each round of training.

    Args:
        models: one for each vehicle. Each call changes them in place.
        aggregator: such as `AirComp()`.
        samples: each vehicle's amount of data, which weighs it in the mean. None is equal.
        seed: of the channels and the noise.
        local_norm: keep each vehicle's batch norms to itself (FedBN).
        drive: for a channel that follows one, such as `RecordedTrajectory(folder, names)`.
        rounds: how often it will be called. An aggregator's `step` goes to 1 over them.
    """

    def __init__(
        self,
        models: Sequence[nn.Module],
        aggregator: Aggregator,
        samples: Sequence[float] | None = None,
        *,
        seed: int = 0,
        local_norm: bool = False,
        drive: Trajectory = no_trajectory,
        rounds: int | None = None,
    ) -> None:
        if not models:
            raise UserError("Give one model or more.")
        layout = layout_of(models[0], local_norm)
        initial = to_vector(models[0], layout)
        if len(set(map(id, models))) < len(models) or not all(
            layout_of(model, local_norm) == layout
            and np.array_equal(to_vector(model, layout), initial, equal_nan=True)
            for model in models[1:]
        ):
            raise UserError(
                "The models must be separate and start equal. Make each with copy.deepcopy, and "
                "make the Exchange before training them."
            )
        names = [f"model {number}" for number in range(len(models))]
        amounts = [1] * len(models) if samples is None else samples
        self._models = models
        self._server = Server(
            aggregator, initial, layout, names, amounts, seed=seed, drive=drive, rounds=rounds
        )

    def __call__(self) -> list[Columns]:
        """Give each model what its vehicle receives. Returns each one's columns of rounds.csv."""
        server = self._server
        for number, model in enumerate(self._models):
            server.models[number] = to_vector(model, server.layout)
        costs = server.aggregate()
        for model, received in zip(self._models, server.models, strict=True):
            load_vector(model, received, server.layout)
        return costs
