"""What makes one federated algorithm differ from another."""

from typing import TYPE_CHECKING, Self

from pydantic import model_validator

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.settings import Settings
from v2x_fl.federated.interface import State

if TYPE_CHECKING:
    from torch import nn
    from torch.optim import Optimizer


class Algorithm(Settings):
    """Two hooks around a round. Override either, and declare your options as fields.

    Neither hook sends anything, so an algorithm works with every task and every aggregator.
    """

    def begin_local_update(self, model: "nn.Module", optimiser: "Optimizer") -> None:
        """Called in a vehicle before it trains, with the model that it received.

        Both arguments are built anew for each round. To change the gradients, register a hook with
        `optimiser.register_step_pre_hook`. It runs before any clipping.
        """

    def server_step(self, update: FloatArray, state: State) -> FloatArray:
        """The step that the global model takes, given the fleet's mean update.

        Over the air each vehicle hears its own noisy mean, so this runs once for each vehicle that
        heard one, with that vehicle's own state. Batch-norm statistics are simply averaged.

        Args:
            update: (trained parameters,) float32: the mean model less the last global one.
            state: arrays that are kept between rounds, and checkpointed. Empty at first.
        """
        return update

    @model_validator(mode="after")
    def _overrides_a_hook(self) -> Self:
        """With a misspelt hook it would run as FedAvg, under its own name."""
        hooks = ("begin_local_update", "server_step")
        if all(getattr(type(self), name) is getattr(Algorithm, name) for name in hooks):
            raise ValueError(f"{type(self).__name__} overrides neither {' nor '.join(hooks)}")
        return self

    @property
    def has_server_step(self) -> bool:
        """Without one, the server need not keep each vehicle's last global model."""
        return type(self).server_step is not Algorithm.server_step
