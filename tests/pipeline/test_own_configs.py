"""Options mean what they say, and results are not lost."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import in_a_process, oracle, read_csv, succeed

import v2x_fl
from v2x_fl.cli.main import main
from v2x_fl.pipeline.config.sources import OUR_CONFIGS

pytestmark = pytest.mark.usefixtures("unrendered_reports")

SMALL = ["task=regression", "rounds=2"]
HEADER, BODY = "# @package _global_\n", "vehicles_per_round: 2\nlink:\n  power_dbm: -90\n"
LABEL = "Car 0 0 0 590 190 650 240 1.5 1.8 4 2 1.7 20 0"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode())


@pytest.mark.parametrize(
    "text",
    [
        HEADER + BODY,
        "\ufeff" + (HEADER + BODY).replace("\n", "\r\n"),
        "defaults:\n  - demo\n  - _self_\n" + BODY,
        "power: -90\n" + BODY.replace("-90", "${power}"),
    ],
)
def test_an_experiment_acts_however_it_is_saved(text):
    write("own/experiment/mine.yaml", text)
    succeed("train", *SMALL, "--config-dir", "own", "experiment=mine", "out=a")
    rounds = v2x_fl.open_run("a").rounds
    assert rounds.took_part.sum() == 4
    assert rounds.power_w.max() == pytest.approx(1e-12, rel=1e-3, abs=0)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("experiment/mine", HEADER + "vehicle_per_round: 2\nlinks: {}", "vehicle_per_round, links"),
        ("experiment/mine", HEADER + "link.power_dbm: -90", "Nest a key"),
        ("experiment/mine", HEADER + "link: {power_dBm: -90}", "link.power_dBm=-90: no such"),
        ("experiment/mine", "link: {power_dbm: 1\n", "not valid YAML"),
        ("experiment/mine", "seed: 1\nseed: 2\n", "duplicate key"),
        ("experiment/mine", "training:\n", "training is a group of options"),
        ("experiment/mine", "solver: pam", "override /solver: NAME"),
        ("experiment/mine", "# @package experiment\nseed: 1", "sets experiment"),
        ("link/mine", HEADER + "antennas: 8", "sets antennas"),
        ("link/weak", "defaults: [paper]\nantennas: 8", "name of one of ours"),
        ("solver/mine", "_target_: lost.solve", "No module named 'lost'. Is its module on"),
        ("solver/mine", "_target_: textwrap.dedent\n_partial_: true\nbackoff: 1", "backoff"),
    ],
)
def test_a_key_that_would_be_dropped_is_named(name, text, cause, capsys):
    write(f"own/{name}.yaml", text)
    assert main(["train", *SMALL, "--config-dir", "own", name.replace("/", "="), "out=a"]) == 1
    assert cause in capsys.readouterr().err
    assert not Path("a").exists()


@pytest.mark.parametrize("flag", ["--config-dir", "--config-path"])
@pytest.mark.parametrize(
    "word", ["link.power_dbm=0", "solver=baseline", "seed=5", "channel=uneven"]
)
def test_an_override_on_a_runs_config_is_one_on_its_command(flag, word):
    command = ["train", *SMALL, "link.antennas=8"]
    succeed(*command, "out=first")
    succeed(*command, word, "out=direct")
    succeed("train", flag, "first", "--config-name", "config", word, "out=again")
    first, direct, again = (v2x_fl.open_run(name).scores for name in ("first", "direct", "again"))
    assert (again.equals(direct), again.equals(first)) == (True, False)


def test_what_an_experiment_sets_in_vain_is_said(capsys):
    write("own/experiment/mine.yaml", "training: {steps: 3}\nlink: {power_dbm: -44}")
    succeed("train", *SMALL, "aggregator=ideal", "--config-dir", "own", "experiment=mine", "out=a")
    said = capsys.readouterr().err
    assert "training.steps does nothing" in said
    assert "link.power_dbm does nothing" in said


def test_a_runs_own_data_folder_is_no_config_group(smoke_run):
    words = ["--config-dir", smoke_run, "--config-name", "config", f"data={smoke_run}/data"]
    succeed("train", *words, "rounds=1", "out=a")
    assert v2x_fl.open_run("a").record.setting("training.steps") == 2


def test_a_sweep_starts_from_a_runs_config():
    succeed("train", *SMALL, "out=first")
    succeed("train", "-m", "-cd", "first", "-cn", "config", "link.power_dbm=-30,0", "out=sweep")
    powers_w = [v2x_fl.open_run(f"sweep/{job}").rounds.power_w.max() for job in (0, 1)]
    assert powers_w == pytest.approx([1e-6, 1e-3], rel=1e-3)


def test_an_option_that_only_one_plug_in_has_tells_schemes_apart(monkeypatch):
    write(
        "scaled.py",
        "from v2x_fl.wireless.solvers import Agp\ndef solve(p, r, gain=1): return Agp()(p)",
    )
    monkeypatch.syspath_prepend(Path.cwd())
    solver = {"_target_": "scaled.solve", "_partial_": True}
    runs = [
        v2x_fl.train(*SMALL, seed=seed, solver=solver | own, out=f"run{seed}")
        for seed, own in enumerate([{}, {}, {"gain": 2}])
    ]
    summary = v2x_fl.write_report(runs=runs, out="both").summary
    assert dict(zip(summary.settings, summary.seeds, strict=True)) == {
        "base": 2,
        "solver.gain=2": 1,
    }


def test_a_whole_number_may_be_written_as_a_power():
    record = v2x_fl.train("task=regression", "rounds=1e1", "task.samples=2e1", out="a").record
    assert (record.rounds, record.samples[0]) == (10, 20)


@pytest.mark.parametrize(
    "words",
    [
        "run rounds=1e9",
        "run training.steps=1e9",
        "run training.batch_size=1e6",
        "run model.voxel_m=[0.001,0.001,0.2]",
        "run model.voxel_m=[0.2,0.2,0.00001]",
        "run model.bev_channels=[64,100000]",
        "run scenario.lidar.channels=100000",
        "run scenario.traffic.cars=10000000",
        "beamform draws=1e9",
    ],
)
def test_work_past_a_limit_is_refused(words, capsys):
    assert main(words.split()) == 1
    assert words.split()[1].partition(".")[0].partition("=")[0] in capsys.readouterr().err
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("score labels=l detections=l", "ap.csv"),
        ("rate signal_var=1 noise_var=[1,2] distortion=1", "rate.json"),
        ("beamform link.antennas=4", "design.npz"),
    ],
)
def test_a_command_replaces_only_its_own_file(words, name):
    write("l/0.txt", f"{LABEL} 0.9")
    for _ in range(2):
        succeed(*words.split(), "out=ours")
    for out in ("ours", "theirs"):
        write(f"{out}/{name}", "mine")
        assert main([*words.split(), f"out={out}"]) == 1
        assert Path(out, name).read_text() == "mine"


def test_a_killed_report_can_be_run_again():
    for seed in (0, 1):
        succeed("train", *SMALL, f"seed={seed}", f"out=sweep/{seed}")
    words = ["report", "runs=[sweep]", "out=page"]
    killed = [sys.executable, Path(__file__).parents[1] / "cli/killed.py", "table.tex", "1", "0"]
    assert subprocess.run([*killed, *words]).returncode == -signal.SIGKILL
    assert Path("page/summary.csv").exists()
    succeed(*words)
    assert read_csv(Path("page/summary.csv"))[0]["seeds"] == "2"


@pytest.mark.parametrize("command", ["report runs=[a]", "report runs=[a,b] out=c", "rate run=a"])
@pytest.mark.parametrize("kept", [0, 30, -9, "rows"])
def test_a_cut_off_table_is_named(command, kept, capsys):
    for name, seed in (("a", 0), ("b", 1)):
        succeed("train", *SMALL, f"seed={seed}", f"out={name}")
    text = Path("a/rounds.csv").read_text()
    write("a/rounds.csv", "".join(text.splitlines(True)[:-3]) if kept == "rows" else text[:kept])
    assert main(command.split()) == 1
    assert "rounds.csv is cut off" in capsys.readouterr().err


def test_a_killed_slurm_job_is_named_without_a_traceback():
    oracle("hydra_plugins.hydra_submitit_launcher")
    write("dying.py", "import os\ndef make(): os.kill(os.getpid(), 9)")
    words = ["-m", "hydra/launcher=submitit_local", *SMALL, "aggregator=none", "out=sweep"]
    environment = os.environ | {"PYTHONPATH": str(Path.cwd())}
    said = in_a_process(
        "train", *words, "aggregator._target_=dying.make", status=1, env=environment
    )
    assert "was killed" in said


def test_an_edit_to_one_of_our_files_acts_within_a_process():
    """As in a notebook beside a clone. A copy of conf/ stands in for the clone's."""
    shutil.copytree(OUR_CONFIGS, "copied")
    program = """
import pathlib, sys, copied
sys.modules["v2x_fl.conf"] = copied
import v2x_fl
file = pathlib.Path("copied/task/regression.yaml")
before = v2x_fl.train(task="regression", rounds=1, out="a")
file.write_text(file.read_text().replace("vehicles: 10", "vehicles: 3"))
after = v2x_fl.train(task="regression", rounds=1, out="b")
print(len(before.rounds), len(after.rounds))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == [
        "10",
        "3",
    ]
