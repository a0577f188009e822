"""Federated averaging with momentum at the server."""

from typing import Annotated

from pydantic import Field

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.settings import Positive, Share
from v2x_fl.federated.algorithms.interface import Algorithm
from v2x_fl.federated.interface import State


class FedAvgM(Algorithm):
    """FedAvgM (Hsu, Qi and Brown, 2019).

    Attributes:
        momentum: β.
        learning_rate: η, the server's.
    """

    momentum: Annotated[Share, Field(lt=1)] = 0.2
    learning_rate: Positive = 1.0

    def server_step(self, update: FloatArray, state: State) -> FloatArray:
        """v ← β v + Δ, and the model moves by η v."""
        state["velocity"] = self.momentum * state.get("velocity", 0) + update
        return self.learning_rate * state["velocity"]
