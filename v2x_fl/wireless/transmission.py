"""Send real parameters through the link."""

from dataclasses import dataclass

import numpy as np

from v2x_fl.common.arrays import ComplexArray, FloatArray
from v2x_fl.wireless.link import Design, Problem, downlink_gains

_CHUNK = 1 << 15  # even, and small enough to stay in cache


@dataclass(frozen=True)
class Reception:
    """What arrives when K vehicles average M parameters over the air.

    Errors are divided by η, the mean square of the parameters that is sent at power |t_k|².

    Attributes:
        parameters: (K, M) each vehicle's own estimate of θ = Σ α_k x_k.
        mse: (K,) the mean square error of each estimate.
        power_w: (K,) really radiated: |t_k|² η_k / η, where η_k is that vehicle's mean square.
        at_server: (M,) the server's estimate, if it was asked for.
        server_mse: the error of that, or 0 without it.
    """

    parameters: FloatArray
    mse: FloatArray
    power_w: FloatArray
    at_server: FloatArray | None
    server_mse: float


def symbol_products(parameters: FloatArray, precise: bool = False) -> ComplexArray:
    """(K, K) correlations of the vehicles' symbols, each made of two real parameters.

    Entry i, j is half the mean of x_i conj(x_j), so each vehicle's mean square η_k lies on the
    diagonal. It has float32's seven digits, or float64's if `precise`.
    """
    dtype: type[np.inexact] = np.complex128 if precise else np.complex64
    pairs = (
        _paired(parameters[:, chunk]).astype(dtype, copy=False) for chunk in _chunks(parameters)
    )
    return np.sum([(x @ x.conj().T).astype(complex) for x in pairs], axis=0) / parameters.shape[1]


def transmit(
    problem: Problem,
    design: Design,
    parameters: FloatArray,
    rng: np.random.Generator,
    eta: float | None = None,
    server_row: ComplexArray | None = None,
    overwrite: bool = False,
) -> Reception:
    """Simulate one analog transmission, up to the server and back, with noise.

    Vehicle k ends with r_k (Σ_j e_kj x_j + √(2η) (B Z + n)_k), x_j being paired parameters.

    The antennas' noise Z is N × M/2 and is never drawn. B Z + n is Gaussian with covariance
    σ_b² B Bᴴ + diag(σ_k²), so K draws a symbol give the same distribution.

    Args:
        parameters: (K, M) float32; row k is x_k.
        eta: the mean square that is sent at power |t_k|²; by default that of all parameters.
        server_row: (N,) with which the server combines its antennas, to listen too.
        overwrite: put what arrives in place of the parameters.
    """
    vehicles, size = parameters.shape
    chunks = _chunks(parameters)
    energies = sum((energy(parameters[:, chunk]) for chunk in chunks), np.zeros(vehicles))
    eta = energies.mean() / size if eta is None else eta

    rows, r, own_noise_w = (
        downlink_gains(problem, design.network),
        design.r,
        problem.vehicle_noise_w,
    )
    if server_row is not None:
        # At the vehicles' scale, or the eigenvalues below would lose it to rounding.
        scale = np.linalg.norm(server_row) / np.linalg.norm(rows) or 1.0
        rows, r = np.vstack([rows, server_row / scale]), np.append(r, scale)
        own_noise_w = np.append(own_noise_w, 0)
    signal_mix = (r[:, None] * (rows @ problem.h.T) * design.t).astype(np.complex64)
    covariance = problem.server_noise_w * rows @ rows.conj().T + np.diag(own_noise_w)
    # Cholesky can fail here: under a rank-one F the covariance is nearly singular.
    variances, axes = np.linalg.eigh(covariance)
    # A complex draw with unit real and imaginary parts has variance 2, which leaves √η.
    noise_mix = (r[:, None] * axes * np.sqrt(eta * variances.clip(0))).astype(np.complex64)

    received, errors = parameters if overwrite else np.empty_like(parameters), np.zeros(len(r))
    at_server = None if server_row is None else np.empty(size, np.float32)
    for chunk in chunks:
        sent = parameters[:, chunk]
        width = sent.shape[1]
        noise = rng.standard_normal((len(r), width + width % 2), np.float32).view(np.complex64)
        heard = (signal_mix @ _paired(sent) + noise_mix @ noise).view(np.float32)[:, :width]
        errors += energy(heard - problem.weights @ sent)
        received[:, chunk] = heard[:vehicles]
        if at_server is not None:
            at_server[chunk] = heard[vehicles]
    eta = eta or 1.0  # all zeros arrive as zeros
    power_w = np.abs(design.t) ** 2 * energies / size / eta
    mse = errors / size / eta
    return Reception(received, mse[:vehicles], power_w, at_server, mse[vehicles:].sum())


def _chunks(parameters: FloatArray) -> list[slice]:
    return [slice(start, start + _CHUNK) for start in range(0, parameters.shape[1], _CHUNK)]


def _paired(rows: FloatArray) -> ComplexArray:
    return (np.pad(rows, ((0, 0), (0, 1))) if rows.shape[1] % 2 else rows).view(np.complex64)


def energy(rows: FloatArray) -> FloatArray:
    """Each row's sum of squares."""
    return np.einsum("km,km->k", rows, rows, dtype=float)
