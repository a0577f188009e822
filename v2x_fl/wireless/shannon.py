"""A bound on what bits cost: an RF chain at every antenna, true channels and Shannon's rate."""

import numpy as np

from v2x_fl.common.arrays import FloatArray
from v2x_fl.wireless.link import Problem
from v2x_fl.wireless.solvers.agp import Agp, downlink_rows


def shortest_uplink(problem: Problem, bits: FloatArray) -> tuple[float, FloatArray]:
    """The channel uses that it takes to send `bits`, (K,), to the server: in all, and (K,) each.

    Vehicles send together, or take turns where that is sooner done: the server needs enough
    antennas, and channels that differ, to tell them apart.
    """
    together = uplink_uses(problem, bits)
    snr = problem.power_w / problem.server_noise_w * np.linalg.norm(problem.h, axis=1) ** 2
    in_turn = bits * np.log(2) / np.log1p(snr)
    if in_turn.sum() < together.max():
        return float(in_turn.sum()), in_turn
    return float(together.max()), together


def uplink_uses(problem: Problem, bits: FloatArray) -> FloatArray:
    """(K,) channel uses for which each vehicle sends. All start together, at full power.

    The server decodes one vehicle after another through an MMSE filter, and cancels each:
    vehicle k gets −log₂ [(I + (P₀/σ_b²) HᴴH)⁻¹]_kk bits a use, H holding those not yet decoded.
    Taking the soonest done first gives the order that ends soonest.
    """
    gram = problem.power_w / problem.server_noise_w * (problem.h.conj() @ problem.h.T)
    uses, waiting = np.zeros(len(bits)), np.flatnonzero(bits)
    snr, axes = np.linalg.eigh(gram[np.ix_(waiting, waiting)])
    inverse = axes / (1 + snr.clip(0)) @ axes.conj().T
    # One less the inverse's diagonal, kept apart so that it has its digits at any power.
    signal = np.abs(axes) ** 2 @ (snr.clip(0) / (1 + snr.clip(0)))
    while len(waiting):
        rest = np.maximum(inverse.diagonal().real, 1 / (1 + gram.diagonal().real[waiting]))
        with np.errstate(divide="ignore"):
            needed = bits[waiting] * np.log(2) / np.log1p(signal / rest)
        first, others = needed.argmin(), np.arange(len(waiting)) != needed.argmin()
        uses[waiting[first]], column = needed[first], inverse[others, first]
        inverse = inverse[np.ix_(others, others)] - np.outer(column, column.conj() / rest[first])
        signal, waiting = signal[others] + np.abs(column) ** 2 / rest[first], waiting[others]
    return uses


def downlink_uses(problem: Problem, bits: float, server_power_w: float) -> float:
    """The channel uses of one broadcast through the max-min beam, at the weakest vehicle's rate."""
    heard = downlink_rows(problem)
    snr = server_power_w * (np.abs(heard.conj() @ Agp().max_min_beam(heard)) ** 2).min()
    return float(bits * np.log(2) / np.log1p(snr))
