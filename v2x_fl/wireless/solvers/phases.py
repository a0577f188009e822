"""A unit-modulus beam x, by L-BFGS on its phases.

With y_k = |a_kᴴ x| it lowers the error of a rank-one link whose senders do their best,

    J(x) = min over λ of Σ_k m_k (1 − λ y_k)₊² + λ² n.

J is smooth, and as the noise n falls its minimum becomes that of −min_k y_k. So n is lowered in
stages, as a soft maximum would be sharpened.
"""

from collections.abc import Sequence

import numpy as np

from v2x_fl.common.arrays import ComplexArray, FloatArray, kernel

_STAGES = (1, 1e-1, 1e-2, 1e-3, 1e-4)  # n over (min_k y_k)² Σ m_k
_LARGE = 8000  # antennas × vehicles. In less, the softest stage leads all starts to one optimum
_MEMORY = 12
_ENOUGH_FALL = 1e-6  # of log J in one step


def refine(
    a: ComplexArray, masses: FloatArray, noise: float, starts: Sequence[ComplexArray], steps: int
) -> ComplexArray:
    """(N,) the beam of least J found, which is no worse than any start.

    After each stage the worse three quarters of the beams are dropped, and so the later stages can
    take four times the steps.

    Args:
        a: (K, N); row k is a_k.
        masses: (K,) m_k, the weight of each vehicle's misalignment.
        noise: n. At 0 the result is the max-min beam.
        steps: of L-BFGS, at the first stage.
    """
    scale = float(np.linalg.norm(a, axis=1).min())
    rows, noise = np.ascontiguousarray(a.conj() / scale), noise / scale**2

    def cost(x: ComplexArray) -> float:
        y = np.abs(rows @ x)
        return error_and_scale(y, masses, noise)[0] if noise else -y.min()

    beams, best = list(starts), min(starts, key=cost)
    # No y can be 0 for long: a beam of random phases has about 1.
    weakest = max(float(np.abs(rows @ best).min()), 1.0)
    stages = _STAGES if a.size > _LARGE else _STAGES[1:]
    for share in stages:
        softened = max(share * weakest**2 * float(masses.sum()), noise)
        most = steps if share == stages[0] else 4 * steps
        found = [_descend(rows, masses, softened, np.angle(x), most) for x in beams]
        found.sort(key=lambda pair: pair[1])
        beams = [np.exp(1j * phases) for phases, _ in found[: (len(found) + 3) // 4]]
        best = min(best, *beams, key=cost)
        weakest = np.abs(rows @ best).min() or weakest
    return best


def multipliers(a: ComplexArray, x: ComplexArray) -> FloatArray:
    """(K,) Lagrange multipliers of a max-min beam x.

    They are the b on the simplex at which Σ b_k y_k has no slope in the phases.
    """
    from scipy.optimize import nnls

    z = a.conj() @ x
    slopes = (np.exp(-1j * np.angle(z))[:, None] * a.conj() * x).imag / np.abs(z).min()
    excess = np.diag(np.abs(z) / np.abs(z).min() - 1)  # a vehicle above the minimum gets none
    system = np.vstack([slopes.T, excess, np.ones(len(a))])
    b = nnls(system, np.eye(1, len(system), len(system) - 1)[0], maxiter=100 * len(a))[0]
    return b / b.sum()


@kernel
def error_and_scale(y: FloatArray, masses: FloatArray, noise: float) -> tuple[float, float]:
    """The error J at the gains y, (K,), and the receiver's scale λ that attains it.

    Each pass drops the vehicles that need not send at full power.
    """
    scale = 0.0
    while True:
        above, below = 0.0, noise
        for k in range(len(y)):
            if scale * y[k] < 1:
                above, below = above + masses[k] * y[k], below + masses[k] * y[k] ** 2
        if not above / below > scale:
            return (masses * np.maximum(1 - scale * y, 0) ** 2).sum() + scale**2 * noise, scale
        scale = above / below


@kernel
def _log_error(
    rows: ComplexArray, masses: FloatArray, noise: float, phases: FloatArray
) -> tuple[float, FloatArray]:
    """log J and its gradient. λ is at its best, so it adds no term."""
    x = np.cos(phases) + 1j * np.sin(phases)
    z = rows @ x
    y = np.abs(z) + 1e-300
    error, scale = error_and_scale(y, masses, noise)
    pull = 2 * scale / error * masses * np.maximum(1 - scale * y, 0) * z.conj() / y
    return np.log(error), ((pull @ rows) * x).imag.copy()


@kernel
def _descend(
    rows: ComplexArray, masses: FloatArray, noise: float, phases: FloatArray, steps: int
) -> tuple[FloatArray, float]:
    """Compiled with its objective, which is cheaper than a step of SciPy's L-BFGS."""
    moves, turns = np.zeros((_MEMORY, len(phases))), np.zeros((_MEMORY, len(phases)))
    curvatures, shares, stored = np.zeros(_MEMORY), np.zeros(_MEMORY), 0
    value, gradient = _log_error(rows, masses, noise, phases)
    reach = 0.1 / (np.abs(gradient).max() + 1e-300)
    for _ in range(steps):
        direction = -gradient
        recent = np.arange(max(stored - _MEMORY, 0), stored) % _MEMORY
        for i in recent[::-1]:
            shares[i] = moves[i] @ direction / curvatures[i]
            _add(direction, turns[i], -shares[i])
        direction *= reach
        for i in recent:
            _add(direction, moves[i], shares[i] - turns[i] @ direction / curvatures[i])
        new_value, new_gradient = _log_error(rows, masses, noise, phases + direction)
        while not new_value <= value + 1e-4 * (gradient @ direction):  # Armijo's rule
            direction *= 0.3
            if not 1e-12 < np.abs(direction).max() < np.inf:
                return phases, value
            new_value, new_gradient = _log_error(rows, masses, noise, phases + direction)
        turn = new_gradient - gradient
        curvature = direction @ turn
        if curvature > 0:
            i, stored = stored % _MEMORY, stored + 1
            moves[i], turns[i] = direction, turn
            curvatures[i] = curvature
            reach = curvature / (turn @ turn)
        phases, fall = phases + direction, value - new_value
        value, gradient = new_value, new_gradient
        if fall < _ENOUGH_FALL and stored > 5:
            break
    return phases, value


@kernel
def _add(total: FloatArray, values: FloatArray, factor: float) -> None:
    for n in range(len(total)):
        total[n] += factor * values[n]
