"""The inner steps, each beside the fastest library that does the same. Their results must agree."""

import cvxpy as cp
import numpy as np
import open3d
import shapely
import torch
from spconv.pytorch.utils import PointToVoxel
from support import build, draw_problem, random_boxes

from benchmarks.timing import heading, median_s, row
from v2x_fl.data_tools.embedded.world import EpisodeWorld, World
from v2x_fl.detector.ops.cpu.voxels import voxelise
from v2x_fl.federated.aggregators import Ideal
from v2x_fl.federated.interface import Round
from v2x_fl.geometry.boxes import corners
from v2x_fl.geometry.overlap import iou
from v2x_fl.geometry.pose import Pose
from v2x_fl.wireless.link import gains_and_noise
from v2x_fl.wireless.solvers.fixed import Baseline
from v2x_fl.wireless.solvers.transmitters import best_transmitters

RNG = np.random.default_rng(77)


def main(scratch):
    heading("step", "input", "peer", "peer (ms)", "ours (ms)", "ratio")
    for step, size, peer, theirs, ours in (
        *rays(scratch),
        *overlaps(),
        *transmitters(),
        *means(),
    ):
        row(step, size, peer, 1e3 * theirs, 1e3 * ours, theirs / ours)


def rays(scratch):
    """A tick of four LiDARs in traffic, and voxels of what they see."""
    for lines, fov_deg in ((26, 90), (64, 360)):
        sensor = [
            f"scenario.lidar.channels={lines}",
            f"scenario.lidar.horizontal_fov_deg={fov_deg}",
        ]
        scenario = build("scenario", "scenario=intersection", "seed=77", *sensor)
        (folder := scratch / str(lines)).mkdir()
        world, episode = World(scenario, folder), build("recording").episodes[0]
        episode_world, lidar = EpisodeWorld(world, episode), scenario.lidar
        snapshot = list(episode_world.snapshots(episode.ticks[:5], 0.3))[-1]
        mount = Pose.upright(0, 0, lidar.height_m, 0)
        poses = [Pose.from_matrix(matrix) @ mount for matrix in snapshot.world_from_actor[:4]]

        def ours(episode_world=episode_world, snapshot=snapshot, poses=poses, lidar=lidar):
            return np.array([episode_world.ranges_m(snapshot, pose, lidar) for pose in poses])

        forms = [
            _open3d(world, episode_world, snapshot, poses, lidar, split) for split in (False, True)
        ]
        for theirs in forms:
            assert np.isclose(ours(), theirs(), rtol=1e-3).mean() > 0.999
        fastest_s = min(median_s(theirs, 11) for theirs in forms)
        yield "Ray casting", f"{ours().size:,} rays", "Open3D", fastest_s, median_s(ours, 11)
        yield _voxels(lidar.measure(ours()[0], RNG))


def _open3d(world, episode_world, snapshot, poses, lidar, split):
    """On both cores. With `split`, what stands still gets a tree of its own, built only once."""

    def scene_of(*parts):
        vertices = np.concatenate(parts, dtype=np.float32).reshape(-1, 3)
        scene = open3d.t.geometry.RaycastingScene()
        scene.add_triangles(vertices, np.arange(len(vertices), dtype=np.uint32).reshape(-1, 3))
        return scene

    def placed(meshes, matrices):
        pairs = zip(meshes, matrices, strict=True)
        return [x.reshape(-1, 3) @ m[:, :3].T + m[:, 3] for x, m in pairs if np.isfinite(m).all()]

    meshes, moving = (
        [actor.mesh for actor in episode_world.actors],
        len(episode_world.drivers + episode_world.walkers),
    )
    still = placed(world.static_meshes, world.world_from_static)
    still = np.concatenate(still + placed(meshes[moving:], snapshot.world_from_actor[moving:]))
    kept = [scene_of(still)] if split else []
    up, left = np.meshgrid(lidar.elevations_rad, lidar.azimuths_rad, indexing="ij")
    ahead = np.stack([np.cos(up) * np.cos(left), np.cos(up) * np.sin(left), np.sin(up)], -1)

    def cast():
        movers = placed(meshes[:moving], snapshot.world_from_actor[:moving])
        scenes = [*kept, scene_of(*movers, *([] if split else [still]))]
        beams = np.empty((len(poses), *up.shape, 6), np.float32)
        for own, pose in zip(beams, poses, strict=True):
            own[..., :3], own[..., 3:] = pose.translation_m, ahead @ pose.rotation.T
        ranges_m = np.min([scene.cast_rays(beams)["t_hit"].numpy() for scene in scenes], axis=0)
        return np.where(ranges_m <= lidar.range_m, ranges_m, np.inf)

    return cast


