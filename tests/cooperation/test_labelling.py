"""The labeller on a street of cuboids, which is scanned here and seen by a flawed detector."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from v2x_fl.common.compute import CPU
from v2x_fl.cooperation.labelling import Labelling, faces
from v2x_fl.cooperation.labelling.consensus import agreed_labels
from v2x_fl.cooperation.labelling.fleet import Labeller
from v2x_fl.cooperation.labelling.messages import WorldBoxes
from v2x_fl.cooperation.labelling.own_frames import CAR, UNSURE
from v2x_fl.cooperation.labelling.recording import replay
from v2x_fl.cooperation.labelling.seeds import heard_cars, low_clusters
from v2x_fl.cooperation.labelling.survey import Cars, Survey
from v2x_fl.cooperation.labelling.tracks import Detected, in_motion, standing_tracks
from v2x_fl.detector.augmentation import Cutout
from v2x_fl.detector.interface import Detections
from v2x_fl.errors import UserError
from v2x_fl.federated.executors.interface import in_turn
from v2x_fl.geometry.boxes import contain, count_inside, enlarged
from v2x_fl.geometry.overlap import iou
from v2x_fl.geometry.pose import Pose
from v2x_fl.kitti.conventions import DatasetOptions
from v2x_fl.kitti.dataset import Dataset
from v2x_fl.kitti.folder import open_fleet, open_hiding
from v2x_fl.kitti.labels import Labels
from v2x_fl.kitti.region import Region
from v2x_fl.kitti.writer import KittiWriter
from v2x_fl.tasks.detection.label_quality import label_rows
from v2x_fl.tasks.detection.self_labelling import FleetLabelledFrames
from v2x_fl.tasks.detection.variants import variants

HEIGHT_M, FRAMES = 1.7, 8
ORIGIN = Pose.upright(650_000, 5_400_000, 0, 0.7)  # as far out as a map's coordinates go
OWN_BOX = np.array([0, 0, 0.75 - HEIGHT_M, 4.8, 2.0, 1.5, 0])


def standing(x, y, length, width, height, heading=0.0):
    return [x, y, height / 2, length, width, height, heading]


PARKED = np.array(
    [standing(22 + 9 * k, -4, 3.8 + 0.25 * k, 1.7 + 0.04 * k, 1.4 + 0.05 * k) for k in range(5)]
)
WALL = standing(45, 11, 30, 0.3, 1.5)
# What the detector takes for cars: a piece of the wall, and an empty place.
FALSE = np.array([standing(40, 11.7, 4.3, 1.8, 1.5), standing(33, -10, 4.3, 1.8, 1.5)])


def world_from_lidar(vehicle, time_s):
    return Pose.upright(5 * time_s + 14 * vehicle, 0, HEIGHT_M, 0)


def cars(vehicle, time_s):
    """The parked ones, an oncoming one, and the fleet's other vehicle."""
    other = world_from_lidar(1 - vehicle, time_s).apply_to_boxes(OWN_BOX[None])
    return np.vstack([PARKED, standing(75 - 4 * time_s, 4.5, 4.4, 1.8, 1.6, np.pi), other])


def scan(boxes):
    """Each ray's first hit on the road or a box, by the slab method."""
    azimuth, elevation = np.meshgrid(
        np.radians(np.arange(-45, 45, 0.25)), np.radians(np.arange(-14, 2, 0.5) + 0.1)
    )
    flat = np.cos(elevation) * np.exp(1j * azimuth + 1e-9j)
    rays = np.column_stack([flat.real.ravel(), flat.imag.ravel(), np.sin(elevation).ravel()])
    ranges = np.where(rays[:, 2] < 0, -HEIGHT_M / rays[:, 2], np.inf)
    for box in boxes:
        box_from_lidar = Pose.upright(*box[:3], box[6]).inverse()
        start, step = box_from_lidar.translation_m, rays @ box_from_lidar.rotation.T
        ends = np.sort([(side * box[3:6] / 2 - start) / step for side in (-1, 1)], axis=0)
        enter, leave = ends[0].max(axis=1), ends[1].min(axis=1)
        ranges = np.where((enter > 0) & (enter < leave), np.minimum(enter, ranges), ranges)
    return (rays * np.minimum(ranges, 999)[:, None])[ranges < 90]


