import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import SMOKE, THIN_SCANS, build, read_csv, results, succeed

from v2x_fl.cli.main import main
from v2x_fl.common.locking import locked

pytestmark = pytest.mark.usefixtures("unrendered_reports")

SMALL = [
    "train",
    "task=regression",
    "task.vehicles=2",
    "link.power_dbm=-50",
    "checkpoint_every_s=0",
]
# In a run's order: part of a path, and how many changes to it there are sure to be.
STAGES = [
    ("dataset.json", 2),
    ("data/vehicle_", 150),
    ("run.json", 2),
    ("checkpoints", 4),
    ("models", 8),
    ("detections", 48),
    ("ap.csv", 3),
    ("report.html", 2),
]


# V2X_FL_KILLS=all kills three runs at every stage: 24 moments.
@pytest.mark.parametrize(
    ("seed", "stages"),
    [(seed, STAGES) for seed in range(3)]
    if os.environ.get("V2X_FL_KILLS")
    else [(0, STAGES[1::2][:3])],
)
def test_a_run_that_is_killed_again_and_again_ends_the_same(seed, stages, smoke_run, tmp_path):
    rng, words = (
        np.random.default_rng(seed),
        ["run", *SMOKE, *THIN_SCANS, "checkpoint_every_s=0", f"out={tmp_path}"],
    )
    for text, changes in stages:
        moment = [text, rng.integers(changes) + 1, rng.choice([0, rng.uniform(0, 0.003)])]
        command = [sys.executable, Path(__file__).with_name("killed.py"), *moment, *words]
        killed = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        assert killed.returncode == -signal.SIGKILL, (moment, killed.stderr)
    succeed(*words)
    assert results(tmp_path) == results(smoke_run)


@pytest.fixture(scope="module")
def six_rounds(tmp_path_factory):
    succeed(*SMALL, "rounds=6", f"out={(out := tmp_path_factory.mktemp('six'))}")
    return out


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_stops_the_run_and_it_falls_back(six_rounds, tmp_path, monkeypatch, capsys):
    def open_until_full(path, mode="r", *rest, **options):
        is_full = mode == "wb" and (tmp_path / "checkpoints/previous.npz").exists()
        file = open_path(path, mode, *rest, **options)
        if is_full:
            with open_path(Path("/dev/full"), "wb") as full:
                os.dup2(full.fileno(), file.fileno())
        return file

    open_path, command = Path.open, [*SMALL, "rounds=6", f"out={tmp_path}"]
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_until_full)
        assert main(command) == 1
    assert "disk is full" in capsys.readouterr().err
    assert not list(tmp_path.rglob("*.partial"))
    succeed(*command)
    assert "Resuming after round 2 of 6" in capsys.readouterr().err
    assert results(tmp_path) == results(six_rounds)
    assert len(list((tmp_path / "checkpoints").iterdir())) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b[:-9],
        lambda b: b[:200] + bytes([b[200] ^ 1]) + b[201:],
        lambda b: b.replace(b'done": 6', b'done": 4'),
    ],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(damage, six_rounds, tmp_path, capsys):
    run = shutil.copytree(six_rounds, tmp_path / "run")
    for path, change in (
        ("checkpoints/latest.npz", damage),
        ("run.json", lambda b: b.replace(b'"complete": true', b'"complete": false')),
    ):
        (run / path).write_bytes(change((run / path).read_bytes()))
    succeed(*SMALL, "rounds=6", f"out={run}")
    error = capsys.readouterr().err
    assert "latest.npz is damaged" in error
    assert "Resuming after round 5" in error
    assert results(run) == results(six_rounds)


def test_more_rounds_carry_a_finished_run_on_and_keep_its_results(smoke_run, tmp_path, capsys):
    run = shutil.copytree(smoke_run, tmp_path / "run")
    assert main(["run", *SMOKE, *THIN_SCANS, "rounds=1", f"out={run}"]) == 1
    assert "has played 2 rounds" in capsys.readouterr().err
    succeed(
        "run",
        *SMOKE,
        *THIN_SCANS,
        "rounds=3",
        "executor.threads_per_update=2",
        "eval_every=5",
        f"out={run}",
    )
    assert "tail learning rate of 0.0002" in capsys.readouterr().err
    assert build("training").one_cycle(1.0)[0] == pytest.approx(0.0002)
    rounds, earlier = read_csv(run / "rounds.csv"), read_csv(smoke_run / "rounds.csv")
    assert (len(rounds), [row["loss"] for row in rounds[:8]]) == (
        12,
        [row["loss"] for row in earlier],
    )
    for name in ("ap.csv", "models/vehicle_0.safetensors", "evaluation.json"):
        assert (run / "earlier/rounds-2" / name).read_bytes() == (smoke_run / name).read_bytes()
    for name in ("models/vehicle_0.safetensors", "evaluation.json"):
        assert (run / name).read_bytes() != (smoke_run / name).read_bytes()


def test_a_kill_while_a_finished_run_goes_on_loses_neither_result(six_rounds, tmp_path):
    calm, killed = (shutil.copytree(six_rounds, tmp_path / name) for name in ("calm", "killed"))
    succeed(*SMALL, "rounds=9", f"out={calm}")
    words = [*SMALL, "rounds=9", f"out={killed}"]
    command = [sys.executable, Path(__file__).with_name("killed.py"), "earlier", "3", "0", *words]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    succeed(*words)
    assert results(killed) == results(calm)
    assert results(killed / "earlier/rounds-6")[1] == results(six_rounds)[1]
    shutil.rmtree(calm / "checkpoints")
    assert main([*SMALL, "rounds=7", f"out={calm}"]) == 1


def test_a_changed_point_deep_in_a_scan_is_refused_by_name(smoke_run, tmp_path, capsys):
    run = shutil.copytree(smoke_run, tmp_path / "run")
    points = np.memmap(run / "data/vehicle_1/training/velodyne/000003.bin", "<f4").reshape(-1, 4)
    points[len(points) // 2, 2] += 0.5
    assert main(["run", *SMOKE, *THIN_SCANS, "rounds=3", f"out={run}"]) == 1
    assert "scans.train.vehicle_1" in capsys.readouterr().err


def test_an_edit_to_a_plug_in_or_its_helper_is_refused_by_name(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_gain.py").write_text("GAIN = 1\n")
    (tmp_path / "my_mean.py").write_text(
        "try: from .typing import Any\n"
        "except ImportError: pass\n"
        "from v2x_fl.federated.interface import Aggregation\n"
        "def make():\n"
        "    def aggregate(models, context):\n"
        "        from my_gain import GAIN\n"
        "        return Aggregation(GAIN * models)\n"
        "    return aggregate\n"
    )
    command = [*SMALL, "aggregator=none", "aggregator._target_=my_mean.make", f"out={tmp_path}/run"]
    succeed(*command, "rounds=1")
    succeed(*command, "rounds=2")
    (tmp_path / "my_gain.py").write_text("GAIN = 2\n")
    assert main([*command, "rounds=2"]) == 1
    assert "sources.my_gain=" in capsys.readouterr().err


def test_a_second_process_is_kept_out(tmp_path):
    command = [Path(sys.executable).with_name("v2x-fl"), "rate", "signal_var=1", "noise_var=[1,2]"]
    command += ["distortion=1", f"out={tmp_path}"]
    with locked(tmp_path):
        with locked(tmp_path):
            pass
        assert (
            "Another v2x-fl process"
            in subprocess.run(command, capture_output=True, text=True).stderr
        )
    assert not list(tmp_path.iterdir())
