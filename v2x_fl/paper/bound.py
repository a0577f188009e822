"""Figure 2: the loss bound."""

from typing import NamedTuple

import numpy as np

from v2x_fl.common.compute import CPU
from v2x_fl.federated.loss_bound import excess_loss_bound
from v2x_fl.paper.learning import NoisyMean, train_rounds
from v2x_fl.paper.setting import Row, Setting
from v2x_fl.report.plots import plot
from v2x_fl.tasks.descent import DescentTask
from v2x_fl.tasks.mnist import Mnist
from v2x_fl.tasks.regression import Regression

_CNN_CONVEXITY = 0.03  # a CNN has no true μ, and the paper's is lost from our copy


class _Case(NamedTuple):
    task: DescentTask
    least_loss: float
    convexity: float
    smoothness: float
    rounds: int
    repeats: int


def figure2(setting: Setting) -> None:
    """Plot the final loss beside Theorem 1's bound, against the aggregation error of a round."""
    regression = Regression(seed=setting.seed).open(None, CPU)
    cnn = Mnist(seed=setting.seed).open(None, CPU)
    # The CNN's L is that for which its step is the theorem's D/(K L), and its Λ* is taken as 0.
    cnn_smoothness = Mnist().samples / Mnist().learning_rate
    cases = {
        "Linear regression": _Case(
            regression, regression.least_loss, regression.convexity, regression.smoothness, 50, 20
        ),
        "MNIST CNN": _Case(cnn, 0.0, _CNN_CONVEXITY, cnn_smoothness, 100, 1),
    }
    rows: list[Row] = [
        {"task": name} | _loss_and_bound(case, total_mse, setting)
        for name, case in cases.items()
        for total_mse in (0.001, 0.01, 0.1, 1.0, 10.0)
    ]
    with plot(setting.save(2, rows), 7.2, 3) as figure:
        for axes, name in zip(figure.subplots(1, 2), cases, strict=True):
            own = [row for row in rows if row["task"] == name]
            x = [row["total_mse"] for row in own]
            loss, bound = ([r[key] - r["least_loss"] for r in own] for key in ("loss", "bound"))
            assumed = "" if cases[name].task is regression else ", assumed L and μ"
            axes.plot(x, loss, label="Worst vehicle")
            axes.plot(x, bound, "--", label=f"Theorem 1{assumed}")
            axes.set(title=f"{name}, after {own[0]['rounds']} rounds", xscale="log", yscale="log")
            axes.set(xlabel="Total square error a round", ylabel="Training loss above the least")
            axes.legend(loc="upper left")
        figure.suptitle("The loss bound, K = 10 with 100 samples each")


def _loss_and_bound(case: _Case, total_mse: float, setting: Setting) -> Row:
    task, rounds, starts, ends = case.task, setting.scaled(case.rounds), [], []
    for repeat in range(setting.scaled(case.repeats)):
        states = train_rounds(
            task,
            NoisyMean(lambda models, _: total_mse / models.shape[1]),
            rounds,
            setting.seed + repeat,
        )
        starts.append(task.score(next(next(states).models()))["fleet_loss"])
        *_, last = states
        ends.append([task.score(model)["fleet_loss"] for model in last.models()])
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
