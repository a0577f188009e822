import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import build, oracle

from v2x_fl.data_tools import Bodies, Scan
from v2x_fl.data_tools.embedded.meshes import slab
from v2x_fl.data_tools.embedded.raycast import Scene, mesh_poses
from v2x_fl.data_tools.embedded.world import EpisodeWorld, World
from v2x_fl.data_tools.labelling import label
from v2x_fl.data_tools.recording import Episode
from v2x_fl.geometry.boxes import contain, enlarged
from v2x_fl.geometry.pose import Pose
from v2x_fl.kitti.calibration import Calibration

SCENARIO = build("scenario")


def lidar(**changes):
    return SCENARIO.lidar.model_copy(update=changes)


def cast(meshes, placements, pose, sensor):
    rays = (sensor.elevations_rad, sensor.azimuths_rad, sensor.range_m)
    return Scene(meshes).cast(mesh_poses(np.array(placements, float)), pose, *rays)


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    world = World(SCENARIO, tmp_path_factory.mktemp("sumo"))
    episode_world = EpisodeWorld(world, episode := Episode(0, "train", range(100, 101)))
    (snapshot,) = episode_world.snapshots(episode.ticks, sway_deg=5)
    meshes = [*world.static_meshes, *(actor.mesh for actor in episode_world.actors)]
    poses = map(Pose.from_matrix, [*world.world_from_static, *snapshot.world_from_actor])
    return episode_world, snapshot, np.concatenate(list(map(Pose.apply, poses, meshes)))


@pytest.mark.parametrize(
    ("vehicle", "fov_deg", "tilt"), [(0, 90, 0), (1, 360, 0), (2, 360, 0.3), (3, 200, -0.1)]
)
def test_ranges_match_open3d(town, vehicle, fov_deg, tilt):
    open3d = oracle("open3d")
    episode_world, snapshot, world = town
    x_m, y_m, _ = snapshot.world_from_actor[vehicle, :, 3]
    rotation = Rotation.from_euler("ZYX", [2 * vehicle, tilt, tilt / 2]).as_matrix()
    pose, sensor = Pose(rotation, np.array([x_m, y_m, 1.7])), lidar(horizontal_fov_deg=fov_deg)
    ours = episode_world.ranges_m(snapshot, pose, sensor)

    vertices = (world - pose.translation_m).reshape(-1, 3).astype(np.float32)
    scene = open3d.t.geometry.RaycastingScene()
    scene.add_triangles(vertices, np.arange(len(vertices), dtype=np.uint32).reshape(-1, 3))
    up, left = np.meshgrid(sensor.elevations_rad, sensor.azimuths_rad, indexing="ij")
    directions = (
        np.stack([np.cos(up) * np.cos(left), np.cos(up) * np.sin(left), np.sin(up)], -1)
        @ rotation.T
    )
    rays = np.concatenate([np.zeros_like(directions), directions], axis=-1).astype(np.float32)
    theirs = scene.cast_rays(rays)["t_hit"].numpy()
    theirs[theirs > 100] = np.inf
    assert 0.5 < np.isfinite(theirs).mean() < 1
    # Open3D works in float32, so a ray that grazes an edge may fall on its other side.
    assert np.isclose(ours, theirs, rtol=1e-4, atol=1e-3).mean() > 0.9998


def test_level_ground_lies_at_height_over_sine():
    sensor = lidar(horizontal_fov_deg=360)
    ranges_m = cast([slab(900, 900, -1, 0)], [[3, 4, 0, 1]], Pose.upright(0, 0, 1.7, 0.5), sensor)
    expected = -1.7 / np.sin(np.radians(10 - np.arange(64) * 40 / 63))
    expected[(expected < 0) | (expected > 100)] = np.inf
    np.testing.assert_allclose(ranges_m, np.tile(expected[:, None], 1800))


