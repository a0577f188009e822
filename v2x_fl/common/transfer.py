"""Copies between the host and a GPU. Each one has a fixed cost, and a blocking one stalls both."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

HOST = torch.device("cpu")


def upload(values: ArrayLike | Tensor, device: torch.device) -> Tensor:
    """Values of the host on a device, without waiting for it. Floats become float32."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.asarray(values))
    return _sent(tensor.float() if tensor.is_floating_point() else tensor, device)


def moved(tensors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """The tensors on a device, without their gradients. Those that are there are not copied."""
    out = [
        own.detach() if own.device.type == device.type else torch.empty_like(own, device=device)
        for own in tensors
    ]
    away = [i for i, own in enumerate(tensors) if own.device.type != device.type]
    copy_all([out[i] for i in away], [tensors[i] for i in away])
    return out


@torch.no_grad()
def flat_copies(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Copies on the same devices, as views of one buffer for all of a device and dtype."""
    alike, copies = defaultdict[object, list[int]](list), dict[int, Tensor]()
    for place, own in enumerate(tensors):
        alike[own.device, own.dtype].append(place)
    for places in alike.values():
        flat = torch.cat([tensors[i].flatten() for i in places])
        parts = flat.split([tensors[i].numel() for i in places])
        copies |= {i: part.view(tensors[i].shape) for i, part in zip(places, parts, strict=True)}
    return [copies[place] for place in range(len(tensors))]


@torch.no_grad()
def copy_all(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """Copy each source into its target, with one transfer for all of a dtype."""
    routes = defaultdict[object, list[tuple[Tensor, Tensor]]](list)
    for target, source in zip(targets, sources, strict=True):
        if target.device == source.device:
            target.copy_(source)
        else:
            routes[source.device, target.device, source.dtype].append((target, source))
    for pairs in routes.values():
        ends, starts = zip(*pairs, strict=True)
        flat = _sent(torch.cat([own.flatten() for own in starts]), ends[0].device)
        parts = flat.split([own.numel() for own in starts])
        torch._foreach_copy_(ends, [x.view(own.shape) for x, own in zip(parts, ends, strict=True)])


def _sent(tensor: Tensor, device: torch.device) -> Tensor:
    if tensor.is_cpu and device.type == "cuda":
        tensor = tensor.pin_memory()  # or the copy may block all the same
    return tensor.to(device, non_blocking=device != HOST)
