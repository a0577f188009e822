import json
import pickle
import shutil
from typing import ClassVar

import numpy as np
import pytest
import shapely
import yaml
from support import succeed

import v2x_fl
from v2x_fl.cli.main import main
from v2x_fl.cooperation import Ego, Late
from v2x_fl.detector.interface import Detections
from v2x_fl.geometry import contain, corners, wrap_angle
from v2x_fl.kitti import read_labels
from v2x_fl.kitti.world import read_bodies
from v2x_fl.pipeline.commands import options_for
from v2x_fl.pipeline.config import Request
from v2x_fl.pipeline.fusion_jobs import FusionScorer
from v2x_fl.report.fusion_curves import _against_bytes, _against_radio
from v2x_fl.runs.fusions import grouped
from v2x_fl.wireless.sidelink import Sidelink

pytestmark = pytest.mark.usefixtures("unrendered_reports")

NOISY = "fusion.pose_noise_m=0.4", "fusion.pose_noise_deg=0.4", "fusion.delay_s=0.1"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Three vehicles and a roadside LiDAR, in two episodes of six ticks."""
    return v2x_fl.collect(
        *("recording=cooperation", "recording.val_s=1.2", "recording.episode_s=0.6"),
        *("scenario=intersection", "scenario.vehicles=3", "scenario.approach_m=15"),
        *("scenario.roadside_lidar=true", "scenario.lidar.azimuth_step_deg=1"),
        out=tmp_path_factory.mktemp("junction") / "data",
    )


def from_labels(self, member, ids):
    """A fair detector: the frame's cars, fitted roughly, and a false alarm."""
    detected = []
    for frame in (v2x_fl.Frame(self.evaluator.folders[member], i) for i in ids):
        rng = np.random.default_rng([int(frame.id), len(frame.points)])
        boxes = np.vstack([frame.boxes[frame.names == "Car"], [[30, 20, -1, 4, 2, 1.5, 1]]])
        boxes += rng.normal(0, [0.2, 0.2, 0, 0.1, 0.1, 0, 0.03], boxes.shape)
        scores = rng.uniform(0.3, 1, len(boxes))
        detected.append((Detections(boxes, np.full(len(boxes), "Car"), scores), 0))
    return detected


@pytest.fixture
def evaluate(smoke_run, data, tmp_path, monkeypatch):
    monkeypatch.setattr(FusionScorer, "detect", from_labels)
    monkeypatch.setattr("v2x_fl.report.fusion_page.write_fusion_page", lambda *_: None)
    return lambda *words, out="out", data=data, **options: v2x_fl.evaluate(
        *words, run=smoke_run, data=data, out=tmp_path / out, **options
    )


def test_the_world_has_unseen_objects_and_velocities_and_each_state_its_own_box(data):
    first, second = list(data.ticks("val"))[3:5]
    now, then = (read_bodies(data.path, tick["vehicle_0"].id) for tick in (first, second))
    moved_mps = (then.world_from_box - now.world_from_box)[:, :2, 3] / 0.1
    misses = np.linalg.norm(moved_mps - then.velocities_mps[:, :2], axis=1)
    assert np.quantile(misses, 0.9) < 0.3
    assert set(now.names[now.velocities_mps.any(axis=1)]) >= {"Car", "Pedestrian"}
    assert len(now.ids) > 2 * len({i for frame in first.values() for i in frame.origin.object_ids})
    own = first["vehicle_1"].origin.own_box
    np.testing.assert_allclose(own, [0, 0, 1.49 / 2 - 1.7, 4.79, 2.16, 1.49, 0], atol=1e-6)
    mast, later = first["roadside_0"], second["roadside_0"]
    assert (mast.origin.is_roadside, mast.origin.own_box) == (True, None)
    np.testing.assert_array_equal(mast.world_from_lidar, later.world_from_lidar)
    assert mast.sensor_height_m == pytest.approx(4, abs=0.2)
    assert not data.folders[0].has("train")


def footprint(box):
    return shapely.Polygon(corners(box[None])[0, [0, 2, 6, 4], :2])


