"""Figures 3 and 5: PAM's convergence, and time and error against the number of antennas."""

import numpy as np

from v2x_fl.paper.setting import Row, Setting
from v2x_fl.report.plots import plot
from v2x_fl.report.solvers import draw_comparison
from v2x_fl.wireless.comparison import compare, summarise
from v2x_fl.wireless.link import Design, Solver, worst_mse
from v2x_fl.wireless.solvers.joint import Joint
from v2x_fl.wireless.solvers.pam import Pam
from v2x_fl.wireless.solvers.refined import AgpRefined

_INNER_STEPS = (1, 2, 3, 5, 10, 15, 20, 30, 50, 75, 100, 150, 200, 300, 400)
_SDR_ANTENNAS = 8  # it has N⁴ unknowns


def figure3(setting: Setting) -> None:
    """Plot PAM's error against its inner and its outer iterations."""
    rows: list[Row] = []
    pam = Pam(outer_steps=40)  # twice the paper's, to show whether it has settled
    for draw, problem in enumerate(setting.problems(8, 10, setting.scaled(100)), start=1):
        designs = list(pam.iterates(problem))
        start = designs[0]
        inner = [Design(pam.phase_step(problem, start, m), start.t, start.r) for m in _INNER_STEPS]
        for loop, steps, found in (
            ("inner", (0, *_INNER_STEPS), [start, *inner]),
            ("outer", range(len(designs)), designs),
        ):
            rows += [
                {"loop": loop, "draw": draw, "step": step, "mse": worst_mse(problem, design)}
                for step, design in zip(steps, found, strict=True)
            ]
    titles = {
        "inner": "(a) The first F step, at AGP's r and t",
        "outer": "(b) Rounds of F, r and t",
    }
    with plot(setting.save(3, rows), 7.2, 3) as figure:
        for axes, (loop, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
            x = sorted({row["step"] for row in rows if row["loop"] == loop})
            errors = np.reshape([row["mse"] for row in rows if row["loop"] == loop], (-1, len(x)))
            low, middle, high = np.quantile(errors, [0.25, 0.5, 0.75], axis=0)
            axes.plot(x, middle, markersize=2.5, label=f"median of {len(errors)} draws")
            axes.fill_between(x, low, high, alpha=0.15, linewidth=0, label="quartiles")
            axes.axvline(
                200 if loop == "inner" else 20,
                color="grey",
                linestyle=":",
                marker="",
                label="the paper stops",
            )
            axes.set(title=title, xlabel=f"{loop.capitalize()} iterations", ylim=0)
            axes.set_ylabel("Worst vehicle's error")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
        figure.suptitle("PAM's convergence, N = 8, K = 10")


def figure5(setting: Setting) -> None:
    """Plot each solver's error and run time against the number of antennas."""
    solvers: dict[str, Solver] = {
        **setting.solvers(),
        "Refined AGP (ours)": AgpRefined(),
        "Joint (ours)": Joint(),
    }
    rows: list[Row] = []
    summary: list[Row] = []
    for antennas in (8, 16, 32, 64):
        able = {
            name: s for name, s in solvers.items() if name != "SDR" or antennas <= _SDR_ANTENNAS
        }
        found = compare(setting.problems(antennas, 4, setting.scaled(15)), able, seed=setting.seed)
        rows += [{"antennas": antennas, **row} for row in found]
        summary += [{"antennas": antennas, **row} for row in summarise(found, "AGP")]
    with plot(setting.save(5, rows), 7.2, 3.6) as figure:
        draw_comparison(figure, summary, "antennas")
        figure.supxlabel(
            f"K = 4. Medians and quartiles of {summary[0]['draws']} shared draws", size=8
        )
