"""A second device on a machine that has none. It computes on the CPU, and counts what a GPU minds.

Its tensors claim torch's `meta` device and hold real data. As on a GPU, they cannot be mixed with
the host's, or given to NumPy.
"""

from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

DEVICE, HOST, aten = torch.device("meta"), torch.device("cpu"), torch.ops.aten
# The host must wait for a value, or for the size of the result.
WAITING = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "unique_consecutive"}
WAITING |= {"_unique2", "unique_dim", "bincount"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        layout = held.shape, held.stride(), held.storage_offset()
        tensor = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=held.dtype, device=DEVICE)
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise RuntimeError("The emulated device is used outside `emulated_gpu`.")

    def tolist(self):
        return self.cpu().tolist()


class Operators(TorchDispatchMode):
    def __init__(self, counts):
        super().__init__()
        self.counts = counts

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, operator.overloadpacket.__name__
        tensors = [own for own in tree_leaves((args, kwargs)) if isinstance(own, torch.Tensor)]
        reads_device = any(isinstance(own, OnDevice) for own in tensors)
        to_device = kwargs["device"] == DEVICE if kwargs.get("device") else reads_device
        if name == "copy_":
            self.count_copy(args[1].is_meta, to_device := args[0].is_meta, any(args[2:]))
        elif name == "_to_copy":
            self.count_copy(reads_device, to_device, kwargs.get("non_blocking"))
        elif reads_device:
            self.check(name, args, kwargs, [own for own in tensors if not own.is_meta])
        if not (reads_device or to_device):
            return operator(*args, **kwargs)

        def on_host(value):
            is_device = isinstance(value, torch.device)
            return HOST if is_device else getattr(value, "held", value)

        out = operator(*tree_map(on_host, args), **tree_map(on_host, kwargs))
        if not to_device:
            return args[0] if name == "copy_" else out
        out = tree_map(lambda own: OnDevice(own) if isinstance(own, torch.Tensor) else own, out)
        return out if out is None else return_and_correct_aliasing(operator, args, kwargs, out)

    def count_copy(self, from_device, to_device, non_blocking):
        if from_device != to_device:
            self.counts["copies"] += 1
            self.counts["waits"] += not non_blocking

    def check(self, name, args, kwargs, on_host):
        if name in INDEXING:  # masks are counted out, and what is on the host is copied over
            masks = [own for own in args[1] if own is not None and own.dtype == torch.bool]
            self.counts["waits"] += len(masks) + len(on_host)
        elif any(own.ndim for own in on_host):
            raise RuntimeError(f"{name} got tensors on two devices.")
        unsized = name == "repeat_interleave" and kwargs.get("output_size") is None
        self.counts["waits"] += name in WAITING or unsized


class Constructors(TorchFunctionMode):
    """These would drop their data before any operator runs."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.new_tensor and args[0].is_meta:
            return torch.tensor(args[1], dtype=args[0].dtype).to(DEVICE)
        if function in (torch.tensor, torch.as_tensor) and str(kwargs.get("device")) == "meta":
            return function(*args, **kwargs | {"device": HOST}).to(DEVICE)
        if (
            function is torch.Tensor.__setitem__
            and args[0].is_meta
            and not torch.is_tensor(args[2])
        ):
            return function(*args[:2], torch.tensor(args[2], dtype=args[0].dtype))
        return function(*args, **kwargs)


@contextmanager
def emulated_gpu():
    """Gives the running counts of `copies` between the devices, and of the host's `waits`."""
    counts = Counter()
    with (
        patch("torch.optim.adam._device_dtype_check_for_fused"),
        patch("torch.nn.utils.clip_grad._device_has_foreach_support", return_value=True),
        Constructors(),
        Operators(counts),
    ):
        yield counts