def brute_force_ap(frames, min_iou):
    """At 40 recall points, and over all. A frame is (objects, which count, boxes, scores)."""
    outcomes, total = [], sum(sum(counts) for _, counts, _, _ in frames)
    for objects, counts, boxes, scores in frames:
        free = dict(enumerate(map(footprint, objects)))
        for j in np.argsort(-scores):
            own = footprint(boxes[j])
            near = {i: shape for i, shape in free.items() if shape.intersects(own)}
            overlaps = {i: (own & shape).area / (own | shape).area for i, shape in near.items()}
            hits = [(counts[i], value, i) for i, value in overlaps.items() if value > min_iou]
            if hits:
                del free[max(hits)[2]]
            if not hits or max(hits)[0]:
                outcomes.append((scores[j], bool(hits)))
    curve = []
    for threshold in {score for score, _ in outcomes}:
        kept = [is_true for score, is_true in outcomes if score >= threshold]
        curve.append((sum(kept), np.mean(kept)))

    def best(true):
        return max((precision for found, precision in curve if found >= true), default=0)

    steps = [total * k / 40 for k in range(1, 41)], range(1, total + 1)
    return [100 * np.mean([best(true) for true in own]) for own in steps], total


def within(boxes, x_m):
    return (boxes[:, 0] >= x_m[0]) & (boxes[:, 0] <= x_m[1]) & (abs(boxes[:, 1]) <= 40)


def test_both_protocols_agree_with_brute_force(data, evaluate):
    scores, ours, theirs = evaluate("fusion=late", *NOISY, "fusion.range_m=30"), [], []
    for tick in data.ticks("val"):
        ego, bodies = tick["vehicle_1"], read_bodies(data.path, tick["vehicle_1"].id)
        labels = read_labels(scores.path / f"detections/vehicle_1/{ego.id}.txt", scored=True)
        boxes = labels.boxes(ego.folder.annotations[ego.id].calibration.camera_from_lidar)
        seen = {k: bodies.upright_boxes(f.world_from_lidar.inverse()) for k, f in tick.items()}
        points = np.max([contain(seen[k], f.points).sum(axis=1) for k, f in tick.items()], axis=0)
        objects, own_id = seen["vehicle_1"], bodies.ids[1]
        counts = (bodies.names == "Car") & (points >= 10) & within(objects, (0, 70.4))
        relevant = np.isin(bodies.names, ["Car", "Van"]) & (bodies.ids != own_id)
        kept = within(boxes, (0, 70.4))
        ours.append((objects[relevant], counts[relevant], boxes[kept], labels.scores[kept]))
        union = {}
        for frame in (*reversed(tick.values()), ego):
            pose = ego.world_from_lidar.inverse() @ frame.world_from_lidar
            if np.hypot(*pose.translation_m[:2]) <= 30:
                rows = zip(
                    frame.origin.object_ids,
                    frame.names,
                    pose.apply_to_boxes(frame.boxes),
                    strict=True,
                )
                union |= {i: box for i, name, box in rows if name == "Car" and i != own_id}
        objects, kept = np.array(list(union.values())), within(boxes, (-140, 140))
        objects = objects[within(objects, (-140, 140))]
        theirs.append((objects, [True] * len(objects), boxes[kept], labels.scores[kept]))
    for min_iou in (0.5, 0.7):
        row = f"vehicle == 'vehicle_1' and metric == 'bev' and iou == {min_iou}"
        for table, frames, rule in ((scores.ap, ours, 0), (scores.ap_opencood, theirs, 1)):
            aps, total = brute_force_ap(frames, min_iou)
            assert 20 < aps[rule] < 99
            assert table.query(row).iloc[0][["ap", "objects"]].tolist() == pytest.approx(
                [aps[rule], total], abs=0.01
            )
    assert sorted(set(scores.ap.vehicle)) == ["vehicle_0", "vehicle_1", "vehicle_2"]
    alone = evaluate("fusion=ego", out="ego")
    assert alone.ap.equals(scores.ap_alone)
    assert alone.ap.objects.equals(scores.ap.objects)
    assert alone.headline.mean() + 3 < scores.headline.mean()
    assert not alone.messages.bytes.any()


def test_without_the_worlds_truth_and_ids_the_boxes_are_the_same(data, evaluate, tmp_path):
    old = shutil.copytree(data.path, tmp_path / "old", ignore=shutil.ignore_patterns("world"))
    for path in old.glob("*/training/state/*.json"):
        state = json.loads(path.read_text())
        kept = ("world_from_lidar", "time_s", "episode", "own_box", "is_roadside")
        numbered = {"object_ids": list(range(len(state["object_ids"])))}  # as each vehicle might
        path.write_text(json.dumps({key: state[key] for key in kept} | numbered))
    whole, bare = (
        evaluate("fusion=late", *NOISY),
        evaluate("fusion=late", *NOISY, data=old, out="b"),
    )
    files = [sorted(own.path.glob("detections/*/*")) for own in (whole, bare)]
    assert [p.read_text() for p in files[0]] == [p.read_text() for p in files[1]] != []
    np.testing.assert_allclose(bare.ap.objects, whole.ap.objects, atol=2)
    np.testing.assert_allclose(bare.ap_opencood.ap, whole.ap_opencood.ap, atol=0.01)
    assert json.loads((bare.path / "evaluation.json").read_text())["truth"] == "labels"


