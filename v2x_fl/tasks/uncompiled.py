"""torch's optimisers without the wrappers that keep its compiler out of them.

Those import the compiler at their first call, which is a third of a small run's time.
"""

from inspect import unwrap

import torch
from torch.optim import SGD, Optimizer


class UncompiledOptimizer(Optimizer):
    """A base for optimisers that bring their own `step`."""

    add_param_group = unwrap(Optimizer.add_param_group)
    load_state_dict = unwrap(Optimizer.load_state_dict)
    state_dict = unwrap(Optimizer.state_dict)
    zero_grad = unwrap(Optimizer.zero_grad)


class UncompiledSGD(UncompiledOptimizer, SGD):
    """The same steps as torch's."""

    step = torch.no_grad()(unwrap(SGD.step))
