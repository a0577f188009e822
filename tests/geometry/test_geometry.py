import numpy as np
import pytest
import shapely
from scipy.spatial import Delaunay
from scipy.spatial.transform import Rotation
from shapely import affinity
from support import random_boxes

from v2x_fl.geometry.boxes import EDGES, contain, corners
from v2x_fl.geometry.overlap import iou, suppress, vote
from v2x_fl.geometry.pose import Pose


def outline(box):
    x, y, _, length, width, _, heading = box
    upright = shapely.box(x - length / 2, y - width / 2, x + length / 2, y + width / 2)
    return affinity.rotate(upright, heading, use_radians=True)


def test_overlap_matches_shapely():
    rng = np.random.default_rng(0)
    first, second = random_boxes(rng, 40), random_boxes(rng, 40)
    bev, full = iou(first, second)
    assert 0.2 < (bev > 0).mean() < 0.8
    for i, a in enumerate(first):
        for j, b in enumerate(second):
            area = outline(a).intersection(outline(b)).area
            rise = min(a[2] + a[5] / 2, b[2] + b[5] / 2) - max(a[2] - a[5] / 2, b[2] - b[5] / 2)
            volume = area * max(rise, 0)
            assert bev[i, j] == pytest.approx(area / outline(a).union(outline(b)).area, abs=1e-9)
            assert full[i, j] == pytest.approx(
                volume / (a[3:6].prod() + b[3:6].prod() - volume), abs=1e-9
            )


def test_equal_boxes_overlap_wholly_and_touching_ones_not_at_all():
    boxes = random_boxes(np.random.default_rng(1), 100, spread_m=70)
    reversed_boxes, touching = boxes + np.array([0, 0, 0, 0, 0, 0, np.pi]), boxes.copy()
    touching[:, :2] += boxes[:, 3:4] * np.column_stack([np.cos(boxes[:, 6]), np.sin(boxes[:, 6])])
    for other, expected in ((boxes, 1), (reversed_boxes, 1), (touching, 0)):
        for overlap in iou(boxes, other):
            np.testing.assert_allclose(overlap.diagonal(), expected, atol=1e-9)


def test_suppression_matches_a_greedy_loop():
    boxes, kept = random_boxes(np.random.default_rng(2), 80, spread_m=10), []
    shapes = [outline(box) for box in boxes]
    for i, shape in enumerate(shapes):
        if all((shape & shapes[k]).area <= 0.1 * (shape | shapes[k]).area for k in kept):
            kept.append(i)
    assert suppress(boxes, 0.1).tolist() == kept
    assert suppress(boxes, 0.1, most=5).tolist() == kept[:5]


def test_a_vote_averages_near_boxes_whichever_way_they_face():
    boxes = np.array(
        [[0, 0, 0, 4, 2, 1, 0], [0.4, 0, 0.2, 4.8, 2, 1, np.pi + 0.08], [3, 0, 0, 4, 2, 1, 0]]
    )
    voted = vote(boxes[:1], boxes, np.array([[3.0, 1, 9]]), min_iou=0.5)
    np.testing.assert_allclose(voted, [[0.1, 0, 0.05, 4.2, 2, 1, 0.02]], atol=1e-12)


def test_corners_of_a_box_that_faces_y():
    points = corners(np.array([[10, 0, 1, 4, 2, 1, np.pi / 2]]))[0]
    np.testing.assert_allclose([points.min(0), points.max(0)], [[9, -2, 0.5], [11, 2, 1.5]])
    lengths = np.linalg.norm(points[EDGES[:, 0]] - points[EDGES[:, 1]], axis=1)
    np.testing.assert_allclose(sorted(lengths), [1] * 4 + [2] * 4 + [4] * 4)


def test_points_in_boxes_match_their_convex_hulls():
    rng = np.random.default_rng(3)
    boxes, points = random_boxes(rng, 10), rng.uniform(-4, 4, (3000, 3))
    expected = [Delaunay(hull).find_simplex(points) >= 0 for hull in corners(boxes)]
    np.testing.assert_array_equal(contain(boxes, points), expected)


def test_poses_compose_and_invert_as_matrices():
    a = Pose(Rotation.from_rotvec([0.3, -1, 2]).as_matrix(), np.array([1.0, 2, 3]))
    b = Pose.upright(4, 5, 6, 0.7)
    np.testing.assert_allclose((a @ b).matrix, a.matrix @ b.matrix)
    np.testing.assert_allclose(a.inverse().matrix, np.linalg.inv(a.matrix))


def test_moving_boxes_moves_their_corners():
    pose, boxes = Pose.upright(4, 5, 6, 2.7), random_boxes(np.random.default_rng(4), 10)
    np.testing.assert_allclose(corners(pose.apply_to_boxes(boxes)), pose.apply(corners(boxes)))
