from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import least_squares

from v2x_fl.coding.octree import decode_points, encode_points
from v2x_fl.cooperation import BoxMessage, Earlier, Early, Late, Observation
from v2x_fl.cooperation.alignment import Sightings, correct
from v2x_fl.cooperation.tracking import speeds_mps
from v2x_fl.detector.interface import Detections
from v2x_fl.geometry import Pose, contain, enlarged, iou, wrap_angle

RNG = np.random.default_rng
FAR_M = np.array([4e5, 5e6, 1800])  # as in a georeferenced map


def cars(rng, count=12):
    """One to a cell of 10 m, so that none overlap."""
    cells = np.column_stack(np.divmod(rng.permutation(36)[:count], 6)) * 10 - [-10, 25]
    sizes = rng.uniform([3.5, 1.6, 1.4], [5.2, 2.1, 1.8], (count, 3))
    centres = cells + rng.uniform(-2, 2, (count, 2))
    return np.column_stack([centres, np.full(count, -0.9), sizes, rng.uniform(-3, 3, count)])


def found(boxes, score=0.9):
    return Detections(boxes, np.full(len(boxes), "Car"), np.full(len(boxes), score))


def member(pose, boxes, believed=None, time_s=0.0, **parts):
    """At this pose, seeing these boxes of the world."""
    parts = {"points": np.empty((0, 4), np.float32), "detect": None} | parts
    detections = found(pose.inverse().apply_to_boxes(boxes))
    return Observation(time_s, believed or pose, detections=detections, **parts)


@pytest.mark.parametrize("count", [0, 1, 25])
def test_a_message_comes_back_within_half_a_step_anywhere_on_earth(count):
    rng, pose = RNG(count), Pose.upright(*FAR_M, -2.0)
    speeds = np.where(rng.random(count) < 0.3, np.nan, rng.uniform(-30, 30, count))
    parts = cars(rng, count), rng.integers(0, 8, count), rng.random(count), speeds
    sent = BoxMessage(1.7e9, pose, *parts)
    heard, rest = BoxMessage.decode(sent.encode() + b"rest", FAR_M + 480, 1.7e9 + 5)
    assert (rest, heard.classes.tolist()) == (b"rest", sent.classes.tolist())
    assert heard.time_s == pytest.approx(sent.time_s, abs=1e-3)
    np.testing.assert_allclose(heard.world_from_level, pose, atol=0.01, rtol=0)
    assert (abs(heard.boxes - sent.boxes) <= [0.05, 0.05, 0.04, 0.075, 0.04, 0.04, 0.014]).all()
    np.testing.assert_allclose(heard.scores, sent.scores, atol=0.025)
    np.testing.assert_allclose(heard.speeds_mps, speeds, atol=0.25)


@pytest.mark.parametrize("count", [0, 1, 3000])
def test_coded_points_are_the_occupied_cells(count):
    points = np.column_stack([RNG(0).normal(0, [9, 2, 0.2], (count, 3)), np.full(count, 0.4)])
    cells = {tuple(cell) for cell in np.rint(points[:, :3] / 0.25).tolist()}
    heard = decode_points(encode_points(np.vstack([points, [1e5, 0, 0, 0]]), 0.25), 0.25)
    assert sorted(map(tuple, (heard[:, :3] / 0.25).tolist())) == sorted(cells)
    np.testing.assert_allclose(heard[:, 3], 0.4, atol=1 / 30)


def test_speeds_are_over_the_ground_while_the_sender_drives_and_turns():
    boxes, speeds = cars(RNG(0), 6), np.array([0, 12, -7, 3, 36, 0.0])
    courses = np.pad(np.column_stack([np.cos(boxes[:, 6]), np.sin(boxes[:, 6])]), ((0, 0), (0, 5)))
    earlier = []
    for age_s in np.arange(1, 6) / 10:
        then = Pose.upright(-9 * age_s, 0, 0, -0.3 * age_s)
        seen = then.inverse().apply_to_boxes(boxes - age_s * speeds[:, None] * courses)
        earlier.append(Earlier(age_s, then, found(seen[:5])))
    own = member(Pose.upright(0, 0, 0, 0), boxes, earlier=earlier)
    np.testing.assert_allclose(speeds_mps(own, boxes), [0, 12, -7, 3, 36, np.nan], atol=1e-6)


