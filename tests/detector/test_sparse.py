import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import build, needs_gpu, oracle

from v2x_fl.detector.ops import gather
from v2x_fl.detector.ops.cpu.products import convolve
from v2x_fl.detector.ops.cpu.sites import Sites
from v2x_fl.detector.ops.cpu.voxels import voxelise
from v2x_fl.detector.ops.layers import SparseConv

SHAPE = (7, 10, 9)
LAYERS = {
    "submanifold": {},
    "strided": {"stride": (2, 2, 2)},
    "last stage": {"stride": (2, 2, 2), "padding": (0, 1, 1)},
    "height": {"size": (3, 1, 1), "stride": (2, 1, 1), "padding": (0, 0, 0)},
}


def example(layer, channels_in=16, channels_out=32):
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    cells = rng.permutation(np.argwhere(rng.random((2, *SHAPE)) < 0.3)).astype(np.int32)
    features = torch.randn(len(cells), channels_in, requires_grad=True)
    conv = SparseConv(channels_in, channels_out, **LAYERS[layer])
    return conv, SimpleNamespace(features=features, sites=Sites(np.ascontiguousarray(cells), SHAPE))


def apply(conv, x, dtype=torch.float32):
    sites, rules = x.sites, x.sites.neighbours
    if conv.stride:
        sites, rules = sites.strided(conv.size, conv.stride, conv.padding)
    return convolve(x.features, conv.weight.flatten(1, 3).permute(1, 2, 0), rules, dtype), sites


def dense(features, cells, shape):
    volume = features.new_zeros(2, *shape, features.shape[1])
    return volume.index_put(tuple(torch.as_tensor(cells).long().T), features).permute(0, 4, 1, 2, 3)


def assert_same_with_gradients(ours, theirs, leaves):
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-4)
    direction = torch.randn_like(ours).bfloat16().float()
    gradients = (torch.autograd.grad(out, leaves, direction) for out in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("channels", [(4, 16), (16, 32), (64, 48), (5, 21)])
@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_outputs_and_gradients_match_dense_conv3d(layer, channels, dtype):
    conv, x = example(layer, *channels)
    for factor in (conv.weight, x.features):  # so that rounding to `dtype` changes nothing
        factor.data = factor.data.to(dtype).float()
    out, sites = apply(conv, x, dtype)
    weight = conv.weight.permute(0, 4, 1, 2, 3)
    expected = torch.conv3d(
        dense(x.features, x.sites.cells, SHAPE), weight, None, conv.stride or 1, conv.padding
    )
    if conv.stride is None:
        expected = expected * dense(torch.ones(len(out), 1), x.sites.cells, SHAPE)
    assert len(out) == expected.any(dim=1).sum()
    assert_same_with_gradients(
        dense(out, sites.cells, sites.shape), expected, [x.features, conv.weight]
    )


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("layer", LAYERS)
def test_the_gathers_outputs_and_gradients_match_dense_conv3d(layer, device):
    conv, x = example(layer, 5, 21)
    cells = np.unique(x.sites.cells, axis=0)
    sites = gather.Sites.of(cells, 2, SHAPE, torch.device(device))
    sites, tables = (
        sites.strided(conv.size, conv.stride, conv.padding)
        if conv.stride
        else (sites, sites.neighbours)
    )
    out = gather.convolve(x.features.to(device), conv.weight.to(device), tables, torch.float32)
    volume, weight = dense(x.features, cells, SHAPE), conv.weight.permute(0, 4, 1, 2, 3)
    expected = torch.conv3d(volume, weight, None, conv.stride or 1, conv.padding)
    if conv.stride is None:
        expected = expected * volume.any(dim=1, keepdim=True)
    assert len(out) == expected.any(dim=1).sum()
    ours = dense(out.cpu(), sites.cells.cpu(), sites.shape)
    assert_same_with_gradients(ours, expected, [x.features, conv.weight])


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.python312
def test_outputs_and_gradients_match_spconv(layer, one_thread, monkeypatch):
    spconv = oracle("spconv.pytorch")
    monkeypatch.setattr(spconv.ops, "get_current_stream", lambda: 0)  # its backward asks for CUDA
    conv, x = example(layer)
    kind = spconv.SparseConv3d if conv.stride else spconv.SubMConv3d
    on_cpu = spconv.ConvAlgo.Native
    theirs = kind(16, 32, conv.size, conv.stride or 1, conv.padding, bias=False, algo=on_cpu)
    theirs.weight = conv.weight
    expected = theirs(
        spconv.SparseConvTensor(x.features, torch.from_numpy(x.sites.cells), SHAPE, 2)
    )
    out, sites = apply(conv, x)
    assert sorted(sites.cells.tolist()) == sorted(expected.indices.tolist())
    assert_same_with_gradients(
        dense(out, sites.cells, sites.shape), expected.dense(), [x.features, conv.weight]
    )


@pytest.mark.parametrize("max_voxels", [500, 40_000])
@pytest.mark.python312
def test_voxel_means_match_spconv(max_voxels, one_thread):
    rng = np.random.default_rng(0)
    clumps = rng.uniform([-5, -45, -4, 0], [75, 45, 2, 1], (400, 1, 4))
    points = rng.permutation((clumps + rng.normal(0, 0.04, (400, 50, 4))).reshape(-1, 4)).astype(
        np.float32
    )
    config = build("model", "model=second")
    features, cells, *_ = voxelise([points], config, max_voxels)
    theirs = oracle("spconv.pytorch.utils").PointToVoxel(
        [0.05, 0.05, 0.1], [0, -40, -3, 70.4, 40, 1], 4, max_voxels, 5
    )
    voxels, their_cells, counts = (t.numpy() for t in theirs(torch.from_numpy(points)))
    order = np.lexsort(their_cells.T[::-1])
    assert counts.max() == 5
    np.testing.assert_array_equal(cells[:, 1:], their_cells[order])
    np.testing.assert_allclose(features, (voxels.sum(axis=1) / counts[:, None])[order], atol=2e-5)


def test_a_cached_kernel_can_be_compiled_into_a_parallel_one(tmp_path):
    code = """if True:
        import sys, numpy as np, torch
        from v2x_fl.detector.ops.cpu.products import Rules, convolve
        torch.set_num_threads(int(sys.argv[1]))
        first = np.zeros((1, 1), np.int32)
        rules = Rules(first, first, np.ones(1, np.int32), 1, 1)
        assert convolve(torch.ones(1, 2), torch.ones(1, 2, 1), rules, torch.bfloat16).item() == 2
    """
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    for threads in "12":
        subprocess.run([sys.executable, "-c", code, threads], env=environment, check=True)
