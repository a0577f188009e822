"""Run solvers on the same draws, and time them."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.core.event import install_timer

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.blas import one_blas_thread
from v2x_fl.common.seeding import generator
from v2x_fl.errors import TooLargeError
from v2x_fl.wireless.bound import mse_lower_bound
from v2x_fl.wireless.hardware import realise, with_likely_gamma
from v2x_fl.wireless.link import Design, Problem, Solver, meet_server_power, predicted_mse

log = logging.getLogger(__name__)

Row = dict[str, Any]
BOUND = "rank-one bound"
_REPEAT_UNDER_S = 0.5


@dataclass(frozen=True)
class Solution:
    """A solver's design for one draw of the channels, with its error and its run time.

    Attributes:
        problem: as solved, with the γ that was used.
        mse: (K,) each vehicle's predicted error.
        solve_s: the solver's time, without compiling.
    """

    problem: Problem
    design: Design
    mse: FloatArray
    solve_s: float


def solve(
    problem: Problem,
    solver: Solver,
    phase_bits: int | None = None,
    seed: int = 0,
    draw: int = 1,
    cold: bool = True,
) -> Solution:
    """Run one solver on one problem, and time it.

    Args:
        phase_bits: the resolution of the phase shifters. None is exact.
        draw: with `seed`, chooses the solver's random numbers.
        cold: this may be the solver's first call, which is slow, so time a quick one again.
    """
    problem, times_s = with_likely_gamma(problem), []

    def timed(problem: Problem, rng: np.random.Generator) -> Design:
        compiling_s: list[float] = []
        with install_timer("numba:compiler_lock", compiling_s.append):
            start_s = time.perf_counter()
            design = solver(problem, rng)
            elapsed_s = time.perf_counter() - start_s
        times_s.append(elapsed_s - sum(compiling_s))
        return design

    design = realise(problem, timed, phase_bits, generator(seed, "solver", draw))
    if cold and times_s[0] < _REPEAT_UNDER_S:
        timed(problem, generator(seed, "solver", draw))
    problem, design = meet_server_power(problem, design)
    return Solution(problem, design, predicted_mse(problem, design), times_s[-1])


def compare(
    problems: Iterable[Problem],
    solvers: Mapping[str, Solver],
    *,
    phase_bits: int | None = None,
    seed: int = 0,
    bound: bool = False,
    on_draw: Callable[[], None] = lambda: None,
) -> list[Row]:
    """Run each solver on each problem, on one core.

    Returns a row for each draw and solver, with the worst vehicle's error and the time.

    Args:
        phase_bits: the resolution of the phase shifters. None is exact.
        bound: add a row for each draw with the lower bound for rank-one designs.
        on_draw: called after each draw, to show progress.
    """
    rows, able = [], dict(solvers)
    with one_blas_thread():
        for draw, problem in enumerate(problems, start=1):
            for name, solver in list(able.items()):
                try:
                    solved = solve(problem, solver, phase_bits, seed, draw, cold=draw == 1)
                except TooLargeError as refusal:
                    log.warning("%s is left out here. %s", name, refusal)
                    del able[name]
                    continue
                rows.append(
                    {
                        "draw": draw,
                        "solver": name,
                        "mse": float(solved.mse.max()),
                        "solve_s": solved.solve_s,
                        "unconstrained": int(solved.design.unconstrained),
                    }
                )
            if bound:
                rows.append({"draw": draw, "solver": BOUND, "mse": mse_lower_bound(problem)})
            on_draw()
    return rows


def summarise(rows: Sequence[Row], reference: str) -> list[Row]:
    """Reduce the rows of `compare` to one for each solver.

    Medians by solver. `gain` is the median of the reference's error over this one's.
    """
    names = list(dict.fromkeys(row["solver"] for row in rows))
    by_name = {name: [row for row in rows if row["solver"] == name] for name in names}
    errors = {name: np.array([row["mse"] for row in own]) for name, own in by_name.items()}
    return [
        {
            "solver": name,
            "draws": len(own),
            "mse": float(np.median(errors[name])),
            "mse_q25": float(np.quantile(errors[name], 0.25)),
            "mse_q75": float(np.quantile(errors[name], 0.75)),
            "gain": float(np.median(errors[reference] / errors[name]))
            if reference in errors
            else None,
            "solve_s": None if name == BOUND else float(np.median([r["solve_s"] for r in own])),
            "unconstrained": max(row.get("unconstrained", 0) for row in own),
        }
        for name, own in by_name.items()
    ]
