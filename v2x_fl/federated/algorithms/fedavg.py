"""Federated averaging."""

from typing import TYPE_CHECKING

from v2x_fl.federated.algorithms.interface import Algorithm

if TYPE_CHECKING:
    from torch import nn
    from torch.optim import Optimizer


class FedAvg(Algorithm):
    """Each vehicle trains on its own loss, and takes the weighted mean as its next model."""

    def begin_local_update(self, model: "nn.Module", optimiser: "Optimizer") -> None:
        """Local training is left as the task has it."""
