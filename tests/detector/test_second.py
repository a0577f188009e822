from pkgutil import resolve_name

import numpy as np
import pytest
import torch
from support import build, random_boxes

from v2x_fl.detector.anchors import (
    PUBLISHED_SHAPES,
    Anchors,
    Objects,
    decode,
    direction_bins,
    encode,
)
from v2x_fl.detector.augmentation import Cutout
from v2x_fl.detector.loss import Predictions, detection_loss
from v2x_fl.detector.second.network import Second
from v2x_fl.detector.storage import load_detector, save_detector
from v2x_fl.geometry.boxes import contain
from v2x_fl.geometry.overlap import iou
from v2x_fl.geometry.pose import Pose
from v2x_fl.runs.migrations import upgrade_config

PUBLISHED, SMALL = build("model", "model=second"), build("model")
ANCHORS = Anchors(PUBLISHED, PUBLISHED_SHAPES)


def street(seed, count=12):
    rng = np.random.default_rng(seed)
    classes = np.arange(count) % 3
    sizes_m = np.array(list(PUBLISHED_SHAPES.values()))[classes, :3] * rng.uniform(
        0.8, 1.3, (count, 3)
    )
    centres_m = rng.uniform([0, -40, -1.2], [70.4, 40, -0.6], (count, 3))
    return Objects(
        np.column_stack([centres_m, sizes_m, rng.uniform(-3, 3, count)]),
        classes,
        np.zeros(count, bool),
    )


def cloud(seed=0):
    return (
        np.random.default_rng(seed)
        .uniform([20, -5, -2, 0], [30, 5, 0, 1], (3000, 4))
        .astype(np.float32)
    )


def test_the_published_network_has_its_size_and_names():
    model = Second(PUBLISHED, PUBLISHED_SHAPES)
    assert sum(p.numel() for p in model.parameters()) == 5_325_576
    shapes = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
    assert shapes["backbone_3d.conv_input.0.weight"] == (16, 3, 3, 3, 4)
    assert shapes["backbone_3d.conv4.2.1.running_var"] == (64,)
    assert shapes["backbone_3d.conv_out.0.weight"] == (128, 3, 1, 1, 64)
    assert shapes["backbone_2d.blocks.1.16.weight"] == (256, 256, 3, 3)
    assert shapes["backbone_2d.deblocks.1.0.weight"] == (256, 256, 2, 2)
    with torch.no_grad():
        outputs = model.eval()([cloud()])
    assert [tuple(out.shape) for out in outputs] == [
        (1, 211_200, 3),
        (1, 211_200, 7),
        (1, 211_200, 2),
    ]


def test_anchors_run_by_row_column_class_and_heading():
    np.testing.assert_allclose(ANCHORS.boxes[0], [0, -40, -1, 3.9, 1.6, 1.56, 0])
    np.testing.assert_allclose(ANCHORS.boxes[9], [70.4 / 175, -40, 0.265, 0.8, 0.6, 1.73, 1.57])
    np.testing.assert_allclose(ANCHORS.boxes[-1, :2], [70.4, 40])


