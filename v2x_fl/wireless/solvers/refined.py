"""Refined AGP: optimise the phases that AGP only rounds to, then let weak vehicles fall short."""

import numpy as np

from v2x_fl.common.arrays import ComplexArray, FloatArray
from v2x_fl.common.blas import one_blas_thread
from v2x_fl.common.settings import PositiveCount, Settings
from v2x_fl.wireless.link import Design, Problem, RankOne, with_best_receivers, worst_mse
from v2x_fl.wireless.solvers.agp import Agp, downlink_rows, uplink_rows
from v2x_fl.wireless.solvers.phases import error_and_scale, refine

_START_BUDGET = 8000  # starts × antennas × vehicles


class AgpRefined(Settings):
    """Deterministic, and never worse than AGP, which gives its first start."""

    steps: PositiveCount = 50  # of L-BFGS, at each stage
    most_starts: PositiveCount = 16  # fewer at large sizes, where local optima differ less

    @one_blas_thread()
    def __call__(self, problem: Problem, rng: np.random.Generator | None = None) -> Design:
        agp = Agp()(problem)
        assert isinstance(agp.network, RankOne)
        design = self.from_start(problem, agp.network, np.random.default_rng(0))
        return min(design, agp, key=lambda candidate: worst_mse(problem, candidate))

    def from_start(self, problem: Problem, start: RankOne, rng: np.random.Generator) -> Design:
        alpha = problem.weights
        v = self.beam(downlink_rows(problem), np.ones(len(alpha)), 0.0, start.v, rng)
        w = self.beam(uplink_rows(problem), alpha**2, _noise(problem, v), start.w, rng)
        return best_for_beams(problem, RankOne(v, w))

    def beam(
        self,
        a: ComplexArray,
        masses: FloatArray,
        noise: float,
        start: ComplexArray,
        rng: np.random.Generator,
    ) -> ComplexArray:
        """Further starts add the channels with random phases."""
        others = min(self.most_starts, max(_START_BUDGET // a.size, 1)) - 1
        mixes = np.exp(2j * np.pi * rng.random((others, len(a)))) / np.linalg.norm(a, axis=1) ** 2
        return refine(a, masses, noise, [start, *np.exp(1j * np.angle(mixes @ a))], self.steps)


def best_for_beams(problem: Problem, beams: RankOne) -> Design:
    """t_j = min(√P₀, α_j / (λ |z_j|)) conj(z_j) / |z_j|, with z_j = wᴴ h_j."""
    z = uplink_rows(problem) @ beams.w.conj()
    _, scale = error_and_scale(np.abs(z), problem.weights**2, _noise(problem, beams.v))
    t = np.sqrt(problem.power_w) * np.exp(-1j * np.angle(z)) / np.maximum(scale * np.abs(z), 1)
    return with_best_receivers(problem, beams, t)


def _noise(problem: Problem, v: ComplexArray) -> float:
    """n / P₀, with n = N σ_b² + max_k σ_k² / (γ |g_kᴴ v|²).

    Under a power limit the second term is a share of all that is forwarded, and has no say in w
    or t.
    """
    noise_w = len(v) * problem.server_noise_w
    if problem.server_power_w is None:
        weakest = np.abs(downlink_rows(problem).conj() @ v).min()
        noise_w += 1 / (problem.gamma * weakest**2 + 1e-200)
    return noise_w / problem.power_w
