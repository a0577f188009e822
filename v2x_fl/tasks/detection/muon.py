"""Muon (Jordan et al., 2024): momentum, with each weight matrix's step made orthogonal."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from v2x_fl.tasks.uncompiled import UncompiledOptimizer

_NARROWEST = 16
_RMS = 0.2  # of a step's entries, as AdamW's typically is, so that one learning rate suits both
_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 5


class Muon(UncompiledOptimizer):
    """Muon for the weights of layers without a bias, and AdamW for all other parameters.

    Those layers are the hidden ones, which a batch norm follows. Their momentum is Adam's β₁.
    torch's own Muon takes neither convolutions nor biases, and multiplies in bfloat16.
    """

    def __init__(self, model: nn.Module, weight_decay: float) -> None:
        options = {"lr": 1e-3, "betas": (0.9, 0.99), "weight_decay": weight_decay}
        # torch restores a step count to its parameter's device only for a fused optimiser.
        super().__init__(model.parameters(), options | {"fused": True})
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
        hidden, others = list[Tensor](), list[Tensor]()
        for parameter in (own for own in group["params"] if own.grad is not None):
            state = self.state[parameter]
            if not state:
                state["exp_avg"] = torch.zeros_like(parameter)
                if parameter not in self._matrices:
                    state["exp_avg_sq"] = torch.zeros_like(parameter)
                    state["step"] = parameter.new_zeros(())
            (hidden if parameter in self._matrices else others).append(parameter)

        def column(key: str, parameters: list[Tensor]) -> list[Any]:
            return [own.grad if key == "grad" else self.state[own][key] for own in parameters]

        if hidden:
            gradients, momenta = column("grad", hidden), column("exp_avg", hidden)
            torch._foreach_lerp_(momenta, gradients, 1 - beta_1)
            ahead = [own.flatten(1) for own in torch._foreach_lerp(gradients, momenta, beta_1)]
            changes = orthogonalised(ahead)
            torch._foreach_mul_(changes, [rate * _RMS * max(own.shape) ** 0.5 for own in ahead])
            torch._foreach_mul_(hidden, 1 - rate * decay)
            torch._foreach_sub_(hidden, list(map(Tensor.reshape_as, changes, hidden)))
        gradients, means, squares, steps = (
            column(key, others) for key in ("grad", "exp_avg", "exp_avg_sq", "step")
        )
        adamw(
            *(others, gradients, means, squares, [], steps),
            fused=True,
            amsgrad=False,
            beta1=beta_1,
            beta2=beta_2,
            lr=rate,
            weight_decay=decay,
            eps=1e-8,
            maximize=False,
        )


def orthogonalised(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Each matrix with its singular values moved to about 1, by Newton–Schulz iterations.

    Each is X ← p(X Xᵀ) X. They are gathered in one square factor, so the long side is read twice.
    Factors of one size are found together, since a GPU's time goes into starting each product.
    """
    wide = [own.T if len(own) > own.shape[1] else own for own in matrices]
    factors: dict[int, Tensor] = {}
    for rows in set(map(len, wide)):
        alike = [k for k, own in enumerate(wide) if len(own) == rows]
        factors |= zip(
            alike, _factors(torch.stack([wide[k] @ wide[k].T for k in alike])), strict=True
        )
    return [
        factors[k] @ own if own is wide[k] else own @ factors[k].T for k, own in enumerate(matrices)
    ]


def _factors(grams: Tensor) -> Tensor:
    """From (n, rows, rows) of X Xᵀ, whose trace is ‖X‖². p(G) = a + b G + c G²"""
    a, b, c = _QUINTIC
    factor = identity = torch.eye(grams.shape[1], device=grams.device)
    norms = (grams * identity).sum(dim=(1, 2), keepdim=True).sqrt() + 1e-12
    grams = grams / norms.square()
    for iteration in range(_ITERATIONS):
        polynomial = grams.baddbmm(grams, grams, beta=b, alpha=c).add_(identity, alpha=a)
        factor = polynomial.bmm(factor) if iteration else polynomial
        if iteration < _ITERATIONS - 1:
            grams = polynomial.bmm(grams).bmm(polynomial)
    return factor / norms
