"""The convex step that finds the best t at a given F and r."""

import numpy as np

from v2x_fl.common.arrays import ComplexArray, FloatArray, kernel
from v2x_fl.wireless.link import Design, Problem, gains_and_noise

_MOST_STEPS, _GAP = 100, 1e-9


def best_transmitters(problem: Problem, design: Design) -> ComplexArray:
    """The t that minimises max_k e_k, e_k = Σ_j |c_kj t_j − α_j|² + ν_k |r_k|²  [16c].

    For weights b on the errors the best t has a closed form, so this is solved through its dual,
    max Σ b_k e_k over the simplex, by primal-dual interior-point steps. Never worse than design.t.
    """
    gains, noise_w = gains_and_noise(problem, design.network)
    limit, alpha = np.sqrt(problem.power_w), problem.weights
    c = np.ascontiguousarray(design.r[:, None] * gains * limit, complex)  # for t over its limit
    floor = noise_w * np.abs(design.r) ** 2
    best = design.t / limit
    least = ((np.abs(c * best - alpha) ** 2).sum(axis=1) + floor).max()

    b = np.full(len(c), 1 / len(c))
    t, errors, slopes = _best_t_for(c, alpha, floor, b)
    z = np.full(len(c), errors.max() - b @ errors)  # the multipliers of b ≥ 0
    for _ in range(_MOST_STEPS):
        worst, value = errors.max(), b @ errors
        if worst < least:
            best, least = t, worst
        if least - value <= _GAP * least:
            break
        mu = max(0.1 * (z @ b), 0.01 * (least - value)) / len(b)
        # (−∇² + z/b) Δb = e + μ/b − λ, with the λ that keeps Σ b at 1.
        system = slopes @ slopes.T
        system.flat[:: len(b) + 1] += z / b + 1e-14 * system.diagonal()
        push = errors - value + mu / b
        up, level = np.linalg.solve(system, np.column_stack([push, np.ones(len(b))])).T
        step = up - level * (up.sum() / level.sum())
        z_step = (mu - z * (b + step)) / b
        z += z_step * _step_length(z, z_step)
        merit, length = value + mu * np.log(b).sum() - 1e-13 * value, _step_length(b, step)
        while True:
            trial = b + length * step
            t, errors, slopes = _best_t_for(c, alpha, floor, trial)
            if trial @ errors + mu * np.log(trial).sum() >= merit or length < 1e-6:
                break
            length /= 2
        b = trial
    return best * limit


@kernel
def _step_length(x: FloatArray, step: FloatArray) -> float:
    """The longest step, up to 1, that leaves x a hundredth of itself."""
    length = 1.0
    for k in range(len(x)):
        if step[k] < 0:
            length = min(length, -0.99 * x[k] / step[k])
    return length


@kernel
def _best_t_for(
    c: ComplexArray, alpha: FloatArray, floor: FloatArray, b: FloatArray
) -> tuple[ComplexArray, FloatArray, FloatArray]:
    """The best t for b, its errors, and S such that the dual's Hessian is −S Sᵀ.

    t_j = α_j Σ b_k conj(c_kj) / s_j, where s_j is Σ b_k |c_kj|², or more if t_j would pass 1. A
    t_j at its limit can only turn, so it has no slope along itself.
    """
    t, errors = np.empty(len(b), np.complex128), floor.copy()
    slopes = np.empty((len(b), 2 * len(b)))
    for j in range(len(b)):
        pull, s = 0j, 1e-300
        for k in range(len(b)):
            pull += alpha[j] * b[k] * c[k, j].conjugate()
            s += b[k] * (c[k, j].real ** 2 + c[k, j].imag ** 2)
        is_free, s = abs(pull) < s, max(s, abs(pull))
        t[j] = pull / s
        turn = np.sqrt(2 / s) * (1 + 0j if is_free else t[j].conjugate())
        for k in range(len(b)):
            misfit = c[k, j] * t[j] - alpha[j]
            errors[k] += misfit.real**2 + misfit.imag**2
            slope = c[k, j].conjugate() * misfit * turn
            slopes[k, 2 * j], slopes[k, 2 * j + 1] = slope.real * is_free, slope.imag
    return t, errors, slopes