def written(root, origin_height_m):
    stored_from_lidar = Pose.upright(0, 0, HEIGHT_M - origin_height_m, 0)
    for vehicle in range(2):
        writer = KittiWriter(root / f"vehicle_{vehicle}", "test", HEIGHT_M, 90)
        writer.begin(0, intensity_scale=1, sensor_height_m=origin_height_m)
        for time_s in range(FRAMES):
            pose = world_from_lidar(vehicle, time_s)
            boxes = pose.inverse().apply_to_boxes(np.vstack([cars(vehicle, time_s), WALL]))
            xyz, boxes = (
                stored_from_lidar.apply(scan(boxes)),
                stored_from_lidar.apply_to_boxes(boxes),
            )
            # The intensity tells the detector below which frame it has.
            points = np.column_stack([xyz, np.full(len(xyz), (10 * vehicle + time_s) / 100)])
            names = np.full(len(boxes) - 1, "Car")
            labels = Labels.from_boxes(names, enlarged(boxes[:-1], 0.005), writer.camera)
            state = {
                "time_s": time_s,
                "world_from_lidar": (ORIGIN @ pose @ stored_from_lidar.inverse()).matrix.tolist(),
                "own_box": stored_from_lidar.apply_to_boxes(OWN_BOX[None])[0].tolist(),
            }
            writer.add(time_s, points, labels, state)
        writer.list_frames(FRAMES)
    return root


@pytest.fixture(scope="module")
def street(tmp_path_factory):
    return written(tmp_path_factory.mktemp("street"), HEIGHT_M)


class Flawed:
    """Its boxes are noisy, short and low, and it misses each car in every third frame."""

    road_z_m = -HEIGHT_M

    def __init__(self, score=0.9):
        self.score = score

    def detect(self, points, dtype, sensor_height_m):
        vehicle, time_s = divmod(
            int(np.bincount(np.rint(100 * points[:, 3]).astype(int)).argmax()), 10
        )
        rng, pose = np.random.default_rng([vehicle, time_s]), world_from_lidar(vehicle, time_s)
        boxes = pose.inverse().apply_to_boxes(np.vstack([cars(vehicle, time_s), FALSE]))
        boxes[:, 2] += HEIGHT_M - sensor_height_m
        rows = np.arange(len(boxes))
        is_found = (count_inside(enlarged(boxes, 0.1), points) > 5) & ((rows + time_s) % 3 > 0)
        boxes += [0, 0, -0.06, -0.5, -0.1, -0.12, 0]
        boxes[:, :2] += rng.normal(0, [0.15, 0.05], (len(boxes), 2))
        count = is_found.sum()
        return Detections(boxes[is_found], np.full(count, "Car"), np.full(count, self.score))


class InPlace:
    dtype = CPU.dtype

    def copy_of(self, model):
        return model


def known(street, options):
    shown = open_hiding(street, DatasetOptions(), "train", 0, False)
    return replay(Dataset(street, shown), "train", options, 0)


def labelled(street, models=None, **options):
    fleet, _ = known(street, options := Labelling(**options))
    models = dict(zip(("vehicle_0", "vehicle_1"), models or (Flawed(), Flawed()), strict=True))
    made = Labeller(fleet, options, InPlace()).relabel(models.get, in_turn)
    return fleet, made, label_rows(fleet, made, open_fleet(street), Region())


def overlaps(made, rows):
    """Of vehicle 0's labels with some of the cars, in every frame that has ten points on one."""
    found = []
    for time_s in range(FRAMES):
        every = world_from_lidar(0, time_s).inverse().apply_to_boxes(cars(0, time_s))
        truth, own = every[rows], made.labels[0].in_frame(time_s)
        truth = truth[count_inside(enlarged(truth, 0.01), scan(every)) >= 10]
        found += list(iou(truth, own.boxes[own.classes == CAR])[1].max(axis=1, initial=0))
    return np.array(found)


def test_points_and_rays_bound_a_cuboids_faces():
    car = np.array([12, -4, 0.75 - HEIGHT_M, 4, 1.8, 1.5, 0])
    guess = car + np.array([0.3, 0, 0, 0, 0, 0, 0])
    seen = faces.bounds(np.array([guess, car + np.array([0, 8, 0, 0, 0, 0, 0])]), scan([car]), 0)
    true_m = np.array([1.7, 2.3, 0.9, 0.9, 0.75])
    assert (seen.least_m[0] <= true_m).all()
    assert (true_m <= seen.most_m[0]).all()
    assert seen.least_m[0] == pytest.approx(true_m, abs=0.2)
    assert seen.most_m[0, 1:3] == pytest.approx(true_m[1:3], abs=0.11)  # those that face the sensor
    assert (seen.points > 0).tolist() == [True, False]
    assert (seen.through > 0).tolist() == [False, True]


