"""What a vehicle keeps to itself between rounds: its optimiser, and the tensors that stay."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from v2x_fl.common.transfer import copy_all, flat_copies, moved
from v2x_fl.errors import UserError
from v2x_fl.federated.layout import Segment

_TENSOR, _FROM_GPU = "__tensor__", " from a GPU"
StateDict = Mapping[str, Any]


@dataclass(frozen=True)
class DeviceState:
    """A private state whose tensors stay on their GPU, in a flat buffer for each dtype.

    It becomes bytes, as safetensors, to be stored or sent to another process.
    """

    tensors: Mapping[str, Tensor]

    def __bytes__(self) -> bytes:
        copies = {k: torch.empty(own.shape, dtype=own.dtype) for k, own in self.tensors.items()}
        copy_all(list(copies.values()), list(self.tensors.values()))
        return save(copies)

    def __reduce__(self) -> tuple[type[bytes], tuple[bytes]]:
        return bytes, (bytes(self),)

    @property
    def nbytes(self) -> int:
        return sum(own.nbytes for own in self.tensors.values())


Private = bytes | DeviceState  # empty at the start


def pack(model: StateDict, optimiser: StateDict, layout: Sequence[Segment]) -> Private:
    """JSON of the two state dicts, with their tensors beside it."""
    tensors: dict[str, Tensor] = {}

    def set_aside(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, Tensor):
            raise UserError(
                f"A state dict holds a {type(value).__name__}, which cannot be stored. "
                "Keep it as a tensor, or as plain numbers, lists and dicts."
            )
        name = f"{len(tensors)}{'' if value.is_cpu else _FROM_GPU}"
        tensors[name] = value
        return {_TENSOR: name}

    travelling = {segment.name for segment in layout}
    kept = {key: tensor for key, tensor in model.items() if key not in travelling}
    text = bytearray(json.dumps([kept, optimiser], default=set_aside), "ascii")
    tensors["json"] = torch.frombuffer(text, dtype=torch.uint8)
    if all(own.is_cpu for own in tensors.values()):
        return bytes(DeviceState(tensors))
    return DeviceState(dict(zip(tensors, flat_copies(list(tensors.values())), strict=True)))


def unpack(private: Private, device: torch.device) -> Sequence[StateDict]:
    """Copies of the two state dicts. The tensors that were on a GPU go to the device together."""
    if isinstance(private, DeviceState):
        copies = flat_copies(list(private.tensors.values()))
        tensors = dict(zip(private.tensors, copies, strict=True))
    elif private:
        tensors = load(private)
    else:
        return {}, {}
    names = [name for name in tensors if name.endswith(_FROM_GPU)]
    tensors |= zip(names, moved([tensors[name] for name in names], device), strict=True)
    return json.loads(
        tensors["json"].numpy().tobytes(),
        object_hook=lambda entry: tensors[entry[_TENSOR]] if _TENSOR in entry else entry,
    )
