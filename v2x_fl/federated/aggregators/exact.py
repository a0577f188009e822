"""The two controls, which use no radio: the exact mean, and no aggregation at all."""

import numpy as np

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.settings import Settings
from v2x_fl.federated.interface import Aggregation, Round


class Ideal(Settings):
    """Error-free averaging at no cost: every vehicle gets exactly θ = Σ α_k x_k."""

    def __call__(self, models: FloatArray, context: Round) -> Aggregation:
        """The weighted mean of (vehicles, parameters) models, repeated for each vehicle."""
        exact = np.zeros(len(models))
        costs = {"mse_predicted": exact, "mse_realised": exact}
        if not context.weights.any():  # a subset in which nobody was sampled
            return Aggregation(models, costs, received=exact > 0)
        mean = context.weights.astype(np.float32) @ models
        return Aggregation(np.broadcast_to(mean, models.shape), costs)


class Alone(Settings):
    """No aggregation: every vehicle keeps its own model."""

    def __call__(self, models: FloatArray, context: Round) -> Aggregation:
        """The same models, each marked as not received."""
        return Aggregation(models, received=np.zeros(len(models), bool))
