"""A detector that really learns, and the comparisons that mean nothing at an AP of 0."""

import shutil

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import v2x_fl
from v2x_fl.geometry.overlap import iou
from v2x_fl.geometry.road import raised

pytestmark = pytest.mark.usefixtures("unrendered_reports")

SEED, ROUNDS, LIDAR_HEIGHT_M = 0, 40, 1.7
REGION = {"x_m": [0, 25.6], "y_m": [-12.8, 12.8]}
SMALL_NETWORK = {
    "sparse_channels": [16, 16, 32],
    "sparse_out_channels": 16,
    "bev_channels": [32],
    "upsampled_channels": 32,
}
# It fits no plane to the road, so it must be told the sensor's height. Its AP has room to differ.
ONE_STAGE = SMALL_NETWORK | {"level_road": False, "refiner_channels": 0}
COMPUTE = {"device": "cpu", "precision": "float32", "executor": {"threads_per_update": 1}}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Four vehicles, each with 30 frames to train on and 15 of another drive to score."""
    return v2x_fl.collect(
        scenario={
            "lidar": {"channels": 32, "azimuth_step_deg": 0.5, "range_m": 35},
            "traffic": {"cars": 80, "cyclists": 0, "pedestrians": 0},
        },
        recording={"train_s": 30, "val_s": 15, "episode_s": 15, "warm_up_s": 2},
        region=REGION,
        seed=SEED,
        out=tmp_path_factory.mktemp("data"),
    )


def trained(data, out, network=SMALL_NETWORK, **options):
    return v2x_fl.run(
        data=data,
        region=REGION,
        model=REGION | network,
        training={"steps": 2, "learning_rate": 0.01},
        rounds=ROUNDS,
        seed=SEED,
        out=out,
        **COMPUTE,
        **options,
    )


@pytest.fixture(scope="module")
def federated(data, tmp_path_factory):
    return trained(data, tmp_path_factory.mktemp("federated"), eval_every=ROUNDS // 2)


@pytest.fixture(scope="module")
def alone(data, tmp_path_factory):
    return trained(data, tmp_path_factory.mktemp("alone"), ONE_STAGE, aggregator="none")


@pytest.fixture(scope="module")
def one_stage(data, tmp_path_factory):
    return trained(data, tmp_path_factory.mktemp("one_stage"), ONE_STAGE)


@pytest.fixture(scope="module", params=[0.0, 6.0], ids=["origin on the road", "origin 6 m up"])
def moved(request, data, tmp_path_factory):
    """The same frames from a LiDAR at another height, and that height."""
    rise_m, out = LIDAR_HEIGHT_M - request.param, tmp_path_factory.mktemp("moved")
    shutil.copytree(data.path, out, dirs_exist_ok=True)
    for path in out.glob("*/training/velodyne/*.bin"):
        points = np.fromfile(path, "<f4").reshape(-1, 4)
        points[:, 2] += rise_m
        points.tofile(path)
    for path in out.glob("*/training/calib/*.txt"):
        lines = dict(line.split(": ") for line in path.read_text().splitlines())
        camera_from_lidar = np.array(lines["Tr_velo_to_cam"].split(), float).reshape(3, 4)
        camera_from_lidar[:, 3] -= rise_m * camera_from_lidar[:, 2]
        lines["Tr_velo_to_cam"] = " ".join(map(str, camera_from_lidar.flat))
        path.write_text("".join(f"{key}: {values}\n" for key, values in lines.items()))
    return v2x_fl.open_dataset(out), request.param


def test_held_out_ap_has_a_floor(federated):
    assert not any("trained on" in reason for reason in federated.reasons)
    assert federated.headline.mean() > 30


def test_federation_over_the_air_beats_training_alone(one_stage, alone):
    assert alone.headline.mean() > 0
    assert one_stage.headline.mean() > alone.headline.mean() + 15


def test_score_repeats_the_figures_of_evaluate(data, federated, tmp_path):
    for vehicle in data.vehicles:
        scored = v2x_fl.score(
            labels=data.path / vehicle / "training/label_2",
            detections=federated.detections_folder(vehicle),
            ids=data.path / vehicle / "ImageSets/val.txt",
            region=REGION,
            out=tmp_path / vehicle,
        )
        expected = federated.ap.query("vehicle == @vehicle")
        assert expected.query("metric == '3d' and iou == 0.5")["ap"].max() > 0
        assert_frame_equal(scored.ap, expected.reset_index(drop=True), check_exact=True)


def test_the_last_ap_of_eval_every_is_that_of_ap_csv(federated):
    by_round = federated.rounds.dropna(subset="ap").pivot(
        index="round", columns="vehicle", values="ap"
    )
    assert by_round.index.tolist() == [ROUNDS // 2, ROUNDS]
    assert by_round.loc[ROUNDS].to_dict() == federated.headline.to_dict()
    assert by_round.loc[ROUNDS // 2].mean() < by_round.loc[ROUNDS].mean()


def test_the_reports_summary_is_the_mean_of_each_run(one_stage, alone, tmp_path):
    summary = v2x_fl.write_report(runs=[alone, one_stage], out=tmp_path).summary
    means = [alone.headline.mean(), one_stage.headline.mean()]
    assert summary["settings"].tolist() == ["aggregator=none", "aggregator=aircomp"]
    assert summary["mean"].tolist() == pytest.approx(means)
    assert summary["difference"][1] == pytest.approx(means[1] - means[0])


def test_another_sensor_height_scores_as_before_unless_stated_wrongly(one_stage, moved, tmp_path):
    dataset, height_m = moved

    def headline(stated_m):
        options = {"dataset": {"sensor_height_m": stated_m}, "out": tmp_path / str(stated_m)}
        return v2x_fl.evaluate(run=one_stage, data=dataset, **options, **COMPUTE).headline

    assert headline(height_m).to_dict() == pytest.approx(one_stage.headline.to_dict(), abs=0.1)
    # A height found from the scans is a centimetre or two off, which moves points between voxels.
    assert headline(None).mean() == pytest.approx(one_stage.headline.mean(), abs=5)
    assert headline(LIDAR_HEIGHT_M).max() < 5


def test_a_tilted_and_raised_scan_gives_the_same_cars(data, federated):
    detector, overlaps = v2x_fl.load_detector(federated.model_file(data.vehicles[0])), []
    tilt = np.array([0.06, -0.04, 1.5])
    for frame in data.frames(data.vehicles[0], "val"):
        level, tilted = (
            detector.detect(points, sensor_height_m=LIDAR_HEIGHT_M)
            for points in (frame.points, raised(frame.points, tilt))
        )
        expected = raised(level.boxes[level.scores > 0.5], tilt)
        overlaps += iou(expected, tilted.boxes)[1].max(axis=1, initial=0).tolist()
    assert len(overlaps) > 10
    assert np.mean(overlaps) > 0.8


def test_the_refiner_tightens_boxes_and_finds_their_fronts(data, federated):
    detector = v2x_fl.load_detector(federated.model_file("vehicle_0"))

    def overlap_and_backwards():
        overlaps, cosines = [], []
        for frame in (frame for name in data.vehicles for frame in data.frames(name, "val")):
            cars = frame.boxes[(frame.names == "Car") & (frame.boxes[:, 0] < 20)]
            if len(boxes := detector.detect(frame.points).boxes):
                overlap = iou(cars, boxes)[1]
                overlaps += overlap.max(axis=1).tolist()
                cosines += np.cos(cars[:, 6] - boxes[overlap.argmax(axis=1), 6]).tolist()
        return np.median(overlaps), np.mean(np.less(cosines, 0))

    refined = overlap_and_backwards()
    detector.refiner = None
    proposed = overlap_and_backwards()
    assert refined[0] > proposed[0] + 0.05
    assert refined[1] < proposed[1] - 0.1
    assert refined[1] < 1 / 3  # a guess gives 0.5 ± 0.04


def test_another_sensor_height_gives_the_same_boxes(data, federated, moved):
    (dataset, height_m), vehicle, overlaps = moved, data.vehicles[0], []
    detector = v2x_fl.load_detector(federated.model_file(vehicle))
    rise = np.array([0, 0, LIDAR_HEIGHT_M - height_m, 0, 0, 0, 0])
    for old, new in zip(data.frames(vehicle, "val"), dataset.frames(vehicle, "val"), strict=True):
        before = detector.detect(old.points, sensor_height_m=LIDAR_HEIGHT_M)
        expected = before.boxes[before.scores > 0.3] + rise
        stated = detector.detect(new.points, sensor_height_m=height_m)
        np.testing.assert_allclose(stated.boxes[: len(expected)], expected, atol=0.01)
        overlaps += iou(expected, detector.detect(new.points).boxes)[1].max(axis=1).tolist()
    assert len(overlaps) > 10
    assert np.mean(overlaps) > 0.8  # at the height that each scan gives, which sways


@pytest.mark.parametrize("moved", [0.0], indirect=True)
def test_a_levelled_model_keeps_its_boxes_when_it_goes_on_from_unlifted_scans(
    federated, moved, tmp_path
):
    still = {"align_road": False, "steps": 1, "learning_rate": 1e-12}
    given = {"data": moved[0], "region": REGION, "model": REGION | SMALL_NETWORK, "rounds": 1}
    run = v2x_fl.train(init=federated, training=still, out=tmp_path, **given, **COMPUTE)
    at_start = run.rounds.query("round == 0")["ap"]
    assert at_start.mean() == pytest.approx(federated.headline.mean(), abs=5)
