"""From a solver's design to what the server can really do: b-bit phases and a power limit."""

from dataclasses import replace

import numpy as np

from v2x_fl.arrays import ComplexArray
from v2x_fl.wireless.link import (
    Design,
    Network,
    Problem,
    RankOne,
    Solver,
    check_design,
    meet_server_power,
    with_best_receivers,
)
from v2x_fl.wireless.solvers.agp import Agp
from v2x_fl.wireless.solvers.fixed import best_transmitters


def with_likely_gamma(problem: Problem) -> Problem:
    """Under a power limit γ depends on the design, so solvers are given the γ that AGP gets."""
    if problem.server_power_w is None:
        return problem
    return meet_server_power(problem, Agp()(problem))[0]


def realise(
    problem: Problem, solver: Solver, phase_bits: int | None, rng: np.random.Generator
) -> Design:
    """The solver's design, checked, with its phases rounded."""
    design = solver(problem, rng)
    check_design(problem, design)
    if phase_bits is None or design.network is None:
        return design
    # The server knows how it rounds, so t and r are fitted to the rounded phases.
    exact, t, loudest = design.network, design.t, np.abs(design.t).max()
    network: Network
    if isinstance(exact, RankOne):
        network = RankOne(_rounded(exact.v, phase_bits), _rounded(exact.w, phase_bits))
        t = t * _ratio(problem.h @ exact.w.conj(), problem.h @ network.w.conj())  # arrive as before
        if np.isclose(np.abs(design.t), loudest, atol=0).sum() == 1:  # and still in proportion
            fitted = with_best_receivers(problem, network, t * _ratio(loudest, np.abs(t).max()))
            return replace(fitted, unconstrained=design.unconstrained)
        t = t / np.maximum(_ratio(np.abs(t), loudest), 1)  # the solver lets vehicles fall short
    else:
        network = _rounded(exact, phase_bits)
    fitted = with_best_receivers(problem, network, t)
    fitted = with_best_receivers(problem, network, best_transmitters(problem, fitted))
    return replace(fitted, unconstrained=design.unconstrained)


def _rounded(entries: ComplexArray, bits: int) -> ComplexArray:
    step_rad = 2 * np.pi / 2**bits
    return np.abs(entries) * np.exp(1j * step_rad * np.round(np.angle(entries) / step_rad))


def _ratio(above: ComplexArray, below: ComplexArray) -> ComplexArray:
    return above / np.where(below == 0, np.inf, below)
