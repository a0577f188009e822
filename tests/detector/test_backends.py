"""Every backend computes the same network."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from backends import NEAR, error, network, on
from support import needs_gpu, oracle

from v2x_fl.detector.ops.cpu.maps import Map
from v2x_fl.detector.ops.layers import Norm
from v2x_fl.errors import UserError
from v2x_fl.kitti.folder import open_fleet

DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


@pytest.fixture(scope="module")
def scans(smoke_data):
    return [folder.scan("000002")[::3] for folder in open_fleet(smoke_data)[:2]]


def step(model, scans, dtype=torch.float32):
    """Outputs in training, gradients, the statistics that it leaves, and outputs with those."""
    outputs = torch.cat(model.train()(scans, dtype), dim=-1)
    outputs.square().mean().backward()
    with torch.no_grad():
        after = torch.cat(model.eval()(scans, dtype), dim=-1)
    gradients = {k: p.grad for k, p in model.named_parameters()}
    parts = {"train": outputs, "eval": after, **dict(model.named_buffers()), **gradients}
    # The refiner takes no part here. test_refiner.py compares its backends.
    return {k: v.detach().cpu().float() for k, v in parts.items() if not k.startswith("refiner")}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "overrides",
    [["model=second", *NEAR], ["model=second_small"], ["model=pointpillars_small", *NEAR]],
)
def test_shared_rows_equal_the_dense_map_in_outputs_gradients_and_statistics(
    overrides, device, scans, monkeypatch
):
    model, forward = network(*overrides), Norm.forward
    ours = step(on("auto", model), scans)
    if device == "cpu":  # torch's own sums over a channels-last map are off by 1e-4 on one thread
        monkeypatch.setattr(Norm, "forward", lambda norm, x: forward(norm, x.contiguous()))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        dense = step(on("torch", model, device), scans)
    errors = {key: error(ours[key], dense[key]) for key in dense}
    assert max(errors["train"], errors["eval"]) < 1e-4
    assert np.median(list(errors.values())) < 0.02  # loosely, for the reason in the next test
    assert max(errors[key] for key in errors if "running" in key or "tracked" in key) < 1e-4


def test_shared_rows_give_the_dense_maps_gradients_closely(scans):
    """Rounding can flip a ReLU, which moves gradients by 1%. A fault would spoil every try."""
    model, worst = network(*NEAR), []
    for start in range(4):
        patches = [scan[start::40] for scan in scans]
        ours, dense = (step(on(backend, model), patches) for backend in ("auto", "torch"))
        worst.append(max(error(ours[key], dense[key]) for key in dense))
    assert min(worst) < 3e-4


@pytest.mark.parametrize(
    ("backend", "device"),
    [("auto", "cpu"), ("torch", "cpu"), pytest.param("auto", "cuda", marks=needs_gpu)],
)
def test_bfloat16_stays_near_float32(backend, device, scans):
    model = network(*NEAR)
    exact, rounded = (
        step(on(backend, model, device), scans, dtype) for dtype in (torch.float32, torch.bfloat16)
    )
    assert 1e-5 < error(rounded["eval"], exact["eval"]) < 0.02
    assert error(rounded["dense_head.conv_cls.weight"], exact["dense_head.conv_cls.weight"]) < 0.02


def test_a_map_stores_each_distinct_window_once():
    rows = np.full((1, 30, 40), -1, np.int32)
    rows[0, 10, 20] = 0
    first, _ = Map(rows, np.ones(1, np.float32)).convolved(1)
    second, _ = first.convolved(1)
    assert sorted(first.cells_per_row) == [1] * 9 + [1191]
    assert len(second.cells_per_row) == 25 + 4 + 4 + 1  # near the point, corners, edges, the rest
    np.testing.assert_array_equal(np.bincount(second.rows.ravel()), second.cells_per_row)


def test_the_norm_is_torchs_with_a_plain_mean_at_first():
    ours, theirs = Norm(3, momentum=0.25), torch.nn.BatchNorm2d(3, 1e-3, momentum=None)
    for batch in range(7):
        theirs.momentum = None if batch < 4 else 0.25
        x = torch.randn(2, 3, 4, 5) + batch
        torch.testing.assert_close(ours(x), theirs(x))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.python312
def test_spconv_runs_the_same_weights_or_refuses(scans, one_thread):
    oracle("spconv.pytorch")
    step(model := network("model=second", *NEAR), scans)
    twin = on("spconv", model)
    with torch.no_grad():
        assert error(*(torch.cat(m.eval()(scans), dim=-1) for m in (twin, model))) < 1e-4
        assert error(*(torch.cat(m([scans[0][:0]]), dim=-1) for m in (twin, model))) < 1e-4
    with pytest.raises(UserError, match="cannot train"):
        twin.train()(scans)
    torch.set_num_threads(2)
    with pytest.raises(UserError, match="more than one thread"):
        twin.detect(scans[0])


@needs_gpu
@pytest.mark.python312
def test_spconv_trains_on_a_gpu_as_our_layers_do(scans):
    if oracle("spconv.cppconstants").CPU_ONLY_BUILD:
        pytest.skip("this spconv has no CUDA kernels")
    model = network("model=second", *NEAR)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        ours, theirs = (step(on(name, model, "cuda"), scans) for name in ("auto", "spconv"))
    errors = {key: error(ours[key], theirs[key]) for key in theirs}
    assert max(errors["train"], errors["eval"]) < 1e-4
    assert np.median(list(errors.values())) < 0.02


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="names an x86 CPU")
def test_the_kernels_are_right_on_a_cpu_without_wide_vectors(tmp_path):
    plain = {
        "NUMBA_CPU_NAME": "x86-64",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path),
        "OMP_NUM_THREADS": "1",
    }
    tests = [__file__.replace("test_backends", "test_sparse"), "-k", "conv3d and submanifold"]
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *tests], env=os.environ | plain, check=True
    )


def test_a_scan_of_the_wrong_shape_is_refused():
    with pytest.raises(UserError, match=r"not the shape \(5, 3\)"):
        network().detect(np.zeros((5, 3)))
