"""Rounds and bits to reach an accuracy, at a distortion D that is a total over dimensions."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.optimize import minimize_scalar

from v2x_fl.coding.source import Source
from v2x_fl.coding.sum_rate import allocation_at, least_sum_rate
from v2x_fl.common.settings import Positive, Settings
from v2x_fl.errors import UserError

_GRID = 12


class Convex(Settings):
    """A target accuracy for stochastic gradient descent on a convex, L-smooth loss  [4, 24].

    After T rounds with gradients of square error D, the averaged iterate's loss is within A √(2D/T)
    + L A²/T of the least. The step size is 1/(L + 1/γ), with γ = A √(2/(D T)).

    Attributes:
        accuracy: ε, the loss that may remain above the least.
        smoothness: L, the Lipschitz constant of the gradient.
        radius: A, the distance from the start to the optimum.
    """

    accuracy: Positive
    smoothness: Positive
    radius: Positive

    def rounds(self, distortion: float) -> float:
        """The rounds that reach the accuracy: T = A² (√(D/(2ε²) + L/ε) + √(D/(2ε²)))²."""
        noisy = distortion / (2 * self.accuracy**2)
        return (
            self.radius**2 * (math.sqrt(noisy + self.smoothness / self.accuracy) + noisy**0.5) ** 2
        )

    def distortion(self, rounds: int) -> float:
        """The largest D at which this many rounds reach the accuracy, or 0 if none does."""
        left = max(self.accuracy - self.smoothness * self.radius**2 / rounds, 0)
        return rounds * (left / self.radius) ** 2 / 2


class NonConvex(Settings):
    """A target accuracy for stochastic gradient descent on a non-convex, L-smooth loss.

    With steps of 1/L, the mean of E‖∇F‖² over T rounds is at most 2 L (F₀ − F*)/T + D. [27] gives
    only the order. The constants follow from E F(w⁺) ≤ F(w) − (‖∇F‖² − D)/(2L).

    Attributes:
        accuracy: ε, the mean of E‖∇F‖² that may remain.
        smoothness: L, the Lipschitz constant of the gradient.
        loss_gap: F₀ − F*, the first loss less the least.
    """

    accuracy: Positive
    smoothness: Positive
    loss_gap: Positive

    def rounds(self, distortion: float) -> float:
        """The rounds that reach the accuracy: T = 2 L (F₀ − F*)/(ε − D)."""
        if distortion >= self.accuracy:
            raise UserError(
                f"For a non-convex loss, accuracy={self.accuracy:g} must be above the distortion, "
                f"{distortion:g}, whatever the rounds."
            )
        return 2 * self.smoothness * self.loss_gap / (self.accuracy - distortion)

    def distortion(self, rounds: int) -> float:
        """The largest D at which this many rounds reach the accuracy. Negative if none does."""
        return self.accuracy - 2 * self.smoothness * self.loss_gap / rounds


@dataclass(frozen=True)
class Plan:
    """A distortion for every round, the rounds that it needs, and the least bits of them all."""

    distortion: float
    rounds: int
    total_bits: float


def rounds_needed(goal: Convex | NonConvex, distortion: float) -> int:
    """The fewest whole rounds that reach the goal, with gradients of this total square error."""
    return math.ceil(goal.rounds(distortion) * (1 - 1e-12))  # less rounding


def cheapest_plan(source: Source, goal: Convex | NonConvex, max_rounds: int) -> Plan:
    """The distortion that reaches the goal with the fewest bits in all, within `max_rounds`.

    Rounds rise with D as the rate falls. Their product may fall for ever, hence the cap.
    """
    floor = source.distortion_floor
    fewest = math.floor(goal.rounds(floor * (1 + 1e-9))) + 1
    if fewest > max_rounds:
        raise UserError(
            f"max_rounds={max_rounds} is too few. Even at the distortion floor of {floor:.10g}, "
            f"this accuracy takes {fewest} rounds."
        )

    @cache
    def plan(rounds: int) -> tuple[Plan, float]:
        distortion = min(goal.distortion(rounds), 1e9 * floor)
        least = least_sum_rate(source, distortion)
        return Plan(distortion, rounds, rounds * least.sum_rate_bits), least.log_slope

    @cache
    def rounds_and_bits(log_slope: float) -> tuple[float, float]:
        point = allocation_at(source, log_slope)
        rounds = goal.rounds(min(float(source.dimensions @ point.distortions), most_distortion))
        return rounds, rounds * point.sum_rate_bits

    # Along the slope, where a point of the curve costs a tenth of one at a given distortion.
    most_distortion = plan(max_rounds)[0].distortion
    grid = np.linspace(plan(max_rounds)[1], plan(fewest)[1], _GRID)
    best = int(np.argmin([rounds_and_bits(own)[1] for own in grid]))
    bounds = sorted(grid[[max(best - 1, 0), min(best + 1, _GRID - 1)]])
    found = minimize_scalar(
        lambda log_slope: rounds_and_bits(log_slope)[1], bounds=bounds, options={"xatol": 1e-7}
    )
    rounds = rounds_and_bits(found.x)[0]
    whole = np.clip([fewest, math.floor(rounds), math.ceil(rounds), max_rounds], fewest, max_rounds)
    return min((plan(own)[0] for own in whole.tolist()), key=lambda own: own.total_bits)
