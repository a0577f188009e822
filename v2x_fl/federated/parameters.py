"""A model as one float32 vector. Integer counters are left out, so they never travel."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from v2x_fl.arrays import FloatArray

Kind = Literal["parameter", "mean", "variance"]
_STATISTICS: dict[str, Kind] = {"running_mean": "mean", "running_var": "variance"}


class Segment(NamedTuple):
    """One tensor's place in the vector."""

    name: str
    kind: Kind
    span: slice


def layout_of(model: nn.Module) -> list[Segment]:
    layout, start = [], 0
    for name, tensor in _real_tensors(model).items():
        kind = _STATISTICS.get(name.rpartition(".")[2], "parameter")
        layout.append(Segment(name, kind, slice(start, start := start + tensor.numel())))
    return layout


def to_vector(model: nn.Module) -> FloatArray:
    return torch.cat([t.flatten() for t in _real_tensors(model).values()]).float().cpu().numpy()


def load_vector(model: nn.Module, vector: FloatArray, layout: list[Segment]) -> None:
    """Whatever the aggregator, a variance stays positive.

    Noise can make one negative, and the model would then predict NaN. The vehicle can see that
    such a value is wrong, and keeps its own.
    """
    for segment, tensor in zip(layout, _real_tensors(model).values(), strict=True):
        received = torch.from_numpy(vector[segment.span]).view_as(tensor).to(tensor)
        tensor.copy_(
            received.where(received > 0, tensor) if segment.kind == "variance" else received
        )


def _real_tensors(model: nn.Module) -> dict[str, Tensor]:
    return {name: t for name, t in model.state_dict().items() if t.is_floating_point()}
