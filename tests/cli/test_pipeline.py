import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from support import SMOKE, THIN_SCANS, headline, read_csv, succeed

from v2x_fl.cli.main import main
from v2x_fl.detector.second.network import Second
from v2x_fl.detector.storage import load_detector
from v2x_fl.pipeline import round_loop
from v2x_fl.runs.checkpoints import save_in_turn

pytestmark = pytest.mark.usefixtures("unrendered_reports")

VEHICLES = [f"vehicle_{k}" for k in range(4)]


def model_bytes(run):
    return [(run / "models" / f"{name}.safetensors").read_bytes() for name in VEHICLES]


@pytest.fixture
def run(smoke_run, tmp_path):
    """A copy, which also shows that a run's folder can move."""
    return shutil.copytree(smoke_run, tmp_path / "run")


def test_a_run_writes_every_file(smoke_run):
    rounds = read_csv(smoke_run / "rounds.csv")
    assert list(rounds[0])[:7] == [
        "round",
        "vehicle",
        "frames",
        "loss",
        "train_s",
        "mse_predicted",
        "mse_realised",
    ]
    assert [(row["round"], row["vehicle"]) for row in rounds] == [
        (r, v) for r in "12" for v in VEHICLES
    ]
    assert all(1e-8 < float(row["mse_realised"]) < 4e-8 for row in rounds)
    assert len(set(model_bytes(smoke_run))) == 4
    assert yaml.safe_load((smoke_run / "config.yaml").read_text())["link"]["antennas"] == 500
    header = (smoke_run / "ap.csv").read_text().splitlines()[0]
    assert header == "vehicle,class,metric,iou,difficulty,recall_points,ap,objects"
    collected = json.loads((smoke_run / "data/dataset.json").read_text())["vehicles"]
    for name in VEHICLES:
        assert int(headline(smoke_run)[name]["objects"]) == pytest.approx(
            collected[name]["val_cars"], abs=1
        )
        ids = sorted(path.stem for path in (smoke_run / "detections" / name).iterdir())
        assert ids == (smoke_run / "data" / name / "ImageSets/val.txt").read_text().split()


def test_score_repeats_evaluate_from_its_files(smoke_run, tmp_path):
    root = smoke_run / "data/vehicle_0"
    files = [f"labels={root}/training/label_2", f"detections={smoke_run}/detections/vehicle_0"]
    succeed("score", *files, f"ids={root}/ImageSets/val.txt", f"out={tmp_path}")
    own = [row for row in read_csv(smoke_run / "ap.csv") if row["vehicle"] == "vehicle_0"]
    assert read_csv(tmp_path / "ap.csv") == own
    labels = shutil.copytree(root / "training/label_2", tmp_path / "alone/labels")
    succeed(
        "score", f"labels={labels}", files[1], f"ids={root}/ImageSets/val.txt", f"out={tmp_path}"
    )
    assert read_csv(tmp_path / "ap.csv") == [row for row in own if row["difficulty"] != "all"]
    assert not (tmp_path / "errors.csv").exists()


@pytest.mark.parametrize("change", ["link.power_dbm=0", "scenario.vehicles=2", "calib"])
def test_a_finished_run_is_not_overwritten(run, change, capsys):
    before, words, cause = model_bytes(run), [change], change.split("=")[0]
    if change == "calib":
        calib = run / "data/vehicle_2/training/calib/000000.txt"
        calib.write_text(calib.read_text().replace("6.21", "6.22"))
        words, cause = [], "fingerprint.vehicle_2"
    assert main(["run", *SMOKE, *THIN_SCANS, *words, f"out={run}"]) == 1
    assert cause in capsys.readouterr().err
    assert model_bytes(run) == before


@pytest.mark.parametrize("option", ["split=all", "common=true", "region.x_m=[0,20]", "data"])
def test_other_scorings_leave_the_runs_own_alone(run, option):
    before = (run / "ap.csv").read_bytes()
    option = f"data={run}/data/vehicle_3" if option == "data" else option
    assert main(["evaluate", f"run={run}", option, f"out={run}"]) == 1
    succeed("evaluate", f"run={run}", option)
    assert (run / "ap.csv").read_bytes() == before
    (other,) = (run / "evaluations").iterdir()
    assert list(headline(other)) == VEHICLES
    assert headline(other)["vehicle_0"]["objects"] != headline(run)["vehicle_0"]["objects"]


