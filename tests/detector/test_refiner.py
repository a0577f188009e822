"""The second stage, and the levelling of scans that comes before the first."""

import copy

import numpy as np
import pytest
import torch
from support import build, random_boxes

from v2x_fl.detector import LossOptions, Objects
from v2x_fl.detector.anchors import PUBLISHED_SHAPES
from v2x_fl.detector.ops.choice import backend_for
from v2x_fl.detector.refiner.loss import examples, refiner_loss
from v2x_fl.detector.refiner.network import Proposals, Refined
from v2x_fl.detector.refiner.windows import Windows
from v2x_fl.geometry import Pose, contain, iou
from v2x_fl.geometry.road import raised, road_plane
from v2x_fl.kitti.folder import open_fleet

CAR_M = np.array([[4.4, 1.8, 1.5]])
NOTHING = Proposals(np.empty((0, 7)), np.empty(0, int))


def windows_of(boxes):
    return Windows.around(boxes, CAR_M.repeat(len(boxes), axis=0))


def detector(*overrides):
    torch.manual_seed(0)
    return build("model", "model.min_score=0", *overrides).build(PUBLISHED_SHAPES)


@pytest.fixture(scope="module")
def frame(smoke_data):
    folder = open_fleet(smoke_data)[0]
    truth = folder.annotations["000002"]
    boxes = truth.boxes_lidar[truth.labels.names == "Car"]
    return folder.scan("000002"), Objects(boxes, np.zeros(len(boxes), int), boxes[:, 0] > 60)


def test_a_box_survives_its_code():
    rng = np.random.default_rng(0)
    proposals, boxes = random_boxes(rng, 200, 30), random_boxes(rng, 200, 30)
    windows = windows_of(proposals)
    np.testing.assert_allclose(windows.decode(*windows.encode(boxes)), boxes, atol=1e-9)


def test_a_window_holds_the_points_of_its_box_with_the_sensor_in_one_quadrant():
    rng = np.random.default_rng(1)
    boxes = random_boxes(rng, 40, 8) * [1, 1, 0.1, 2, 0.4, 0.4, 1]
    scan = rng.uniform([-12, -12, -3, 0], [12, 12, 3, 1], (900, 4)).astype(np.float32)
    windows = windows_of(boxes)
    points, counts = windows.points(scan, slice(None))
    outlines = np.column_stack([boxes[:, :3], 2 * windows.halves_m, boxes[:, 6]])
    assert (outlines[:, 3] > boxes[:, 3]).all()
    assert np.ptp(outlines[:, 3]) > 1  # some are outsized
    for box, inside, own in zip(
        boxes, contain(outlines, scan), np.split(points, counts.cumsum()[:-1]), strict=True
    ):
        box_from_scan = Pose.upright(*box[:3], box[6]).inverse()
        away = -np.sign(box_from_scan.apply(np.zeros((1, 3)))[0, :2])
        expected_m = box_from_scan.apply(scan[inside, :3]) * [*away, 1]
        apart_m = np.abs(own[:, None] * (0.64 * CAR_M + 0.5) - expected_m).max(axis=2)
        assert len(own) == len(expected_m) > 5 or len(own) == len(expected_m) - 1  # a shared cell
        assert apart_m.min(axis=1).max() < 1e-4


def test_a_dense_window_is_thinned_evenly():
    rng = np.random.default_rng(0)
    spread = rng.uniform([18, -1, -1, 0], [22, 1, 1, 1], (300, 4))
    scan = np.vstack([np.tile([20, 0, 0, 0], (50_000, 1)), spread]).astype(np.float32)
    points, counts = windows_of(np.array([[20, 0, 0, 4, 2, 1.5, 0.1]])).points(scan, slice(None))
    assert counts.tolist() == [96]
    assert len(np.unique(points, axis=0)) == 96


@pytest.mark.parametrize(("mirror", "turn_rad"), [(1, 1.0), (-1, 0.0), (-1, 2.5)])
def test_boxes_turn_and_mirror_with_the_scene_whichever_way_a_proposal_faces(
    mirror, turn_rad, frame
):
    model, (scan, objects) = detector().eval(), frame
    torch.nn.init.normal_(model.refiner.head.weight)
    motion = Pose(Pose.upright(0, 0, 0, turn_rad).rotation * [1, mirror, 1], np.zeros(3))
    moved = np.column_stack([motion.apply(scan[:, :3]), scan[:, 3]]).astype(np.float32)
    reversed_boxes = motion.apply_to_boxes(objects.boxes) + np.pi * np.eye(7)[6]
    with torch.no_grad():
        before, after = (
            model._refine([points], [Proposals(boxes, objects.classes)]).boxes()
            for points, boxes in ((scan, objects.boxes), (moved, reversed_boxes))
        )
    assert np.abs(before - objects.boxes)[:, :2].mean() > 0.1
    # The median, because rounding moves a few points into other cells.
    errors = np.abs(after - motion.apply_to_boxes(before))
    assert np.median(errors, axis=0).max() < 1e-3


