"""Each example runs as a script, does what it says, and gives the same from its YAML file."""

import ast
import importlib
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import in_a_process, succeed

import v2x_fl
from v2x_fl.cooperation import Observation
from v2x_fl.detector import AnchorShape, Detections, LossOptions, Objects
from v2x_fl.federated import Exchange
from v2x_fl.federated.aggregators import AirComp
from v2x_fl.geometry import Pose, iou
from v2x_fl.wireless import Scene

pytestmark = pytest.mark.usefixtures("unrendered_reports")

EXAMPLES = Path(__file__).parents[2] / "examples"
SCRIPTS = sorted(EXAMPLES.glob("*.py"))


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLES))


def run_script(name):
    """As `python my_NAME.py`, but without importing torch again. Returns its variables."""
    return runpy.run_path(str(EXAMPLES / f"my_{name}.py"), run_name="__main__")


def from_yaml(command, *words):
    succeed(command, "--config-dir", EXAMPLES / "conf", *words, "out=from_yaml")
    return "from_yaml"


def assert_same_from_yaml(run, *words):
    again = v2x_fl.open_run(from_yaml("train", *words))
    pd.testing.assert_frame_equal(*(r.rounds.drop(columns="train_s") for r in (run, again)))


def constant_models(count, size):
    models = [torch.nn.Linear(size, 1, bias=False).requires_grad_(False) for _ in range(count)]
    for model in models:
        model.weight.fill_(1)
    return models


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: path.stem)
def test_an_example_imports_only_exported_names(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("v2x_fl"):
            exported = importlib.import_module(node.module).__all__
            assert {alias.name for alias in node.names} <= set(exported)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "v2x_fl":
            assert node.attr in v2x_fl.__all__


def test_the_detector_gets_an_ap_and_a_row_in_a_report():
    names = run_script("detector")
    second, mine = names["second"], names["mine"]
    assert list(mine.ap["objects"]) == list(second.ap["objects"])
    assert list(mine.headline.notna()) == [True, True]
    assert "model.name=occupancy" in names["report"].summary["settings"][1]
    words = "experiment=smoke", "data=detector/data", "model=occupancy"
    assert_same_from_yaml(mine, *words)
    in_a_process("evaluate", "run=from_yaml")  # which must find the class from the model's file
    pd.testing.assert_frame_equal(v2x_fl.open_run("from_yaml").ap, mine.ap)


def test_the_detector_learns_a_scene(one_thread):
    rng = np.random.default_rng(0)
    boxes = np.array([[6.3, -3.1, -0.9, 4.4, 1.9, 1.5, 0.4], [14.1, 4.6, -1, 3.8, 1.7, 1.4, -1.2]])
    inside = rng.uniform(-0.5, 0.5, (2, 500, 3)) * boxes[:, None, 3:6]
    turned = (inside[..., 0] + 1j * inside[..., 1]) * np.exp(1j * boxes[:, 6:])
    xyz = np.stack([turned.real, turned.imag, inside[..., 2]], axis=-1) + boxes[:, None, :3]
    scan = np.pad(xyz.reshape(-1, 3), ((0, 0), (0, 1))).astype(np.float32)
    config = importlib.import_module("my_detector").OccupancyConfig(x_m=(0, 20), y_m=(-8, 8))
    torch.manual_seed(0)
    model = config.build({"Car": AnchorShape(4, 1.8, 1.5, -1.7)})
    objects = Objects(boxes, np.zeros(2, int), np.zeros(2, bool))
    optimiser = torch.optim.Adam(model.parameters())
    for rate in np.linspace(1e-2, 0, 150):
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        model.loss([scan], [objects], LossOptions()).backward()
        optimiser.step()
    found = model.detect(scan, sensor_height_m=1.7)
    assert (found.scores > 0.5).sum() == 2
    assert iou(boxes, found.boxes[:2])[1].max(axis=1).min() > 0.8


def test_momentum_speeds_up_small_steps():
    names = run_script("algorithm")
    plain, mine = (names[key].scores["excess_loss"].mean() for key in ("plain", "mine"))
    assert mine < plain / 4
    assert names["report"].summary["difference"][1] == pytest.approx(mine - plain)
    assert_same_from_yaml(names["mine"], *names["options"], "algorithm=momentum")


def test_the_algorithms_hooks_follow_their_equations():
    algorithm = importlib.import_module("my_algorithm").Momentum(weight_decay=0.1)
    state, update = {}, np.ones(1, np.float32)
    assert [algorithm.server_step(update, state)[0] for _ in range(3)] == [1, 1.5, 1.75]
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(model.weight, 2)
    algorithm.begin_local_update(model, optimiser := torch.optim.SGD(model.parameters(), 1))
    model.weight.sum().backward()
    optimiser.step()
    assert model.weight.item() == pytest.approx(2 - (1 + 0.1 * 2))


def test_the_sparse_payload_is_billed_for_its_share():
    names = run_script("payload")
    assert list(names["cost"].summary["mean"]) == [40, 10]  # two values a symbol, up and down
    assert set(names["mine"].rounds["uplink_bits"]) == {32}
    assert_same_from_yaml(names["mine"], *names["options"], "payload=sparse")


def test_the_sparse_payload_averages_its_share_and_leaves_the_rest():
    models = constant_models(2, 40)
    exchange = Exchange(models, AirComp(payload=importlib.import_module("my_payload").Sparse()))
    models[1].weight.fill_(3)
    exchange()
    assert sorted(models[0].weight[0].tolist()) == pytest.approx([1] * 30 + [2] * 10, abs=0.01)


def test_the_task_is_compared_by_its_own_metric():
    names = run_script("task")
    alone, federated = names["report"].summary["mean"]
    assert alone < 0.55  # a vehicle knows two quadrants of four
    assert federated > 0.9
    assert set(names["report"].runs["metric"]) == {"accuracy"}
    assert_same_from_yaml(names["runs"][1], "task=quadrants", "rounds=20", "eval_every=5")


def test_groups_pay_for_two_turns():
    names = run_script("aggregator")
    together, mine = names["together"], names["mine"]
    assert (mine.rounds["analog_uses"] == 2 * together.rounds["analog_uses"]).all()
    assert mine.rounds["power_w"].max() == pytest.approx(1e-5, rel=1e-3)  # −20 dBm
    assert_same_from_yaml(mine, *names["options"], "aggregator=groups")


def test_each_group_gets_its_own_weighted_mean():
    models = constant_models(4, 40)
    groups = importlib.import_module("my_aggregator").Groups(inner=AirComp())
    exchange = Exchange(models, groups, samples=[1, 3, 1, 1])
    for model, value in zip(models, [2, 6, 10, 20], strict=True):
        model.weight.fill_(value)
    exchange()
    assert [model.weight.mean() for model in models] == pytest.approx([5, 5, 15, 15], abs=0.01)


def test_the_solver_comes_near_the_bound_on_many_antennas():
    names = run_script("solver")
    _, mine, bound = (row["mse"] for row in names["beams"].rows)
    assert 1 <= mine / bound < 1.5
    assert not names["mine"].rounds["mse_predicted"].equals(names["agp"].rounds["mse_predicted"])
    assert_same_from_yaml(names["mine"], *names["options"], "solver=matched")


def test_the_channel_has_its_stated_covariance():
    names = run_script("channel")
    h = names["Correlated"]()(Scene(1, 20_000, 4), np.random.default_rng(0)).h
    apart = np.abs(np.subtract.outer(range(4), range(4)))
    np.testing.assert_allclose(1e6 * h.T @ h.conj() / len(h), 0.9**apart, atol=0.03)
    assert_same_from_yaml(names["mine"], *names["options"], "channel=correlated")


def scans_of(data):
    return [frame.points.tobytes() for frame in data.frames("vehicle_0")]


def test_the_fleet_crawls():
    data = run_script("scenario")["data"]
    for vehicle in data.vehicles:
        path_m = [frame.world_from_lidar.translation_m for frame in data.frames(vehicle, "train")]
        assert 1 < np.linalg.norm(np.diff(path_m, axis=0), axis=1).max() < 2.2  # a second apart
    again = v2x_fl.open_dataset(from_yaml("collect", "experiment=smoke", "scenario=crawl"))
    assert scans_of(again) == scans_of(data)


def test_fog_thins_the_scans_by_its_law():
    names = run_script("simulator")
    clear, fog = (v2x_fl.open_dataset(f"simulator/{name}") for name in ("clear", "fog"))
    points, kept = (data.frames("vehicle_0")[0].points for data in (clear, fog))
    expected = np.exp(-np.linalg.norm(points[:, :3], axis=1) / 30).sum()
    assert len(kept) == pytest.approx(expected, rel=0.03)
    again = v2x_fl.open_dataset(from_yaml("collect", *names["options"], "simulator=fog"))
    assert scans_of(again) == scans_of(fog)


def test_the_executor_gives_the_results_of_ours():
    run, options = run_script("executor")["run"], ("task=regression", "rounds=5")
    assert run.scores.equals(v2x_fl.train(*options, "executor.threads_per_update=1").scores)
    assert_same_from_yaml(run, *options, "executor=in_turn")


def test_the_fusion_bills_its_floats_and_keeps_the_best_of_two_boxes():
    names = run_script("fusion")
    assert not (names["mine"].messages.bytes % 32).any()
    words = f"run={names['run'].path}", "fusion=plain", "fusion.pose_noise_m=0.2"
    assert v2x_fl.Evaluation(Path(from_yaml("evaluate", *words))).messages.equals(
        names["mine"].messages
    )

    def seeing(x_m, ahead_m, scores):
        boxes = np.array([[x, 0, -1, 4, 2, 1.5, 0] for x in ahead_m], float)
        found = Detections(boxes, np.full(len(boxes), "Car"), np.array(scores))
        return Observation(0, Pose.upright(x_m, 0, 0, 0), None, found, None)

    fusion = names["Plain"]()
    message = fusion.send(seeing(10, [-10, 10.5, 30], [1, 0.75, 0.25]), b"")
    fused = fusion.fuse(seeing(0, [20], [0.5]), [message])
    assert (fused.boxes[:, 0].tolist(), fused.scores.tolist()) == ([20.5, 40], [0.75, 0.25])
