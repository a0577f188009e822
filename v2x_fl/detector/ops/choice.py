"""Which backend runs a network."""

from importlib.util import find_spec

import torch

from v2x_fl.detector.anchor_config import AnchorDetectorConfig
from v2x_fl.detector.ops.cpu.backend import NumbaBackend
from v2x_fl.detector.ops.graph_backend import GraphBackend
from v2x_fl.detector.ops.layers import Backend
from v2x_fl.detector.ops.torch_backend import TorchBackend
from v2x_fl.errors import UserError


def backend_for(config: AnchorDetectorConfig, device: torch.device, dtype: torch.dtype) -> Backend:
    """The backend that `config.sparse_backend` names. `auto` is Numba, or CUDA graphs on a GPU."""
    if config.sparse_backend == "spconv":
        if find_spec("spconv") is None:
            raise UserError(
                "model.sparse_backend=spconv needs spconv, such as `pip install spconv-cu126`. "
                "It has no build past Python 3.13."
            )
        from v2x_fl.detector.ops.spconv_backend import SpconvBackend

        return SpconvBackend(config, device, dtype)
    if config.sparse_backend == "auto" and device.type == "cpu":
        return NumbaBackend(config, device, dtype)
    if config.sparse_backend == "auto" and _can_replay(device):
        return GraphBackend(config, device, dtype)
    return TorchBackend(config, device, dtype)


def _can_replay(device: torch.device) -> bool:
    """A graph records the current GPU alone, and would keep autocast's copies of the weights."""
    is_current = device.type == "cuda" and device.index == torch.cuda.current_device()
    return is_current and not torch.is_autocast_enabled()