@pytest.mark.parametrize(("seed", "slack"), [(0, 0), (1, 0), (2, 0), (3, 0.15)])
def test_assignment_matches_a_full_overlap_matrix(seed, slack):
    objects, expected = street(seed), np.zeros(len(ANCHORS.boxes), int)
    for index, (positive, negative) in enumerate([(0.6, 0.45), (0.5, 0.35), (0.5, 0.35)]):
        rows = np.flatnonzero(np.arange(len(expected)) // 2 % 3 == index)
        snapped = ANCHORS.boxes[rows], objects.boxes[objects.classes == index]
        for boxes in snapped:
            boxes[:, 6] = np.round(boxes[:, 6] / (np.pi / 2)) * np.pi / 2
        overlap = iou(*snapped)[0]
        expected[rows[overlap.max(axis=1) >= negative - slack]] = -1
        best = (overlap >= overlap.max(axis=0) - 1e-9).any(axis=1)
        expected[rows[best | (overlap.max(axis=1) >= positive - slack)]] = 1
    targets = ANCHORS.assign(objects, slack)
    np.testing.assert_array_equal(targets.positives, np.flatnonzero(expected == 1))
    np.testing.assert_array_equal(targets.ignored, np.flatnonzero(expected == -1))
    boxes = decode(targets.residuals, targets.directions, ANCHORS.boxes[targets.positives])
    np.testing.assert_allclose(
        np.unique(boxes.round(6), axis=0), np.unique(objects.boxes, axis=0), atol=1e-5
    )


def test_an_ignored_object_is_neither_positive_nor_negative():
    car = street(0, count=1)
    taught, ignored = (
        ANCHORS.assign(car),
        ANCHORS.assign(Objects(car.boxes, car.classes, ~car.ignored)),
    )
    assert not len(ignored.positives)
    assert set(ignored.ignored) == {*taught.positives, *taught.ignored}


def test_the_direction_bin_undoes_a_half_turn():
    rng = np.random.default_rng(0)
    boxes, anchors = random_boxes(rng, 100), random_boxes(rng, 100)
    residuals = encode(boxes, anchors)
    residuals[::2, 6] += np.pi
    np.testing.assert_allclose(decode(residuals, direction_bins(boxes[:, 6]), anchors), boxes)


def test_the_loss_matches_its_formulas_written_out():
    rng, total = np.random.default_rng(0), 0.0
    targets = [
        ANCHORS.assign(street(0)),
        ANCHORS.assign(street(1, count=0)),
        ANCHORS.assign(street(2, 3)),
    ]
    outputs = [
        rng.normal(mean, 0.5, (3, len(ANCHORS.boxes), n)) for mean, n in ((-5, 3), (0, 7), (0, 2))
    ]
    for frame, logits, residuals, directions in zip(targets, *outputs, strict=True):
        p, truth = 1 / (1 + np.exp(-logits)), np.zeros(logits.shape, bool)
        truth[frame.positives, frame.classes] = True
        focal = np.where(truth, -0.25 * (1 - p) ** 2 * np.log(p), -0.75 * p**2 * np.log(1 - p))
        error = residuals[frame.positives] - frame.residuals
        error = np.abs(np.column_stack([error[:, :6], np.sin(error[:, 6])]))
        box = np.where(error < 1 / 9, 4.5 * error**2, error - 1 / 18)
        odds = np.exp(directions[frame.positives])
        direction = -np.log(odds[np.arange(len(odds)), frame.directions] / odds.sum(axis=1))
        summed = (
            np.delete(focal, frame.ignored, axis=0).sum() + 2 * box.sum() + 0.2 * direction.sum()
        )
        total += summed / max(len(frame.positives), 1) / 3
    predictions = Predictions(*(torch.tensor(out, dtype=torch.float32) for out in outputs))
    assert detection_loss(predictions, targets).item() == pytest.approx(total, rel=1e-4)


def test_augmentation_keeps_every_objects_points_in_its_box():
    def cutout(box, tag):
        local = rng.uniform(-0.49, 0.49, (20, 3)) * box[3:6]
        points = Pose.upright(*box[:3], box[6]).apply(local)
        return Cutout(box, np.column_stack([points, np.full(20, tag)]).astype(np.float32))

    rng = np.random.default_rng(0)
    pool = [cutout(box, tag) for tag, box in enumerate(random_boxes(rng, 60, spread_m=12))]
    clutter = rng.uniform([-12, -12, -12, -1], [12, 12, 12, -1], (20_000, 4)).astype(np.float32)
    own = Objects(pool[0].box[None], np.zeros(1, int), np.zeros(1, bool))
    scan = np.vstack([pool[0].points, clutter[~contain(own.boxes, clutter)[0]]])
    for _ in range(6):
        points, objects = build("training", "training=paper").augmentation(
            scan, own, {"Car": pool}, rng
        )
        assert 5 < len(objects.boxes) < 20
        assert not np.triu(iou(objects.boxes, objects.boxes)[0], 1).any()
        for inside in contain(objects.boxes, points):
            assert (inside.sum(), len(set(points[inside, 3]))) == (20, 1)


def test_bent_ground_carries_objects_with_it_and_glass_loses_only_their_points():
    rng, augment = np.random.default_rng(0), build("training").augmentation
    cars = street(3, count=30)[np.arange(0, 30, 3)]
    inner = rng.uniform(-0.3, 0.3, (10, 200, 3)) * cars.boxes[:, None, 3:6]
    on_cars = [
        Pose.upright(*box[:3], box[6]).apply(p) for box, p in zip(cars.boxes, inner, strict=True)
    ]
    ground = np.column_stack([rng.uniform([0, -40], [70, 40], (2000, 2)), np.full(2000, -3.0)])
    scan = np.column_stack([np.vstack([*on_cars, ground]), np.arange(4000) < 2000]).astype(
        np.float32
    )
    rises_m = []
    for _ in range(5):
        points, objects = augment(scan, cars, {"Car": []}, rng)
        is_car = points[:, 3] == 1
        assert 1000 < is_car.sum() < (~is_car).sum() == 2000
        np.testing.assert_array_equal(contain(objects.boxes, points).any(axis=0), is_car)
        rises_m.append(np.ptp(points[~is_car, 2]))
    assert 0.5 < max(rises_m) < 5


def test_a_pasted_object_stands_on_its_new_road_and_a_sparse_one_is_ignored():
    rng, still = np.random.default_rng(0), {"mirror_share": 0, "max_turn_deg": 0, "scale": (1, 1)}
    augment = build("training", "training=paper").augmentation.model_copy(
        update=still | {"paste_on_road": True, "min_points": 7}
    )
    x, y = rng.uniform([0, -20], [40, 20], (5000, 2)).T
    scan = np.column_stack([x, y, 0.02 * x - 1.7, 0 * x]).astype(np.float32)
    pool = []
    for x_m, count in ((10, 7), (30, 6)):  # each on a road that falls to the left
        box = np.array([x_m, 10, -1.7 - 0.3 + 0.9, 4, 2, 1.6, 0])
        points = np.tile([*box[:3], 1], (count, 1)).astype(np.float32)
        pool.append(Cutout(box, points, np.array([0, -0.03, -1.7])))
    points, objects = augment(scan, street(0, count=0), {"Car": pool}, rng)
    order = np.argsort(objects.boxes[:, 0])
    np.testing.assert_allclose(objects.boxes[order, 2], [-0.6, -0.2], atol=1e-3)
    np.testing.assert_allclose(np.unique(points[points[:, 3] == 1, 2]), [-0.6, -0.2], atol=1e-3)
    assert objects.ignored[order].tolist() == [False, True]


def test_the_small_network_sees_the_same_wherever_a_scene_lies():
    torch.manual_seed(0)
    model = Second(SMALL, PUBLISHED_SHAPES).train()
    points = (np.floor(cloud() / 0.2) * 0.2 + 0.07).astype(np.float32)
    with torch.no_grad():
        here, there = (
            model([p]).class_logits.view(100, 88, 2)
            for p in (points, points + np.float32([8, 0, 0, 9]))
        )
    torch.testing.assert_close(here[:, 15:55], there[:, 25:65], atol=0.02, rtol=0)
    np.testing.assert_allclose(
        model.anchors.boxes[20] - model.anchors.boxes[0], [8, 0, 0, 0, 0, 0, 0]
    )


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize("points", [0, 1])
def test_a_nearly_empty_scan_trains_and_detects_nothing(points, backend):
    model, scan = (
        Second(SMALL.model_copy(update={"sparse_backend": backend}), PUBLISHED_SHAPES),
        cloud()[:points],
    )
    assert not len(model.detect(scan).boxes)
    detection_loss(model.train()([scan]), [model.anchors.assign(street(0, count=0))]).backward()
    assert all(tensor.isfinite().all() for tensor in model.state_dict().values())


def test_a_saved_detector_gives_the_same_boxes(tmp_path):
    shapes = {"Car": (4.5, 2.0, 1.4, -2.6)}
    model = Second(SMALL.model_copy(update={"min_score": 0.0}), shapes)
    save_detector(model, tmp_path / "m.safetensors")
    before, after = (m.detect(cloud()) for m in (model, load_detector(tmp_path / "m.safetensors")))
    assert len(before.boxes) > 10
    np.testing.assert_array_equal(before.boxes, after.boxes)


def test_a_config_yaml_of_todays_format_may_name_the_former_module():
    former = {"_target_": "v2x_fl.detector.config.SecondConfig"}
    config = upgrade_config({"algorithm": {}, "model": former})
    assert resolve_name(config["model"]["_target_"]) is type(SMALL)
