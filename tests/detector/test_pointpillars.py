"""PointPillars, against a plain torch form that knows only OpenPCDet's names and rules."""

import logging

import numpy as np
import pytest
import torch
from detector.plain_pointpillars import PlainPointPillars
from pydantic import ValidationError
from support import build

import v2x_fl
from v2x_fl.common.tensors import read_tensors
from v2x_fl.detector import LossOptions, Objects, PointPillars, load_detector, save_detector
from v2x_fl.detector.anchors import PUBLISHED_SHAPES, Anchors, decode
from v2x_fl.detector.openpcdet import export_checkpoint
from v2x_fl.detector.ops.cpu.maps import Map
from v2x_fl.detector.ops.cpu.winograd import convolve_in_patches
from v2x_fl.detector.ops.layers import Norm, units
from v2x_fl.detector.storage import load_initial
from v2x_fl.errors import UserError
from v2x_fl.kitti.region import Region

pytestmark = pytest.mark.usefixtures("unrendered_reports")

DEFAULT, SMALL = (build("model", f"model=pointpillars{size}") for size in ("", "_small"))
FITTED = {name: (*np.multiply(shape[:3], 1.2), -2.6) for name, shape in PUBLISHED_SHAPES.items()}
NEAR_M = (10.24, -2.56, -3, 16.64, 2.56, 1)  # 40 × 32 pillars


def changed(config, **options):
    return type(config)(**config.model_dump(exclude_unset=True) | options)


NEAR = changed(DEFAULT, x_m=NEAR_M[::3], y_m=NEAR_M[1::3])
PUBLISHED = changed(DEFAULT, x_m=(0, 69.12), y_m=(-39.68, 39.68))


