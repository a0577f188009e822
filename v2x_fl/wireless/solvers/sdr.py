"""Semidefinite relaxation, for a small fully connected network."""

import warnings
from collections.abc import Callable

import numpy as np

from v2x_fl.common.arrays import ComplexArray
from v2x_fl.common.blas import one_blas_thread
from v2x_fl.common.settings import Positive, Settings, Steps
from v2x_fl.errors import TooLargeError
from v2x_fl.wireless.link import Design, Problem, best_of, dense, with_best_receivers, worst_mse
from v2x_fl.wireless.solvers.agp import Agp
from v2x_fl.wireless.solvers.transmitters import best_transmitters

MOST_ANTENNAS = 16
_MOST_COEFFICIENTS = 1 << 21  # K N⁴


class Sdr(Settings):
    """The paper's benchmark by semidefinite relaxation (SDR), for up to 16 antennas.

    It updates F [16a], r and t in turn from AGP's design, and returns the best iterate.

    Attributes:
        outer_steps: rounds of F, r and t.
        tolerance: of the conic solver SCS.
        most_iterations: of SCS, at each step.
    """

    outer_steps: Steps = 20
    tolerance: Positive = 1e-3
    most_iterations: Steps = 500

    @one_blas_thread()
    def __call__(self, problem: Problem, rng: np.random.Generator | None = None) -> Design:
        """The best iterate, with a full (N, N) F. A problem too large to finish is refused."""
        vehicles, antennas = problem.h.shape
        if antennas > MOST_ANTENNAS or vehicles * antennas**4 > _MOST_COEFFICIENTS:
            raise TooLargeError(
                f"solver=sdr has N⁴ unknowns, and cannot finish for {antennas} antennas and "
                f"{vehicles} vehicles. It takes up to {MOST_ANTENNAS} antennas (link.antennas), "
                f"with K N⁴ up to {_MOST_COEFFICIENTS:,}. Use pam or joint."
            )
        start, phase_step = Agp()(problem), self.relaxation(problem)
        designs = [Design(dense(start.network, antennas), start.t, start.r)]
        for _ in range(self.outer_steps):
            design = with_best_receivers(problem, phase_step(designs[-1]), designs[-1].t)
            t = best_transmitters(problem, design)
            designs.append(with_best_receivers(problem, design.network, t))
        return best_of(problem, designs)

    def relaxation(self, problem: Problem) -> Callable[[Design], ComplexArray]:
        """Build the relaxed problem once, and return the function that solves it for a design.

        F at a design's r and t: min over X ⪰ 0 with a unit diagonal of max_k tr(Q_k X).

        X stands for x xᴴ with x = [vec F; 1], and F takes its principal eigenvector's phases.
        """
        import cvxpy as cp  # takes a second

        vehicles, antennas = problem.h.shape
        size = antennas**2 + 1
        x, worst = cp.Variable((size, size), hermitian=True), cp.Variable()
        entries = cp.hstack([cp.vec(part(x), order="C") for part in (cp.real, cp.imag)])
        forms = cp.Parameter((vehicles, 2 * size**2))
        constraints = [x >> 0, cp.real(cp.diag(x)) == 1, forms @ entries <= worst]
        relaxed = cp.Problem(cp.Minimize(worst), constraints)

        def phase_step(design: Design) -> ComplexArray:
            q = quadratic_forms(problem, design).reshape(vehicles, -1) / worst_mse(problem, design)
            forms.value = np.hstack([q.real, q.imag])
            with warnings.catch_warnings():  # an inexact X is fine: it is rounded, then judged
                warnings.filterwarnings("ignore", "Solution may be inaccurate")
                relaxed.solve(cp.SCS, eps=self.tolerance, max_iters=self.most_iterations)
            if x.value is None:
                return dense(design.network, antennas)
            phases = np.angle(np.linalg.eigh(x.value)[1][:, -1])
            return np.exp(1j * (phases[:-1] - phases[-1])).reshape(antennas, antennas)

        return phase_step


def quadratic_forms(problem: Problem, design: Design) -> ComplexArray:
    """(K, N² + 1, N² + 1) matrices Q_k with mse_k = xᴴ Q_k x, where x is F row by row, then 1."""
    arriving, antennas = problem.h * design.t[:, None], problem.h.shape[1]
    # Each row of these gives one term: Σ_j |c_k F h_j t_j − α_j|² + σ_b² ‖c_k F‖².
    inputs = np.vstack([arriving, np.sqrt(problem.server_noise_w) * np.eye(antennas)])
    targets = np.append(problem.weights, np.zeros(antennas))
    forms = []
    for r, g, noise_w in zip(design.r, problem.g, problem.vehicle_noise_w, strict=True):
        terms = np.column_stack([np.kron(np.sqrt(problem.gamma) * r * g.conj(), inputs), -targets])
        forms.append(terms.conj().T @ terms)
        forms[-1][-1, -1] += noise_w * abs(r) ** 2
    return np.array(forms)
