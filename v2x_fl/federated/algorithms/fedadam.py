"""Adam at the server, on the fleet's mean update."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.settings import Positive, Share
from v2x_fl.federated.algorithms.interface import Algorithm
from v2x_fl.federated.interface import State

_Decay = Annotated[Share, Field(lt=1)]


class FedAdam(Algorithm):
    """FedAdam (Reddi et al., 2021), with the bias correction that Flower adds to it.

    Attributes:
        learning_rate: η, about the most that a parameter moves in a round.
        beta_1: the decay of the mean of the updates.
        beta_2: that of their mean square.
        tau: τ. Updates far below it are only scaled, by η/τ.
    """

    learning_rate: Positive = 0.04
    beta_1: _Decay = 0.1
    beta_2: _Decay = 0.9
    tau: Positive = 0.025

    def server_step(self, update: FloatArray, state: State) -> FloatArray:
        """The step is η √(1 − β₂ⁿ) / (1 − β₁ⁿ) · m / (√v + τ), with n = 2 at the first."""
        state["m"] = self.beta_1 * state.get("m", 0) + (1 - self.beta_1) * update
        state["v"] = self.beta_2 * state.get("v", 0) + (1 - self.beta_2) * update**2
        state["n"] = state.get("n", np.ones(1)) + 1
        n = state["n"].item()
        rate = self.learning_rate * math.sqrt(1 - self.beta_2**n) / (1 - self.beta_1**n)
        return rate * state["m"] / (np.sqrt(state["v"]) + self.tau)