def test_a_bound_moves_a_prior_only_if_it_is_broken_and_an_outlier_does_not():
    def likeliest(*least_m):
        least = np.array(least_m)[:, None]
        errors = np.full(len(least), 0.05)
        return faces.likeliest_m(np.array([2.0]), np.array([0.25]), least, least + 9, errors)[0]

    assert likeliest(1.5) == pytest.approx(2)
    # The mean of the prior and the bound, by their precisions.
    assert likeliest(2.4) == pytest.approx((2 / 0.25**2 + 2.4 / 0.05**2) / (16 + 400), abs=0.01)
    assert likeliest(1.9, 1.9, 3.1) == pytest.approx(2)


def test_consensus_fills_misses_refits_boxes_and_drops_what_is_no_car(street):
    _, plain, (before, _) = labelled(street, consensus=False)
    _, agreed, (after, _) = labelled(street)
    assert before["recall_0.5"] < 80
    assert before["precision_0.5"] < 90
    assert (after["precision_0.5"], after["precision_0.7"]) == (100, 100)
    found = overlaps(plain, slice(5))
    assert np.median(found[found > 0]) < 0.8
    assert overlaps(agreed, slice(5)).min() > 0.8
    assert plain.sent_bytes == [0, 0]


@pytest.mark.parametrize("height_m", [0, 0.33, 0.93])
def test_rays_begin_on_the_roof_where_the_origin_is_low(height_m, street, tmp_path):
    (usual, _), (low, _) = (labelled(data)[2] for data in (street, written(tmp_path, height_m)))
    assert low["precision_0.7"] == 100
    assert low["recall_0.7"] == usual["recall_0.7"] > 80


def restated(street, copy, change):
    for path in shutil.copytree(street, copy).glob("*/training/state/*"):
        vehicle, state = int(path.parts[-4][-1]), json.loads(path.read_text())
        path.write_text(json.dumps(state | change(vehicle, int(path.stem))))
    return known(copy, Labelling())[0]


@pytest.mark.parametrize(("lags_s", "heard"), [((0.012, 0.013), 8), ((0, 0.02), 8), ((0, 0.05), 0)])
def test_lidars_need_not_trigger_together(lags_s, heard, street, tmp_path, caplog):
    fleet = restated(street, tmp_path / "d", lambda k, frame: {"time_s": frame + lags_s[k]})
    assert [sum(bool(frame.heard) for frame in own.frames) for own in fleet] == [heard] * 2
    assert ("No vehicle hears" in caplog.text) == (not heard)


