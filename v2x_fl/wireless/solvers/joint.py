"""Quasi-Newton on all the phases of a fully connected F and on t together."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp

from v2x_fl.common.arrays import ComplexArray, FloatArray
from v2x_fl.common.blas import one_blas_thread
from v2x_fl.common.settings import Settings, Steps
from v2x_fl.wireless.link import Design, Problem, RankOne, best_of, dense, with_best_receivers
from v2x_fl.wireless.solvers.refined import AgpRefined, Starts

_SHARPNESS = (10, 100, 1000)
_FULL_EFFORT_ANTENNAS = 32


class Joint(Settings):
    """Joint optimisation of t and all N² phases of F, by L-BFGS on a soft maximum of the errors.

    It is never worse than refined AGP, which gives its starts. Past 32 antennas, where rank one
    loses little, starts and steps fall as 1/N.

    Attributes:
        steps: of L-BFGS, at each of three sharpnesses of the soft maximum.
        starts: designs to start from, up to 1,000.
    """

    steps: Steps = 150
    starts: Starts = 4

    @one_blas_thread()
    def __call__(self, problem: Problem, rng: np.random.Generator) -> Design:
        """The best design with a full (N, N) F. `rng` draws the starts after the first."""
        antennas = problem.h.shape[1]
        effort = min(_FULL_EFFORT_ANTENNAS / antennas, 1)
        starts = [AgpRefined()(problem)]
        for _ in range(int(self.starts * effort) - 1):
            anywhere = RankOne(*np.exp(2j * np.pi * rng.random((2, antennas))))
            starts.append(AgpRefined(most_starts=1).from_start(problem, anywhere, rng))
        designs = [Design(dense(start.network, antennas), start.t, start.r) for start in starts]
        designs += [_polish(problem, d, max(int(self.steps * effort), 1)) for d in designs]
        return best_of(problem, designs)


def _polish(problem: Problem, start: Design, steps: int) -> Design:
    # t = √P₀ sin(u) e^(iφ) keeps the limit. At the limit itself u would have no slope.
    amplitudes = np.arcsin((np.abs(start.t) / np.sqrt(problem.power_w)).clip(0, 1 - 1e-6))
    network = dense(start.network, problem.h.shape[1])
    x = np.concatenate([amplitudes, np.angle(np.append(start.t, network))], dtype=float)
    options = {"maxiter": steps, "gtol": 0, "ftol": 1e-12}
    for sharpness in _SHARPNESS:
        x = minimize(soft_worst, x, (problem, sharpness), "L-BFGS-B", True, options=options).x
    return with_best_receivers(problem, *_unpack(problem, x))


def _unpack(problem: Problem, x: FloatArray) -> tuple[ComplexArray, ComplexArray]:
    k, n = problem.h.shape
    t = np.sqrt(problem.power_w) * np.sin(x[:k]) * np.exp(1j * x[k : 2 * k])
    return np.exp(1j * x[2 * k :]).reshape(n, n), t


def soft_worst(x: FloatArray, problem: Problem, sharpness: float) -> tuple[float, FloatArray]:
    """A soft maximum of the log errors, (1/p) log Σ_k mse_k^p, and its gradient.

    Each r_k is at its best, so it adds no term to the gradient.

    Args:
        x: (2K + N²,) u and φ of t = √P₀ sin(u) e^(iφ), then the phases of F row by row.
        sharpness: p.
    """
    network, t = _unpack(problem, x)
    h, alpha, noise_w = problem.h, problem.weights, problem.server_noise_w
    rows = problem.g.conj() @ network
    gains = rows @ h.T
    e = gains * t
    own_noise_w = problem.vehicle_noise_w / problem.gamma
    if problem.server_power_w is not None:  # 1/γ = E‖F R‖² / the limit
        forwarded = network @ h.T
        unit_power_w = np.linalg.norm(forwarded * t) ** 2 + noise_w * network.size
        own_noise_w = problem.vehicle_noise_w * unit_power_w / problem.server_power_w
    nu = noise_w * (np.abs(rows) ** 2).sum(axis=1) + own_noise_w
    r = e.conj() @ alpha / ((np.abs(e) ** 2).sum(axis=1) + nu)
    misfit = r[:, None] * e - alpha
    mse = (np.abs(misfit) ** 2).sum(axis=1) + nu * np.abs(r) ** 2
    value = logsumexp(sharpness * np.log(mse)) / sharpness

    # Each by_z is such that d value = 2 Re Σ by_z dz.
    by_mse = np.exp(sharpness * (np.log(mse) - value)) / mse
    by_e, by_nu = (by_mse * r)[:, None] * misfit.conj(), by_mse * np.abs(r) ** 2
    by_network = problem.g.conj().T @ ((by_e * t) @ h + noise_w * by_nu[:, None] * rows.conj())
    by_t = (by_e * gains).sum(axis=0)
    if problem.server_power_w is not None:
        by_power = by_nu @ own_noise_w / unit_power_w
        by_network += by_power * (forwarded.conj() * np.abs(t) ** 2) @ h
        by_t += by_power * (np.abs(forwarded) ** 2).sum(axis=0) * t.conj()
    u, phi = x[: 2 * len(t)].reshape(2, -1)
    by_u = (by_t * np.sqrt(problem.power_w) * np.cos(u) * np.exp(1j * phi)).real
    gradient = np.concatenate([by_u, -(by_t * t).imag, -(by_network * network).imag.ravel()])
    return float(value), 2 * gradient
