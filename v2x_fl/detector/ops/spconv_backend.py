"""The sparse layers on spconv, in float32, with the same weights. The rest is plain torch."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import spconv.pytorch as spconv
import torch
from torch import Tensor

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.transfer import upload
from v2x_fl.detector.ops.inputs import voxels_of
from v2x_fl.detector.ops.layers import Norm, SparseConv
from v2x_fl.detector.ops.torch_backend import TorchBackend
from v2x_fl.errors import UserError

_spconv_layers = defaultdict[str, WeakKeyDictionary[SparseConv, Any]](WeakKeyDictionary)


class SpconvBackend(TorchBackend):
    """The `Backend` whose sparse layers run on the spconv library."""

    def voxels(self, scans: Sequence[FloatArray], max_voxels: int) -> Any:
        """The voxel features of a batch of scans, as spconv's sparse tensor."""
        if self._device.type == "cpu" and (torch.get_num_threads() > 1 or torch.is_grad_enabled()):
            raise UserError(
                "On a CPU, spconv cannot train, and its sums are wrong on more than one thread. "
                "Use model.sparse_backend=auto, or evaluate with executor.threads_per_update=1."
            )
        features, cells = (
            upload(own, self._device) for own in voxels_of(scans, self._config, max_voxels)
        )
        return spconv.SparseConvTensor(features, cells, list(self._config.sparse_shape), len(scans))

    def sparse_unit(self, x: Any, conv: SparseConv, norm: Norm) -> Any:
        """spconv's convolution with this layer's own weight, then batch norm and ReLU."""
        if not len(x.features):  # spconv raises on a volume without sites
            return self._empty(x, conv)
        layers = _spconv_layers[self._device.type]
        if conv not in layers:
            kind = spconv.SparseConv3d if conv.stride else spconv.SubMConv3d
            channels = conv.weight.shape[-1], len(conv.weight)
            table = None if conv.stride else str(x.spatial_shape)
            # A CUDA build would choose one that has no CPU kernels.
            algo = spconv.ConvAlgo.Native if self._device.type == "cpu" else None
            shape = *channels, conv.size, conv.stride or 1, conv.padding
            layers[conv] = kind(*shape, bias=False, indice_key=table, algo=algo)
        layer = layers[conv].train(conv.training)
        layer.weight = conv.weight
        x = layer(x)
        return x.replace_feature(norm(x.features).relu_())

    def birds_eye(self, x: Any, batch_size: int) -> Tensor:
        """A dense (batch, channels × depth, y, x) map from spconv's sparse tensor."""
        return self._dense(x.features, x.indices, x.spatial_shape, batch_size)

    def _empty(self, x: Any, conv: SparseConv) -> Any:
        shape = list(conv.shape_after(x.spatial_shape))
        features = x.features.new_empty(0, len(conv.weight))
        return spconv.SparseConvTensor(features, x.indices, shape, x.batch_size)
