"""Traced paths against Friis's law and mirror images, and their cache."""

import os
import shutil

import numpy as np
import pytest
from support import in_a_process, oracle

import v2x_fl
from v2x_fl.data_tools.embedded.meshes import block
from v2x_fl.errors import UserError
from v2x_fl.kitti.world import Bodies, Surfaces, read_bodies, read_surfaces
from v2x_fl.wireless import Raytraced, Scene, ray_tracer, raytraced
from v2x_fl.wireless.trajectory import RecordedTrajectory

WAVELENGTH_M = 299_792_458 / 5.9e9
NOTHING = np.empty((0, 3, 3))


@pytest.fixture(autouse=True)
def _sionna():
    if not os.environ.get("CI"):
        try:
            ray_tracer.sionna()
        except UserError as error:
            pytest.skip(str(error))


def test_a_metal_side_mirrors_the_direct_ray_and_shifts_it_as_it_closes_in():
    """The side lies 15 m from both ends, which are 40 m apart. So the mirrored path is 50 m."""
    far_m = np.array([4e5, 5e6, 0])  # as in a georeferenced map
    pose = np.column_stack([np.eye(3), far_m + np.array([20, 16, 0])])
    names, velocities_mps = np.array(["Pedestrian", "Truck"]), np.array([[1, 1, 0], [3.0, -10, 0]])
    bodies = Bodies(np.array([3, 7]), names, np.stack([pose] * 2), np.ones((2, 3)), velocities_mps)
    surfaces = Surfaces(NOTHING, NOTHING, {7: block((-6, -1, -4), (6, 1, 4))})
    (found,) = ray_tracer.trace(
        surfaces,
        bodies,
        far_m,
        [far_m + np.array([40, 0, 0])],
        carrier_hz=5.9e9,
        bounces=3,
        rays=20_000,
    )
    lengths_m = np.array([40, 50])
    np.testing.assert_allclose(abs(found.gain[:2]), WAVELENGTH_M / 4 / np.pi / lengths_m, rtol=0.01)
    np.testing.assert_allclose(found.delay_s[:2] * 299_792_458, lengths_m, rtol=1e-4)
    np.testing.assert_allclose(found.from_server[:2], [[1, 0, 0], [0.8, 0.6, 0]], atol=1e-3)
    np.testing.assert_allclose(found.from_vehicle[:2], [[-1, 0, 0], [-0.8, 0.6, 0]], atol=1e-3)
    np.testing.assert_allclose(found.bounce_doppler_hz[:2], [0, 12 / WAVELENGTH_M], atol=0.5)
    assert len(found.gain) > 2  # its edges diffract


def test_the_stored_meshes_are_those_that_the_lidar_saw(smoke_data):
    open3d = oracle("open3d")
    frame = v2x_fl.open_dataset(smoke_data).frames("vehicle_0")[0]
    surfaces, bodies = read_surfaces(smoke_data, 0), read_bodies(smoke_data, frame.id)
    placed = zip(bodies.ids, bodies.world_from_box, strict=True)
    vehicles = np.concatenate(
        [
            surfaces.vehicles[i] @ pose[:, :3].T + pose[:, 3]
            for i, pose in placed
            if i in surfaces.vehicles
        ]
    )
    points_m = frame.world_from_lidar.apply(frame.points[:, :3]).astype(np.float32)

    def near(triangles):
        scene, corners = open3d.t.geometry.RaycastingScene(), triangles.reshape(-1, 3)
        faces = np.arange(len(corners), dtype=np.uint32).reshape(-1, 3)
        scene.add_triangles(corners.astype(np.float32), faces)
        return scene.compute_distance(points_m).numpy() < 0.08

    on_vehicle, on_building = near(vehicles), near(surfaces.buildings)
    assert min(on_vehicle.sum(), on_building.sum()) > 100
    assert (on_vehicle | on_building | near(surfaces.ground)).mean() > 0.8  # the rest is props


def test_a_frame_is_traced_once_and_follows_the_recorded_line_of_sight(
    smoke_data, tmp_path, monkeypatch
):
    drive = RecordedTrajectory(smoke_data, list("abcd"))
    scene, channel = Scene(1, 4, 500, drive), Raytraced(rays=20_000, cache=tmp_path)
    first, places = channel(scene, None), drive(0)
    for paths, place_m, clear, top_m in zip(
        first.paths, places.from_server_m, places.line_of_sight, places.blocker_top_m, strict=True
    ):
        is_direct = np.abs(paths.delay_s * 299_792_458 - np.linalg.norm(place_m)) < 1e-3
        assert is_direct.any() == clear or not np.isnan(top_m)

    monkeypatch.setattr(raytraced, "trace", None)
    again = channel.model_copy(update={"speed_mps": 30})(scene, None)
    for before, after in zip(first.paths, again.paths, strict=True):
        np.testing.assert_array_equal(before.gain, after.gain)
    np.testing.assert_allclose(again.top_doppler_hz, 30 / WAVELENGTH_M)
    options = "task=regression", "task.vehicles=4", "rounds=1", "link=street", "channel=raytraced"
    cached = "channel.rays=20000", f"channel.cache={tmp_path}"
    run = v2x_fl.train(*options, *cached, drive=smoke_data, out=tmp_path / "run")
    assert run.rounds["took_part"].any()
    with pytest.raises(TypeError, match="not callable"):
        channel.model_copy(update={"bounces": 2})(scene, None)


def test_data_without_meshes_and_a_missing_or_old_llvm_are_named(smoke_data, tmp_path, monkeypatch):
    shutil.copytree(smoke_data / "vehicle_0/training/state", tmp_path / "old/car/state")
    (tmp_path / "old/car/velodyne").mkdir()
    with pytest.raises(UserError, match="Collect the data again"):
        Raytraced()(Scene(1, 1, 4, RecordedTrajectory(tmp_path / "old", ["car"])), None)

    words = "task=regression", "channel=raytraced", f"drive={smoke_data}", f"out={tmp_path}/run"
    environment = os.environ | {"DRJIT_LIBLLVM_PATH": str(tmp_path / "missing.so")}
    cache = f"channel.cache={tmp_path}/paths"
    assert "found none" in in_a_process("train", *words, cache, status=1, env=environment)
    monkeypatch.setattr(oracle("drjit").detail, "llvm_version", lambda: (15, 0, 6))
    with pytest.raises(UserError, match=r"found version 15.*libllvm19"):
        ray_tracer.sionna.__wrapped__()