def turned(boxes, place_m, change):
    """About a place, and then shifted."""
    pose = Pose.upright(*place_m + change[:2], 0, change[2]) @ Pose.upright(*-place_m, 0, 0)
    return pose.apply_to_boxes(boxes)


def sightings_of(views, places_m, error_m):
    count, starts = sum(map(len, views)), np.cumsum([0, *map(len, views)])
    return Sightings(
        np.vstack(views), np.zeros(count, np.int64), np.full(count, error_m), starts, places_m
    )


def test_the_correction_is_the_least_squares_pose_and_its_covariance_is_true():
    rng, places_m, distances = RNG(0), np.array([[0.0, 0], [30, 10]]), []
    spreads = np.array([1, 1, np.radians(1)])
    for trial in range(150):
        world, error = cars(rng), rng.normal(0, spreads)
        mine, theirs = (
            own + rng.normal(0, [0.05, 0.05, 0, 0, 0, 0, 0.0125], own.shape)
            for own in (world[:8], turned(world[3:], places_m[1], error))
        )
        changes, covariances = correct(sightings_of([mine, theirs], places_m, 0.05), *spreads[1:])
        distances.append((miss := changes[1] + error) @ np.linalg.solve(covariances[1], miss))

        def misses(change, mine=mine, theirs=theirs):
            apart = turned(theirs[:5], places_m[1], change) - mine[3:]
            scaled = np.append(apart[:, :2], 4 * wrap_angle(apart[:, 6])) / (0.05 * 2**0.5)
            return np.append(scaled, change / spreads)

        if trial < 5:
            best = least_squares(misses, np.zeros(3)).x
            assert (abs(changes[1] - best) < [0.04, 0.04, 0.002]).all()
    assert 1.5 < np.mean(distances) < 3.6  # χ² of three degrees; the robust weights overstate it


def test_a_sender_is_tied_to_the_ego_through_another_and_one_apart_stays_uncertain():
    world, places_m = cars(RNG(1), 16), np.array([[0.0, 0], [20, 0], [40, 5], [10, 30]])
    errors = RNG(2).normal(0, [1, 1, 0.02], (4, 3)) * [[0], [1], [1], [1]]
    views = world[:4], world[:8], world[4:12], world[12:]
    sightings = sightings_of(
        list(map(turned, views, places_m, errors)), places_m + errors[:, :2], 0.01
    )
    changes, covariances = correct(sightings, 1.0, 0.02)
    np.testing.assert_allclose(changes[:3], -errors[:3], atol=0.03)
    assert not changes[3].any()
    np.testing.assert_allclose(covariances[3], np.diag([1, 1, 0.02**2]), atol=1e-9)


def test_boxes_arrive_in_the_egos_frame_and_an_unsure_pose_lowers_their_scores():
    ego = Pose.upright(*FAR_M, 1.0)
    sender, world = ego @ Pose.upright(35, 8, 0, 2.5), ego.apply_to_boxes(truth := cars(RNG(3)))
    believed = sender @ Pose.upright(0.8, -0.7, 0, 0.02)
    fusion = Late(pose_noise_m=0.6, pose_noise_deg=1.0)
    ego_box = ego.apply_to_boxes(np.array([[0, 0, -0.9, 4.8, 2.1, 1.5, 0]]))

    def fused(seen, fusion=fusion):
        message = fusion.send(member(sender, seen, believed), b"")
        return fusion.fuse(member(ego, world[:6]), [message])

    tied, apart = fused(np.vstack([world[2:], ego_box])), fused(world[6:])
    assert len(tied.boxes) == len(apart.boxes) == 12
    assert iou(truth, tied.boxes)[1].max(axis=1).min() > 0.8
    assert tied.scores.min() > 0.7 > apart.scores[6:].max()
    np.testing.assert_allclose(apart.scores[:6], 0.9)
    raw = fused(world[2:], fusion.model_copy(update={"correct_poses": False}))
    assert iou(truth, raw.boxes)[1].max(axis=1).min() < 0.5


