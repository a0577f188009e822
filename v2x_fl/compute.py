"""Where torch runs, and in what precision."""

import copy
import ctypes
import platform
from dataclasses import dataclass
from typing import Literal, TypeVar

import torch
from typing_extensions import Self

from v2x_fl.errors import UserError

Device = Literal["auto", "cpu", "cuda"]
Precision = Literal["auto", "float32", "bfloat16"]
_Model = TypeVar("_Model", bound=torch.nn.Module)


@dataclass(frozen=True)
class Compute:
    device: str
    precision: str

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

    def copy_of(self, model: _Model) -> _Model:
        """On the device, in the process that will run it."""
        if self.device == "cuda":  # or float32 convolutions would keep only 10 bits
            torch.backends.cudnn.allow_tf32 = self.precision != "float32"
        return copy.deepcopy(model).to(self.device)

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.precision)


CPU = Compute("cpu", "float32")


def _has_bfloat16(device: str) -> bool:
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def reuse_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, and the next one faults every page in."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8  # from malloc.h
        for option, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def return_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
