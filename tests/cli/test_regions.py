"""A fleet in several regions, from collecting to the controls' report."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest
from support import build, read_csv, succeed

import v2x_fl
from v2x_fl.cli.main import main
from v2x_fl.data_tools.dataset import DatasetWriter
from v2x_fl.kitti.world import read_surfaces
from v2x_fl.pipeline.config import Request
from v2x_fl.pipeline.controls import _control, run_options
from v2x_fl.runs.compare import read_outcome
from v2x_fl.runs.places import read_cells

pytestmark = pytest.mark.usefixtures("unrendered_reports")

# Two regions that are driven, and one that is not.
SMALL = [
    *("experiment=diverse", "scenario.vehicles=2", "rounds=2", "training.steps=1", "device=cpu"),
    *("~scenario.regions.suburb", "~scenario.regions.highway", "scenario.lidar.range_m=50"),
    *("recording.train_s=8", "recording.val_s=4", "recording.warm_up_s=2"),
]
COLLECT = [word for word in SMALL if word.startswith(("experiment", "scenario", "~", "recording"))]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return v2x_fl.controls(*SMALL, seeds=[1], out=tmp_path_factory.mktemp("controls"))


def run_of(report, name):
    return v2x_fl.open_run(report.page.with_name(f"{name}-seed1"))


def test_vehicles_train_at_home_and_are_scored_everywhere_with_their_own_lidars(report):
    data = run_of(report, "federated").dataset()
    for vehicle, home, top_deg in (("vehicle_0", "centre", 2), ("vehicle_1", "hills", 2.4)):
        assert [frame.origin.region for frame in data.frames(vehicle, "train")] == [home] * 4
        val = data.frames(vehicle, "val")
        assert Counter(f.origin.region for f in val) == {"centre": 2, "hills": 2, "unseen": 2}
        x, y, z, _ = np.vstack([frame.points for frame in val]).T
        assert np.degrees(np.arctan2(z, np.hypot(x, y))).max() == pytest.approx(top_deg, abs=0.01)
    assert sorted(len(tick) for tick in data.ticks()) == [1] * 8 + [2] * 6
    centre, hills, again = (read_surfaces(data.path, k).ground for k in (0, 1, 2))
    assert np.array_equal(centre, again)
    assert np.ptp(centre[..., 2]) < 0.2 < 3 < np.ptp(hills[..., 2])
    stored = json.loads((data.path / "dataset.json").read_text())
    assert not any(counts["missing_frames"] for counts in stored["vehicles"].values())


def test_a_stopped_collection_carries_on_to_the_same_files(report, tmp_path, monkeypatch):
    whole, finish = run_of(report, "federated").dataset().path, DatasetWriter.finish_episode
    shutil.copytree(whole, tmp_path / "data")
    record = json.loads((whole / "dataset.json").read_text()) | {"episodes_done": 4}
    for counts in record["vehicles"].values():
        counts["val_frames"] -= 2
    (tmp_path / "data/dataset.json").write_text(json.dumps(record))
    finished = []
    monkeypatch.setattr(DatasetWriter, "finish_episode", lambda *a: finished.append(finish(*a)))
    succeed("collect", *COLLECT, "seed=1", f"out={tmp_path}/data")
    assert len(finished) == 1
    for path in whole.glob("vehicle_*/**/*.*"):
        assert (tmp_path / "data" / path.relative_to(whole)).read_bytes() == path.read_bytes()


def test_each_control_has_the_fleets_steps_and_regions_split_the_objects(report):
    runs = {name: run_of(report, name) for name in report.runs["control"]}
    seen = {name: set(run.rounds.groupby("vehicle")["frames"].sum()) for name, run in runs.items()}
    assert seen == {"federated": {4}, "alone": {8}, "pooled": {8}, "few_frames": {4}}
    assert runs["few_frames"].record.samples == (1, 1)
    factors = [run.record.setting("training.fleet_rate_factor") for run in runs.values()]
    assert factors == [3, None, None, 3]
    assert "airtime_s" not in runs["alone"].rounds
    for run in runs.values():
        wanted = "`class` == 'Car' and metric == '3d' and iou == 0.5 and recall_points == 40"
        whole, parts = (
            run.ap.query(f"{wanted} and difficulty == 'all'"),
            run.ap_by_region.query(wanted),
        )
        assert parts.groupby("vehicle")["objects"].sum().tolist() == whole["objects"].tolist()
        homes = parts.query("is_home == 1")[["frames_of", "region"]].values.tolist()
        assert homes == [["vehicle_0", "centre"], ["vehicle_1", "hills"]]
    assert "By region" in runs["federated"].report.read_text()


def test_the_report_opens_with_the_gain_and_the_cost(report, tmp_path):
    from v2x_fl.report.controls_page import write_controls

    runs = {}
    for name, by_seed in {"federated": (60, 64), "alone": (50, 52)}.items():
        for seed, ap in enumerate(by_seed):
            folder = shutil.copytree(run_of(report, name).path, tmp_path / f"{name}{seed}", True)
            table = v2x_fl.open_run(folder).ap_by_region
            table["ap"] = ap - 10 * table["iou"].eq(0.7) + 3 * table["is_home"]
            table.to_csv(folder / "ap_by_region.csv", index=False)
            runs.setdefault(name, {})[seed] = v2x_fl.open_run(folder)
    assert len(read_cells(folder, 0.5)) == 6
    page, verdict, table = write_controls(runs, tmp_path)
    # The differences are 10 and 12, and Student's t is 12.71 for two seeds.
    assert "federation has +11.0 ± 12.7 points" in verdict
    airtime_s = runs["federated"][0].rounds.groupby("round")["airtime_s"].first().sum()
    assert f"It cost {airtime_s:.3g} s of airtime" in verdict
    assert page.read_text().index("+11.0") < page.read_text().index("<table")
    assert [table[0][key] for key in ("AP", "at home", "unseen town")] == [
        *("63.0 / 53.0", "65.0 / 55.0", "62.0 / 52.0")
    ]
    assert len(read_csv(tmp_path / "runs.csv")) == 4


def test_controls_of_a_sampled_fleet_that_trains_by_epochs(smoke_data, tmp_path):
    (tmp_path / "conf/experiment").mkdir(parents=True)
    (tmp_path / "conf/experiment/mine.yaml").write_text(
        "defaults: [smoke, override /algorithm: fedprox]\nalgorithm: {mu: 0.5}\n"
    )
    options = "experiment=mine", "training.steps=null", "vehicles_per_round=2", "device=cpu"
    controls = ["pooled", "few_frames"]
    folders = {"data": smoke_data, "config_dir": tmp_path / "conf", "out": tmp_path / "out"}
    report = v2x_fl.controls(*options, controls=controls, seeds=[1], **folders)
    runs = [run_of(report, name) for name in ("federated", *controls)]
    assert [run.rounds["frames"].sum() for run in runs] == [32] * 3
    assert [run.record.setting("algorithm.mu") for run in runs] == [0.5, None, 0.5]
    assert [cell.frames_of for cell in read_cells(runs[1].path, 0.5)] == list(
        runs[0].headline.index
    )
    by_vehicle = {cell.frames_of: cell.ap for cell in read_cells(runs[1].path, 0.5)}
    assert read_outcome(runs[1].path).values == by_vehicle


def test_alone_each_vehicle_has_the_steps_of_a_fleet_with_unequal_epochs():
    passed = Request("run", ("training.steps=null", "training.batch_size=2", "rounds=30"))
    _, own = _control("alone", passed, run_options(passed), [49, 1000, 1000])
    assert (own["training.steps"], own.get("rounds", 30)) == (25 + 500 + 500, 30)


def test_carla_takes_its_own_towns():
    legs = build("scenario", "scenario=diverse").legs(build("recording"), "carla")
    maps = ["Town10HD", "Town07", "Town04", "Town03"]
    assert [leg.town.map for leg in legs] == [*maps, *maps, None]
    assert list(legs[1].names.values()) == ["vehicle_1", "vehicle_5"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("collect scenario.regions.hills.hill_grade=8", "scenario.regions.hills.hill_grade=8"),
        ("collect +scenario.regions.hills.colour=red", "scenario.regions.hills.colour=red"),
        ("collect +scenario.regions.hills.vehicles=3", "belongs to the whole fleet"),
        ("collect scenario.vehicles=3", "4 regions are driven"),
        ("collect scenario.vehicle_lidars=[{lines:3}]", "scenario.vehicle_lidars.0.lines"),
        ("controls seed=1", "seeds=[…]"),
        ("controls --config-name=controls", "takes no --config-name"),
        ("controls labels=self", "not labels=self"),
    ],
)
def test_bad_options_are_named(words, cause, tmp_path, capsys):
    command, word = words.split()
    assert main([command, "experiment=diverse", word, f"out={tmp_path}/a"]) == 1
    assert cause in capsys.readouterr().err
