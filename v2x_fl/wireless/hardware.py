"""From a solver's design to what the server can really do: b-bit phases and a power limit."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from v2x_fl.common.arrays import ComplexArray
from v2x_fl.wireless.link import (
    Design,
    Problem,
    RankOne,
    Solver,
    check_design,
    meet_server_power,
    with_best_receivers,
    worst_mse,
)
from v2x_fl.wireless.solvers.agp import Agp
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
    """Run a solver, check its design, and round its phases to `phase_bits` if that is set."""
    design = solver(problem, rng)
    check_design(problem, design)
    if phase_bits is None or design.network is None:
        return design
    # The server knows how it rounds, so t and r are fitted to the rounded phases.
    allowed = replace(problem, power_w=np.abs(design.t).max() ** 2 or 1e-300)
    if isinstance(exact := design.network, RankOne):
        beams = RankOne(_rounded(exact.v, phase_bits), _rounded(exact.w, phase_bits))
        if np.isclose(np.abs(design.t) ** 2, allowed.power_w, atol=0).sum() > 1:
            fitted = best_for_beams(allowed, beams)  # the solver lets vehicles fall short
        else:  # each arrives as before, in proportion
            t = design.t * _ratio(problem.h @ exact.w.conj(), problem.h @ beams.w.conj())
            fitted = with_best_receivers(problem, beams, _with_peak_of(t, design.t))
    else:
        start = with_best_receivers(problem, _rounded(exact, phase_bits), design.t)
        # At a fixed r the limit can block what backing everyone off would allow.
        freer = best_transmitters(replace(problem, power_w=4 * allowed.power_w), start)
        options = best_transmitters(allowed, start), _with_peak_of(freer, design.t)
        designs = (with_best_receivers(problem, start.network, t) for t in options)
        fitted = min(designs, key=lambda candidate: worst_mse(problem, candidate))
    return replace(fitted, unconstrained=design.unconstrained)


def _with_peak_of(t: ComplexArray, like: ComplexArray) -> ComplexArray:
    return t * _ratio(abs(like).max(), abs(t).max())


def _rounded(entries: ComplexArray, bits: int) -> ComplexArray:
    step_rad = 2 * np.pi / 2**bits
    return np.abs(entries) * np.exp(1j * step_rad * np.round(np.angle(entries) / step_rad))


def _ratio(above: ArrayLike, below: ArrayLike) -> NDArray[Any]:
    return np.divide(above, np.where(below == 0, np.inf, below))