def test_a_late_box_and_its_points_are_moved_on_by_its_speed():
    ego, sender = Pose.upright(0, 0, 0, 0), Pose.upright(40, 0, 0, 3.0)
    box, step = np.array([[20, 9, -0.9, 4.5, 1.9, 1.5, 0]]), np.array([1.0, 0, 0, 0, 0, 0, 0])
    earlier = [Earlier(0.1, ego, member(sender, box - step).detections)]
    on_it = sender.inverse().apply(box[:, :3] + RNG(0).uniform(-0.6, 0.6, (50, 3)))
    points = np.pad(np.vstack([on_it, [[5, 0, -1.7]]]), ((0, 0), (0, 1))).astype(np.float32)
    own, clouds = member(sender, box, earlier=earlier, points=points), []
    now = member(ego, box[:0], time_s=0.5, detect=lambda cloud: clouds.append(cloud) or found(box))
    np.testing.assert_allclose(
        Late().fuse(now, [Late().send(own, b"")]).boxes, box + 5 * step, atol=0.1
    )
    for points, count in (("objects", 50), ("all", 51)):
        early = Early(step_m=0.02, points=points, most_points=50)
        early.fuse(now, [early.send(own, b"")])
        assert (len(clouds[-1]), contain(box + 5 * step, clouds[-1]).sum()) == (count, 50)
    unsure = Early(pose_noise_m=1.0)
    assert not len(unsure.fuse(now, [unsure.send(own, b"")]).boxes)
    own = replace(own, own_box=np.array([0, 0, -0.9, 4.8, 2.1, 1.5, 0]))
    for is_sent in (True, False):
        early = Early(send_own_box=is_sent)
        fused = early.fuse(replace(now, time_s=0), [early.send(own, b"")])
        assert sorted(fused.boxes[:, 0].round()) == [20, 40][: 1 + is_sent]


def test_early_fusion_sends_a_few_points_from_all_over_each_object():
    boxes = np.array([[10, 0, -0.9, 4.5, 1.9, 1.5, 0], [40, 9, -0.9, 4.5, 1.9, 1.5, 0]])
    near = boxes[0, :3] + RNG(0).uniform(-0.4, 0.4, (2000, 3)) * boxes[0, 3:6]
    far = boxes[1, :3] + np.outer(np.arange(-2, 3), [1, 0, 0])
    points = np.pad(np.vstack([near, far, far - [0, 0, 0.75]]), ((0, 0), (0, 1)))
    own = member(Pose.upright(0, 0, 0, 0), boxes, points=points.astype(np.float32))
    rest = BoxMessage.decode(Early(most_points=30).send(own, b""), np.zeros(3), 0)[1]
    sent = decode_points(rest, 0.1)
    inside = contain(enlarged(boxes, 0.3), sent)
    assert inside.sum(axis=1).tolist() == [30, 5]  # and none of the road under the far one
    assert (np.ptp(sent[inside[0], :3], axis=0) > 0.6 * boxes[0, 3:6]).all()


def test_a_sender_leaves_out_what_the_ego_is_sure_of():
    world, ego, sender = cars(RNG(4)), Pose.upright(0, 0, 0, 0), Pose.upright(30, 5, 0, 2)
    asking = member(ego, world[:9])
    asking = replace(asking, detections=asking.detections._replace(scores=np.r_[[0.9] * 8, 0.5]))
    own = member(sender, world)
    own = replace(own, points=np.pad(own.detections.boxes[:, :3], ((0, 0), (0, 1))))
    fusion = Early(skip_seen=True)
    heard, rest = BoxMessage.decode(fusion.send(own, fusion.request(asking)), np.zeros(3), 0)
    expected = own.detections.boxes[[0, 1, 2, 8, 9, 10, 11]]  # three stay, to align by
    np.testing.assert_allclose(heard.boxes[:, :2], expected[:, :2], atol=0.051)
    inside = contain(enlarged(own.detections.boxes, 0.1), decode_points(rest, fusion.step_m))
    assert inside.sum(axis=1).tolist() == [0] * 8 + [1] * 4