def test_common_scoring_uses_every_vehicles_frames(smoke_run, tmp_path, capsys):
    succeed("evaluate", f"run={smoke_run}", "common=true", "device=cpu", f"out={tmp_path}")
    assert "simulator embedded, model second_small, device cpu" in capsys.readouterr().out
    total = sum(int(row["objects"]) for row in headline(smoke_run).values())
    assert {int(row["objects"]) for row in headline(tmp_path).values()} == {total}
    assert len(list((tmp_path / "detections").glob("*/*/*.txt"))) == 4 * 4 * 6


def test_the_published_network_trains_and_scores_three_classes(smoke_data, tmp_path):
    data = shutil.copytree(smoke_data / "vehicle_0", tmp_path / "=SUM(1)")
    (data / "ImageSets/val.txt").write_text("000008")
    small = ["rounds=1", "training.steps=1", "training.batch_size=1"]
    succeed("run", "experiment=paper", *small, f"data={data}", f"out={tmp_path}/run")
    rows = read_csv(tmp_path / "run/ap.csv")
    assert {row["class"] for row in rows} == {"Car", "Pedestrian", "Cyclist"}
    assert {row["vehicle"] for row in rows} == {"'=SUM(1)"}  # stays text in a spreadsheet
    succeed("convert", f"run={tmp_path}/run", f"out={tmp_path}/export")
    succeed(
        "train",
        "experiment=paper",
        *small,
        f"data={data}",
        f"init={tmp_path}/export/=SUM(1).pth",
        f"out={tmp_path}/again",
    )


def test_a_users_solver_needs_one_function_and_one_file(smoke_data, tmp_path, monkeypatch):
    (tmp_path / "conf/solver").mkdir(parents=True)
    (tmp_path / "conf/solver/mine.yaml").write_text(
        "_target_: mine.loud\n_partial_: true\nboost: 2\n"
    )
    (tmp_path / "mine.py").write_text(
        "import dataclasses, numpy\n"
        "from v2x_fl.wireless.link import with_best_receivers\n"
        "def loud(problem, rng, boost):\n"
        "    t = numpy.full(len(problem.h), (boost * problem.power_w) ** 0.5)\n"
        "    design = with_best_receivers(problem, None, t)\n"
        "    return dataclasses.replace(design, unconstrained=boost > 2)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    command = [
        Path(sys.executable).with_name("v2x-fl"),
        "train",
        "--config-dir",
        "conf",
        "solver=mine",
    ]
    command += [*SMOKE, "rounds=1", f"data={smoke_data}/vehicle_0"]
    refused = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (refused.returncode, "Traceback" in refused.stderr) == (1, False)
    assert "over the limit" in refused.stderr
    subprocess.run([*command, "solver.boost=3", "out=run"], cwd=tmp_path, check=True)
    (row,) = read_csv(tmp_path / "run/rounds.csv")
    assert (row["unconstrained"], float(row["power_w"])) == ("1", pytest.approx(0.09, rel=1e-4))


def test_frames_without_labels_get_detections_and_no_ap(smoke_run, tmp_path, capsys):
    data = shutil.copytree(smoke_run / "data/vehicle_0/training", tmp_path / "frames")
    (data / "label_2/000013.txt").unlink()
    succeed("evaluate", f"run={smoke_run}", f"data={data}", f"out={tmp_path}/some")
    assert "1 frames have no label file" in capsys.readouterr().err
    assert len(list((tmp_path / "some/detections/vehicle_0").iterdir())) == 2
    bands = [
        row
        for row in read_csv(tmp_path / "some/ap_by_distance.csv")
        if row["vehicle"] == "vehicle_0"
    ]
    assert (
        sum(int(row["objects"]) for row in bands)
        == 8 * int(headline(tmp_path / "some")["vehicle_0"]["objects"])
        > 0
    )
    shutil.rmtree(data / "label_2")
    succeed("evaluate", f"run={smoke_run}", f"data={data}", f"out={tmp_path}/none")
    assert len(list((tmp_path / "none/detections/vehicle_0").iterdir())) == 14
    assert not (tmp_path / "none/ap.csv").exists()


def test_training_starts_from_a_given_model(smoke_run, tmp_path, capsys):
    start = smoke_run / "models/vehicle_0.safetensors"
    command = ["train", *SMOKE, "rounds=1", f"data={smoke_run}/data/vehicle_1", f"init={start}"]
    succeed(*command, "training.learning_rate=1e-9", "aggregator=none", f"out={tmp_path}/a")
    before, after = (
        load_detector(path).backbone_3d.conv_input[0].weight
        for path in (start, tmp_path / "a/models/vehicle_1.safetensors")
    )
    torch.testing.assert_close(before, after)
    assert main([*command, "model=second", f"out={tmp_path}/b"]) == 1
    assert "was trained with model=second_small" in capsys.readouterr().err


