"""The torch backend, with its two backbones replayed as CUDA graphs."""

import threading
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from v2x_fl.detector.ops.cuda_graphs import recording_for
from v2x_fl.detector.ops.gather import Sites
from v2x_fl.detector.ops.layers import units
from v2x_fl.detector.ops.torch_backend import TorchBackend

_SPARE_SHARE, _ROWS_AT_A_TIME = 0.15, 512


class _Capacities(threading.local):
    """The rows that each stage is padded to, for a thread's volumes of a shape and batch size."""

    def __init__(self) -> None:
        self.rows = dict[Hashable, tuple[int, ...]]()


_capacities = _Capacities()


class GraphBackend(TorchBackend):
    """For a GPU alone. A batch that no recording fits is run layer by layer."""

    def sparse_backbone(self, backbone: nn.Module, x: Any) -> Any:
        """A graph's shapes are fixed, so each stage is padded to more rows than it has yet had."""
        features, sites = x
        strides = tuple(conv.stride for conv, _ in units(backbone) if conv.stride)
        kind = sites.batch_size, sites.shape, strides, backbone.training
        known = _capacities.rows.get(kind)
        if known and (replayed := self._padded(backbone, features, sites, known)):
            return replayed
        features, sites = backbone(x, self)
        _capacities.rows[kind] = tuple(
            rows if count <= rows else _with_spare(count)
            for count, rows in zip(sites.counts, known or [0] * len(sites.counts), strict=True)
        )
        return features, sites

    def plane_backbone(self, backbone: nn.Module, x: Tensor) -> Sequence[Tensor]:
        """The maps of each scale."""
        recording = recording_for(lambda own, x: own(x, self), backbone, [x], self._dtype)
        if recording is None:
            return backbone(x, self)
        scales = recording(backbone, [x])
        recording.track(backbone)
        return scales

    def _padded(
        self, backbone: nn.Module, features: Tensor, sites: Sites, rows: tuple[int, ...]
    ) -> tuple[Tensor, Sites] | None:
        """None if a stage has more sites than rows, or too few for a variance."""

        def function(own: nn.Module, features: Tensor, keys: Tensor) -> list[Tensor]:
            padded = Sites.padded(keys, sites.batch_size, sites.shape, rows)
            features, last = own((features, padded), self)
            return [features, last.keys, torch.stack(last.counts)]

        if (spare := rows[0] - len(features)) < 0:
            return None
        keys = torch.cat([sites.keys, sites.keys[-1:].expand(spare)])
        inputs = functional.pad(features, (0, 0, 0, spare)), keys
        constants = self._dtype, sites.batch_size, sites.shape, rows
        if (recording := recording_for(function, backbone, inputs, constants)) is None:
            return None
        features, keys, found = recording(backbone, inputs)
        counts = found.tolist()
        if not all(1 < count <= most for count, most in zip(counts, rows, strict=True)):
            return None
        recording.track(backbone)
        shape = sites.shape
        for conv, _ in units(backbone):
            shape = conv.shape_after(shape)
        return features[: counts[-1]], Sites(keys[: counts[-1] + 1], sites.batch_size, shape)


def _with_spare(count: int) -> int:
    return (int(count * (1 + _SPARE_SHARE)) // _ROWS_AT_A_TIME + 1) * _ROWS_AT_A_TIME
