"""The paper's two benchmarks without phase shifters (F = I)."""

import numpy as np

from v2x_fl.common.blas import one_blas_thread
from v2x_fl.common.settings import Settings, Steps
from v2x_fl.wireless.link import Design, Problem, with_best_receivers
from v2x_fl.wireless.solvers.transmitters import best_transmitters


class Baseline(Settings):
    """No beamforming (F = I), and every vehicle sends at full power whatever its channel."""

    def __call__(self, problem: Problem, rng: np.random.Generator | None = None) -> Design:
        """The design with t_k = √P₀ and the best r. `rng` is unused."""
        full_power = np.full(len(problem.weights), np.sqrt(problem.power_w), dtype=complex)
        return with_best_receivers(problem, None, full_power)


class Fixed(Settings):
    """Fixed beamforming (F = I), with t and r optimised in turn.

    Attributes:
        outer_steps: alternations between t and r.
    """

    outer_steps: Steps = 20

    @one_blas_thread()
    def __call__(self, problem: Problem, rng: np.random.Generator | None = None) -> Design:
        """The last design of the alternation, which starts from `Baseline`. `rng` is unused."""
        design = Baseline()(problem)
        for _ in range(self.outer_steps):
            design = with_best_receivers(problem, None, best_transmitters(problem, design))
        return design
