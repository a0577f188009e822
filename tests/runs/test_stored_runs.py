"""Runs that v2x-fl 0.2.0 stored, as it wrote them.

`finished` and `cut_short` are one command, the second stopped after round 2 of 4. `aged` has
channel.correlation=0.9. `detector` is a tiny SECOND under FedProx, on 360° scans from 2.4 m up.
"""

import json
import shutil
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd
import pytest
import torch
import yaml
from safetensors.torch import load_file
from support import succeed

import v2x_fl
from v2x_fl.cli.main import main
from v2x_fl.kitti.conventions import DatasetOptions
from v2x_fl.runs import components

pytestmark = pytest.mark.usefixtures("unrendered_reports")

ROOT = Path(__file__).parents[2]
SMALL = ["task=regression", "task.vehicles=2"]
COMMAND = [*SMALL, "rounds=4", "link.power_dbm=-50", "aggregator=digital", "seed=3"]


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    shutil.unpack_archive(
        Path(__file__).with_name("stored_by_0.2.0.tar.xz"), tmp_path, filter="data"
    )
    monkeypatch.chdir(tmp_path)


def weights(run):
    return load_file(Path(run, "models/vehicle_0.safetensors"))


@pytest.mark.parametrize("words", [["resume=cut_short"], [*COMMAND, "out=cut_short"]])
def test_a_stopped_run_ends_as_it_would_have(words, capsys):
    succeed("train", *words)
    assert "Resuming after round 2 of 4" in capsys.readouterr().err
    torch.testing.assert_close(weights("cut_short"), weights("finished"), rtol=1e-5, atol=0)
    ours, theirs = (v2x_fl.open_run(name).scores for name in ("cut_short", "finished"))
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-3)
    assert list(ours) == ["fleet_loss", "excess_loss"]


def test_resume_takes_more_rounds_and_no_other_setting(capsys):
    assert main(["train", "resume=finished", "link.power_dbm=0"]) == 1
    assert "link.power_dbm=-50, not 0" in capsys.readouterr().err
    assert main(["train", "resume=finished", "out=elsewhere"]) == 1
    rounds = v2x_fl.train(resume="finished", rounds=7).rounds
    assert rounds.dropna(subset="fleet_loss")["round"].unique().tolist() == [2, 4, 6, 7]


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({}, "ageing"),
        ({'"correlation": 0.9': '"correlation": 1.0'}, None),
        ({'"miss_probability": 0.0': '"miss_probability": 0.1'}, "missed rounds"),
        ({'"bandwidth_hz": 10000000.0': '"bandwidth_hz": 2e7'}, "link.bandwidth_hz"),
        ({'"server_power_dbm": 30': '"server_power_dbm": null'}, "airtime"),
    ],
)
def test_faults_of_the_earlier_link_are_named_when_it_carries_on(changes, fault, capsys):
    text = Path("aged/run.json").read_text()
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    Path("aged/run.json").write_text(text)
    for rounds in (2, 3, 3):
        succeed("run", "resume=aged", f"rounds={rounds}")
        said = [line for line in capsys.readouterr().err.splitlines() if "mended" in line]
        assert [fault in line for line in said] == ([True] if fault else [])
    assert ("keep a fault" in Path("aged/report.html").read_text()) == bool(fault)


def test_a_detector_is_scored_as_before_and_into_its_own_folder():
    path = Path("detector/detections/vehicle_0/000002.txt")
    before = pd.read_csv(path, sep=" ", header=None)
    assert v2x_fl.evaluate(run="detector", precision="float32").path == Path("detector").resolve()
    pd.testing.assert_frame_equal(pd.read_csv(path, sep=" ", header=None), before, atol=0.02)
    assert v2x_fl.load_detector("detector/models/vehicle_0.safetensors").road_z_m == pytest.approx(
        -2.4, abs=0.05
    )
    assert "Detections against the truth" in v2x_fl.write_report(runs="detector").page.read_text()


def test_a_detector_carries_on_with_its_own_range_frame_and_algorithm():
    record = v2x_fl.run(resume="detector", rounds=3).record
    assert (record.setting("model.x_m"), record.region.x_m) == ([0, 70.4], (0, 70.4))
    assert record.setting("algorithm") == {"_component_": "fedprox", "mu": 0.1}
    assert record.setting("training.align_road") is False
    assert len(v2x_fl.open_run("detector/earlier/rounds-2").rounds) == 2
    run, narrow = v2x_fl.open_run("detector"), DatasetOptions(labelled_fov_deg=60)
    assert not run.aligns_road(run.dataset(options=narrow).folders, narrow)