class Spy(Ego):
    """Sends its time and pose, and notes what arrives."""

    asks: bool = False
    heard: ClassVar[list] = []

    def request(self, own):
        return pickle.dumps((own.time_s, own.world_from_lidar.matrix)).ljust(400) * self.asks

    def send(self, own, request):
        asked_s = pickle.loads(request)[0] if request else None
        said = own.time_s, asked_s, own.world_from_lidar, own.points[-1, 0]
        return pickle.dumps(said).ljust(1000)

    def fuse(self, own, messages):
        self.heard.extend((own.time_s, own.world_from_lidar, *pickle.loads(m)) for m in messages)
        own.detections.boxes[:] = 0  # which must not reach the baseline
        return own.detections


def test_messages_are_late_lost_noisy_and_billed_as_stated(data, evaluate, monkeypatch):
    monkeypatch.setattr("v2x_fl.pipeline.fusion_jobs._FRAMES_A_JOB", 4)
    monkeypatch.setattr(Spy, "heard", [])
    spy = Spy(pose_noise_m=0.5, pose_noise_deg=2.0, delay_s=0.2, loss_probability=0.25)
    sent = (scores := evaluate(fusion=spy)).messages
    assert scores.ap_alone.ap.mean() > 10
    truth = {(f.origin.time_s, f.points[-1, 0]): f for t in data.ticks("val") for f in t.values()}
    assert len(Spy.heard) == pytest.approx(0.75 * 2 * 4 * 3 * 3, abs=9)
    errors = {}
    for now_s, _, then_s, _, believed, who in Spy.heard:
        assert now_s - then_s == pytest.approx(0.2)
        true = truth[then_s, who].world_from_lidar
        turn_deg = np.degrees(wrap_angle(believed.heading_rad - true.heading_rad))
        errors[then_s, who] = *(believed.translation_m - true.translation_m), turn_deg
    np.testing.assert_allclose(np.std(list(errors.values()), axis=0), [0.5, 0.5, 0, 2], rtol=0.35)
    assert set(sent.bytes) == {1000}
    tick = next(data.ticks("val"))
    places_m = np.array([tick[f"vehicle_{k}"].world_from_lidar.translation_m for k in range(3)])
    loss_db = 36.85 + 30 * np.log10(
        np.linalg.norm(places_m - places_m[0], axis=1).max() * 5.9**0.63
    )
    rate = min(np.log2(1 + 10 ** ((23 - loss_db + 90 - 3) / 10)), 7.4)
    assert sent.query("vehicle == 'vehicle_0'").airtime_s.iloc[0] == pytest.approx(
        8e-4 / rate, 1e-3
    )

    Spy.heard.clear()
    sent = evaluate(fusion=Spy(asks=True, delay_s=0.1), out="asked").messages
    assert {round(now - asked, 6) for now, _, _, asked, *_ in Spy.heard if asked} == {0.2}
    assert sent[sent.frame == "000003"].bytes.tolist() == [3000, 2400, 2400, 2400]
    Spy.heard.clear()
    assert not evaluate(fusion=Spy(range_m=1.0), out="far").messages.bytes.any()
    assert not Spy.heard


def test_an_ego_that_missed_a_scan_still_hears_what_was_sent_then(
    data, evaluate, tmp_path, monkeypatch
):
    gappy = shutil.copytree(data.path, tmp_path / "gappy")
    (gappy / "vehicle_0/ImageSets/val.txt").write_text("000000\n000002\n000004\n")
    monkeypatch.setattr(Spy, "heard", [])
    sent = evaluate(fusion=Spy(delay_s=0.1), data=gappy).messages
    own = v2x_fl.open_dataset(gappy).frames("vehicle_0", "val")
    counts = [
        sum(np.array_equal(pose.matrix, frame.world_from_lidar.matrix) for _, pose, *_ in Spy.heard)
        for frame in own
    ]
    assert counts == [0, 3, 3]
    whole = evaluate(fusion=Spy(delay_s=0.1), out="whole").messages
    costs = (own.query("frame == '000001' and vehicle != 'vehicle_0'") for own in (sent, whole))
    np.testing.assert_allclose(*(own.airtime_s for own in costs), rtol=0.05)