def test_points_follow_carlas_ray_layout():
    sensor = lidar(channels=3, azimuth_step_deg=22.5, noise_stddev_m=0)
    x, y, z, intensity = sensor.measure(np.full((3, 4), 20.0), np.random.default_rng(0)).T
    np.testing.assert_allclose(
        np.degrees(np.arcsin(z / 20)), np.repeat([10, -10, -30], 4), atol=1e-4
    )
    np.testing.assert_allclose(np.degrees(np.arctan2(-y, x)), [-45, -22.5, 0, 22.5] * 3, atol=1e-4)
    np.testing.assert_allclose(intensity, np.exp(-0.08), rtol=1e-6)


@pytest.mark.parametrize(
    ("range_m", "general", "kept"), [(55, 0, 1), (100, 0, 0.935), (100, 0.45, 0.514)]
)
def test_drop_off_and_noise_follow_carlas_rules(range_m, general, kept):
    sensor = lidar(horizontal_fov_deg=360, dropoff_general_rate=general, noise_stddev_m=0.1)
    points = sensor.measure(np.full((64, 1800), float(range_m)), np.random.default_rng(0))
    assert len(points) / (64 * 1800) == pytest.approx(kept, abs=0.004)
    assert np.linalg.norm(points[:, :3], axis=1).std() == pytest.approx(0.1, rel=0.02)
    assert np.ptp(points[:, 3]) == 0  # from the true range


@pytest.mark.parametrize(("wall_edge_m", "occluded"), [(-3, [0]), (-0.2, [1]), (0.2, [2]), (3, [])])
@pytest.mark.parametrize("heading", [0, np.pi])
def test_occlusion_follows_the_share_that_a_wall_hides(wall_edge_m, occluded, heading):
    """From 10 m, the wall's edge sweeps across a car at 20 m that spans ±0.55 m there."""
    sensor, pose = lidar(horizontal_fov_deg=360), Pose.upright(0, 0, 1.7, heading)
    car, wall = slab(4, 2, 0, 1.5), slab(0.1, 10, 0, 5)
    places = [[0, 0, 0, 0], [20, 0, 0, 0], [10, wall_edge_m - 5, 0, 0]]
    points = sensor.measure(cast([car, car, wall], places, pose, sensor), np.random.default_rng(0))
    centres = mesh_poses(np.array([[0, 0, 0.75, 0], [20, 0, 0.75, 0]]))
    bodies = Bodies(np.array([7, 8]), np.array(["Car"] * 2), centres, np.array([[4, 2, 1.5]] * 2))
    frame = label(bodies, Scan(7, points, pose, 0.0, True), Calibration.virtual())
    assert frame.labels.occluded.tolist() == occluded
    assert frame.object_ids.tolist() == [8] * len(occluded)
    assert (
        np.linalg.norm(points[:, :3], axis=1).min()
        < 1
        < np.linalg.norm(frame.points[:, :3], axis=1).min()
    )


def test_a_tilted_objects_points_all_lie_in_its_upright_box():
    sensor, body = lidar(noise_stddev_m=0), slab(4, 2, -0.75, 0.75)
    pose = Pose(Rotation.from_euler("ZYX", [0.3, 0.1, -0.15]).as_matrix(), np.array([0, 0, 1.7]))
    tilted = mesh_poses(np.array([[12, 3, 1, 2.2]]), np.array([[0.2, -0.1]]))
    ranges_m = Scene([body]).cast(tilted, pose, sensor.elevations_rad, sensor.azimuths_rad, 100)
    points = sensor.measure(ranges_m, np.random.default_rng(0))
    own = mesh_poses(np.array([[0, 0, 0.75, 0]]))
    sizes_m = np.array([[4, 2, 1.5]] * 2)
    bodies = Bodies(np.arange(2), np.array(["Car"] * 2), np.vstack([own, tilted]), sizes_m)
    boxes = label(bodies, Scan(0, points, pose, 0.0, True), Calibration.virtual()).boxes_lidar
    assert len(points) > 500
    assert contain(enlarged(boxes, 1e-4), points).all()
    vertices = (pose.inverse() @ Pose.from_matrix(tilted[0])).apply(body.reshape(-1, 3))
    local = Pose.upright(*boxes[0, :3], boxes[0, 6]).inverse().apply(vertices)
    np.testing.assert_allclose(np.ptp(local, axis=0), boxes[0, 3:6])  # and it is no larger
