"""Figure 4: the MNIST CNN under each scheme."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import SubFigure

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.compute import CPU
from v2x_fl.federated.aggregators import AirComp, Ideal
from v2x_fl.federated.interface import Aggregator, Round
from v2x_fl.federated.payloads import WholeModel
from v2x_fl.paper.learning import NoisyMean, train_rounds
from v2x_fl.paper.setting import Row, Setting
from v2x_fl.report.plots import COLOURS, plot
from v2x_fl.tasks.mnist import Mnist
from v2x_fl.wireless.channels import Channels, Scene
from v2x_fl.wireless.comparison import Solution, solve
from v2x_fl.wireless.link import Design, Problem

_ROUNDS, _COHERENT_ROUNDS, _SCORED_EVERY = 150, 30, 15
_RADAR = {"mse": "Error", "loss": "Loss", "test_error": "Test error", "solve_s": "Time (s)"}
_MODELS = {
    "noise": "As in the authors' code: the exact mean, plus Gaussian noise of each scheme's error",
    "link": "Over the link itself, where the receivers also shrink the model each round",
}


def figure4(setting: Setting) -> None:
    """Plot the CNN's loss and test error by round, for each solver and two models of the link."""
    task, rounds = Mnist(seed=setting.seed).open(None, CPU), setting.scaled(_ROUNDS)
    problems = list(setting.problems(8, 10, 1 + (rounds - 1) // _COHERENT_ROUNDS))

    def curve(aggregator: Aggregator) -> Iterator[Row]:
        for federation in train_rounds(task, aggregator, rounds, setting.seed):
            if (done := federation.rounds_done) == rounds or (done and done % _SCORED_EVERY == 0):
                scores = [task.score(model) for model in federation.models()]
                loss, error = (max(s[key] for s in scores) for key in ("fleet_loss", "test_error"))
                yield {"round": done, "loss": loss, "test_error": error}

    rows: list[Row] = []
    for name, solver in setting.solvers().items():
        fading = _BlockFading([solve(problem, solver, seed=setting.seed) for problem in problems])
        means = {
            "mse": np.mean([solution.mse.max() for solution in fading.solutions]),
            "solve_s": np.mean([solution.solve_s for solution in fading.solutions]),
        }
        link = AirComp(
            link=setting.link(8), channel=fading.channel, solver=fading.solver, payload=WholeModel()
        )
        aggregators: dict[str, Aggregator] = {"noise": NoisyMean(fading.variance), "link": link}
        for model, aggregator in aggregators.items():
            rows += [{"model": model, "scheme": name} | row | means for row in curve(aggregator)]
    exact = list(curve(Ideal()))
    rows += [
        {"model": model, "scheme": "Exact average"} | row for model in _MODELS for row in exact
    ]

    with plot(setting.save(4, rows), 9, 6.4) as figure:
        for part, (model, title) in zip(
            figure.subfigures(2, squeeze=False).flat, _MODELS.items(), strict=True
        ):
            part.suptitle(title)
            _draw(part, [row for row in rows if row["model"] == model])
        figure.legend(
            *figure.axes[-1].get_legend_handles_labels(), loc="outside lower center", ncols=6
        )
        figure.suptitle("MNIST CNN, N = 8, K = 10, whole models sent", weight="bold")


def _draw(figure: SubFigure, rows: list[Row]) -> None:
    radar = figure.add_subplot(1, 3, 1, polar=True)
    curves = {key: figure.add_subplot(1, 3, i) for i, key in ((2, "loss"), (3, "test_error"))}
    last = {row["scheme"]: row for row in rows}
    peaks = {key: max(row[key] for row in last.values() if "mse" in row) for key in _RADAR}
    angles = np.pi / 4 + np.arange(5) * np.pi / 2
    for colour, name in zip(COLOURS, last, strict=False):
        own = [row for row in rows if row["scheme"] == name]
        for key, axes in curves.items():
            axes.plot([r["round"] for r in own], [r[key] for r in own], color=colour, label=name)
        if "mse" in last[name]:
            shares = [last[name][key] / peaks[key] for key in (*_RADAR, "mse")]
            radar.plot(angles, shares, color=colour)
            radar.fill(angles, shares, color=colour, alpha=0.06)
    radar.set_xticks(
        angles[:4], [f"{label}\n0 to {peaks[key]:.2g}" for key, label in _RADAR.items()]
    )
    radar.tick_params(pad=12, labelsize=8)
    radar.set(yticklabels=[], ylim=(0, 1.05))
    curves["loss"].set(ylabel="Training loss, worst vehicle", xlabel="Round", ylim=0)
    curves["test_error"].set(ylabel="Test error, worst vehicle", xlabel="Round", ylim=(0, 1))


@dataclass
class _BlockFading:
    """Block fading: channels that stay the same for some rounds, with a design for each block."""

    solutions: list[Solution]
    now: int = 0

    def channel(self, scene: Scene, rng: np.random.Generator) -> Channels:
        """The channels of this round's block, perfectly known."""
        self.now = (scene.round_index - 1) // _COHERENT_ROUNDS
        problem = self.solutions[self.now].problem
        return Channels(problem.h, problem.g, problem.h, problem.g)

    def solver(self, problem: Problem, rng: np.random.Generator) -> Design:
        """The design for the block that `channel` last gave."""
        return self.solutions[self.now].design

    def variance(self, models: FloatArray, context: Round) -> FloatArray:
        """(K,) the variance of one parameter's error: η mse_k, at the models' mean square η."""
        solution = self.solutions[(context.index - 1) // _COHERENT_ROUNDS]
        return np.mean(np.square(models, dtype=float)) * solution.mse
