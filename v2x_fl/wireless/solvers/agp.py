"""Accelerated gradient projection, for a partially connected network F = v wᴴ."""

import math

import numpy as np

from v2x_fl.common.arrays import ComplexArray, FloatArray, kernel
from v2x_fl.common.blas import one_blas_thread
from v2x_fl.common.settings import Settings, Steps
from v2x_fl.wireless.link import Design, Problem, RankOne, with_best_receivers

_SMOOTHING = 0.01  # φ, for channels that are not independent
_NULL = 1e-9
_STRONGEST = 100.0
_DEPENDENT_BELOW = 1e-6  # least eigenvalue of the channels' correlations


def uplink_rows(problem: Problem) -> ComplexArray:
    """(K, N) the vectors a_k = h_k / α_k, for which the combiner w maximises min_k |a_kᴴ w|²."""
    return problem.h / problem.weights[:, None]


def downlink_rows(problem: Problem) -> ComplexArray:
    """(K, N) the vectors a_k = g_k / σ_k, for which the beam v maximises min_k |a_kᴴ v|²."""
    return problem.g / np.sqrt(problem.vehicle_noise_w)[:, None]


class Agp(Settings):
    """The paper's accelerated gradient projection (AGP), for a rank-one network F = v wᴴ.

    Each of v and w takes the phases of the beam that maximises the weakest vehicle's gain. The
    vehicles then invert their channels, so that each arrives in proportion to its weight. With
    several RF chains the beams keep their amplitudes too (the paper's Remark 3).

    Attributes:
        outer_steps: successive linearisations of each max-min problem.
        inner_steps: Nesterov steps on the dual of each linearisation.
    """

    outer_steps: Steps = 20
    inner_steps: Steps = 100

    @one_blas_thread()
    def __call__(self, problem: Problem, rng: np.random.Generator | None = None) -> Design:
        """A rank-one design in which the weakest vehicle sends at full power. `rng` is unused."""
        is_unit = problem.rf_chains == 1
        if (factors := problem.factors) is not None:
            scales = problem.weights, np.sqrt(problem.vehicle_noise_w)
            w, v = (self.covariance_beam(factors / s[:, None, None], is_unit) for s in scales)
        elif is_unit:
            w, v = self.unit_beam(uplink_rows(problem)), self.unit_beam(downlink_rows(problem))
        else:
            both = uplink_rows(problem), downlink_rows(problem)
            w, v = (np.sqrt(rows.shape[1]) * self.max_min_beam(rows) for rows in both)
        # t_k = c α_k / (wᴴ h_k), with c as large as the power limit allows.
        t = problem.weights / (problem.h @ w.conj())
        return with_best_receivers(
            problem, RankOne(v, w), t * np.sqrt(problem.power_w) / abs(t).max()
        )

    def covariance_beam(self, factors: ComplexArray, is_unit: bool = True) -> ComplexArray:
        """(N,) beam x for the greatest min_k xᴴR_k x, with ‖x‖² = N.

        It is `max_min_beam` with R_k x in place of a_k a_kᴴ x.

        Args:
            factors: (K, rank, N). R_k is Σ a aᴴ over the rows a of `factors[k]`.
            is_unit: keep its entries at modulus 1.
        """
        powers = (np.abs(factors) ** 2).sum(axis=2)
        peaks = powers.max(axis=1)
        # Nobody counts as far stronger than the weakest, or an error in R_k could null it.
        scales = np.sqrt(np.minimum(peaks / peaks.min(), _STRONGEST) / peaks)
        a = (factors * scales[:, None, None]).astype(np.complex64)
        first = a[np.arange(len(a)), powers.argmax(axis=1)].astype(complex)
        x, b = self.max_min_beam(first, twisted=True), np.full(len(a), 1 / len(a))
        if len(a) > 1:
            for _ in range(self.outer_steps):
                columns, gains = _through(a, x)
                inner = np.ascontiguousarray((columns.conj() @ columns.T).real)
                step = np.sqrt(b @ inner @ b) / (2 * np.linalg.eigvalsh(inner)[-1])
                b = _minimise_on_simplex(inner, gains, b, _SMOOTHING, step, self.inner_steps)
                x = b @ columns / np.linalg.norm(b @ columns)
        if not is_unit:
            return np.sqrt(len(x)) * x
        # Keeping only the phases starves the weaker beams in x, so their weights are raised.
        b = b + 0.01 / len(b) / peaks * peaks.min()
        best, best_gain = x, -1.0
        for _ in range(2 * self.outer_steps if len(a) > 1 else 1):
            columns, gains = _through(a, x := np.exp(1j * np.angle(x)))
            if gains.min() > best_gain:
                best, best_gain = x, float(gains.min())
            b = b * (gains.min() / gains) ** 0.3
            x = b / b.sum() @ columns
        return best

    def unit_beam(self, channels: ComplexArray) -> ComplexArray:
        """(N,) beam with entries of modulus 1, and the phases of the max-min beam for (K, N).

        On hand-made channels those phases can null a vehicle exactly. It then tries another start.
        """
        for twisted in (False, True):
            x = np.exp(1j * np.angle(self.max_min_beam(channels, twisted)))
            if (np.abs(channels.conj() @ x) > _NULL * np.linalg.norm(channels, axis=1)).all():
                break
        return x

    def max_min_beam(self, channels: ComplexArray, twisted: bool = False) -> ComplexArray:
        """Maximise min_k |a_kᴴ x|² over ‖x‖ ≤ 1, where row k of `channels` is a_k  [32–35].

        Every iterate is x = A c, so the work is done on the K × K Gram matrix AᴴA.
        """
        norms = np.linalg.norm(channels, axis=1)
        a, norms = channels / norms.min(), norms / norms.min()
        gram = a.conj() @ a.T
        independent = np.linalg.eigvalsh(gram / np.outer(norms, norms))[0] > _DEPENDENT_BELOW
        phi = 0.0 if independent else _SMOOTHING
        c, b = (1 / norms**2).astype(complex), np.full(len(a), 1 / len(a))
        if twisted or np.abs(gram @ c).min() < _NULL:  # as where channels are opposed
            c *= np.exp(1j * np.arange(len(a)) ** 1.5)
        best, best_gain = c, 0.0
        for left in range(self.outer_steps, -1, -1):
            p = gram @ c
            p /= np.sqrt(np.vdot(c, p).real)  # p_k = a_kᴴ x, at ‖x‖ = 1
            # Where path losses differ by tens of dB, the inner steps fall far short of their
            # minimum, and an iterate can be a thousand times worse than the start.
            if (gain := np.abs(p).min()) >= best_gain:
                best, best_gain = c, gain
            if not left:
                break
            inner = p.conj()[:, None] * gram * p  # CᴴC, C having columns a_k a_kᴴ x
            real = np.ascontiguousarray(inner.real)
            # L = 2 λ_max(Re CᴴC) / √(φ² + λ_min(CᴴC)/K)  [43]
            floor = phi**2 + max(np.linalg.eigvalsh(inner)[0], 0) / len(a)
            step = np.sqrt(floor) / (2 * np.linalg.eigvalsh(real)[-1])
            b = _minimise_on_simplex(real, np.abs(p) ** 2, b, phi, step, self.inner_steps)
            c = p * b  # x ∝ C b  [35]
        x = best @ a
        return x / np.linalg.norm(x)