def test_imported_sequences_are_episodes_and_unmarked_drives_are_refused(street, tmp_path):
    def imported(vehicle, frame):
        sequence, number = (0, frame) if frame < 3 else (1, frame - 3)
        return {"source": f"velodyne/{sequence}/{number}.bin", "time_s": number}

    own, _ = restated(street, tmp_path / "a", imported)
    assert list(own.episodes().values()) == [[0, 1, 2], [3, 4, 5, 6, 7]]
    own, _ = restated(street, tmp_path / "b", lambda k, n: imported(k, n) | {"episode": n // 2})
    assert list(map(len, own.episodes().values())) == [2] * 4
    with pytest.raises(UserError, match="000000 and 000004 have one time_s"):
        restated(street, tmp_path / "c", lambda _, frame: {"time_s": frame % 4})


def test_a_vehicle_that_others_report_does_not_label_its_own_bonnet(street):
    (own, _), _ = known(street, options := Labelling())
    bonnet = np.random.default_rng(0).uniform([1.5, -0.7, -0.9, 0], [2.2, 0.7, -0.8, 1], (40, 4))
    scans = SimpleNamespace(points=lambda k: np.vstack([own.points(k), bonnet]), sensor_z_m=0)
    pose, none = own.frames[0].world_from_lidar, WorldBoxes.decode(b"")
    boxes = np.vstack([pose.apply_to_boxes(OWN_BOX[None]), ORIGIN.apply_to_boxes(PARKED[:1])])
    heard = WorldBoxes(boxes, np.full(2, 0.9), np.full(2, 0.1)).encode()
    passing = Cars(np.empty(0, int), none.boxes, none.scores)
    found = Survey([pose], none, np.zeros((0, 1), bool), passing)
    labels = agreed_labels(scans, [0], found, heard, options)
    assert labels.boxes[:, 0] == pytest.approx([PARKED[0, 0]], abs=0.01)


def test_a_moving_car_has_one_size_and_labels_no_frame_that_it_has_left(street):
    _, made, _ = labelled(street)
    (own, _) = made.labels
    rows = (own.classes == CAR) & (np.abs(own.boxes[:, 1] - 4.5) < 1)
    oncoming, times_s = own.boxes[rows], own.frames[rows]
    assert len(set(times_s)) == len(times_s) >= 4
    assert oncoming[:, 0] == pytest.approx(75 - 9 * times_s, abs=0.3)
    assert np.ptp(oncoming[:, 3:6], axis=0) == pytest.approx(0, abs=1e-9)
    assert 3.95 < oncoming[0, 3] <= 4.4  # the detector says 3.9


def test_at_10_hz_cars_that_pass_one_place_in_turn_do_not_stand():
    """A car every 2 s at 6 m/s, beside a parked one."""
    rows = [
        (frame, *standing(x_m, y_m, 4.4, 1.8, 1.5))
        for frame in range(80)
        for x_m, y_m in [(10, -4), *((0.6 * frame - 12 * k, 0) for k in range(4))]
        if 0 <= x_m < 24
    ]
    frames, boxes = np.array(rows)[:, 0].astype(int), np.array(rows)[:, 1:]
    boxes[:, :2] += np.random.default_rng(0).normal(0, 0.1, (len(rows), 2))
    found = Detected(frames, frames / 10, boxes, np.ones(len(rows)), np.full(len(rows), 0.15))
    assert len(standing_tracks(found, np.arange(len(rows)), 0)) > 1
    (track,) = standing_tracks(found, np.flatnonzero(~in_motion(found, 0)), 0)
    assert (boxes[track, 1] < -2).all()
    assert len(track) >= 77  # noise passes for motion in exp(−0.42² / (4 × 0.1²)) = 1% of 80 views


def test_pose_noise_is_mostly_taken_out(street):
    fleet, made, _ = labelled(street, pose_noise_m=0.4, pose_noise_deg=0.4)
    true = [(ORIGIN @ world_from_lidar(0, k)).translation_m for k in range(FRAMES)]
    believed = [frame.world_from_lidar.translation_m for frame in fleet[0].frames]
    assert np.std(np.subtract(believed, true)[:, :2]) == pytest.approx(0.4, rel=0.35)
    # A car that is off by 0.4 m both ways overlaps by 0.55.
    assert np.median(overlaps(made, slice(5))) > 0.8


def test_a_blind_vehicle_learns_of_parked_cars_from_messages_that_are_billed(street):
    blind = Flawed(score=0.0), Flawed()
    _, alone, _ = labelled(street, blind, share=False)
    assert not overlaps(alone, slice(5)).any()
    assert alone.sent_bytes == [0, 0]
    _, told, _ = labelled(street, blind)
    assert np.mean(overlaps(told, slice(5)) > 0.7) > 0.6
    assert told.sent_bytes[0] == 0 < told.sent_bytes[1]
    costs, options = told.ledger(Labelling()).columns(), Labelling()
    assert costs["uplink_bits"].tolist() == [0, 8 * told.sent_bytes[1]]
    wanted = options.sidelink.costs(8 * told.sent_bytes[1], options.range_m)
    assert costs["airtime_s"] == pytest.approx(wanted.airtime_s)
    assert costs["drawn_j"] == pytest.approx([0, wanted.drawn_j])


def test_an_unsure_cars_points_are_left_out_and_a_doubted_ones_are_background(street):
    def left_on_parked_cars(score):
        fleet, made, _ = labelled(street, (Flawed(score), Flawed(score)))
        frame = FleetLabelledFrames(fleet[0], made.labels[0])[2]
        parked = world_from_lidar(0, 2).inverse().apply_to_boxes(PARKED[:3])
        assert len(frame.boxes) == 1  # the fleet's other car
        return count_inside(enlarged(parked, 0.02), frame.points[frame.points[:, 2] > -1.6]).sum()

    assert left_on_parked_cars(0.65) == 0
    assert left_on_parked_cars(0.3) > 100


def test_seeds_are_the_fleets_own_boxes_within_range(street):
    (behind, ahead), sent = known(street, options := Labelling())
    assert sent == [36 * FRAMES] * 2
    wanted = OWN_BOX + np.array([14, 0, 0, 0, 0, 0, 0])
    assert heard_cars(behind, 0, options).boxes[0] == pytest.approx(wanted, abs=0.005)
    assert not len(heard_cars(ahead, 0, options).boxes)
    (behind, _), _ = known(street, options := Labelling(range_m=13))
    assert not len(heard_cars(behind, 0, options).boxes)
    (behind, _), _ = known(street, options := Labelling(pose_noise_m=0.2))
    errors_m = [heard_cars(behind, k, options).boxes[0, :2] - wanted[:2] for k in range(FRAMES)]
    assert np.abs(errors_m).max() < 0.1
    (seeds, _) = Labeller([behind, ahead], options, InPlace()).seeds()
    assert set(seeds.classes) == {CAR, UNSURE}


def test_a_truck_of_the_fleet_is_no_car(street, tmp_path):
    data = shutil.copytree(street, tmp_path / "data")
    for path in data.glob("vehicle_1/training/state/*"):
        truck = [0, 0, 1.6 - HEIGHT_M, 8, 2.5, 3.2, 0]
        path.write_text(json.dumps(json.loads(path.read_text()) | {"own_box": truck}))
    (behind, _), _ = known(data, options := Labelling())
    assert heard_cars(behind, 0, options).classes.tolist() == [UNSURE]


def test_vehicles_meet_by_their_clocks_whatever_their_ids(street, tmp_path):
    data = shutil.copytree(street, tmp_path / "data")
    for path in sorted(data.glob("vehicle_1/training/*/*"), reverse=True):
        path.rename(path.with_stem(f"{int(path.stem) + 2:06d}"))
    (data / "vehicle_1/ImageSets/train.txt").unlink()
    (data / "vehicle_0/training/state/000003.json").unlink()
    for number, path in enumerate(data.glob("*/training/state/*")):
        path.write_text(
            json.dumps(json.loads(path.read_text()) | {"episode": [1, 1.0][number % 2]})
        )
    (first, second), _ = known(data, options := Labelling(assumed_noise_m=0.3))
    assert [frame.episode for frame in first.frames] == [0, 0, 0, None, 0, 0, 0, 0]
    assert [frame.episode for frame in second.frames] == [0] * FRAMES
    assert heard_cars(first, 5, options).boxes[0, :2] == pytest.approx([14, 0], abs=0.05)


def test_low_clusters_are_neither_walls_nor_poles():
    things = [standing(15, 4, 4, 1.8, 1.5), standing(30, -8, 8, 3, 6), standing(8, -2, 0.4, 0.4, 1)]
    boxes = np.array(things) - [0, 0, HEIGHT_M, 0, 0, 0, 0]
    points = scan(boxes)
    is_unsure = contain(low_clusters(points), points).any(axis=0)
    on = contain(enlarged(boxes, 0.01), points) & (points[:, 2] > 0.35 - HEIGHT_M)
    assert [is_unsure[rows].mean() for rows in on] == [1, 0, 0]


def test_boxes_survive_a_message_far_from_the_maps_origin():
    boxes = ORIGIN.apply_to_boxes(PARKED)
    message = WorldBoxes(boxes, np.full(5, 0.8), np.full(5, 0.1)).encode()
    assert WorldBoxes.decode(2 * message).boxes == pytest.approx(np.vstack([boxes] * 2), abs=0.003)


def test_a_variant_holds_its_points_and_shows_the_sensor_the_same_side():
    box = np.array([15, 4, 0.75 - HEIGHT_M, 4.8, 2, 1.5, 0.3])
    points = np.pad(scan([box]), ((0, 0), (0, 1))).astype(np.float32)
    car = Cutout(box, points[contain(enlarged(box[None], 0.01), points)[0]])
    made = variants([car], 90, np.random.default_rng(0))
    boxes = np.array([own.box for own in made])
    assert all(contain(enlarged(own.box[None], 0.02), own.points).all() for own in made)
    bearings = np.arctan2(boxes[:, 1], boxes[:, 0])
    assert np.abs(boxes[:, 6] - bearings) == pytest.approx(0.3 - np.arctan2(4, 15))
    assert np.degrees([bearings.min(), bearings.max()]) == pytest.approx([-45, 45], abs=1)
    assert boxes[:, 2] - boxes[:, 5] / 2 == pytest.approx(-HEIGHT_M)
    assert np.ptp(boxes[:, 3]) > 2


@pytest.mark.parametrize("has_model", [False, True])
@pytest.mark.parametrize("rounds", [1, 2, 3, 7, 140])
def test_passes_begin_in_order_and_within_the_run(rounds, has_model):
    starts = Labelling(passes=3).starts(rounds, has_model)
    assert sorted(starts.values()) == [starts[played] for played in sorted(starts)]
    assert starts[0] == has_model
    assert max(starts) <= rounds // 2 + 1
    assert max(starts) < rounds
    assert len(starts) == 4 - has_model or rounds < 7
