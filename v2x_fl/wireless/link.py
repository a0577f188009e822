"""One round of the UM-AirComp link: its limits, a design for it, and the error that results.

K vehicles, N antennas. Vehicle k sends its symbols times t_k, the server sends √γ F times what
it heard, and vehicle k multiplies what it hears by r_k.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from v2x_fl.arrays import ComplexArray, FloatArray
from v2x_fl.errors import UserError
from v2x_fl.settings import Positive, PositiveCount, Real, Settings

Decibels = Annotated[Real, Field(ge=-300, le=300)]
_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Problem:
    """All that a solver may know."""

    h: ComplexArray  # (K, N) uplink; row k is h_k
    g: ComplexArray  # (K, N) downlink
    weights: FloatArray  # (K,) α, which sums to 1
    power_w: float  # P₀, the limit on each |t_k|²
    server_noise_w: float  # σ_b²
    vehicle_noise_w: FloatArray  # (K,) σ_k²
    gamma: float = 1.0


class Link(Settings):
    antennas: Annotated[PositiveCount, Field(le=65_536)]
    power_dbm: Decibels
    server_noise_dbm: Decibels
    vehicle_noise_dbm: Decibels
    gamma: Positive

    def problem(self, h: ComplexArray, g: ComplexArray, weights: FloatArray) -> Problem:
        for name, channels in (("h", h), ("g", g)):
            if np.shape(channels) != (wanted := (len(weights), self.antennas)):
                raise UserError(
                    f"The channels {name} have shape {np.shape(channels)}. "
                    f"They need a row for each vehicle and a column for each antenna: {wanted}."
                )
            if not (np.isfinite(channels).all() and np.any(channels, axis=1).all()):
                raise UserError(f"A vehicle's channel {name} is zero, infinite or NaN.")
        return Problem(
            h,
            g,
            weights,
            power_w=_watts(self.power_dbm),
            server_noise_w=_watts(self.server_noise_dbm),
            vehicle_noise_w=np.full(len(weights), _watts(self.vehicle_noise_dbm)),
            gamma=self.gamma,
        )


@dataclass(frozen=True)
class RankOne:
    """A partially connected network, F = v wᴴ, kept without its N × N entries."""

    v: ComplexArray
    w: ComplexArray


# F: an (N, N) matrix, its two factors, or None for no phase shifters at all (F = I).
Network = ComplexArray | RankOne | None


@dataclass(frozen=True)
class Design:
    network: Network
    t: ComplexArray  # (K,)
    r: ComplexArray  # (K,)
    unconstrained: bool = False  # waives unit modulus and the power limit; runs record it


Solver = Callable[[Problem, np.random.Generator], Design]


def listening_rows(problem: Problem, network: Network) -> ComplexArray:
    """B, (K, N): row k is √γ g_kᴴ F, which turns the antennas' signals into vehicle k's."""
    rows = np.sqrt(problem.gamma) * problem.g.conj()
    if isinstance(network, RankOne):
        return np.outer(rows @ network.v, network.w.conj())
    return rows if network is None else rows @ network


def gains_and_noise(problem: Problem, network: Network) -> tuple[ComplexArray, FloatArray]:
    """√γ g_kᴴ F h_j as (K, K), and ν_k = γ σ_b² ‖g_kᴴ F‖² + σ_k²."""
    rows = listening_rows(problem, network)
    noise_w = problem.server_noise_w * (np.abs(rows) ** 2).sum(axis=1) + problem.vehicle_noise_w
    return rows @ problem.h.T, noise_w


def with_best_receivers(problem: Problem, network: Network, t: ComplexArray) -> Design:
    """r_k = Σ_j α_j conj(e_kj) / (Σ_j |e_kj|² + ν_k), with e_kj = √γ g_kᴴ F h_j t_j  [26]."""
    gains, noise_w = gains_and_noise(problem, network)
    e = gains * t
    return Design(network, t, e.conj() @ problem.weights / ((np.abs(e) ** 2).sum(axis=1) + noise_w))


def predicted_mse(problem: Problem, design: Design) -> FloatArray:
    """mse_k = Σ_j |r_k e_kj − α_j|² + ν_k |r_k|², for uncorrelated senders  [11, 15]."""
    gains, noise_w = gains_and_noise(problem, design.network)
    misfit = design.r[:, None] * gains * design.t - problem.weights
    return (np.abs(misfit) ** 2).sum(axis=1) + noise_w * np.abs(design.r) ** 2


def check_design(problem: Problem, design: Design) -> None:
    if not isinstance(design, Design):
        raise UserError(f"The solver must return a Design, not {type(design).__name__}.")
    vehicles, antennas = problem.h.shape
    network = design.network
    parts: dict[str, tuple[ComplexArray, tuple[int, ...]]] = {
        "t": (design.t, (vehicles,)),
        "r": (design.r, (vehicles,)),
    }
    if isinstance(network, RankOne):
        parts |= {"v": (network.v, (antennas,)), "w": (network.w, (antennas,))}
    elif network is not None:
        parts["F"] = (network, (antennas, antennas))
    for name, (values, shape) in parts.items():
        if not isinstance(values, np.ndarray) or values.shape != shape:
            raise UserError(f"The solver's {name} must be an array of shape {shape}.")
        if not np.isfinite(values).all():
            raise UserError(f"The solver's {name} holds NaN or infinity.")
        if design.unconstrained or name == "r":
            continue
        waiver = "Mend it, or return a Design with unconstrained=True."
        if name == "t" and np.abs(values).max() ** 2 > problem.power_w * (1 + _TOLERANCE):
            raise UserError(
                f"The solver's |t|² is over the limit of {problem.power_w:g} W. {waiver}"
            )
        if name != "t" and np.abs(np.abs(values) - 1).max() > _TOLERANCE:
            raise UserError(f"The solver's {name} has entries whose modulus is not 1. {waiver}")


def _watts(power_dbm: float) -> float:
    return 10 ** (power_dbm / 10 - 3)