def _through(factors: ComplexArray, x: ComplexArray) -> tuple[ComplexArray, FloatArray]:
    """(K, N) R_k x, and (K,) xᴴR_k x."""
    along = (factors @ x.conj().astype(np.complex64)).conj()
    gains = (np.abs(along) ** 2).sum(axis=1, dtype=float) + 1e-30
    return (along[:, None] @ factors)[:, 0].astype(complex), gains


@kernel
def _minimise_on_simplex(
    inner: FloatArray, q: FloatArray, start: FloatArray, phi: float, step: float, steps: int
) -> FloatArray:
    """Ξ(b) = 2 √(φ² + ‖C b‖²) − qᵀ b, by Nesterov's method  [41–47]."""
    b, ahead, moved = start.copy(), start.copy(), start.copy()
    momentum = 1.0
    for _ in range(steps):
        square = phi * phi
        for i in range(len(b)):
            total = 0.0
            for j in range(len(b)):
                total += inner[i, j] * ahead[j]
            moved[i] = total
            square += ahead[i] * total
        for i in range(len(b)):  # ∇Ξ = 2 Re(CᴴC) b / √(φ² + ‖C b‖²) − q
            moved[i] = ahead[i] - step * (2 * moved[i] / math.sqrt(square) - q[i])
        level = _simplex_level(moved)
        previous, momentum = momentum, (1 + math.sqrt(1 + 4 * momentum**2)) / 2
        for i in range(len(b)):
            projected = max(moved[i] - level, 0.0)
            ahead[i] = projected + (previous - 1) / momentum * (projected - b[i])
            b[i] = projected
    return b


@kernel
def _simplex_level(values: FloatArray) -> float:
    """τ with Σ max(values − τ, 0) = 1. Michelot's passes find the τ of [48] without sorting."""
    level, active = -np.inf, len(values) + 1
    while True:
        total, count = 0.0, 0
        for value in values:
            if value > level:
                total, count = total + value, count + 1
        if count == 0 or count >= active:
            return level
        level, active = (total - 1) / count, count
