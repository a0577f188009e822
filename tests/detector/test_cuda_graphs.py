"""Replayed backbones compute what the layers do. Without a GPU, a replay runs its pass again."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from backends import NEAR, error, network, on
from support import needs_gpu

from v2x_fl.detector import anchor_detector
from v2x_fl.detector.ops import cuda_graphs, graph_backend
from v2x_fl.detector.ops.layers import Norm
from v2x_fl.detector.ops.padded_norm import padded_norm
from v2x_fl.kitti.folder import open_fleet

SMALL = ["model=second_small", "model.level_road=false", *NEAR]


def repeated(passes):
    def replay_of(work):
        outputs = [own.clone() for own in work()]
        return lambda: [old.copy_(new) for old, new in zip(outputs, with_grad(work), strict=True)]

    with_grad = torch.set_grad_enabled(len(passes) > 1)(lambda work: work())
    return list(map(replay_of, passes))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request, monkeypatch, one_thread):
    monkeypatch.setattr(cuda_graphs, "_recordings", cuda_graphs._Recordings())
    monkeypatch.setattr(graph_backend, "_capacities", graph_backend._Capacities())
    monkeypatch.setattr(graph_backend, "_ROWS_AT_A_TIME", 16)
    # Rounding can flip a ReLU, which would move the gradients by some per cent.
    monkeypatch.setattr(torch.Tensor, "relu_", torch.Tensor.tanh)
    if request.param == "cpu":
        usual = anchor_detector.backend_for

        def backend_for(config, *rest):
            replays_it = config.sparse_backend == "auto"
            return (graph_backend.GraphBackend if replays_it else usual)(config, *rest)

        monkeypatch.setattr(anchor_detector, "backend_for", backend_for)
        monkeypatch.setattr(cuda_graphs, "captured", repeated)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield request.param


@pytest.fixture
def replays(monkeypatch):
    """The class of each backbone whose replay was used."""
    used, track = [], cuda_graphs.Recording.track
    monkeypatch.setattr(
        cuda_graphs.Recording,
        "track",
        lambda self, backbone: used.append(type(backbone).__name__) or track(self, backbone),
    )
    return used


@pytest.fixture(scope="module")
def scans(smoke_data):
    """Shuffled, so that fewer of the first points give fewer sites in every stage."""
    near = (folder.scan("000002") for folder in open_fleet(smoke_data)[:2])
    near = (own[(abs(own[:, 0] - 6) < 6) & (abs(own[:, 1]) < 6)] for own in near)
    return list(map(np.random.default_rng(0).permutation, near))


def loss_of(model, batch):
    return torch.cat(model(batch), dim=-1).square().mean()


def gradients(model):
    found = torch.cat([own.grad.flatten() for own in model.parameters() if own.grad is not None])
    model.zero_grad()
    return found


def assert_same_steps(model, batches, device):
    ours, theirs = (on(backend, model, device) for backend in ("auto", "torch"))
    for batch in batches:
        outputs = [torch.cat(own(batch), dim=-1) for own in (ours, theirs)]
        assert error(*(own.detach() for own in outputs)) < 1e-4
        if model.training:
            sum(own.square().mean() for own in outputs).backward()
            assert error(gradients(ours), gradients(theirs)) < 1e-3
        for own in (ours, theirs):  # so that stale weights would show
            torch._foreach_mul_([weight.data for weight in own.parameters()], 1.05)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("size", [1, 2])
def test_scans_that_grow_shrink_and_vanish_give_the_layers_results(
    size, training, device, scans, replays
):
    thinned = [[own[:n] for own in scans[:size]] for n in (90, 80, 70, 60, 900, 800, 700, 600)]
    batches = [*thinned, [scans[0][:0]] * size, thinned[0]]
    with torch.set_grad_enabled(training):
        assert_same_steps(network(*SMALL).train(training), batches, device)
    assert (replays.count("SparseBackbone"), replays.count("BevBackbone")) == (5, 9)


def test_a_later_stage_that_overflows_is_not_used(device, replays):
    """The same number of voxels, first in one block and then far apart."""
    cells = torch.cartesian_prod(*[torch.arange(n) for n in (10, 10, 2)])
    block, apart = (
        torch.nn.functional.pad(cells * step_m + torch.tensor([0.3, -7.7, -0.9]), (0, 1)).numpy()
        for step_m in (0.2, 1.2)
    )
    model = network(*SMALL)
    assert_same_steps(model, [[block]] * 3 + [[apart]] * 3, device)
    assert replays.count("SparseBackbone") == 2


@pytest.mark.parametrize("name", ["second", "pointpillars_small"])
def test_other_networks_and_frozen_layers(name, device, scans, replays):
    model = network(f"model={name}", "model.x_m=[0,6.4]", "model.y_m=[-6.4,6.4]")
    model.backbone_2d.blocks[0].eval().requires_grad_(False)
    assert_same_steps(model, [[scans[0][:n]] for n in (200, 190, 180)], device)
    assert replays.count("BevBackbone") == 2


def test_two_batches_may_share_one_backward_pass(device, scans, replays):
    ours, theirs = (on(backend, network(*SMALL), device) for backend in ("auto", "torch"))
    for _ in range(3):
        for model in (ours, theirs):
            (loss_of(model, [scans[0][:500]]) + loss_of(model, [scans[0][:300]])).backward()
        assert error(gradients(ours), gradients(theirs)) < 1e-3
    assert replays.count("SparseBackbone") == 2
    (early := loss_of(ours, [scans[0][:500]])).backward(retain_graph=True)
    loss_of(ours, [scans[0][:300]])
    with pytest.raises(RuntimeError, match="sparse_backend=torch"):
        early.backward()


def test_threads_record_and_replay_side_by_side(device, scans, replays):
    def vehicle(number):
        batches = [[scans[number % 2][: n + number]] for n in (90, 80, 70, 900, 800, 700)]
        with torch.cuda.stream(torch.cuda.Stream() if device == "cuda" else None):
            assert_same_steps(model, batches, device)

    model = network(*SMALL)
    with ThreadPoolExecutor(count := 6 if device == "cuda" else 2) as pool:
        list(pool.map(vehicle, range(count)))
    assert replays.count("SparseBackbone") == 2 * count


def test_only_the_current_gpu_replays(monkeypatch):
    """A graph of another GPU's kernels would be empty, and its outputs would never change."""
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    config = network(*SMALL).config
    chosen = [
        anchor_detector.backend_for(config, torch.device("cuda", index), torch.float32)
        for index in (0, 1)
    ]
    assert [isinstance(own, graph_backend.GraphBackend) for own in chosen] == [False, True]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.01)])
def test_the_norm_of_padded_rows_is_that_of_the_others(dtype, tolerance, device):
    if (device, dtype) == ("cpu", torch.bfloat16):
        pytest.skip("only a GPU gives the statistics of bfloat16 in float32")
    torch.manual_seed(0)
    x, direction = (torch.randn(300, 8, device=device).add(2).to(dtype) for _ in range(2))
    x.requires_grad_()
    results = []
    for spare in (0, 200):
        norm = Norm(8, 0.1).to(device)
        norm.weight.data = torch.linspace(0.5, 2, 8, device=device)
        padded, count = torch.nn.functional.pad(x, (0, 0, 0, spare)), torch.tensor(300).to(device)
        out = padded_norm(padded, count, norm)[:300] if spare else norm(x.float())
        found = torch.autograd.grad(out, [x, *norm.parameters()], direction.to(out.dtype))
        results.append([own.detach().float() for own in (out, *found, *norm.statistics())])
    assert max(map(error, *results)) < tolerance
