"""Runs that v2x-fl 0.2.0 stored, under a link with faults that are now mended."""

import json

import pytest
from support import read_csv, succeed

from v2x_fl.cli.main import main

SMALL = ["train", "task=regression", "task.vehicles=2", "link.server_power_dbm=30"]


def as_in_0_2_0(run, **stored):
    record = json.loads(
        (run / "run.json").read_text().replace('noise_dbm": null', 'noise_dbm": -90')
    )
    del record["link_revision"]
    (run / "run.json").write_text(json.dumps(record | stored))


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ("channel=rician channel.correlation=0.9", "ageing"),
        ("link.miss_probability=0.1", "missed rounds"),
        ("link.bandwidth_hz=2e7", "link.bandwidth_hz"),
        ("link.server_power_dbm=null", "airtime"),
        ("link.bandwidth_hz=2e7 link.server_noise_dbm=-87 link.vehicle_noise_dbm=-87", None),
    ],
)
def test_it_carries_on_and_its_faults_are_named(options, fault, tmp_path, capsys):
    command = [*SMALL, *options.split(), f"out={tmp_path}"]
    for _ in range(2):
        succeed(*command, "rounds=2")
    assert "mended" not in capsys.readouterr().err
    # The digest of the channels is one that 0.2.0 wrote.
    as_in_0_2_0(tmp_path, **({"channels": "37a166ecc89a9e14"} if fault == "ageing" else {}))
    assert main([*command, "rounds=2", "link.vehicle_noise_dbm=-70"]) == 1
    for rounds in (2, 3, 3):
        succeed(*command, f"rounds={rounds}")
        said = [line for line in capsys.readouterr().err.splitlines() if "mended" in line]
        assert [fault in line for line in said] == ([True] if fault else [])
    assert len(read_csv(tmp_path / "rounds.csv")) == 6


def test_the_same_command_finds_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    succeed(*SMALL, "rounds=1")
    as_in_0_2_0(next((tmp_path / "runs").iterdir()))
    succeed(*SMALL, "rounds=1", "link.server_noise_dbm=-90", "link.vehicle_noise_dbm=-90")
    assert len(list((tmp_path / "runs").iterdir())) == 1