def test_the_command_that_began_a_detector_keeps_its_network_and_recipe():
    words = ["model.min_score=0", "model.max_detections=3", "model.bev_layers=0"]
    words += ["training.proximal_mu=0.1", "experiment=smoke", "data=detector/data", "out=detector"]
    words += ["device=cpu", "precision=float32"]
    record = v2x_fl.train(*words, rounds=3).record
    assert (record.setting("model.refiner_channels"), record.rounds) == (0, 3)
    assert record.setting("training.optimiser") == "adamw"
    with pytest.raises(v2x_fl.UserError, match=r"training\.optimiser=adamw, not muon"):
        v2x_fl.train(*words, "training.optimiser=muon", rounds=4)


def test_a_run_from_its_model_keeps_that_network():
    words = ["experiment=smoke", "data=detector/data", "model.bev_layers=0"]
    v2x_fl.train(*words, init="detector/models/vehicle_0.safetensors", rounds=1, out="tuned")
    assert weights("tuned").keys() == weights("detector").keys()
    assert v2x_fl.train(resume="tuned", rounds=2).rounds["round"].tolist() == [0, 1, 2]


def test_an_override_on_its_config_file_acts():
    again, louder, exact = (
        v2x_fl.train(*words, config_dir="finished", config_name="config", out=out)
        for out, words in (("a", []), ("b", ["link.power_dbm=0"]), ("c", ["aggregator=ideal"]))
    )
    torch.testing.assert_close(weights("a"), weights("finished"), rtol=1e-5, atol=0)
    assert again.rounds.power_w[0] == pytest.approx(1e-8)
    assert louder.rounds.power_w[0] == pytest.approx(1e-3)
    assert "power_w" not in exact.rounds


def test_an_edit_to_only_one_copy_of_an_option_is_refused():
    config = yaml.safe_load(Path("finished/config.yaml").read_text())
    config["link"] = config["link"] | {"power_dbm": 0}
    Path("mine.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(v2x_fl.UserError, match=r"link and aggregator\.link differ"):
        v2x_fl.train(config_dir=".", config_name="mine", out="a")


def test_old_and_new_runs_are_compared():
    v2x_fl.train(*COMMAND, "aggregator=ideal", out="new")
    summary = v2x_fl.write_report(runs=["finished", "new"], out="both").summary
    assert summary.settings.tolist() == ["aggregator=digital", "aggregator=ideal"]
    v2x_fl.train(*COMMAND, "seed=4", "link.digital.bound=true", out="seed_4")
    pooled = v2x_fl.write_report(runs=["finished", "seed_4"], out="seeds").summary
    assert pooled.seeds.tolist() == [2]


def test_a_users_own_metric_is_found():
    path = Path("finished/rounds.csv")
    path.write_text(path.read_text().replace("fleet_loss", "mae"))
    assert list(v2x_fl.open_run("finished").scores) == ["mae", "excess_loss"]


def test_a_record_names_no_module_of_ours_and_outlives_a_move(monkeypatch):
    v2x_fl.train(*SMALL, "rounds=1", out="new")
    assert "v2x_fl." not in Path("new/run.json").read_text()
    moved = "v2x_fl.federated.aggregators.aircomp.AirComp"
    monkeypatch.setitem(components.TARGETS, "aircomp", moved)
    monkeypatch.setattr(components, "_NAMES", {v: k for k, v in components.TARGETS.items()})
    assert len(v2x_fl.train(resume="new", rounds=2).rounds) == 4


def test_every_component_in_our_configs_has_a_stable_name():
    lines = (line for path in ROOT.glob("conf/*/*.yaml") for line in path.read_text().splitlines())
    targets = {line.split()[1] for line in lines if line.strip().startswith("_target_")}
    assert {t for t in targets if "data_tools" not in t} == set(components.TARGETS.values())
    assert all(map(resolve_name, components.TARGETS.values()))


@pytest.mark.parametrize("change", [{"format_version": 4}, {"settings": 3}, {"threads": "many"}])
def test_a_newer_or_damaged_record_is_named(change):
    path = Path("finished/run.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(v2x_fl.UserError, match=r"run\.json (was written by a newer|is damaged)"):
        v2x_fl.open_run("finished")


def test_the_urban_channel_of_0_2_0_is_still_the_flat_one():
    for name in ("run.json", "config.yaml"):
        text = Path("aged", name).read_text()
        assert "channels.Rician" in text
        Path("aged", name).write_text(text.replace("channels.Rician", "channels.Urban"))
    settings = v2x_fl.open_run("aged").record.settings
    assert components.name_of(settings["channel"]) == "urban_flat"
