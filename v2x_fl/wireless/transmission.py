"""Send real parameters through the link."""

from dataclasses import dataclass

import numpy as np

from v2x_fl.arrays import FloatArray
from v2x_fl.wireless.link import Design, Problem, listening_rows

_CHUNK = 1 << 15  # even, and small enough to stay in cache


@dataclass(frozen=True)
class Reception:
    parameters: FloatArray  # (K, M): each vehicle's own estimate of θ = Σ α_k x_k
    mse: FloatArray  # (K,) mean square error from θ, over η
    power_w: FloatArray  # (K,) really radiated: |t_k|² η_k / η


def transmit(
    problem: Problem, design: Design, parameters: FloatArray, rng: np.random.Generator
) -> Reception:
    """Vehicle k ends with r_k (Σ_j e_kj x_j + √(2η) (B Z + n)_k), x_j being paired parameters.

    The antennas' noise Z is N × M/2 and is never drawn. B Z + n is Gaussian with covariance
    σ_b² B Bᴴ + diag(σ_k²), so K draws a symbol give the same distribution.

    Args:
        parameters: (K, M) float32; row k is x_k.
    """
    vehicles, size = parameters.shape
    chunks = [slice(start, start + _CHUNK) for start in range(0, size, _CHUNK)]
    energies = sum((_energy(parameters[:, chunk]) for chunk in chunks), np.zeros(vehicles))
    eta = energies.mean() / size

    rows = listening_rows(problem, design.network)
    signal_mix = (design.r[:, None] * (rows @ problem.h.T) * design.t).astype(np.complex64)
    covariance = problem.server_noise_w * rows @ rows.conj().T + np.diag(problem.vehicle_noise_w)
    # Cholesky can fail here: under a rank-one F the covariance is nearly singular.
    variances, axes = np.linalg.eigh(covariance)
    # A complex draw with unit real and imaginary parts has variance 2, which leaves √η.
    noise_mix = (design.r[:, None] * axes * np.sqrt(eta * variances.clip(0))).astype(np.complex64)

    received, errors = np.empty_like(parameters), np.zeros(vehicles)
    for chunk in chunks:
        sent = parameters[:, chunk]
        width = sent.shape[1]
        symbols = np.pad(sent, ((0, 0), (0, width % 2))).view(np.complex64)
        noise = rng.standard_normal((vehicles, width + width % 2), np.float32).view(np.complex64)
        heard = (signal_mix @ symbols + noise_mix @ noise).view(np.float32)[:, :width]
        received[:, chunk] = heard
        errors += _energy(heard - problem.weights @ sent)
    eta = eta or 1.0  # all zeros arrive as zeros
    power_w = np.abs(design.t) ** 2 * energies / size / eta
    return Reception(received, errors / size / eta, power_w)


def _energy(rows: FloatArray) -> FloatArray:
    return np.einsum("km,km->k", rows, rows, dtype=float)
