"""Refined AGP, which optimises the phases that AGP only rounds to."""

from typing import Annotated

import numpy as np
from pydantic import Field

from v2x_fl.common.arrays import ComplexArray, FloatArray
from v2x_fl.common.blas import one_blas_thread
from v2x_fl.common.settings import PositiveCount, Settings, Steps
from v2x_fl.wireless.link import Design, Problem, RankOne, best_of, with_best_receivers
from v2x_fl.wireless.solvers.agp import Agp, downlink_rows, uplink_rows
from v2x_fl.wireless.solvers.phases import error_and_scale, refine

Starts = Annotated[PositiveCount, Field(le=1000)]
# Starts × antennas × vehicles: always spent, and at most, since more vehicles make more optima.
_START_BUDGET, _MOST_BUDGET = 8000, 256_000


class AgpRefined(Settings):
    """AGP followed by L-BFGS on the phases of v and w, for a rank-one network.

    A weak vehicle may arrive with less than its weight, where that lowers the error. It is
    deterministic, and never worse than AGP, which gives its first start. With several RF chains,
    or on covariances, it keeps AGP's beams.

    Attributes:
        steps: of L-BFGS, at the first of four stages. The others may take four times as many.
        most_starts: beams to start from, up to 1,000. Large problems get fewer.
    """

    steps: Steps = 50
    most_starts: Starts = 16

    @one_blas_thread()
    def __call__(self, problem: Problem, rng: np.random.Generator | None = None) -> Design:
        """The better of AGP's design and its refinement. `rng` is unused."""
        agp = Agp()(problem)
        assert isinstance(agp.network, RankOne)
        if problem.rf_chains > 1 or problem.factors is not None:  # no rounding to make up for
            design = best_for_beams(problem, agp.network)
        else:
            design = self.from_start(problem, agp.network, np.random.default_rng(0))
        return best_of(problem, [design, agp])

    def from_start(self, problem: Problem, start: RankOne, rng: np.random.Generator) -> Design:
        """Refine the downlink beam, then the uplink combiner, and fit t and r to them."""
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
        """(N,) beam from `phases.refine`, whose arguments it takes.

        Besides `start` it tries sums of the channels with random phases.
        """
        starts = max(_START_BUDGET // a.size, min(len(a) // 2, _MOST_BUDGET // a.size), 1)
        others = min(self.most_starts, starts) - 1
        mixes = np.exp(2j * np.pi * rng.random((others, len(a)))) / np.linalg.norm(a, axis=1) ** 2
        return refine(a, masses, noise, [start, *np.exp(1j * np.angle(mixes @ a))], self.steps)


def best_for_beams(problem: Problem, beams: RankOne) -> Design:
    """The design with these beams and the t and r of least error.

    t_j = min(√P₀, α_j / (λ |z_j|)) conj(z_j) / |z_j|, with z_j = wᴴ h_j.
    """
    z = uplink_rows(problem) @ beams.w.conj()
    _, scale = error_and_scale(np.abs(z), problem.weights**2, _noise(problem, beams.v))
    t = np.sqrt(problem.power_w) * np.exp(-1j * np.angle(z)) / np.maximum(scale * np.abs(z), 1)
    return with_best_receivers(problem, beams, t)


def _noise(problem: Problem, v: ComplexArray) -> float:
    """n / P₀, with n = N σ_b² + max_k σ_k² / (γ |g_kᴴ v|²).

    Under a power limit the second term is a share of all that is forwarded, and does not affect w
    or t.
    """
    noise_w = len(v) * problem.server_noise_w
    if problem.server_power_w is None:
        weakest = np.abs(downlink_rows(problem).conj() @ v).min()
        noise_w += 1 / (problem.gamma * weakest**2 + 1e-200)
    return noise_w / problem.power_w
