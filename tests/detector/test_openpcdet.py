"""Checkpoints, against a forward pass on spconv that knows only OpenPCDet's names and rules."""

import numpy as np
import pytest
import torch
from support import build, oracle
from torch.nn import functional

from v2x_fl.detector.anchors import decode
from v2x_fl.detector.openpcdet import export_checkpoint
from v2x_fl.detector.second.network import Second
from v2x_fl.detector.storage import load_initial
from v2x_fl.errors import UserError
from v2x_fl.kitti.folder import open_fleet

CONFIG = build("model", "model=second", "model.x_m=[0,25.6]", "model.y_m=[-9.6,9.6]")
FITTED = {
    "Car": (4.6, 2, 1.5, -2.6),
    "Pedestrian": (0.5, 0.6, 1.7, -2.4),
    "Cyclist": (1.7, 0.7, 1.8, -2.6),
}


@pytest.fixture(scope="module")
def scan(smoke_data):
    return open_fleet(smoke_data)[0].scan("000001")


@pytest.fixture(scope="module")
def model(scan):
    torch.manual_seed(0)
    model = Second(CONFIG, FITTED)
    model.dense_head.conv_box.weight.data.normal_(0, 0.01)
    with torch.no_grad():
        model.train()([scan])  # gives every norm real statistics
    return model.eval()


@pytest.fixture(scope="module")
def exported(model, tmp_path_factory):
    export_checkpoint(model, path := tmp_path_factory.mktemp("export") / "second.pth")
    return torch.load(path, weights_only=True)["model_state"]


@torch.no_grad()
def every_box(model, scan):
    logits, residuals, directions = (part[0].numpy() for part in model([scan]))
    return logits, decode(residuals, directions.argmax(axis=1), model.anchors.boxes)


@torch.no_grad()
def every_box_by_openpcdets_rules(state, scan):
    spconv, state = oracle("spconv.pytorch"), dict(state)

    def norm(x, key):
        mean, variance, gain, bias, _ = (
            state.pop(f"{key}.{name}")
            for name in ("running_mean", "running_var", "weight", "bias", "num_batches_tracked")
        )
        return functional.batch_norm(x, mean, variance, gain, bias, eps=1e-3).relu()

    def sparse(x, key, stride=None, padding=1):
        weight = state.pop(f"backbone_3d.{key}.0.weight")
        kind = spconv.SparseConv3d if stride else spconv.SubMConv3d
        conv = kind(
            weight.shape[4], weight.shape[0], weight.shape[1:4], stride or 1, padding, bias=False
        )
        conv.load_state_dict({"weight": weight})
        x = conv(x)
        return x.replace_feature(norm(x.features, f"backbone_3d.{key}.1"))

    to_voxels = oracle("spconv.pytorch.utils").PointToVoxel(
        [0.05, 0.05, 0.1], [0, -9.6, -3, 25.6, 9.6, 1], 4, 40_000, 5
    )
    voxels, cells, counts = to_voxels(torch.from_numpy(scan))
    x = spconv.SparseConvTensor(
        voxels.sum(1) / counts[:, None], functional.pad(cells, (1, 0)), [41, 384, 512], 1
    )
    x = sparse(sparse(x, "conv_input"), "conv1.0")
    for stage, padding in ((2, 1), (3, 1), (4, (0, 1, 1))):
        x = sparse(
            sparse(sparse(x, f"conv{stage}.0", 2, padding), f"conv{stage}.1"), f"conv{stage}.2"
        )
    x, scales = sparse(x, "conv_out", (2, 1, 1), 0).dense().reshape(1, 256, 48, 64), []
    for block in range(2):
        for i in range(1, 17, 3):
            weight, stride = (
                state.pop(f"backbone_2d.blocks.{block}.{i}.weight"),
                1 + block * (i == 1),
            )
            x = norm(
                functional.conv2d(x, weight, None, stride, 1), f"backbone_2d.blocks.{block}.{i + 1}"
            )
        up = functional.conv_transpose2d(
            x, state.pop(f"backbone_2d.deblocks.{block}.0.weight"), None, 1 + block
        )
        scales.append(norm(up, f"backbone_2d.deblocks.{block}.1"))
    logits, r, bins = (
        functional.conv2d(
            torch.cat(scales, 1),
            *(state.pop(f"dense_head.{name}.{key}") for key in ("weight", "bias")),
        )
        .permute(0, 2, 3, 1)
        .reshape(48 * 64 * 6, -1)
        .numpy()
        for name in ("conv_cls", "conv_box", "conv_dir_cls")
    )
    assert list(state) == ["global_step"]

    shapes = [(3.9, 1.6, 1.56, -1.78), (0.8, 0.6, 1.73, -0.6), (1.76, 0.6, 1.73, -0.6)]
    a = np.array([
        [x, y, bottom + h / 2, length, w, h, turn]
        for y in np.linspace(-9.6, 9.6, 48) for x in np.linspace(0, 25.6, 64)
        for length, w, h, bottom in shapes for turn in (0, 1.57)
    ])  # fmt: skip
    centres = a[:, :3] + r[:, :3] * np.column_stack([np.hypot(a[:, 3], a[:, 4])] * 2 + [a[:, 5]])
    heading = (a[:, 6] + r[:, 6] - 0.78539) % np.pi + 0.78539 + np.pi * bins.argmax(axis=1)
    return logits, np.column_stack([centres, a[:, 3:6] * np.exp(r[:, 3:6]), heading])


def assert_same_boxes(ours, theirs):
    np.testing.assert_allclose(ours[0], theirs[0], atol=2e-3)
    np.testing.assert_allclose(ours[1][:, :6], theirs[1][:, :6], atol=5e-3, rtol=1e-3)
    assert (np.cos(ours[1][:, 6] - theirs[1][:, 6]) > 0.9999).mean() > 0.999  # but for tied bins


@pytest.mark.python312
def test_an_export_gives_our_boxes_under_openpcdets_rules(model, exported, scan, one_thread):
    assert_same_boxes(every_box(model, scan), every_box_by_openpcdets_rules(exported, scan))


@pytest.mark.parametrize("axes", [(0, 1, 2, 3, 4), (1, 2, 3, 0, 4), (1, 2, 3, 4, 0)])
def test_each_spconv_layout_loads(axes, model, exported, scan, tmp_path):
    state = {key: v.permute(axes).contiguous() if v.ndim == 5 else v for key, v in exported.items()}
    optimiser = {"param_groups": [{"lr": np.float64(3e-8)}]}
    torch.save(
        {"model_state": state, "optimizer_state": optimiser, "epoch": 80}, tmp_path / "a.pth"
    )
    assert_same_boxes(
        every_box(load_initial(tmp_path / "a.pth", CONFIG), scan), every_box(model, scan)
    )


def test_a_checkpoint_of_other_classes_is_named(exported, tmp_path):
    torch.save(exported, tmp_path / "a.pth")
    with pytest.raises(UserError, match=r"dense_head.conv_cls.weight is \(18.*model.classes"):
        load_initial(tmp_path / "a.pth", CONFIG.model_copy(update={"classes": ("Car",)}))


def test_a_checkpoint_that_holds_code_is_not_run(exported, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    torch.save({"model_state": exported, "extra": Touch()}, tmp_path / "a.pth")
    with pytest.raises(UserError, match="only tensors and numbers"):
        load_initial(tmp_path / "a.pth", CONFIG)
    assert not (tmp_path / "touched").exists()


def test_the_small_network_is_not_exported(tmp_path):
    with pytest.raises(UserError, match="model=second"):
        export_checkpoint(Second(build("model"), FITTED), tmp_path / "a.pth")