@pytest.mark.parametrize("model", ["second_small", "pointpillars_small"])
def test_both_backends_give_the_refiner_the_same_loss_and_gradients(model, frame):
    ours, (scan, objects) = detector(f"model={model}").refiner, frame
    drawn = examples(NOTHING, objects, ours.sizes_m, np.random.default_rng(0))
    gradients = []
    for name, refiner in (("torch", copy.deepcopy(ours)), ("auto", ours)):
        config = build("model", f"model={model}", f"model.sparse_backend={name}")
        backend = backend_for(config, torch.device("cpu"), torch.float32)
        refiner_loss(refiner([scan], [drawn.proposals], -1.7, backend), [drawn]).backward()
        gradients.append({key: value.grad for key, value in refiner.named_parameters()})
    assert gradients[0]["embedding.weight"].abs().max() > 1e-4
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


def test_proposals_are_taught_by_objects_of_their_own_class():
    boxes = np.array([[x_m, 0, -1, 4.4, 1.8, 1.5, 0] for x_m in (10, 20, 30, 40)])
    # A car, an ignored one, and an object of another class. Nothing is at 40 m.
    objects = Objects(boxes[:3], np.array([0, 0, -1]), np.array([False, True, True]))
    found = Proposals(boxes + 0.5 * np.eye(7)[0], np.zeros(4, int))
    proposals, targets, matched = examples(found, objects, CAR_M, np.random.default_rng(0))
    taught = dict(zip(proposals.boxes[1:, 0].tolist(), matched[1:].tolist(), strict=True))
    assert taught == {10.5: True, 30.5: False, 40.5: False}
    assert 0.3 < iou(proposals.boxes[:1], boxes[:1])[1].item() < 1  # the car's own, with errors
    np.testing.assert_array_equal(targets[matched], boxes[[0, 0]])


def test_the_loss_is_zero_only_for_the_true_box_front_and_quality():
    objects = Objects(
        np.array([[20, 5, -1, 4, 1.7, 1.4, 2.0]]), np.zeros(1, int), np.zeros(1, bool)
    )
    false_alarm = Proposals(np.array([[40, 0, -1, 4, 2, 1.5, 0]]), np.zeros(1, int))
    drawn = examples(false_alarm, objects, CAR_M, np.random.default_rng(0))
    windows = windows_of(drawn.proposals.boxes)
    codes, is_reversed = map(torch.tensor, windows.encode(drawn.targets))
    right = Refined(windows, codes.float(), 40.0 * is_reversed - 20, torch.tensor([20.0, -20]))

    def loss(**changes):
        return refiner_loss(right._replace(**changes), [drawn]).item()

    assert loss() < 1e-6
    assert loss(reversed_logits=torch.zeros(2)) == pytest.approx(2 * np.log(2))
    assert loss(quality_logits=torch.zeros(2)) == pytest.approx(np.log(2))
    longer = right.codes + 0.2 * torch.eye(7)[2]
    assert loss(codes=longer) == pytest.approx(2 / 3 * (0.2 - 0.025), rel=1e-3)


@pytest.mark.parametrize("points", [0, 1])
def test_a_nearly_empty_frame_trains_both_stages(points, frame):
    model, (scan, objects) = detector("model.min_score=0.05").train(), frame
    model.loss([scan[:points]], [objects[:0]], LossOptions()).backward()
    assert all(p.grad.isfinite().all() for p in model.refiner.parameters())
    assert all(tensor.isfinite().all() for tensor in model.state_dict().values())


def test_other_anchors_leave_the_refined_boxes_as_they_were(frame):
    model = detector()
    before, after = (
        own.detect(frame[0]) for own in (model, model.with_anchors({"Car": (5, 2.1, 1.9, -1.6)}))
    )
    assert len(before.boxes) > 3
    np.testing.assert_allclose(after.boxes, before.boxes, atol=1e-3)


@pytest.mark.parametrize("plane", [[0.004, -0.003, -1.7], [0.15, -0.1, -6], [0, 0, 0]])
def test_the_plane_is_the_roads_beside_wider_pavements_walls_and_reflections(plane):
    rng = np.random.default_rng(0)
    x, y = rng.uniform([0, -25], [60, 25], (20_000, 2)).T
    z = np.select([np.abs(y) < 7, y > 15], [0, rng.uniform(1, 9, len(x))], 0.15)
    z += rng.normal(0, 0.005, len(x)) - 8 * (rng.random(len(x)) < 0.001)
    found = road_plane(raised(np.column_stack([x, y, z]), np.array(plane, float)))
    assert np.abs(found - plane) @ [40, 7, 1] < 0.06  # metres off, anywhere on the road


def test_too_little_ground_gives_no_plane_and_a_line_of_it_no_slope_across():
    line = np.column_stack([np.linspace(4, 39, 500), np.zeros(500), np.linspace(-2, -1.3, 500)])
    assert road_plane(line[:100]) is None
    assert road_plane(np.full((50, 3), np.nan)) is None
    np.testing.assert_allclose(road_plane(line), [0.02, 0, -2.08], atol=1e-3)
