"""From a solver's design to what the server can really do: phases, RF chains and a power limit."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from v2x_fl.common.arrays import ComplexArray, FloatArray
from v2x_fl.errors import UserError
from v2x_fl.wireless.link import (
    Design,
    Network,
    Problem,
    RankOne,
    Solver,
    carry_over_receivers,
    check_design,
    meet_server_power,
    summed_gains,
    with_best_receivers,
    worst_mse,
)
from v2x_fl.wireless.solvers.agp import Agp, uplink_rows
from v2x_fl.wireless.solvers.refined import best_for_beams
from v2x_fl.wireless.solvers.transmitters import best_transmitters


def with_likely_gamma(problem: Problem) -> Problem:
    """The problem with an estimate of γ, for a server with a power limit.

    The real γ depends on the design, so solvers are given the γ that AGP's design gets.
    """
    if problem.server_power_w is None:
        return problem
    return meet_server_power(problem, Agp()(problem))[0]


def realise(
    problem: Problem, solver: Solver, phase_bits: int | None, rng: np.random.Generator
) -> Design:
    """Run a solver, check its design, and apply the link's phase bits and receiver."""
    design = solver(problem, rng)
    check_design(problem, design)
    if phase_bits is not None and design.network is not None:
        network, t = _with_rounded_phases(problem, design, design.network, phase_bits)
        rounded = replace(design, network=network, t=t)
        design = carry_over_receivers((problem, design), problem, rounded)
    return _with_links_receiver(problem, design)


def truncated(problem: Problem, design: Design, cutoff: float) -> Design:
    """The design's beams, with truncated channel inversion. A flat band is a single subcarrier.

    With z_k = wᴴh_k / α_k, vehicle k is silent if |z_k|² is under `cutoff` times the senders' mean,
    and so is |wᴴh_k|²: by either alone, a large or a small α_k would pass for a fade.
    The others send t_k = c / z_k, the weakest of them at full power.
    """
    if not isinstance(design.network, RankOne):
        raise UserError(
            "Truncated inversion needs one combined signal, so the solver must give "
            "RankOne(v, w). Use solver=agp or agp_refined."
        )
    z = uplink_rows(problem) @ design.network.w.conj()
    powers = np.abs([z, z * problem.weights]) ** 2
    least = np.minimum(cutoff * powers.mean(axis=1), powers.max(axis=1))
    t = _ratio((powers >= least[:, None]).any(axis=0), z)
    t = _with_peak_of(t, np.sqrt([problem.power_w]))
    return _with_links_receiver(problem, with_best_receivers(problem, design.network, t))


def _with_links_receiver(problem: Problem, design: Design) -> Design:
    if problem.receiver == "mmse":
        return replace(design, r=with_best_receivers(problem, design.network, design.t).r)
    if problem.receiver == "unbiased":
        return replace(design, r=_ratio(1, summed_gains(problem, design)))
    return design


def phased(beam: ComplexArray, bits: int | None, chains: int = 1) -> ComplexArray:
    """The nearest beam that this many RF chains can make, with phase shifters of so many bits.

    Each chain gives a vector of modulus 1, and they are added with digital weights. Two with exact
    phases make any beam: |x| e^(iφ) ∝ e^(i(φ + δ)) + e^(i(φ − δ)), with cos δ = |x| / max |x|.
    """
    if bits is None:
        return beam
    if chains == 1:
        return _rounded(beam, bits)
    apart_rad = np.arccos(np.abs(beam) / np.abs(beam).max())
    fits = []
    starts: list[list[FloatArray]]
    starts = [[np.angle(beam)], [np.angle(beam) + side * apart_rad for side in (1, -1)]]
    for phases in starts:
        while True:
            shifters = _rounded(np.exp(1j * np.transpose(phases)), bits)
            fit = shifters @ np.linalg.lstsq(shifters, beam)[0]
            if len(phases) == chains:
                break
            phases.append(np.angle(beam - fit))
        fits.append(fit)
    return max(fits, key=lambda fit: float(np.linalg.norm(fit)))


def _with_rounded_phases(
    problem: Problem, design: Design, exact: ComplexArray | RankOne, bits: int
) -> tuple[Network, ComplexArray]:
    """F and t. The server knows how it rounds, so t can make up for it."""
    allowed = replace(problem, power_w=np.abs(design.t).max() ** 2 or 1e-300)
    if isinstance(exact, RankOne):
        beams = RankOne(*(phased(beam, bits, problem.rf_chains) for beam in (exact.v, exact.w)))
        change = _ratio(problem.h @ exact.w.conj(), problem.h @ beams.w.conj())
        if np.isclose(np.abs(design.t) ** 2, allowed.power_w, atol=0).sum() < 2:
            return beams, _with_peak_of(design.t * change, design.t)  # each in proportion
        if design.refit_t:
            return beams, best_for_beams(allowed, beams).t
        return beams, design.t * np.exp(1j * np.angle(change))  # each at its power and phase
    start = with_best_receivers(problem, _rounded(exact, bits), design.t)
    if not design.refit_t:
        return start.network, design.t
    # At a fixed r the limit can block what backing everyone off would allow.
    freer = best_transmitters(replace(problem, power_w=4 * allowed.power_w), start)
    options = best_transmitters(allowed, start), _with_peak_of(freer, design.t)
    designs = (with_best_receivers(problem, start.network, t) for t in options)
    return start.network, min(designs, key=lambda candidate: worst_mse(problem, candidate)).t


def _with_peak_of(t: ComplexArray, like: ComplexArray) -> ComplexArray:
    return t * _ratio(abs(like).max(), abs(t).max())


def _rounded(entries: ComplexArray, bits: int) -> ComplexArray:
    step_rad = 2 * np.pi / 2**bits
    return np.abs(entries) * np.exp(1j * step_rad * np.round(np.angle(entries) / step_rad))


def _ratio(above: ArrayLike, below: ArrayLike) -> NDArray[Any]:
    return np.divide(above, np.where(below == 0, np.inf, below))
