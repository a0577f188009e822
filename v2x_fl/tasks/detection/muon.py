"""Muon (Jordan et al., 2024): momentum, with each weight matrix's step made orthogonal."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.adamw import adamw

_NARROWEST = 16
_RMS = 0.2  # of a step's entries, as AdamW's typically is, so that one learning rate suits both
_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 5


class Muon(Optimizer):
    """Muon for the weights of layers without a bias, and AdamW for all other parameters.

    Those layers are the hidden ones, which a batch norm follows. Their momentum is Adam's β₁.
    torch's own Muon takes neither convolutions nor biases, and multiplies in bfloat16.
    """

    def __init__(self, model: nn.Module, weight_decay: float) -> None:
        options = {"lr": 1e-3, "betas": (0.9, 0.99), "weight_decay": weight_decay}
        super().__init__(model.parameters(), options)
        self._matrices = {
            weight
            for module in model.modules()
            for name, weight in module.named_parameters(recurse=False)
            if name == "weight" and weight.ndim > 1 and getattr(module, "bias", None) is None
            if min(weight.flatten(1).shape) >= _NARROWEST
        }

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """W ← (1 − lr·decay) W − lr · 0.2 √max(rows, columns) · orthogonal(Nesterov momentum)."""
        (group,) = self.param_groups
        rate, (beta_1, beta_2), decay = group["lr"], group["betas"], group["weight_decay"]
        others: list[list[Any]] = [[], [], [], [], []]
        for parameter in group["params"]:
            if (gradient := parameter.grad) is None:
                continue
            state = self.state[parameter]
            if not state:
                state["exp_avg"] = torch.zeros_like(parameter)
                if parameter not in self._matrices:
                    state["exp_avg_sq"] = torch.zeros_like(parameter)
                    state["step"] = parameter.new_zeros(())
            if parameter in self._matrices:
                momentum = state["exp_avg"].lerp_(gradient, 1 - beta_1)
                change = orthogonalised(gradient.lerp(momentum, beta_1).flatten(1))
                size = rate * _RMS * max(change.shape) ** 0.5
                parameter.mul_(1 - rate * decay).sub_(change.reshape(parameter.shape), alpha=size)
            else:  # a restored step count is on the CPU
                state["step"] = state["step"].to(parameter.device)
                own = parameter, gradient, state["exp_avg"], state["exp_avg_sq"], state["step"]
                for column, tensor in zip(others, own, strict=True):
                    column.append(tensor)
        parameters, gradients, means, squares, steps = others
        adamw(
            *(parameters, gradients, means, squares, [], steps),
            fused=True,
            amsgrad=False,
            beta1=beta_1,
            beta2=beta_2,
            lr=rate,
            weight_decay=decay,
            eps=1e-8,
            maximize=False,
        )


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values moved to about 1, by Newton–Schulz iterations.

    Each is X ← p(X Xᵀ) X. They are gathered in one square factor, so the long side is read twice.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    gram = matrix @ matrix.T
    factor = polynomial = _quintic_factor(gram)
    for _ in range(_ITERATIONS - 1):
        gram = polynomial @ gram @ polynomial
        polynomial = _quintic_factor(gram)
        factor = polynomial @ factor
    return factor @ matrix


def _quintic_factor(gram: Tensor) -> Tensor:
    """p(G) = a + b G + c G²"""
    a, b, c = _QUINTIC
    polynomial = torch.addmm(gram, gram, gram, beta=b, alpha=c)
    polynomial.diagonal().add_(a)
    return polynomial