@pytest.mark.parametrize("change", [{"episode": "another day"}, {"time_s": 1e3}])
def test_frames_of_one_id_must_be_of_one_instant(change, data, evaluate, tmp_path):
    path = shutil.copytree(data.path, tmp_path / "d") / "vehicle_2/training/state/000004.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(v2x_fl.UserError, match=r"vehicle_2/\S+000004.json have one id"):
        evaluate("fusion=late", data=tmp_path / "d")


def test_a_sweep_detects_once_and_its_report_has_curves(smoke_run, data, tmp_path, capsys):
    words = f"run={smoke_run}", f"data={data.path}", f"out={tmp_path}/sweep"
    succeed("evaluate", "--multirun", "fusion=early,late", *words)
    assert capsys.readouterr().err.count("Detect: done") == 1
    report = v2x_fl.write_report(runs=tmp_path / "sweep", out=tmp_path / "report")
    assert report.summary.settings.str.startswith(("fusion=early", "fusion=late")).sum() == 2
    late = v2x_fl.Evaluation(tmp_path / "sweep/1")
    assert report.summary["bytes a frame"][1] == pytest.approx(late.messages.bytes.mean())
    assert report.page.read_text().count("<img") == 2
    assert (late.path / "report.html").exists()
    assert main(["evaluate", *words[:2], f"out={late.path}"]) == 1
    assert "was made with" in capsys.readouterr().err


def assert_only_drives_and_runs_are_trials(first, redrawn):
    def altered(name, **changes):
        path = shutil.copytree(first.path, first.path.with_name(name)) / "evaluation.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))
        return path.parent

    for own, size in ((first, 10), (redrawn, 30)):
        own.messages.assign(bytes=size).to_csv(own.path / "messages.csv", index=False)
    driven = altered("driven", seeds=[0, 0, 77], states="other")
    [(_, figures)] = grouped([first.path, redrawn.path, driven, altered("twin")])
    assert (figures["seeds"], figures["bytes a frame"]) == (2, ((10 + 30) / 2 + 10) / 2)
    narrow = altered("narrow", dataset={"labelled_fov_deg": 40})
    assert [s.get("dataset.labelled_fov_deg") for s, _ in grouped([first.path, narrow])] == [
        None,
        40,
    ]


def test_curves_follow_what_was_swept_and_join_only_what_changes_bytes():
    def group(size, **settings):
        settings = {f"fusion.{key}": value for key, value in settings.items()}
        return {"fusion": "late", "fusion.pose_noise_m": 0} | settings, {"bytes a frame": size}

    delayed = _against_radio([group(90, delay_s=0), group(90, delay_s=0.5)])
    assert [[x for x, _ in own] for own in delayed.curves.values()] == [[0, 0.5]]
    assert len(_against_bytes([group(90, min_score=0.4), group(50, min_score=0.8)]).curves) == 1
    assert len(_against_bytes([group(90, move_boxes=on) for on in (True, False)]).curves) == 2


@pytest.mark.parametrize("name", ["ego", "late", "early"])
def test_python_has_the_defaults_of_conf(name):
    options = options_for(Request("evaluate", ["run=a", f"fusion={name}"]))
    assert (options.fusion, options.sidelink) == (type(options.fusion)(), Sidelink())


class Forgetful(Ego):
    def fuse(self, own, messages):
        return None


class Tuples(Late):
    def send(self, own, request):
        return own.detections


@pytest.mark.parametrize(
    ("words", "options", "cause"),
    [
        (["fusion=late", "fusion.delay_s=0.15"], {}, "frames that far apart"),
        (["fusion=late", "fusion.pose_noise_m=-1"], {}, "fusion.pose_noise_m=-1"),
        (["fusion=late", "common=true"], {}, "would do nothing"),
        (["fusion.delay_s=0.1"], {}, "fusion"),
        (["seed=1"], {}, "would do nothing"),
        ([], {"fusion": Tuples}, "must return bytes"),
        ([], {"fusion": Forgetful}, "Forgetful.fuse must return"),
    ],
)
def test_a_bad_fusion_is_refused(words, options, cause, evaluate, tmp_path):
    with pytest.raises(v2x_fl.UserError, match=cause):
        evaluate(*words, **options)
    assert not (tmp_path / "out/ap.csv").exists()


