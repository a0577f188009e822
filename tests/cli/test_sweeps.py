import json
import shutil
import sys
from pathlib import Path

import pytest
from support import SMOKE, THIN_SCANS, in_a_process, oracle, read_csv, results, succeed

from v2x_fl.cli.main import COMMANDS, main

pytestmark = pytest.mark.usefixtures("unrendered_reports")

JOBLIB = ["--multirun", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
# For each command, a sweep and a file that each job writes. `score` and `report` take only paths.
SWEEPS = {
    "compare": ("schemes=[alone] seeds=[1],[2] study.x=rounds", "curves.csv"),
    "controls": (
        "experiment=smoke data={run}/data/vehicle_0 controls=[alone] seeds=[1],[2] rounds=1",
        "summary.csv",
    ),
    "run": ("task=regression rounds=1 seed=0,1", "report.html"),
    "collect": ("experiment=smoke scenario.vehicles=1,2", "dataset.json"),
    "train": ("task=regression rounds=1,2", "rounds.csv"),
    "evaluate": ("run={run} region.y_m=[-10,10],[-20,20]", "ap.csv"),
    "label": ("run={run} keep_labels=7 labelling=fleet,plain", "labels.csv"),
    "score": ("labels={labels} detections={found} ids={ids}", "ap.csv"),
    "report": ("runs={run}", "report.html"),
    "inspect": ("data={run}/data region.y_m=[-10,10],[-20,20]", None),
    "view": ("data={run}/data png=true,true", "*.png"),
    "beamform": ("solvers=[agp,fixed] draws=2 vehicles=2,3", "summary.csv"),
    "rate": ("signal_var=1 noise_var=[1,2] distortion=1,2", "rate.json"),
    "reproduce": ("figure=3 effort=0.02 seed=0,1", "figure3.csv"),
    "convert": ("data={run}/data/vehicle_0 vehicles=2,3", "vehicle_1"),
}


def test_a_sweep_numbers_its_jobs_and_leaves_nothing_else(smoke_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = ["aggregator=ideal,none,aircomp", "solver=fixed", "rounds=1", f"data={smoke_data}"]
    succeed("train", *SMOKE, "--multirun", *options, "out=a,b")
    assert sorted(str(path) for path in Path().glob("*/*")) == ["a,b/0", "a,b/1", "a,b/2"]
    ideal, alone, fixed = (read_csv(Path(f"a,b/{job}/rounds.csv"))[0] for job in range(3))
    assert ideal["loss"] == alone["loss"] == fixed["loss"]  # the same draws
    assert (ideal["mse_realised"], alone["mse_realised"]) == ("0.0", "")
    assert float(fixed["mse_realised"]) > 0.05


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_sweeps_under_joblib(command, smoke_run, tmp_path):
    oracle("hydra_plugins.hydra_joblib_launcher")
    (words, written), root = SWEEPS[command], smoke_run / "data/vehicle_0"
    paths = {"run": smoke_run, "found": smoke_run / "detections/vehicle_0"}
    paths |= {"labels": root / "training/label_2", "ids": root / "ImageSets/val.txt"}
    words = [word.format(**paths) for word in words.split()]
    succeed(command, *JOBLIB, *words, *([f"out={tmp_path}"] if written else []))
    if written:
        jobs = ["0"] if command in ("score", "report") else ["0", "1"]
        assert sorted(path.parent.name for path in tmp_path.glob(f"*/{written}")) == jobs


def test_parallel_jobs_share_one_dataset_and_outlive_a_failed_one(smoke_run, tmp_path):
    oracle("hydra_plugins.hydra_joblib_launcher")
    threads = json.loads((smoke_run / "run.json").read_text())["threads"]
    words = ["run", *JOBLIB, *SMOKE, *THIN_SCANS, "link.antennas=500,8,0,4", "out=sweep"]
    said = in_a_process(*words, f"executor.threads_per_update={threads}", status=1, cwd=tmp_path)
    assert "Job 2 was the first to fail: link.antennas=0" in said
    assert said.count("The frames need") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["sweep"]
    sweep = (tmp_path / "sweep").rename(tmp_path / "moved")
    (data,) = sweep.glob("collect-*")
    assert {(sweep / job / "data").resolve() for job in "013"} == {data}
    assert results(shutil.copytree(sweep / "0", tmp_path / "alone")) == results(smoke_run)


def test_jobs_that_need_other_data_collect_their_own(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    words = ["run", "-m", *SMOKE, *THIN_SCANS, "rounds=1", "scenario.vehicles=1", "out=sweep"]
    succeed(*words, "scenario.seed=3,4")
    for job, seed in enumerate((3, 4)):
        record = json.loads(Path(f"sweep/{job}/data/dataset.json").read_text())
        assert record["settings"]["scenario"]["seed"] == seed
    assert main([*words, "scenario.seed=4,3"]) == 1
    assert "scenario.seed=3, not 4" in capsys.readouterr().err


def test_a_plug_ins_own_fault_is_shown_for_every_job(tmp_path, monkeypatch, capsys):
    (tmp_path / "faulty.py").write_text("def make(): return lambda models, this: 1 / 0")
    monkeypatch.syspath_prepend(tmp_path)
    words = ["task=regression", "aggregator=none", "aggregator._target_=faulty.make", "rounds=0,1"]
    assert main(["train", "-m", *words, f"out={tmp_path}/sweep"]) == 1
    assert "ZeroDivisionError" in capsys.readouterr().err.partition("Job 1: failed")[2]


def test_submitit_runs_jobs_and_keeps_their_logs(tmp_path):
    oracle("hydra_plugins.hydra_submitit_launcher")
    words = ["signal_var=1", "noise_var=[1,2]", "distortion=0.1,2", "out=sweep"]
    said = in_a_process(
        "rate", "-m", "hydra/launcher=submitit_local", *words, status=1, cwd=tmp_path
    )
    assert "Job 0 was the first to fail" in said
    assert json.loads((tmp_path / "sweep/1/rate.json").read_text())["distortion"] == 2
    assert any("floor" in log.read_text() for log in tmp_path.glob("runs/submitit/*/*.err"))


@pytest.mark.parametrize(
    ("words", "module", "extra"),
    [
        ("-m hydra/launcher=joblib", "hydra_plugins.hydra_joblib_launcher", "joblib"),
        ("-m hydra/launcher=submitit_slurm", "hydra_plugins.hydra_submitit_launcher", "slurm"),
        ("executor=ray executor.address=auto", "ray", "ray"),
        ("tensorboard=true", "torch.utils.tensorboard", "tensorboard"),
    ],
)
def test_a_missing_extra_names_its_install_command(
    words, module, extra, tmp_path, monkeypatch, capsys
):
    monkeypatch.setitem(sys.modules, module, None)
    assert main(["train", "task=regression", *words.split(), f"out={tmp_path}"]) == 1
    assert f"-m pip install 'v2x-fl[{extra}]'" in capsys.readouterr().err
