"""An error that no rank-one design can get under."""

import numpy as np

from v2x_fl.common.arrays import ComplexArray, FloatArray, kernel
from v2x_fl.common.blas import one_blas_thread
from v2x_fl.wireless.link import Problem
from v2x_fl.wireless.solvers.agp import Agp, downlink_rows, uplink_rows
from v2x_fl.wireless.solvers.phases import multipliers
from v2x_fl.wireless.solvers.refined import AgpRefined

_RELAXATION_STEPS = 60
_GRID_POINTS, _GRID_VEHICLES = 50_000, 5


def mse_lower_bound(problem: Problem) -> float:
    """max_k mse_k ≥ n / (P₀ W + n/α_min²), with n = N σ_b² + 1/(γ V).

    W and V bound the uplink's and the downlink's max-min gains. Some vehicle j then arrives with
    |wᴴh_j|² ≤ α_j² W, and its term of the error, with the noise, is already that large.
    """
    antennas, alpha = problem.h.shape[1], problem.weights
    uplink, downlink = (gain_bound(rows(problem)) for rows in (uplink_rows, downlink_rows))
    noise_w, share = antennas * problem.server_noise_w, 0.0
    if problem.server_power_w is None:
        noise_w += 1 / (problem.gamma * downlink)
    else:  # the downlink adds this share of all that is forwarded, and silence costs Σ α²
        share = antennas / (problem.server_power_w * downlink)
    error = noise_w / (problem.power_w * uplink + noise_w / alpha.min() ** 2)
    return float((error + share * (alpha @ alpha)) / (1 + share) * (1 - 1e-12))


@one_blas_thread()
def gain_bound(a: ComplexArray) -> float:
    """At least min_k |a_kᴴ x|² for every x with entries of modulus 1.

    Each bound below holds for any b on the simplex. The search for a good b only tightens it.
    """
    scale = np.linalg.norm(a, axis=1).min()
    a = a / scale
    bounds = [np.abs(a).sum(axis=1).min() ** 2]  # the weakest vehicle alone
    if len(a) > 1:
        bounds.append(_relaxed(a))
    if 1 < len(a) <= _GRID_VEHICLES:
        start = Agp().unit_beam(a)
        beam = AgpRefined().beam(a, np.ones(len(a)), 0.0, start, np.random.default_rng(0))
        bounds.append(_gridded(a, multipliers(a, beam)))
    return float(min(bounds) * scale**2 * (1 + 1e-9))  # above any rounding


def _relaxed(a: ComplexArray) -> float:
    """(Σ y) λ_max(G), G = diag(√b) Aᴴ diag(1/y) A diag(√b), for any positive y.

    The semidefinite relaxation's optimum has y_n² = ã_nᴴ M ã_n for a K × K matrix M, which
    power iteration finds, while b moves towards the vehicles with the least gain.
    """
    b, m, best = 1 / np.linalg.norm(a, axis=1) ** 2, np.eye(len(a), dtype=complex), np.inf
    for _ in range(_RELAXATION_STEPS):
        b = b / b.sum()
        weighted = np.sqrt(b)[:, None] * a
        y = np.sqrt(np.abs((weighted.conj() * (m @ weighted)).sum(axis=0)))
        y += 1e-9 * y.max()
        g = (weighted / y) @ weighted.conj().T
        best = min(best, y.sum() * np.linalg.eigvalsh(g)[-1])
        m = g @ m @ g
        m /= m.trace().real
        shortfall = b / (m.diagonal().real + 1e-300)  # the mean gain over each vehicle's
        b = (b * shortfall.clip(0.1, 10) ** 0.25).clip(1e-30)
    return best


def _gridded(a: ComplexArray, b: FloatArray) -> float:
    """(max over a grid of phases φ of ‖A (b ∘ e^(iφ))‖₁ / cos(π/G))², G phases a vehicle.

    min_k |a_kᴴ x| ≤ Σ b_k |a_kᴴ x|, and a grid phase lies within π/G of each term's.
    """
    phases = min(int(_GRID_POINTS ** (1 / (len(a) - 1))), 360)
    turns = np.exp(2j * np.pi * np.arange(phases) / phases)
    return (_largest_sum(b[:, None] * a, turns) / np.cos(np.pi / phases)) ** 2


@kernel
def _largest_sum(rows: ComplexArray, turns: ComplexArray) -> float:
    """The first row's phase is free, and the last row's runs in the innermost loop."""
    largest, real, imag = 0.0, turns.real.copy(), turns.imag.copy()
    for index in range(len(turns) ** (len(rows) - 2)):
        partial, sums = rows[0].copy(), np.zeros(len(turns))
        for k in range(1, len(rows) - 1):
            partial += turns[index // len(turns) ** (k - 1) % len(turns)] * rows[k]
        for n in range(len(partial)):
            p, q = partial[n], rows[-1, n]
            for i in range(len(turns)):
                x = p.real + q.real * real[i] - q.imag * imag[i]
                y = p.imag + q.real * imag[i] + q.imag * real[i]
                sums[i] += np.sqrt(x * x + y * y)
        largest = max(largest, sums.max())
    return largest
