"""Where torch runs, and in what precision."""

import copy
from dataclasses import dataclass
from typing import Self

import torch

from v2x_fl.common.settings import Device, Precision
from v2x_fl.common.transfer import copy_all
from v2x_fl.errors import UserError


@dataclass(frozen=True)
class Compute:
    """A device, `cpu` or `cuda`, and a precision, `float32` or `bfloat16`."""

    device: Device
    precision: Precision

    @classmethod
    def choose(cls, device: Device, precision: Precision) -> Self:
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        elif device == "cuda" and not torch.cuda.is_available():
            raise UserError(
                f"device=cuda, but torch {torch.__version__} finds no GPU. "
                "Install a CUDA build of torch, or pass device=cpu."
            )
        if precision == "auto":  # emulated bfloat16 is slower than float32
            precision = "bfloat16" if _has_bfloat16(device) else "float32"
        return cls(device, precision)

    def copy_of[Model: torch.nn.Module](self, model: Model) -> Model:
        """On the device, in the process that will run it. It goes there in one transfer."""
        twin = copy.deepcopy(model)
        if self.device == "cpu":
            return twin.cpu()
        # Or float32 convolutions would keep only 10 bits.
        torch.backends.cudnn.allow_tf32 = self.precision != "float32"
        values = _tensors(twin)
        copy_all(_tensors(twin.to_empty(device=self.device)), values)
        return twin

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.precision)


CPU = Compute("cpu", "float32")


def _tensors(model: torch.nn.Module) -> list[torch.Tensor]:
    kinds = model.named_parameters, model.named_buffers
    return [own.detach() for named in kinds for _, own in named(remove_duplicate=False)]


def _has_bfloat16(device: str) -> bool:
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