def clumps(seed):
    """Pillars of one point, of a few and of over 32, and points out of range."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform([10, -3, -3, 0], [15, 3, 1, 1], (25, 4)).repeat(
        np.arange(25) ** 2 // 4 + 1, 0
    )
    return rng.permutation(centres + rng.normal(0, [0.05, 0.05, 0.4, 0.1], centres.shape)).astype(
        np.float32
    )


def network(config, shapes=PUBLISHED_SHAPES):
    torch.manual_seed(0)
    model = PointPillars(config, shapes)
    for norm in model.modules():
        if isinstance(norm, Norm):
            norm.weight.data.uniform_(0.5, 1.5)
            norm.bias.data.uniform_(-0.3, 0.3)
    model.vfe.pfn_layers[0].norm.weight.data[::3] *= -1  # which turns a maximum into a minimum
    return model


def error(ours, theirs):
    return float((ours.detach() - theirs.detach()).norm() / theirs.detach().norm())


def test_the_network_has_openpcdets_size_and_names():
    model, plain = network(DEFAULT), PlainPointPillars()
    assert sum(p.numel() for p in model.parameters()) == 4_834_888
    ours, theirs = ({k: v.shape for k, v in m.state_dict().items()} for m in (model, plain))
    assert ours | {"global_step": (1,)} == theirs
    assert len(Anchors(PUBLISHED, PUBLISHED_SHAPES).boxes) == 216 * 248 * 6


@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_outputs_gradients_and_statistics_equal_the_plain_forms(backend):
    """Rounding can flip a ReLU, which moves gradients by 1%. A fault would spoil every try."""
    gradient_errors = []
    for seed in range(4):
        model = network(changed(NEAR, sparse_backend=backend, max_voxels_train=50))
        for norm in model.modules():
            if isinstance(norm, Norm):
                norm.num_batches_tracked += 100  # past the plain mean that ours starts with
        for _, norm in units(model.backbone_2d):  # so that fewer values lie near a ReLU's bend
            norm.bias.data += 2.5 * norm.weight.data * norm.bias.data.sign()
        plain, scans = PlainPointPillars(NEAR_M).double(), [clumps(seed), clumps(seed + 9)]
        plain.load_state_dict(model.state_dict(), strict=False)
        pillars = plain.pillars(scans, most=50)
        assert (len(pillars[1]), *pillars[1].aminmax()) == (100, 1, 32)
        outputs = torch.cat(model(scans), dim=-1), torch.cat(plain(*pillars), dim=-1)
        assert error(*outputs) < 1e-5
        for own in outputs:
            own.square().mean().backward()
        for key, statistic in model.named_buffers():
            torch.testing.assert_close(statistic, plain.get_buffer(key).to(statistic))
        gradient_errors.append(
            max(error(p.grad, plain.get_parameter(key).grad) for key, p in model.named_parameters())
        )
        if gradient_errors[-1] < 3e-4:
            break
    assert min(gradient_errors) < 3e-4


@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_bfloat16_stays_near_float32(backend):
    model = network(changed(NEAR, sparse_backend=backend))
    outputs = (model([clumps(0), clumps(1)], dtype) for dtype in (torch.bfloat16, torch.float32))
    assert 1e-5 < error(*(torch.cat(own, dim=-1) for own in outputs)) < 0.02


def test_the_small_network_sees_the_same_wherever_a_scene_lies():
    model, points = network(SMALL), np.float32(np.floor(clumps(0) / 0.2) * 0.2 + 0.07)
    with torch.no_grad():
        here, there = (
            model([points + np.float32(shift)]).class_logits.view(100, 88, 2)
            for shift in ([16, 0, 0, 0], [24, 0, 0, 9])
        )
    assert here[:, 20:55].std() > 0.1
    torch.testing.assert_close(here[:, 20:55], there[:, 30:65], atol=0.02, rtol=0)


@pytest.mark.parametrize("size", [(1, 1), (7, 10), (24, 21)])
def test_winograd_patches_equal_conv2d_on_a_map_of_shared_rows(size):
    torch.manual_seed(0)
    rows = np.full((2, *size), -1, np.int32)
    rows[0, 0, 0], rows[1, size[0] // 2, -1] = 0, 1
    source, _ = Map(rows, np.ones(2, np.float32)).convolved(1)
    target, _ = source.convolved(1)
    x = torch.randn(len(source.cells_per_row), 32, requires_grad=True)
    weight = torch.randn(64, 32, 3, 3, requires_grad=True)
    ours = convolve_in_patches(x, weight, source, target)[target.rows]
    theirs = torch.conv2d(x[source.rows].movedim(3, 1), weight, padding=1).movedim(1, 3)
    direction = torch.randn_like(ours)
    results = ([y, *torch.autograd.grad(y, [x, weight], direction)] for y in (ours, theirs))
    assert max(map(error, *results)) < 1e-5


@pytest.fixture(scope="module")
def trained():
    model = network(NEAR, FITTED)
    model.dense_head.conv_box.weight.data.normal_(0, 0.01)
    with torch.no_grad():
        model([clumps(0)])  # gives every norm real statistics
    return model.eval()


@torch.no_grad()
def assert_same_boxes(model, plain):
    logits, residuals, directions = (part[0].numpy() for part in model([clumps(1)]))
    theirs = [part[0].numpy() for part in plain.eval()(*plain.pillars([clumps(1)]))]
    boxes = decode(residuals, directions.argmax(axis=1), model.anchors.boxes)
    np.testing.assert_allclose(logits, theirs[0], atol=1e-3)
    expected = plain.boxes(*theirs[1:])
    np.testing.assert_allclose(boxes[:, :6], expected[:, :6], atol=1e-3, rtol=1e-3)
    assert (np.cos(boxes[:, 6] - expected[:, 6]) > 0.9999).mean() > 0.999  # but for tied bins


def test_checkpoints_give_the_same_boxes_both_ways(trained, tmp_path):
    export_checkpoint(trained, tmp_path / "ours.pth")
    plain = PlainPointPillars(NEAR_M)
    plain.load_state_dict(torch.load(tmp_path / "ours.pth", weights_only=True)["model_state"])
    assert_same_boxes(trained, plain)
    plain.train()(*plain.pillars([clumps(2)]))
    torch.save({"model_state": plain.state_dict(), "epoch": 80}, tmp_path / "theirs.pth")
    assert_same_boxes(load_initial(tmp_path / "theirs.pth", NEAR), plain)


def test_an_exchange_says_what_differs_from_the_published_config(tmp_path, caplog):
    caplog.set_level(logging.INFO, "v2x_fl")
    export_checkpoint(network(PUBLISHED), path := tmp_path / "a.pth")
    load_initial(path, PUBLISHED)
    assert not caplog.messages
    export_checkpoint(load_initial(path, DEFAULT), path)
    load_initial(path, changed(PUBLISHED, max_points_per_voxel=100))
    widened, capped = caplog.messages
    assert "under 1 cm" in widened
    assert capped.endswith("also has max_points_per_voxel=100.")
    for other in (SMALL, build("model", "model=second")):
        with pytest.raises(UserError, match="needs model=pointpillars"):
            load_initial(path, other)
    with pytest.raises(UserError, match="no network like pointpillars_small"):
        export_checkpoint(network(SMALL), path)


def test_the_default_range_extends_the_published_grid_over_the_scored_region():
    coarsest_cells = (DEFAULT.bounds_m - PUBLISHED.bounds_m) / (8 * 0.16)
    np.testing.assert_allclose(coarsest_cells, [[0, -1, 0], [1, 1, 0]], atol=1e-9)
    wide, published = (Anchors(config, PUBLISHED_SHAPES).boxes for config in (DEFAULT, PUBLISHED))
    moves_m = wide.reshape(256, 220, 6, 7)[4:-4, :216].reshape(-1, 7) - published
    assert np.linalg.norm(moves_m, axis=1).max() < 0.01
    for config in (DEFAULT, SMALL):
        for behind in (False, True):
            fitted, region = config.for_labels(Region(), behind)
            assert region.x_m == (-70.4 * behind, 70.4)
            fitted.require_seeing(region)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"y_m": (-40, 40)}, "y_m spans 500 voxels, and the strides need a multiple of 8"),
        ({"pillar_m": (0.02, 0.02)}, "over 4,000,000 cells; raise pillar_m"),
        ({"bev_layers": (3, 5)}, "bev_layers needs a number for each"),
        ({"max_points_per_voxel": 1025}, "less than or equal to 1024"),
    ],
)
def test_options_past_a_limit_are_refused(options, reason):
    with pytest.raises(ValidationError, match=reason):
        changed(DEFAULT, **options)


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize("points", [0, 1])
def test_a_nearly_empty_scan_trains_and_detects_nothing(points, backend):
    model = PointPillars(changed(NEAR, sparse_backend=backend), PUBLISHED_SHAPES)
    scan = np.float32([[12, 0, -1, 0.5]])[:points]
    assert not len(model.detect(scan).boxes)
    nothing = Objects(np.zeros((0, 7)), np.zeros(0, int), np.zeros(0, bool))
    model.loss([scan], [nothing], LossOptions()).backward()
    tensors = [*model.buffers(), *(parameter.grad for parameter in model.parameters())]
    assert all(tensor.isfinite().all() for tensor in tensors)


def test_a_saved_detector_names_its_kind_and_gives_the_same_boxes(trained, tmp_path):
    save_detector(trained, path := tmp_path / "m.safetensors")
    assert read_tensors(path)[1]["kind"] == "pointpillars"
    with torch.no_grad():
        assert all(map(torch.equal, trained([clumps(1)]), load_detector(path)([clumps(1)])))
    with pytest.raises(UserError, match=r"model.pillar_m=\(0.16, 0.16\)"):
        load_initial(path, changed(NEAR, pillar_m=(0.08, 0.08)))


def test_a_run_counts_the_same_cars_as_seconds(smoke_data, smoke_run, tmp_path):
    run = v2x_fl.run(
        "experiment=smoke", "model=pointpillars_small", "rounds=1", data=smoke_data, out=tmp_path
    )
    assert run.record.settings["model"]["_component_"] == "pointpillars"
    assert run.ap.objects.equals(v2x_fl.open_run(smoke_run).ap.objects)