def test_a_finished_run_is_kept_even_without_its_checkpoint(run, capsys):
    shutil.rmtree(run / "checkpoints")
    before = [(run / name).read_bytes() for name in ("rounds.csv", "run.json", "ap.csv")]
    succeed("run", *SMOKE, *THIN_SCANS, f"out={run}")
    assert "nothing was trained" in capsys.readouterr().err
    assert [(run / name).read_bytes() for name in ("rounds.csv", "run.json", "ap.csv")] == before


def test_noisier_scans_are_other_data_and_a_failed_scoring_loses_nothing(
    run, tmp_path, monkeypatch
):
    before, noisy = (
        (run / "evaluation.json").read_bytes(),
        shutil.copytree(run / "data", tmp_path / "noisy"),
    )
    scan = noisy / "vehicle_0/training/velodyne/000009.bin"
    np.memmap(scan, np.float32)[20_000:] += np.float32(0.01)
    succeed("evaluate", f"run={run}", f"data={noisy}")
    assert len(list((run / "evaluations").iterdir())) == 1
    monkeypatch.setattr(Second, "detect", lambda *_, **__: (tmp_path / "lost").read_text())
    assert main(["evaluate", f"run={run}", "device=cpu"]) == 1
    assert (run / "evaluation.json").read_bytes() == before
    assert (run / "ap.csv").exists()
    assert len(list(run.glob("detections/*/*.txt"))) == 24


@pytest.mark.parametrize("name", ["ap.csv", "evaluation.json", "detections/mine.txt"])
def test_a_users_own_results_are_not_replaced(smoke_run, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"mine": 1}')
    assert main(["evaluate", f"run={smoke_run}", f"out={tmp_path}"]) == 1
    assert (tmp_path / name).read_text() == '{"mine": 1}'


def test_a_run_of_format_1_carries_on_and_is_scored(smoke_data, tmp_path, monkeypatch):
    """Its run.json was written by v2x-fl 0.1.0. test_rounds.py has a checkpoint of its."""

    def save_and_stop(federation, folder):
        save_in_turn(federation, folder)
        raise KeyboardInterrupt

    command = ["train", *SMOKE, "payload=model", f"data={smoke_data}", f"out={tmp_path}"]
    as_then = ["model.sparse_channels=[16,32,64]", "model.sparse_out_channels=32"]
    as_then += ["model.bev_channels=[64,64]", "model.upsampled_channels=64"]
    as_then += ["model.level_road=false", "model.refiner_channels=0", "training.optimiser=adamw"]
    with monkeypatch.context() as patch:
        patch.setattr(round_loop, "save_in_turn", save_and_stop)
        assert main([*command, *as_then, "checkpoint_every_s=0"]) == 130
    released = json.loads((Path(__file__).parent / "run_format_1.json").read_text())
    now = json.loads((tmp_path / "run.json").read_text())
    released |= {key: now[key] for key in ("data", "fingerprint", "precision")}
    (tmp_path / "run.json").write_text(json.dumps(released))
    command.remove("payload=model")  # it was the default then
    for change in ("link.phase_bits=3", "payload=update"):
        assert main([*command, change]) == 1
    succeed(*command)
    succeed(*command)
    assert [row["round"] for row in read_csv(tmp_path / "rounds.csv")] == list("11112222")
    (tmp_path / "run.json").write_text(json.dumps(released | {"complete": True}))
    succeed("evaluate", f"run={tmp_path}")
    assert list(headline(tmp_path)) == VEHICLES


def test_urban_follows_recorded_poses_and_says_when_there_are_none(smoke_data, tmp_path, capsys):
    data = shutil.copytree(smoke_data / "vehicle_0", tmp_path / "car")
    command = ["train", *SMOKE, "rounds=1", "channel=urban", f"data={data}"]
    succeed(*command, f"out={tmp_path}/a")
    assert float(read_csv(tmp_path / "a/rounds.csv")[0]["server_power_w"]) == pytest.approx(1)
    pose = data / "training/state/000000.json"
    pose.write_text(json.dumps(json.loads(pose.read_text()) | {"roadside_unit_m": [900, 0, 5]}))
    assert main([*command, f"out={tmp_path}/a"]) == 1
    assert "channels=" in capsys.readouterr().err
    shutil.rmtree(data / "training/state")
    assert main([*command, f"out={tmp_path}/b"]) == 1
    assert "recorded poses" in capsys.readouterr().err
    assert not (tmp_path / "b").exists()
