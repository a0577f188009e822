"""Figures 2 and 4: the loss bound, and learning over each scheme's link."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from v2x_fl.arrays import FloatArray
from v2x_fl.compute import Compute
from v2x_fl.federated.aggregators import AirComp, Ideal
from v2x_fl.federated.executor import LocalExecutor
from v2x_fl.federated.interface import Aggregation, Aggregator, Round
from v2x_fl.federated.loss_bound import excess_loss_bound
from v2x_fl.federated.payloads import WholeModel
from v2x_fl.federated.rounds import Federation
from v2x_fl.paper.setting import Row, Setting
from v2x_fl.report.plots import COLOURS, plot
from v2x_fl.tasks.descent import DescentTask
from v2x_fl.tasks.mnist import Mnist
from v2x_fl.tasks.regression import Regression
from v2x_fl.wireless.channels import Channels, Scene
from v2x_fl.wireless.comparison import Solution, solve
from v2x_fl.wireless.link import Design, Problem

_CPU = Compute("cpu", "float32")
_CNN_CONVEXITY = 0.03  # a CNN has no true μ, and the paper's is lost from our copy
_COHERENT_ROUNDS = 20
_RADAR = {
    "mse": "Normalised\nerror",
    "loss": "Training\nloss",
    "test_error": "Test error",
    "solve_s": "Time",
}


class _Case(NamedTuple):
    task: DescentTask
    least_loss: float
    convexity: float
    smoothness: float
    rounds: int
    repeats: int


def figure2(setting: Setting) -> None:
    regression = Regression(seed=setting.seed).open(None, _CPU)
    cnn = Mnist(seed=setting.seed).open(None, _CPU)
    # The CNN's L is that for which its step is the theorem's D/(K L), and its Λ* is taken as 0.
    cnn_smoothness = Mnist().samples / Mnist().learning_rate
    cases = {
        "Linear regression": _Case(
            regression, regression.least_loss, regression.convexity, regression.smoothness, 50, 20
        ),
        "MNIST CNN": _Case(cnn, 0.0, _CNN_CONVEXITY, cnn_smoothness, 100, 1),
    }
    rows = [
        {"task": name} | _loss_and_bound(case, total_mse, setting)
        for name, case in cases.items()
        for total_mse in (0.01, 0.03, 0.1, 0.3, 1.0)
    ]
    with plot(setting.save(2, rows), 7.2, 3) as figure:
        for axes, name in zip(figure.subplots(1, 2), cases, strict=True):
            own = [row for row in rows if row["task"] == name]
            x = [row["total_mse"] for row in own]
            axes.plot(x, [row["loss"] for row in own], label="training loss, worst vehicle")
            heuristic = "" if cases[name].task is regression else ", with assumed L and μ"
            axes.plot(x, [row["bound"] for row in own], "--", label=f"Theorem 1{heuristic}")
            axes.set(title=f"{name}, after {own[0]['rounds']} rounds", xscale="log", yscale="log")
            axes.set(xlabel="Square error a round, summed over parameters", ylabel="Loss")
            axes.legend()
        figure.suptitle("The loss bound, K = 10 with 100 samples each")


def _loss_and_bound(case: _Case, total_mse: float, setting: Setting) -> Row:
    task, rounds, starts, ends = case.task, setting.scaled(case.rounds), [], []
    for repeat in range(setting.scaled(case.repeats)):
        played = _played(task, _Noisy(total_mse), rounds, setting.seed + repeat)
        starts.append(task.score(next(played).vehicles[0].model)["fleet_loss"])
        *_, last = played
        ends.append([row["fleet_loss"] for row in last.log[-len(task.samples) :]])
    excess = excess_loss_bound(
        np.full(rounds, total_mse),
        initial_excess=float(np.mean(starts)) - case.least_loss,
        convexity=case.convexity,
        smoothness=case.smoothness,
        samples=sum(task.samples.values()),
        vehicles=len(task.samples),
    )
    return {
        "rounds": rounds,
        "total_mse": total_mse,
        "loss": np.mean(ends, axis=0).max(),
        "bound": case.least_loss + excess[-1],
        "least_loss": case.least_loss,
    }


def figure4(setting: Setting) -> None:
    task, rounds = Mnist(seed=setting.seed).open(None, _CPU), setting.scaled(200)
    problems = list(setting.problems(8, 10, 200 // _COHERENT_ROUNDS + 1))
    rows: list[Row] = []
    for name, solver in (*setting.solvers().items(), ("Exact average", None)):
        aggregator: Aggregator = Ideal()
        means: Row = {}
        if solver:
            solved = [
                solve(problem, solver, seed=setting.seed)
                for problem in problems[: 1 + (rounds - 1) // _COHERENT_ROUNDS]
            ]
            held = _Held(solved)
            aggregator = AirComp(
                link=setting.link(8), channel=held.channel, solver=held.solver, payload=WholeModel()
            )
            means = {
                "mse": np.mean([s.mse.max() for s in solved]),
                "solve_s": np.mean([s.solve_s for s in solved]),
            }
        for federation in _played(task, aggregator, rounds, setting.seed):
            if (done := federation.rounds_done) % 10 == 0 or done == rounds:
                scores = [task.score(vehicle.model) for vehicle in federation.vehicles]
                loss, error = (max(s[key] for s in scores) for key in ("fleet_loss", "test_error"))
                rows.append(
                    {"scheme": name, "round": done, "loss": loss, "test_error": error, **means}
                )
    with plot(setting.save(4, rows), 9.6, 3.5) as figure:
        radar = figure.add_subplot(1, 3, 1, polar=True)
        curves = {key: figure.add_subplot(1, 3, i) for i, key in ((2, "loss"), (3, "test_error"))}
        last = {row["scheme"]: row for row in rows}
        peaks = {key: max(row[key] for row in last.values() if key in row) for key in _RADAR}
        angles = np.pi / 4 + np.arange(5) * np.pi / 2
        for colour, name in zip(COLOURS, last, strict=False):
            own = [row for row in rows if row["scheme"] == name]
            for key, axes in curves.items():
                axes.plot(
                    [r["round"] for r in own],
                    [r[key] for r in own],
                    color=colour,
                    markersize=3,
                    label=name if key == "loss" else None,
                )
            if "mse" in last[name]:
                shares = [last[name][key] / peaks[key] for key in (*_RADAR, "mse")]
                radar.plot(angles, shares, color=colour, markersize=3)
                radar.fill(angles, shares, color=colour, alpha=0.06)
        labels = [
            f"{label}\n{peaks[key]:.2g}{' s' * (key == 'solve_s')}" for key, label in _RADAR.items()
        ]
        radar.set_xticks(angles[:4], labels, size=8)
        radar.tick_params(pad=14)
        radar.set(yticklabels=[], ylim=(0, 1.05), title="(a) From 0 to the value named")
        curves["loss"].set(title="(b) Training loss, worst vehicle", xlabel="Round", ylim=0)
        curves["test_error"].set(title="(c) Test error, worst vehicle", xlabel="Round", ylim=(0, 1))
        figure.legend(loc="outside lower center", ncols=len(last))
        figure.suptitle("MNIST CNN, N = 8, K = 10, whole models sent")


def _played(
    task: DescentTask, aggregator: Aggregator, rounds: int, seed: int
) -> Iterator[Federation]:
    """Before the first round, and after each."""
    with LocalExecutor(threads_per_update=1).pool(1) as parallel_map:
        yield (federation := Federation(task, aggregator, rounds, seed))
        for _ in range(rounds):
            federation.play_round(parallel_map)
            yield federation


@dataclass(frozen=True)
class _Noisy:
    """The exact mean plus Gaussian noise, as the paper sets an error by hand for figure 2."""

    total_mse: float

    def __call__(self, models: FloatArray, this: Round) -> Aggregation:
        noise = this.rng("noise").normal(0, np.sqrt(self.total_mse / models.shape[1]), models.shape)
        return Aggregation((this.weights @ models + noise).astype(np.float32))


@dataclass
class _Held:
    """A channel that stays the same for some rounds, and its design."""

    solutions: list[Solution]
    now: int = 0

    def channel(self, scene: Scene, rng: np.random.Generator) -> Channels:
        self.now = (scene.round_index - 1) // _COHERENT_ROUNDS
        problem = self.solutions[self.now].problem
        return Channels(problem.h, problem.g, problem.h, problem.g)

    def solver(self, problem: Problem, rng: np.random.Generator) -> Design:
        return self.solutions[self.now].design
