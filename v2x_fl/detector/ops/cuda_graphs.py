"""Record a backbone's kernels once as CUDA graphs, and replay them for any model of its shape.

A GPU runs a layer in less time than Python takes to start it.
"""

import copy
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from v2x_fl.detector.ops.layers import units

Function = Callable[..., Sequence[Tensor]]  # of a backbone and its inputs
_Replay = Callable[[], Sequence[Tensor]]  # always gives the same tensors, with new values
_CAPTURING = threading.Lock()


class Recording:
    """`function` on a copy of the backbone, since a graph reads and writes fixed addresses.

    A call copies a backbone's weights and the inputs in, and the results out.
    """

    def __init__(self, function: Function, backbone: nn.Module, inputs: Sequence[Tensor]) -> None:
        twin = copy.deepcopy(backbone)
        for _, norm in units(twin):
            norm.momentum = 1.0  # so that it is left with the batch's own statistics
        self._weights, self._statistics = _weights(twin), _statistics(twin)
        self._inputs = [own.detach().clone().requires_grad_(own.requires_grad) for own in inputs]
        self._replays, self._seeds = _recorded(
            lambda: function(twin, *self._inputs), self._inputs, self._weights
        )
        self._latest: Callable[[], Any] = lambda: None  # the last call's node in autograd's graph

    @property
    def is_busy(self) -> bool:
        """Whether a call's backward pass is still to come, and needs what another would erase."""
        return getattr(self._latest(), "is_due", False)

    def __call__(self, backbone: nn.Module, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """The outputs, with gradients. The backbone's statistics stay as they are until `track`."""
        torch._foreach_copy_(self._statistics, _statistics(backbone))
        return _Replayed.apply(self, *inputs, *_weights(backbone))

    def track(self, backbone: nn.Module) -> None:
        """Move the backbone's running statistics towards those of the last call's batch."""
        norms = [norm for _, norm in units(backbone)]
        if any(norm.training for norm in norms):
            momenta = [norm.count_batch() if norm.training else 0.0 for norm in norms]
            # Unseen by autograd, as in torch's own norm, which may have saved them.
            running = [own.data for norm in norms for own in norm.statistics()]
            torch._foreach_lerp_(running, self._statistics, [m for m in momenta for _ in range(2)])


class _Replayed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recording: Recording, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.recording, ctx.is_due, recording._latest = recording, True, weakref.ref(ctx)
        for static, own in zip(recording._inputs, tensors, strict=False):
            static.copy_(own)
        torch._foreach_copy_(recording._weights, tensors[len(recording._inputs) :])
        return tuple(own.clone() for own in recording._replays[0]())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        recording, ctx.is_due = ctx.recording, False
        if recording._latest() is not ctx:
            raise RuntimeError(
                "A second backward pass after another batch needs model.sparse_backend=torch."
            )
        for place, seed in recording._seeds.items():
            seed.copy_(gradients[place])
        found, wanted = recording._replays[1](), ctx.needs_input_grad[1:]
        inputs = sum(wanted[: len(recording._inputs)])
        weights = torch._foreach_mul(found[inputs:], 1) if found[inputs:] else ()  # in one launch
        copies = iter([*(own.clone() for own in found[:inputs]), *weights])
        return None, *(next(copies) if is_wanted else None for is_wanted in wanted)


class _Recordings(threading.local):
    """A thread's own, one for each kind of backbone, with gradients and without."""

    def __init__(self) -> None:
        self.asked = dict[Hashable, Hashable]()
        self.made = dict[Hashable, tuple[Hashable, Recording]]()


_recordings = _Recordings()


def recording_for(
    function: Function, backbone: nn.Module, inputs: Sequence[Tensor], constants: Hashable
) -> Recording | None:
    """One that is free and fits, or None. `constants` is all else that `function` depends on.

    It is made when asked for twice in a row, so a lone scan or an epoch's short batch needs none.
    """
    kind = type(backbone).__name__, torch.is_grad_enabled()
    shapes = tuple((own.shape, own.dtype, own.device, own.requires_grad) for own in inputs)
    flags = torch.backends.cudnn.allow_tf32, torch.is_inference_mode_enabled()
    key = constants, shapes, flags, _structure(backbone)
    is_repeat, _recordings.asked[kind] = _recordings.asked.get(kind) == key, key
    if kind not in _recordings.made or _recordings.made[kind][0] != key:
        if not is_repeat:
            return None
        with _CAPTURING:
            _recordings.made.pop(kind, None)
            _recordings.made[kind] = key, Recording(function, backbone, inputs)
    recording = _recordings.made[kind][1]
    return None if recording.is_busy else recording


def _structure(backbone: nn.Module) -> Hashable:
    layers = [(conv.stride, conv.padding, norm.training) for conv, norm in units(backbone)]
    return *layers, *((own.shape, own.requires_grad) for own in _weights(backbone))


def _weights(backbone: nn.Module) -> list[Tensor]:
    return [own for conv, norm in units(backbone) for own in (conv.weight, norm.weight, norm.bias)]


def _statistics(backbone: nn.Module) -> list[Tensor]:
    return [own for _, norm in units(backbone) for own in norm.statistics()]


def _recorded(
    compute: _Replay, inputs: Sequence[Tensor], weights: Sequence[Tensor]
) -> tuple[list[_Replay], dict[int, Tensor]]:
    """The replay of each pass, and where the backward one reads the outputs' gradients."""
    inputs, weights = ([own for own in part if own.requires_grad] for part in (inputs, weights))
    roots = dict[int, Tensor]()

    def forward() -> list[Tensor]:
        roots.clear()  # or autograd would tie the new graph to the old one's stream
        outputs = compute()
        roots.update((k, own) for k, own in enumerate(outputs) if own.requires_grad)
        return [own.detach() for own in outputs]

    def backward() -> list[Tensor]:
        found = torch.autograd.grad(
            [*roots.values()], [*inputs, *weights], [*seeds.values()], retain_graph=True
        )
        return [*found[: len(inputs)], *(own.contiguous() for own in found[len(inputs) :])]

    # In this thread, as autograd's own serves other vehicles meanwhile.
    with torch.autograd.set_multithreading_enabled(False):
        forward()  # the libraries choose their kernels now, which a graph cannot hold
        seeds = {place: torch.zeros_like(own) for place, own in roots.items()}
        if roots:
            backward()
        return captured([forward, backward] if roots else [forward]), seeds


def captured(passes: Sequence[_Replay]) -> list[_Replay]:
    """Each as a CUDA graph. They share their memory, and so must be replayed in this order."""
    torch.cuda.empty_cache()  # which alone frees the memory of dropped graphs
    pool, replays = torch.cuda.graph_pool_handle(), list[_Replay]()
    with torch.cuda.stream(_capture_stream(torch.cuda.current_device())):
        for work in passes:
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                outputs = work()
            finally:
                graph.capture_end()
            replays.append(partial(_replay, graph, outputs))
    # cuBLAS took its scratch space from this pool. The next graphs must not go on using it.
    torch._C._cuda_clearCublasWorkspaces()
    return replays


def _replay(graph: torch.cuda.CUDAGraph, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
    graph.replay()
    return outputs


@cache
def _capture_stream(device: int) -> torch.cuda.Stream:
    """torch hands out the same 32 streams in turn. No vehicle has one of this priority."""
    return torch.cuda.Stream(device, priority=-1)
