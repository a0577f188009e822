"""Theorem 1 of the UM-AirComp paper: how the link's errors bound the loss."""

import numpy as np
from numpy.typing import ArrayLike

from v2x_fl.common.arrays import FloatArray
from v2x_fl.errors import UserError


def excess_loss_bound(
    total_mse: ArrayLike,
    *,
    initial_excess: float,
    convexity: float,
    smoothness: float,
    samples: int,
    vehicles: int,
) -> FloatArray:
    """(rounds,) bounds on how far a vehicle's expected loss lies above the least  [12, 59].

    With one local step of size D/(K L) a round, E Λ(x_k) − Λ* after round i is at most

        κ^(i+1) (Λ(x⁰) − Λ*) + Σ_i' K L (3 + 2/K)/(2D) κ^(i − i') MSE^i',   κ = 1 − μ D/(K L)

    Args:
        total_mse: (rounds,) the worst vehicle's realised square error, summed over parameters. The
            paper's M η mse_k can be too small, because the models are correlated.
        initial_excess: Λ(x⁰) − Λ*, the first model's loss above the least.
        convexity: μ, the strong convexity of the mean loss.
        smoothness: L, the largest eigenvalue of any vehicle's Hessian, summed over its samples.
        samples: D, of all vehicles.
        vehicles: K.
    """
    kappa = 1 - convexity * samples / (vehicles * smoothness)
    if not 0 <= kappa < 1:
        raise UserError("The bound needs 0 < μ D ≤ K L: a strongly convex loss, and its true L.")
    weight, bounds = vehicles * smoothness * (3 + 2 / vehicles) / (2 * samples), [initial_excess]
    for mse in np.asarray(total_mse, float):
        bounds.append(kappa * bounds[-1] + weight * mse)
    return np.array(bounds[1:])
