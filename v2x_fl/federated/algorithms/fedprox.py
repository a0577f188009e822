"""Federated averaging with a proximal term."""

from typing import TYPE_CHECKING, Any

from v2x_fl.common.settings import NonNegative
from v2x_fl.federated.algorithms.interface import Algorithm

if TYPE_CHECKING:
    from torch import nn
    from torch.optim import Optimizer


class FedProx(Algorithm):
    """Each vehicle descends its loss plus μ/2 ‖w − w₀‖², w₀ being the model that it received."""

    mu: NonNegative = 0.01

    def begin_local_update(self, model: "nn.Module", optimiser: "Optimizer") -> None:
        """Add μ (w − w₀) to the gradient of each step."""
        received = [(parameter, parameter.detach().clone()) for parameter in model.parameters()]

        def pull(*_: Any) -> None:
            for parameter, start in received:
                if parameter.grad is not None:
                    parameter.grad.add_(parameter.detach() - start, alpha=self.mu)

        optimiser.register_step_pre_hook(pull)
