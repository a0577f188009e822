"""`labels=self`, `label` and `init=RUN`, on two vehicles that drive in a line."""

import json
import shutil

import numpy as np
import pytest
import torch
from support import real, results, succeed

import v2x_fl
from v2x_fl.cli.main import main
from v2x_fl.federated.parameters import layout_of, to_vector
from v2x_fl.federated.rounds import Federation

pytestmark = pytest.mark.usefixtures("unrendered_reports")

SMOKE = ["experiment=smoke", "device=cpu", "executor.threads_per_update=1"]
# So that the detections of a few steps become labels.
LOOSE = ["labelling.min_score=0.15", "labelling.pose_noise_m=0.2"]
SELF = [*SMOKE, *LOOSE, "labels=self", "rounds=4", "labelling.passes=1"]


@pytest.fixture(scope="module")
def hidden(platoon_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("hidden")
    return v2x_fl.run(*SELF, data=platoon_data, keep_labels=0, out=out)


def models(run):
    return [path.read_bytes() for path in sorted(run.path.glob("models/*"))]


def edit_states(data, *dropped):
    for path in data.glob("*/training/state/*.json"):
        state = json.loads(path.read_text())
        path.write_text(json.dumps({k: v for k, v in state.items() if k not in dropped}))


def without_truth(data, copy):
    shutil.copytree(data, copy, ignore=shutil.ignore_patterns("label_2", "world"))
    edit_states(copy, "object_ids")
    return copy


def test_the_weights_are_the_same_once_all_truth_is_deleted(hidden, platoon_data, tmp_path):
    blind = v2x_fl.run(*SELF, data=without_truth(platoon_data, tmp_path / "a"), out=tmp_path / "b")
    assert models(blind) == models(hidden)
    assert blind.labels["precision_0.5"].isna().all()
    by_pass = hidden.labels.groupby("pass")
    assert by_pass["labels"].sum().diff()[1] > 0
    assert by_pass["precision_0.5"].mean()[0] == 100
    assert "The fleet&#x27;s own labels" in hidden.report.read_text()


def test_every_message_is_billed_in_the_round_that_follows(hidden):
    sent = hidden.labels.set_index(["round", "vehicle"])["bytes"]
    assert (sent[0] == 36 * 8).all()
    assert sent[2].min() > 0
    rounds = hidden.rounds.set_index(["round", "vehicle"])
    assert (rounds["uplink_bits"][3] - rounds["uplink_bits"][4] == 8 * sent[2]).all()
    assert (rounds["airtime_s"][3] > rounds["airtime_s"][4]).all()


def test_it_resumes_at_a_pass_and_within_one(hidden, platoon_data, tmp_path, monkeypatch):
    run_round, stops = Federation.run_round, [3, 2]

    def stopping(self, parallel_map):
        if stops and self.rounds_done == stops[-1]:
            stops.pop()
            raise KeyboardInterrupt
        run_round(self, parallel_map)

    monkeypatch.setattr(Federation, "run_round", stopping)
    words = [*SELF, "keep_labels=0", "checkpoint_every_s=0", f"data={platoon_data}"]
    assert main(["train", *words, f"out={tmp_path}"]) == 130
    assert main(["train", f"resume={tmp_path}"]) == 130
    succeed("run", *words, f"out={tmp_path}")
    assert results(tmp_path) == results(hidden.path)


def test_given_labels_are_used_and_with_all_of_them_nothing_changes(platoon_data, tmp_path, caplog):
    def train(name, *words):
        return v2x_fl.train(*SMOKE, *words, data=platoon_data, rounds=1, out=tmp_path / name)

    assert models(train("all", "labels=self")) == models(train("given"))
    assert "nothing to label" in caplog.text
    assert train("two", "keep_labels=2").record.samples == (2, 2)
    mixed = train("mixed", "keep_labels=2", "labels=self")
    assert mixed.record.samples == (8, 8)
    assert mixed.labels["frames"].tolist() == [6, 6]


def test_what_cannot_start_is_refused_with_the_cure(platoon_data, tmp_path):
    def train(*words):
        return v2x_fl.train(*SMOKE, *words, data=data, out=tmp_path / "run")

    data = without_truth(platoon_data, tmp_path / "data")
    with pytest.raises(v2x_fl.UserError, match="labels=self"):
        train()
    with pytest.raises(v2x_fl.UserError, match="no Pedestrian to start from"):
        train("labels=self", "model.classes=[Car,Pedestrian]")
    edit_states(data, "own_box")
    with pytest.raises(v2x_fl.UserError, match=r"no Car to start from.*own_box.*init=RUN"):
        train("labels=self")
    with pytest.raises(v2x_fl.UserError, match="neither a model's file nor a run's folder"):
        train(f"init={data}")
    with pytest.raises(v2x_fl.UserError, match="keep_labels=0 leaves"):
        train("keep_labels=0")


def test_label_writes_a_marked_dataset_and_keeps_the_users_own(hidden, platoon_data, tmp_path):
    data = shutil.copytree(platoon_data, tmp_path / "data")
    gone = [data / f"vehicle_0/training/label_2/{k:06d}.txt" for k in (1, 2, 3, 9)]
    for path in gone:
        path.unlink()
    before = {path: path.read_bytes() for path in data.glob("*/training/*/*")}
    made = v2x_fl.label(*LOOSE, run=hidden, data=data, out=tmp_path / "out", device="cpu")
    assert {path: path.read_bytes() for path in data.glob("*/training/*/*")} == before
    changed = [p for p in before if (made.path / p.relative_to(data)).read_bytes() != before[p]]
    assert sorted(path.name for path in changed) == [f"{path.stem}.json" for path in gone]
    dataset = v2x_fl.open_dataset(made.path)
    assert [own.model_labelled for own in dataset.folders] == [{p.stem for p in gone}, set()]
    frames = [dataset.frames("vehicle_0")[int(path.stem)] for path in gone]
    assert sum(len(frame.boxes) for frame in frames) == made.labels["labels"].sum() > 0
    assert frames[0].origin.object_ids is None
    scores = v2x_fl.evaluate(run=hidden, data=made, out=tmp_path / "scores", device="cpu")
    assert any("1 of 6 scored frames are model-labelled" in why for why in scores.reasons)
    for out, fault in ((made.path, "not empty|holds"), (data / "inside", "lies in")):
        with pytest.raises(v2x_fl.UserError, match=fault):
            v2x_fl.label(run=hidden, data=data, out=out)
    (made.path / "vehicle_0/vehicle.json").write_text(
        '{"format_version": 1, "model_labelled": [1]}'
    )
    with pytest.raises(v2x_fl.UserError, match="model_labelled must list ids"):
        v2x_fl.open_dataset(made.path)


@pytest.mark.parametrize("lost", [(), ("trained_scans.txt",)])
def test_label_warns_of_hidden_frames_that_the_run_trained_on(lost, hidden, tmp_path):
    run = shutil.copytree(hidden.path, tmp_path / "run", ignore=shutil.ignore_patterns(*lost))
    made = v2x_fl.label(run=run, keep_labels=0, out=tmp_path / "out", device="cpu")
    count = sum(len(own.ids("train")) for own in hidden.dataset().folders)
    assert f"trained before on {count} of" in (made.path / "report.html").read_text()


def test_changed_poses_are_noticed(hidden, platoon_data, tmp_path):
    data = shutil.copytree(platoon_data, tmp_path / "data")
    run = shutil.copytree(hidden.path, tmp_path / "run")
    state = json.loads((path := data / "vehicle_0/training/state/000003.json").read_text())
    state["world_from_lidar"][0][3] += 3
    path.write_text(json.dumps(state))
    with pytest.raises(v2x_fl.UserError, match=r"scans\.poses"):
        v2x_fl.train(resume=run, data=data, rounds=5)


def test_a_view_that_only_hidden_labels_show_must_be_stated(hidden, tmp_path, caplog):
    data = real("carla_surround")
    with pytest.raises(v2x_fl.UserError, match=r"dataset\.labelled_fov_deg=360"):
        v2x_fl.train(*SELF, data=data, keep_labels=0, init=hidden, out=tmp_path / "run")
    made = v2x_fl.label(run=hidden, data=data, keep_labels=0, out=tmp_path / "out")
    assert v2x_fl.open_dataset(made.path).folders[0].labelled_fov_deg == 180
    assert "sees only ahead" in caplog.text
    assert "vehicle_0's is used" in caplog.text


def test_without_poses_each_frame_is_labelled_alone(hidden, platoon_data, tmp_path, capsys):
    data = without_truth(platoon_data, tmp_path / "data")
    for folder in data.glob("*/training/state"):
        shutil.rmtree(folder)
    shutil.rmtree(data / "vehicle_0/ImageSets")
    succeed("label", f"run={hidden.path}", f"data={data}", LOOSE[0], f"out={tmp_path}/out")
    assert "28 frames have no pose" in capsys.readouterr().err
    table = v2x_fl.Labelled(tmp_path / "out").labels
    assert table[["frames_alone", "bytes"]].to_numpy().tolist() == [[14, 0]] * 2
    assert table["labels"].min() > 0
    assert len(v2x_fl.open_dataset(tmp_path / "out").frames("vehicle_0", "train")) == 14


def test_scans_from_a_stated_height_get_the_same_labels(hidden, platoon_data, tmp_path):
    def boxes(rise_m):
        ignored = shutil.ignore_patterns("label_2", "state", "ImageSets", "00000?.*")
        data = shutil.copytree(platoon_data / "vehicle_1", tmp_path / f"{rise_m}", ignore=ignored)
        for path in data.glob("training/velodyne/*"):
            (np.fromfile(path, "<f4").reshape(-1, 4) - np.float32([0, 0, rise_m, 0])).tofile(path)
        # Without the test of rays, which would no longer start at the scan's origin.
        words = "labelling=plain", LOOSE[0], f"dataset.sensor_height_m={1.7 + rise_m}"
        made = v2x_fl.open_dataset(v2x_fl.label(*words, run=hidden, data=data, out=f"{data}+").path)
        return np.vstack([frame.boxes for frame in made.frames(made.vehicles[0])])

    level, high = boxes(0), boxes(4)
    assert len(level) > 3
    np.testing.assert_allclose(high[:, :3] + [0, 0, 4], level[:, :3], atol=0.05)


def test_init_gives_each_vehicle_its_own_model_and_scores_before_and_after(platoon_data, tmp_path):
    apart = [*SMOKE, "aggregator=none", "local_norm=true"]
    old = v2x_fl.run(*apart, "training.steps=25", data=platoon_data, rounds=1, out=tmp_path / "old")
    assert old.headline.nunique() == 2
    data = shutil.copytree(platoon_data, tmp_path / "data")
    for path in data.glob("*/ImageSets/train.txt"):
        path.write_text("000000\n000001\n")
    still = "training.learning_rate=1e-12"
    new = v2x_fl.run(*apart, still, data=data, rounds=1, init=old, out=tmp_path / "new")
    for vehicle in old.record.vehicles:
        first, last = (own.detector(vehicle).dense_head.conv_cls.weight for own in (old, new))
        torch.testing.assert_close(first, last)
    by_round = new.rounds.pivot(index="vehicle", columns="round", values="ap")
    assert by_round.to_numpy() == pytest.approx(np.c_[old.headline, new.headline], abs=0.01)
    table = new.adaptation.query("iou == 0.5").set_index(["data", "model"])["ap"].sort_index()
    for place in ("new", "old"):  # they have the same val frames
        assert table[place, "before"].tolist() == pytest.approx(old.headline.tolist(), abs=0.01)
        assert table[place, "after"].tolist() == pytest.approx(new.headline.tolist(), abs=0.01)
    assert "Before and after" in new.report.read_text()
    words = [*SMOKE, f"data={data}", "rounds=1"]
    own = v2x_fl.train(*words, init=old, out=tmp_path / "own").rounds
    one = v2x_fl.train(*words, init=old.model_file("vehicle_0"), out=tmp_path / "one").rounds
    parameters = len(to_vector(model := old.detector("vehicle_0"), layout_of(model)))
    assert own["downlink_bits"].max() - one["downlink_bits"].max() == 32 * parameters
    kept = new.adaptation
    old.path.rename(tmp_path / "moved")
    v2x_fl.evaluate(run=new, device="cpu")
    assert new.adaptation.equals(kept)
