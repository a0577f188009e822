"""Errors that are put in on purpose are found, and gains equal scoring the mended detections."""

import numpy as np
import pytest

from v2x_fl.evaluation.ap import average_precision, heading_weighted_ap
from v2x_fl.evaluation.errors import error_rows
from v2x_fl.evaluation.frames import Comparison, LidarView, ScoredFrame
from v2x_fl.kitti import Calibration, Labels

CAR = np.array([20, 0, -1, 4, 2, 1.5, 0.5])
NONE = np.empty((0, 7))


def frame(truth, found, scores=0.9, names="Car", points=50, occluded=0):
    truth, found = np.reshape(truth, (-1, 7)), np.reshape(found, (-1, 7))
    camera, labelled = Calibration.virtual(), np.ones(len(truth), int)
    return ScoredFrame(
        Labels.from_boxes(np.full(len(truth), names), truth, camera, occluded=occluded * labelled),
        Labels.from_boxes(
            np.full(len(found), "Car"), found, camera, scores=scores * np.ones(len(found))
        ),
        LidarView(
            labelled > 0,
            np.ones(len(found), bool),
            *(np.hypot(*boxes[:, :2].T) for boxes in (truth, found)),
            points * labelled,
        ),
    )


def moved(**changes):
    order = ("x", "y", "z", "length", "width", "height", "heading")
    return CAR + [changes.get(key, 0) for key in order]


def row_of(frames, difficulty="all", score=average_precision):
    wanted = ("3d", 0.7, difficulty, 40)
    rows = score("car", Comparison(frames), ["Car"])
    return next(r for r in rows if (r.metric, r.iou, r.difficulty, r.recall_points) == wanted)


def errors_of(frames):
    rows = error_rows("car", Comparison(frames), ["Car"])
    return {(row["group"], row["kind"]): row for row in rows if row["iou"] == 0.7}


def test_each_error_is_counted_and_its_gain_is_that_of_mending_it():
    parts = {
        "hits": [frame(CAR, CAR, 0.5 + k / 100) for k in range(24)],
        "far": [frame(moved(x=40), NONE, points=12, occluded=2)] * 8,
        "low": [frame(CAR, moved(z=-0.6), 0.8)] * 4,
        "short": [frame(CAR, moved(length=-1.6), 0.85)] * 3,
        "twice": [frame(CAR, [CAR, CAR], np.array([0.99, 0.98]))],
        "truck": [frame(CAR, CAR, 0.97, names="Truck")] * 2,
        "ghosts": [frame(NONE, CAR, 0.95)] * 5,
    }

    def gain(**mended):
        before, after = ([f for own in p.values() for f in own] for p in (parts, parts | mended))
        return pytest.approx(row_of(after).ap_percent - row_of(before).ap_percent, abs=1e-3)

    errors = errors_of([f for own in parts.values() for f in own])
    expected = {
        ("missed", "with no box near"): (8, 40, gain(far=[])),
        ("missed, by distance", "50 m or more"): (8, 8, gain(far=[])),
        ("missed, by points", "10 to 30 points"): (8, 8, gain(far=[])),
        ("missed, by occlusion", "largely"): (8, 8, gain(far=[])),
        ("false alarm on", "nothing labelled"): (5, 15, gain(ghosts=[])),
        ("false alarm on", "another class"): (2, 15, gain(truck=[])),
        ("false alarm on", "an object that is found already"): (
            1,
            15,
            gain(twice=[frame(CAR, CAR, 0.99)]),
        ),
        ("false alarm on", "an object that it fits badly"): (
            7,
            15,
            gain(low=[frame(CAR, NONE)] * 7, short=[]),
        ),
        ("box made right", "z and height"): (None, None, gain(low=[frame(CAR, CAR, 0.8)] * 4)),
        ("box made right", "length and width"): (
            None,
            None,
            gain(short=[frame(CAR, CAR, 0.85)] * 3),
        ),
    }
    for key, figures in expected.items():
        assert (errors[key]["count"], errors[key]["out_of"], errors[key]["gain"]) == figures
        assert errors[key]["gain"] > 0.5
    assert errors["missed", "with a box that fits badly"]["count"] == 7
    assert errors["box made right", "centre"]["gain"] == 0


def test_box_errors_are_along_the_cars_own_axes():
    along, across = np.array([np.cos(0.5), np.sin(0.5)]), np.array([-np.sin(0.5), np.cos(0.5)])
    x, y = 0.3 * along - 0.1 * across
    errors = errors_of([frame(CAR, moved(x=x, y=y, z=0.05, width=-0.2, heading=np.pi + 0.1))])
    means = {kind: row["mean"] for (group, kind), row in errors.items() if group == "box error"}
    expected = {"along": 0.3, "across": 0.1, "up": 0.05, "length": 0, "width": 0.2, "height": 0}
    assert means == pytest.approx(expected | {"heading, either way": np.degrees(0.1)}, abs=1e-3)


def test_ranking_by_true_overlap_lifts_the_ap_to_the_recall():
    frames = [frame(CAR, CAR, 0.1)] * 30 + [frame(CAR, moved(z=0.7), 0.9)] * 10
    gain = errors_of(frames)["scores", "ranked by true IoU"]["gain"]
    assert row_of(frames).ap_percent + gain == pytest.approx(75)


def test_a_box_that_faces_backwards_earns_nothing_for_its_heading():
    far = moved(x=20)
    frames = (
        [frame(CAR, CAR)] * 5
        + [frame(CAR, moved(heading=np.pi))]
        + [frame(far, far + np.pi * np.eye(7)[6])] * 2
    )
    assert row_of(frames).ap_percent == 100
    assert row_of(frames, score=heading_weighted_ap).ap_percent == pytest.approx(62.5)
    counts = {
        k: (r["count"], r["out_of"]) for (g, k), r in errors_of(frames).items() if "back" in g
    }
    assert counts == {"all": (3, 8), "within 30 m": (1, 6)}


@pytest.mark.parametrize("difficulty", ["all", "moderate"])
def test_the_interval_covers_the_spread_of_drives_whose_frames_repeat(difficulty):
    """Each car stays in view for five frames, and is found in all of them or in none."""
    rng, hits = np.random.default_rng(0), [frame(CAR, CAR, s) for s in np.linspace(0.3, 1, 30)]
    kinds = hits + [frame(CAR, NONE)] * 8 + [frame(NONE, CAR, s) for s in np.linspace(0, 0.7, 8)]
    rows = [
        row_of([kinds[k] for k in rng.integers(len(kinds), size=60).repeat(5)], difficulty)
        for _ in range(60)
    ]
    aps, half_widths = np.array([(row.ap_percent, row.half_width_percent) for row in rows]).T
    assert np.mean(np.abs(aps - aps.mean()) <= half_widths) >= 0.88
    assert half_widths.mean() == pytest.approx(2.26 * aps.std(), rel=0.25)  # t at 9 degrees
    assert row_of(hits[:3], difficulty).half_width_percent is None
