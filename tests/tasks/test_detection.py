import shutil

import numpy as np
import pytest
import torch
from support import build, headline, read_csv, real, succeed
from torch.nn.utils import parameters_to_vector

from v2x_fl.common.compute import CPU
from v2x_fl.errors import UserError
from v2x_fl.kitti.folder import open_fleet
from v2x_fl.pipeline import options_for
from v2x_fl.pipeline.config import Request
from v2x_fl.tasks.detection.frames import (
    GivenFrames,
    TrainingFrames,
    check_teachable,
    fit_anchor_shapes,
)

pytestmark = pytest.mark.usefixtures("unrendered_reports")

# Without augmentation, and with a smoother box loss, a few frames are soon learned by heart.
BY_HEART = [
    "rounds=15",
    "training.split=all",
    "training.steps=10",
    "training.box_weight=1.5",
    "training.box_beta=0.11",
    "training.augmentation.fill_to.Car=0",
    "training.augmentation.scale=[1,1]",
    *(f"training.augmentation.{key}=0" for key in ("mirror_share", "glass_share")),
    *(
        f"training.augmentation.max_{key}=0"
        for key in ("turn_deg", "lift_m", "slope_deg", "hill_m")
    ),
]


@pytest.mark.parametrize("source", ["embedded", "kitti", "carla_fleet"])
def test_a_few_frames_are_overfitted(source, smoke_data, tmp_path, capsys):
    """Frames, anchors, losses, decoding and scoring must all agree for this."""
    if source == "embedded":
        data = shutil.copytree(smoke_data / "vehicle_0", tmp_path / "data")
        (data / "ImageSets/train.txt").write_text("000000\n000004\n")
        (data / "ImageSets/val.txt").write_text("000010\n")
    else:
        data = real(source)
    succeed("train", f"data={data}", *BY_HEART, f"out={tmp_path}/run")
    assert "train and val share" in capsys.readouterr().err
    succeed("evaluate", f"run={tmp_path}/run", "split=all", f"out={tmp_path}/scores")
    assert "no test of new data" in capsys.readouterr().err
    assert min(float(row["ap"]) for row in headline(tmp_path / "scores").values()) >= 90


def test_a_vehicle_learns_from_its_own_training_frames_alone(smoke_data, tmp_path):
    def trained(data):
        task = build("task", "experiment=smoke").open(data, CPU)
        torch.manual_seed(0)
        model = whole.make_model()
        task.train(
            "vehicle_1", model, task.make_optimiser(model), (0, 0.5), np.random.default_rng(0)
        )
        return parameters_to_vector(model.parameters()).detach()

    whole = build("task").open(smoke_data, CPU)
    alone = shutil.copytree(smoke_data / "vehicle_1", tmp_path / "vehicle_1")
    for frame_id in open_fleet(alone)[0].ids("val"):
        (alone / f"training/velodyne/{frame_id}.bin").write_bytes(b"")
    np.testing.assert_array_equal(trained(smoke_data), trained(alone))


def test_anchors_follow_the_sensors_height(tmp_path):
    succeed(
        "collect",
        "experiment=smoke",
        "scenario.vehicles=1",
        "scenario.lidar.height_m=2.6",
        f"out={tmp_path}",
    )
    (folder,) = open_fleet(tmp_path)
    fleet = [TrainingFrames([GivenFrames(folder, "train")], ["Car"])]
    with pytest.raises(UserError, match=r"pass model.z_m=\[-4,0\]"):
        check_teachable("car", fleet[0], build("model", "model.z_m=[-1,3]"))
    shape = fit_anchor_shapes(fleet, build("model"))["Car"]
    assert shape.bottom_z_m == pytest.approx(-2.55, abs=0.07)
    assert 4 < shape.length_m < 4.8
    lifted = TrainingFrames([GivenFrames(folder, "train")], ["Car"], road_z_m=-1.7)
    assert fit_anchor_shapes([lifted], build("model"))["Car"].bottom_z_m == pytest.approx(
        -1.65, abs=0.07
    )
    np.testing.assert_allclose(
        lifted[0][0] - fleet[0][0][0], [[0, 0, 0.9, 0]] * len(lifted[0][0]), atol=0.03
    )


def test_the_schedule_is_the_published_one_cycle():
    training = build("training", "training.learning_rate=0.003", "training.warm_up_share=0.4")
    expected = {0: (3e-4, 0.95), 0.4: (3e-3, 0.85), 0.7: (1.5e-3, 0.9), 1 - 1e-9: (3e-8, 0.95)}
    for progress, values in expected.items():
        assert training.one_cycle(progress) == pytest.approx(values, rel=1e-4)


def test_fedprox_adds_its_pull_towards_the_received_model(smoke_data):
    """Two plain gradient steps differ from those without it by exactly −rate · μ · (w₁ − w₀)."""

    def weights_after_each_step(mu):
        options = options_for(
            Request(
                "train",
                [
                    "experiment=smoke",
                    f"training.proximal_mu={mu}",
                    "training.max_gradient_norm=1e9",
                ],
            )
        )
        task = options.task.open(smoke_data / "vehicle_0", CPU)
        torch.manual_seed(0)
        model = task.make_model()
        optimiser, seen = torch.optim.SGD(model.parameters()), []
        options.algorithm.begin_local_update(model, optimiser)
        for register in (optimiser.register_step_pre_hook, optimiser.register_step_post_hook):
            register(lambda *_: seen.append(parameters_to_vector(model.parameters()).detach()))
        task.train("vehicle_0", model, optimiser, (0.1, 0.1), np.random.default_rng(0))
        return seen

    (start, first, _, plain), pulled = weights_after_each_step(0), weights_after_each_step(100)[-1]
    assert (first - start).abs().max() > 1e-3
    torch.testing.assert_close(pulled - plain, -0.01 * 100 * (first - start), atol=1e-6, rtol=1e-3)


def test_pooled_training_takes_the_whole_fleets_frames_and_steps(smoke_run, tmp_path):
    options = ["aggregator=none", "training.pooled=true", f"data={smoke_run}/data"]
    succeed("run", "experiment=smoke", *options, f"out={tmp_path}")
    assert [(row["vehicle"], row["frames"]) for row in read_csv(tmp_path / "rounds.csv")] == [
        ("pooled", "16")
    ] * 2
    assert int(headline(tmp_path)["pooled"]["objects"]) == sum(
        int(r["objects"]) for r in headline(smoke_run).values()
    )


def test_one_vehicle_whose_boxes_are_empty_is_named(smoke_data, tmp_path):
    data = shutil.copytree(smoke_data, tmp_path / "data")
    for scan in (data / "vehicle_2/training/velodyne").iterdir():
        scan.write_bytes(b"")
    with pytest.raises(UserError, match="No Car box of vehicle_2 holds points"):
        build("task").open(data, CPU)


@pytest.mark.parametrize(("start", "is_kept"), [(0.1, True), (0.5, False)])
def test_momentum_is_dropped_only_after_rounds_without_a_turn(start, is_kept, smoke_data):
    task = build("task", "training.steps=1").open(smoke_data / "vehicle_0", CPU)
    optimiser, rng = task.make_optimiser(model := task.make_model()), np.random.default_rng(0)
    task.train("vehicle_0", model, optimiser, (0, 0.1), rng)
    momentum = optimiser.state[model.dense_head.conv_cls.bias]["exp_avg"].fill_(1000)
    task.train("vehicle_0", model, optimiser, (start, start + 0.1), rng)
    assert (momentum.min() > 800) == is_kept  # gradients are clipped at 10