def test_data_without_poses_or_partners_is_refused(data, evaluate, tmp_path):
    with pytest.raises(v2x_fl.UserError, match="No two vehicles"):
        evaluate("fusion=late", data=data.path / "vehicle_0")
    bare = shutil.copytree(data.path, tmp_path / "bare", ignore=shutil.ignore_patterns("state"))
    with pytest.raises(v2x_fl.UserError, match="no world_from_lidar"):
        evaluate("fusion=late", data=bare)


def test_times_may_jitter_but_not_repeat(data, evaluate, tmp_path):
    edited = shutil.copytree(data.path, tmp_path / "edited")

    def edit(change):
        for path in edited.glob("*/training/state/*.json"):
            state = json.loads(path.read_text())
            path.write_text(json.dumps(state | change(state, int(path.stem))))

    edit(lambda state, frame: {"time_s": state["time_s"] + 0.004 * (frame % 3)})
    exact, rough = (
        evaluate("fusion=late", *NOISY),
        evaluate("fusion=late", *NOISY, data=edited, out="b"),
    )
    assert rough.ap.ap.mean() == pytest.approx(exact.ap.ap.mean(), abs=1)
    summary = grouped([exact.path, rough.path, evaluate("fusion=late", *NOISY, out="c").path])
    assert [figures["seeds"] for _, figures in summary] == [1, 1]
    assert_only_drives_and_runs_are_trials(exact, evaluate("fusion=late", *NOISY, seed=1, out="d"))
    edit(lambda state, frame: {"time_s": frame % 6 / 10, "episode": None})
    with pytest.raises(v2x_fl.UserError, match="repeats the time_s"):
        evaluate("fusion=late", data=edited, out="e")


def as_opv2v(frame, folder, tick):
    """In CARLA's mirrored world. Its slight sway is left out."""
    pose, points = frame.world_from_lidar, frame.points * [1, -1, 1, 1]
    vehicles = {
        int(number): {
            "location": (box[:3] * [1, -1, 1]).tolist(),
            "center": [0, 0, 0],
            "extent": (box[3:6] / 2).tolist(),
            "angle": [0, float(-np.degrees(box[6])), 0],
        }
        for number, box in zip(
            np.array(frame.origin.object_ids)[frame.names == "Car"],
            pose.apply_to_boxes(frame.boxes[frame.names == "Car"]),
            strict=True,
        )
    }
    lidar_pose = [
        *(pose.translation_m * [1, -1, 1]).tolist(),
        0,
        float(-np.degrees(pose.heading_rad)),
        0,
    ]
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / f"{2 * tick:06d}.npy", points.astype(np.float32))
    (folder / f"{2 * tick:06d}.yaml").write_text(
        yaml.dump({"lidar_pose": lidar_pose, "vehicles": vehicles})
    )


def test_an_import_keeps_a_scenes_agents_together_and_can_be_fused(data, evaluate, tmp_path):
    for number, tick in enumerate(data.ticks("val")):
        scene = "train/a" if number < 6 else "validate/b"
        for name, frame in tick.items():
            agent = (
                -1 if name == "roadside_0" else int(frame.origin.episode) * 100_000 + int(name[-1])
            )
            if number >= 6 or (number < 2 and name in ("vehicle_0", "vehicle_1")):
                as_opv2v(frame, tmp_path / "opv2v" / scene / str(agent), number)
    fleet = v2x_fl.open_dataset(v2x_fl.convert(data=tmp_path / "opv2v", out=tmp_path / "fleet"))
    assert [list(tick) for tick in fleet.ticks("val")] == [data.vehicles] * 6
    own = next(fleet.ticks("val"))["vehicle_2"].origin.own_box
    np.testing.assert_allclose(own, [0, 0, 1.49 / 2 - 1.7, 4.79, 2.16, 1.49, 0], atol=0.08)
    assert [folder.name for folder in v2x_fl.kitti.open_fleet(fleet.path)] == data.vehicles[1:3]
    scores = evaluate("fusion=late", *NOISY, data=fleet)
    assert scores.ap.ap.mean() > scores.ap_alone.ap.mean() + 10
    lapped = v2x_fl.convert(data=tmp_path / "opv2v", vehicles=2, out=tmp_path / "two")
    assert sum(map(len, v2x_fl.open_dataset(lapped).ticks("val"))) == 6 * 4
    with pytest.raises(v2x_fl.UserError, match="without vehicles=K"):
        evaluate("fusion=late", data=lapped, out="lapped")
