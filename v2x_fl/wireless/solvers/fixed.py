"""The paper's two benchmarks without phase shifters (F = I)."""

import numpy as np
from scipy.optimize import minimize

from v2x_fl.arrays import ComplexArray, FloatArray
from v2x_fl.blas import one_blas_thread
from v2x_fl.settings import PositiveCount, Settings
from v2x_fl.wireless.link import Design, Problem, gains_and_noise, with_best_receivers


class Baseline(Settings):
    """Every vehicle sends at full power, with no regard to its channel."""

    def __call__(self, problem: Problem, rng: np.random.Generator | None = None) -> Design:
        full_power = np.full(len(problem.weights), np.sqrt(problem.power_w), dtype=complex)
        return with_best_receivers(problem, None, full_power)


class Fixed(Settings):
    outer_steps: PositiveCount = 20

    @one_blas_thread()
    def __call__(self, problem: Problem, rng: np.random.Generator | None = None) -> Design:
        design = Baseline()(problem)
        for _ in range(self.outer_steps):
            design = with_best_receivers(problem, None, best_transmitters(problem, design))
        return design


def best_transmitters(problem: Problem, design: Design) -> ComplexArray:
    """The t that minimises max_k Σ_j |c_kj t_j − α_j|² + ν_k |r_k|² at this F and r  [16c].

    For weights b on the vehicles' errors the best t has a closed form, so this convex problem is
    solved through its dual: K unknowns on the simplex.
    """
    gains, noise_w = gains_and_noise(problem, design.network)
    c, floor = design.r[:, None] * gains, noise_w * np.abs(design.r) ** 2

    def errors(t: ComplexArray) -> FloatArray:
        return (np.abs(c * t - problem.weights) ** 2).sum(axis=1) + floor

    def best_for(b: FloatArray) -> ComplexArray:
        t = problem.weights * (b @ c.conj()) / (b @ np.abs(c) ** 2 + 1e-300)
        return t / np.maximum(np.abs(t) / np.sqrt(problem.power_w), 1)

    worst = errors(design.t).max()

    def negated_dual(b: FloatArray) -> tuple[float, FloatArray]:
        gradient = -errors(best_for(b)) / worst
        return float(b @ gradient), gradient

    vehicles = len(floor)
    dual = minimize(
        negated_dual,
        np.full(vehicles, 1 / vehicles),
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * vehicles,
        constraints={"type": "eq", "fun": lambda b: b.sum() - 1, "jac": np.ones_like},
        options={"ftol": 1e-12},
    )
    t = best_for(dual.x)
    return t if errors(t).max() < worst else design.t
