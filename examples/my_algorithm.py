"""An algorithm of your own: weight decay in the vehicles, and momentum on the mean update."""

import v2x_fl
from v2x_fl.federated import Algorithm


class Momentum(Algorithm):
    momentum: float = 0.5  # β
    weight_decay: float = 0.0  # λ

    def begin_local_update(self, model, optimiser):
        """Each step descends the loss plus λ/2 ‖w‖²."""

        def decay(*_):
            for parameter in model.parameters():
                if parameter.grad is not None:
                    parameter.grad.add_(parameter.detach(), alpha=self.weight_decay)

        optimiser.register_step_pre_hook(decay)

    def server_step(self, update, state):
        """v ← β v + update, and the model moves by v."""
        state["velocity"] = self.momentum * state.get("velocity", 0) + update
        return state["velocity"]


if __name__ == "__main__":
    options = "task=regression", "task.learning_rate=1", "rounds=10"
    plain = v2x_fl.train(*options, out="algorithm/fedavg")
    mine = v2x_fl.train(*options, algorithm=Momentum(weight_decay=1e-3), out="algorithm/mine")
    report = v2x_fl.write_report(runs=[plain, mine], out="algorithm/report")
    print(report.summary[["settings", "mean"]].to_string())
