"""Penalty alternating minimisation, for a fully connected network."""

from collections.abc import Iterator

import numpy as np

from v2x_fl.common.arrays import ComplexArray, FloatArray, kernel
from v2x_fl.common.blas import one_blas_thread
from v2x_fl.common.settings import Positive, Settings, Steps
from v2x_fl.wireless.link import (
    Design,
    Problem,
    best_of,
    dense,
    gains_and_noise,
    with_best_receivers,
)
from v2x_fl.wireless.solvers.agp import Agp


class Pam(Settings):
    """The paper's penalty alternating minimisation (PAM), for a fully connected network.

    It updates F, r and t in turn. It starts from AGP's design, as it stalls from a random one. The
    error does not always fall, so the best iterate is returned.

    Attributes:
        outer_steps: rounds of F, r and t.
        inner_steps: of each update of F and of t.
        penalty: ρ, which ties each vehicle's copy of F or t to the shared one. Powers are in watts.
    """

    outer_steps: Steps = 20
    inner_steps: Steps = 200
    penalty: Positive = 0.1

    @one_blas_thread()
    def __call__(self, problem: Problem, rng: np.random.Generator | None = None) -> Design:
        """The best of `iterates`, with a full (N, N) F. `rng` is unused."""
        return best_of(problem, self.iterates(problem))

    def iterates(self, problem: Problem) -> Iterator[Design]:
        """The start, then the design after each round of F, r and t."""
        start = Agp()(problem)
        yield (design := Design(dense(start.network, problem.h.shape[1]), start.t, start.r))
        for _ in range(self.outer_steps):
            network = self.phase_step(problem, design, self.inner_steps)
            design = with_best_receivers(problem, network, design.t)
            c = design.r[:, None] * gains_and_noise(problem, network)[0]
            limit = np.sqrt(problem.power_w)
            t = _transmit_steps(c, problem.weights, design.t, limit, self.penalty, self.inner_steps)
            design = Design(network, t, design.r)
            yield with_best_receivers(problem, network, t)

    def phase_step(self, problem: Problem, design: Design, steps: int) -> ComplexArray:
        """(N, N) F after this many inner steps, at the design's r and t  [22–24].

        With c_k = √γ r_k g_kᴴ and H = [h_j t_j] = Q S Wᴴ, u_k is F + c_kᴴ δ_k / ‖c_k‖², where
            δ_k = (αᵀHᴴ − c_k F (H Hᴴ + σ_b²)) (H Hᴴ + σ_b² + ρ/(K ‖c_k‖²))⁻¹.
        So the N² × N² matrix of [22] is never formed.
        """
        c = np.sqrt(problem.gamma) * design.r[:, None] * problem.g.conj()
        arriving = (problem.h * design.t[:, None]).T
        q, s, _ = np.linalg.svd(arriving, full_matrices=False)
        squares, noise_w = (np.abs(c) ** 2).sum(axis=1)[:, None], problem.server_noise_w
        # Each is over ‖c_k‖², and holds inside the span of Q or outside it.
        inside = 1 / (squares * (s**2 + noise_w) + self.penalty / len(c))
        outside = squares * noise_w / (squares * noise_w + self.penalty / len(c))
        outside = outside / np.where(squares > 0, squares, 1)
        return _phase_steps(
            dense(design.network, len(q)).astype(complex),
            c,
            np.ascontiguousarray(q),
            problem.weights @ arriving.conj().T @ q * inside,
            outside - (s**2 + noise_w) * inside,
            outside,
            steps,
        )


@kernel
def _phase_steps(
    f: ComplexArray,
    c: ComplexArray,
    q: ComplexArray,
    offset: ComplexArray,
    slope: FloatArray,
    outside: FloatArray,
    steps: int,
) -> ComplexArray:
    z, spread, q_h = f.copy(), c.conj().T.copy() / len(c), q.conj().T.copy()
    for _ in range(steps):
        y = c @ f
        shift = spread @ ((offset + slope * (y @ q)) @ q_h - outside * y)  # mean_k u_k − f  [22]
        for i in range(len(f)):
            for j in range(len(f)):
                f[i, j] = value = (f[i, j] + shift[i, j] + z[i, j]) * 0.5  # [23]
                square = value.real**2 + value.imag**2
                if square > 0:
                    z[i, j] = value * (1 / np.sqrt(square))  # [24]
    return z


@kernel
def _transmit_steps(
    c: ComplexArray, alpha: FloatArray, start: ComplexArray, limit: float, rho: float, steps: int
) -> ComplexArray:
    """t_j = mean_k (conj(c_kj) α_j + ρ t_j) / (|c_kj|² + ρ), cut to the limit  [30, 31]."""
    inverse = 1 / (np.abs(c) ** 2 + rho) / len(c)
    offset, slope, t = alpha * (c.conj() * inverse).sum(axis=0), rho * inverse.sum(axis=0), start
    for _ in range(steps):
        t = offset + slope * t
        t /= np.maximum(np.abs(t) / limit, 1)
    return t
