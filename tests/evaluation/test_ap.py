from dataclasses import replace

import numpy as np
import pytest
from support import read_csv, real, succeed

from v2x_fl.evaluation.ap import ap_by_distance, average_precision
from v2x_fl.evaluation.frames import Comparison, LidarView, ScoredFrame
from v2x_fl.kitti.calibration import Calibration
from v2x_fl.kitti.labels import Labels


def labels(name="Car", y_m=0.0, x_m=15.0, heading=0.0, score=None):
    """One object; none if it has no name."""
    names = np.array([name] if name else [], str)
    boxes = np.array([[x_m, y_m, -1, 4, 2, 1.5, heading]])[: len(names)]
    scores = None if score is None else np.full(len(names), score)
    return Labels.from_boxes(
        names, boxes, Calibration.virtual(), occluded=np.zeros(len(names)), scores=scores
    )


def frame(truth, detections, counts=True, in_region=True):
    distances_m = (np.hypot(*rows.camera_boxes[:, [3, 5]].T) for rows in (truth, detections))
    view = LidarView(
        np.full(len(truth.names), counts),
        np.full(len(detections.names), in_region),
        *distances_m,
        np.full(len(truth.names), 50),
    )
    return ScoredFrame(truth, detections, view)


def hit(score):
    return frame(labels(), labels(score=score))


def false_alarm(score):
    return frame(labels(None), labels(score=score))


def miss():
    return frame(labels(), labels(None, score=0))


def ap(frames, difficulty, metric="3d", iou=0.7, recall_points=40, name="Car"):
    key = (metric, iou, difficulty, recall_points)
    rows = average_precision("car", Comparison(frames), [name])
    (row,) = (r for r in rows if (r.metric, r.iou, r.difficulty, r.recall_points) == key)
    return row.ap_percent


FIFTY_HITS = [hit(0.5 - i / 1000) for i in range(50)]


def test_score_matches_the_official_devkit(tmp_path):
    data = real("kitti_scoring")
    succeed("score", f"labels={data}/label_2", f"detections={data}/detections", f"out={tmp_path}")
    keys = ("class", "metric", "iou", "difficulty", "recall_points")
    ours = {tuple(row[k] for k in keys): float(row["ap"]) for row in read_csv(tmp_path / "ap.csv")}
    official = read_csv(data / "official_ap.csv")
    assert len(official) == 24
    for row in official:
        assert ours[tuple(row[k] for k in keys)] == pytest.approx(float(row["ap"]), abs=0.001)


@pytest.mark.parametrize("objects", [1, 7, 40, 41, 50])
def test_a_perfect_detector_is_capped_by_the_devkit_alone(objects):
    assert ap(FIFTY_HITS[:objects], "all") == 100
    assert ap(FIFTY_HITS[:objects], "easy") == pytest.approx(min(100 * (objects - 1) / 40, 100))


def test_one_correct_detection_earns_an_eleventh():
    assert ap([hit(1), miss()], "easy", recall_points=11) == pytest.approx(100 / 11, abs=1e-3)


def test_all_follows_the_full_curve():
    frames = [hit(0.9), false_alarm(0.8), false_alarm(0.7), hit(0.6), hit(0.5), miss()]
    # Precision is 1 up to a recall of 1/4, then 3/5 up to 3/4, then 0.
    assert ap(frames, "all") == pytest.approx(100 * (10 + 20 * 0.6) / 40)
    assert ap(frames, "all", recall_points=11) == pytest.approx(100 * (3 + 5 * 0.6) / 11, abs=1e-3)


def test_equal_scores_do_not_depend_on_the_order_of_frames():
    assert ap([hit(0.5), false_alarm(0.5)], "all") == ap([false_alarm(0.5), hit(0.5)], "all") == 50


def test_a_second_detection_of_one_object_is_false():
    boxes = np.array([[15, 0, -1, 4, 2, 1.5, 0.0]] * 2)
    twice = Labels.from_boxes(
        np.array(["Car"] * 2), boxes, Calibration.virtual(), scores=np.array([0.9, 0.8])
    )
    assert ap([frame(labels(), twice), hit(0.1)], "all") == pytest.approx(50 + 50 * 2 / 3, abs=1e-3)


@pytest.mark.parametrize("difficulty", ["all", "hard"])
@pytest.mark.parametrize(("name", "expected"), [("Van", 100), ("Truck", 100 * 50 / 51)])
def test_a_car_detected_on_a_van_is_forgiven_and_on_a_truck_is_not(difficulty, name, expected):
    frames = [frame(labels(name), labels(score=0.9)), *FIFTY_HITS]
    assert ap(frames, difficulty) == pytest.approx(expected, abs=1e-3)


def test_all_ignores_sparse_objects_and_drops_outside_detections():
    sparse_hit = frame(labels(), labels(score=0.9), counts=False)
    sparse_miss = frame(labels(), labels(None, score=0), counts=False)
    outside = frame(labels(None), labels(score=0.9), in_region=False)
    assert ap([sparse_hit, sparse_miss, outside, hit(0.1)], "all") == 100


def test_dont_care_forgives_in_the_image_alone():
    frames = [frame(labels("DontCare", x_m=14), labels(score=0.9)), *FIFTY_HITS]
    assert ap(frames, "easy", "2d") == 100
    assert ap(frames, "easy", "3d") < 99


def test_an_object_of_exactly_the_least_height_is_ignored():
    truth = replace(labels(), image_boxes_px=np.array([[600.0, 200, 650, 240]]))
    frames = [frame(truth, labels(score=1))]
    assert (ap(frames, "easy"), ap(frames, "moderate")) == (None, 0)


def test_the_overlap_threshold_and_orientation():
    shifted = [frame(labels(), labels(y_m=0.5, heading=np.pi, score=i)) for i in range(-25, 25)]
    assert (ap(shifted, "all", iou=0.5), ap(shifted, "all", iou=0.7)) == (100, 0)  # IoU is 0.6
    turned = [frame(labels(), labels(heading=np.pi, score=i)) for i in range(50)]
    assert (ap(turned, "easy", "2d"), ap(turned, "easy", "aos")) == (100, 0)


def test_no_detections_score_zero_and_no_objects_score_nothing():
    assert (ap([miss()], "all"), ap([miss()], "easy"), ap([false_alarm(1)], "all")) == (0, 0, None)


@pytest.mark.parametrize("name", ["Pedestrian", "Cyclist"])
def test_the_other_classes_match_at_a_half_and_only_their_own(name):
    frames = [frame(labels(name), labels(name, y_m=0.5, score=1e6 * i)) for i in range(-25, 25)]
    frames += [frame(labels(name), labels("Car", score=1))] * 50
    assert ap(frames, "all", iou=0.5, name=name) == ap(frames, "easy", iou=0.5, name=name) == 50
    assert ap(frames, "all") is None


def test_a_match_belongs_to_its_objects_band_and_a_false_alarm_to_its_own():
    across = frame(labels(x_m=29.9), labels(x_m=30.1, score=0.5))
    far, alarm = (
        frame(labels(x_m=60), labels(x_m=60, score=0.4)),
        frame(labels(None), labels(x_m=55, score=0.9)),
    )
    rows = ap_by_distance("car", Comparison([across, far, alarm]), ["Car"])
    bands = {near_m: (row.ap_percent, row.objects) for near_m, _, row in rows if row.is_headline}
    assert bands == {0: (None, 0), 15: (100, 1), 30: (None, 0), 50: (50, 1)}