def _voxels(points):
    config = build("model", "model=second")
    to_voxels = PointToVoxel([0.05, 0.05, 0.1], [0, -40, -3, 70.4, 40, 1], 4, 40_000, 5)

    def theirs():
        voxels, _, counts = to_voxels(torch.from_numpy(points))
        return voxels.sum(dim=1) / counts[:, None]

    def ours():
        return voxelise([points], config, 40_000)[0]

    np.testing.assert_allclose(ours().sum(0, float), theirs().double().sum(0), rtol=1e-4)
    size = f"{len(points):,} points"
    return "Voxel means", size, "spconv", median_s(theirs, 51), median_s(ours, 51)


def overlaps():
    for count in (100, 1000):
        first, second = (random_boxes(RNG, count, spread_m=30) for _ in range(2))

        def theirs(first=first, second=second):
            a, b = (
                shapely.polygons(corners(boxes)[:, [0, 2, 6, 4], :2]) for boxes in (first, second)
            )
            i, j = shapely.STRtree(b).query(a, "intersects")
            shared, matrix = shapely.area(shapely.intersection(a[i], b[j])), np.zeros((len(a),) * 2)
            matrix[i, j] = shared / (shapely.area(a)[i] + shapely.area(b)[j] - shared)
            return matrix

        def ours(first=first, second=second):
            return iou(first, second)[0]

        np.testing.assert_allclose(ours(), theirs(), atol=1e-9)
        size = f"{count:,} × {count:,} boxes"
        yield "Rotated overlap", size, "shapely", median_s(theirs, 11), median_s(ours, 11)


def transmitters():
    """The convex step in t. cvxpy's time leaves out building the problem."""
    for vehicles in (6, 60):
        problem = draw_problem(100, vehicles, seed=77)
        design, limit = Baseline()(problem), np.sqrt(problem.power_w)
        gains, noise_w = gains_and_noise(problem, None)
        c, floor = design.r[:, None] * gains * limit, noise_w * np.abs(design.r) ** 2
        t = cp.Variable(vehicles, complex=True)
        misfits = [cp.multiply(own, t) - problem.weights for own in c]
        errors = [cp.sum_squares(cp.hstack([cp.real(x), cp.imag(x)])) for x in misfits]
        general = cp.Problem(cp.Minimize(cp.max(cp.hstack(errors) + floor)), [cp.abs(t) <= 1])

        def ours(problem=problem, design=design):
            return best_transmitters(problem, design)

        theirs_s = median_s(lambda general=general: general.solve(cp.CLARABEL))
        worst = ((np.abs(c * ours() / limit - problem.weights) ** 2).sum(axis=1) + floor).max()
        np.testing.assert_allclose(worst, general.value, rtol=1e-4)
        yield "Convex step in t", f"{vehicles} vehicles", "cvxpy", theirs_s, median_s(ours)


def means():
    for size in (500_000, 5_000_000):
        models = RNG.standard_normal((6, size), np.float32)
        context = Round(1, 0, "abcdef", np.full(6, 1 / 6), [], {}, models[0])
        np.testing.assert_allclose(
            Ideal()(models, context).models[0], models.mean(axis=0), atol=1e-6
        )
        theirs_s = median_s(lambda models=models: models.mean(axis=0), 21)
        ours_s = median_s(lambda models=models, context=context: Ideal()(models, context), 21)
        yield "Averaging", f"6 × {size:,}", "NumPy's `mean`", theirs_s, ours_s
