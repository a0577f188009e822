"""A lower bound on the aggregation error of every rank-one design."""

from collections.abc import Iterator

import numpy as np

from v2x_fl.common.arrays import ComplexArray, FloatArray, kernel
from v2x_fl.common.blas import one_blas_thread
from v2x_fl.errors import UserError
from v2x_fl.wireless.link import Problem
from v2x_fl.wireless.solvers.agp import Agp, downlink_rows, uplink_rows
from v2x_fl.wireless.solvers.phases import multipliers
from v2x_fl.wireless.solvers.refined import AgpRefined

_RELAXATION_STEPS = 60
_GRID_POINTS, _GRID_VEHICLES = 50_000, 5


def mse_lower_bound(problem: Problem) -> float:
    """A lower bound on the worst vehicle's error, for every design with F = v wᴴ.

        max_k mse_k ≥ n / (P₀ W + n Σ_j b_j²/α_j²),   n = N σ_b² + 1/(γ V)

    V bounds the downlink's max-min gain, so some vehicle has noise n or more. With
    y_j = |wᴴh_j|/α_j, its error is at least min_λ Σ_j α_j² (1 − λ √P₀ y_j)₊² + λ² n. The bound is
    the dual of that, for any b on the simplex and any W ≥ (Σ_j b_j y_j)².
    """
    if problem.rf_chains > 1:
        raise UserError("The lower bound is for one RF chain. Leave out link.rf_chains.")
    antennas, alpha = problem.h.shape[1], problem.weights
    b, uplink = _weighted_gain_bounds(uplink_rows(problem))
    downlink = gain_bound(downlink_rows(problem))
    noise_w, share = antennas * problem.server_noise_w, 0.0
    if problem.server_power_w is None:
        noise_w += 1 / (problem.gamma * downlink)
    else:  # the downlink's noise is this share of all that is forwarded; r = 0 would give Σ α²
        share = antennas / (problem.server_power_w * downlink)
    error = noise_w / (problem.power_w * uplink + noise_w * (b**2 @ alpha**-2)).min()
    return float((error + share * (alpha @ alpha)) / (1 + share) * (1 - 1e-12))


def gain_bound(a: ComplexArray) -> float:
    """An upper bound on min_k |a_kᴴ x|² over beams x with entries of modulus 1. `a` is (K, N)."""
    return float(_weighted_gain_bounds(a)[1].min())


@one_blas_thread()
def _weighted_gain_bounds(a: ComplexArray) -> tuple[FloatArray, FloatArray]:
    """Points b of the simplex, (bounds, K), and for each a W ≥ (Σ_k b_k |a_kᴴ x|)² for all such x.

    Each bound holds for any b. The search for a good b only tightens it.
    """
    scale = np.linalg.norm(a, axis=1).min()
    a = a / scale
    found: list[tuple[FloatArray, float]]
    found = list(zip(np.eye(len(a)), np.abs(a).sum(axis=1) ** 2, strict=True))  # each vehicle alone
    if len(a) > 1:
        found += _relaxed(a)
    if 1 < len(a) <= _GRID_VEHICLES:
        start = Agp().unit_beam(a)
        beam = AgpRefined().beam(a, np.ones(len(a)), 0.0, start, np.random.default_rng(0))
        b = multipliers(a, beam)
        found.append((b, _gridded(a, b)))
    points, bounds = map(np.array, zip(*found, strict=True))
    return points, bounds * scale**2 * (1 + 1e-9)  # above any rounding


def _relaxed(a: ComplexArray) -> Iterator[tuple[FloatArray, float]]:
    """b, and (Σ y) λ_max(G) with G = diag(√b) Aᴴ diag(1/y) A diag(√b), for any positive y.

    The semidefinite relaxation's optimum has y_n² = ã_nᴴ M ã_n for a K × K matrix M, which
    power iteration finds, while b moves towards the vehicles with the least gain.
    """
    b, m = 1 / np.linalg.norm(a, axis=1) ** 2, np.eye(len(a), dtype=complex)
    for _ in range(_RELAXATION_STEPS):
        b = b / b.sum()
        weighted = np.sqrt(b)[:, None] * a
        y = np.sqrt(np.abs((weighted.conj() * (m @ weighted)).sum(axis=0)))
        y += 1e-9 * y.max()
        g = (weighted / y) @ weighted.conj().T
        yield b, y.sum() * np.linalg.eigvalsh(g)[-1]
        m = g @ m @ g
        m /= m.trace().real
        shortfall = b / (m.diagonal().real + 1e-300)  # the mean gain over each vehicle's
        b = (b * shortfall.clip(0.1, 10) ** 0.25).clip(1e-30)


def _gridded(a: ComplexArray, b: FloatArray) -> float:
    """(max over a grid of phases φ of ‖A (b ∘ e^(iφ))‖₁ / cos(π/G))², G phases a vehicle.

    It bounds (Σ b_k |a_kᴴ x|)², because a grid phase lies within π/G of each term's.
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
