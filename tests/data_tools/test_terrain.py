"""Hills and a map's elevation: the road that is scanned is the one that is driven on."""

import numpy as np
import pytest
from support import build
from xodr import document, road

from v2x_fl.data_tools.embedded import actors
from v2x_fl.data_tools.embedded.raycast import Scene, mesh_poses
from v2x_fl.data_tools.embedded.world import EpisodeWorld, World
from v2x_fl.data_tools.recording import Episode
from v2x_fl.data_tools.scenarios.town import Cars
from v2x_fl.geometry.pose import Pose

EPISODE = Episode(0, "train", range(100, 112))


def drive(folder, *overrides):
    world = World(build("scenario", "scenario.traffic.cars=10", *overrides), folder)
    town = EpisodeWorld(world, EPISODE)
    return world, town, list(town.snapshots(EPISODE.ticks, 0))


def drop_m(world, world_from_car):
    """From 1 m above a car's base to the ground's mesh, along rays at 45° all round."""
    pose = Pose.from_matrix(world_from_car) @ Pose.upright(0, 0, 1, 0)
    rays = np.radians([-45.0]), np.linspace(3, -3, 4), 10
    return Scene(world.static_meshes[-1:]).cast(mesh_poses(np.zeros((1, 4))), pose, *rays) / 2**0.5


@pytest.mark.parametrize("rule", ["RHT", "LHT"])
def test_an_opendrive_ramp_is_kept(rule, tmp_path):
    (tmp_path / "m.xodr").write_text(document(road(1, 0j, 1, 300, height=7, grade=0.1), rule=rule))
    world, town, snapshots = drive(tmp_path, f"scenario.map={tmp_path}/m.xodr")
    poses, up_the_road = snapshots[0].world_from_actor[: len(town.drivers)], [np.cos(1), np.sin(1)]
    along_m = poses[:, :2, 3] @ up_the_road
    on_it = (along_m > 10) & (along_m < 290)
    assert on_it.sum() > 10
    assert poses[on_it, 2, 3] == pytest.approx(7 + 0.1 * along_m[on_it], abs=0.03)
    normal = np.array([*(-0.1 * np.array(up_the_road)), 1]) / np.hypot(1, 0.1)
    assert np.abs(poses[on_it, :, 2] - normal).max() < 0.015
    assert world.scenario.locate_roadside_unit_m(world.roads)[2] == pytest.approx(27, abs=0.5)


def test_a_level_map_keeps_its_altitude(tmp_path):
    (tmp_path / "m.xodr").write_text(document(road(1, 0j, 1, 100, height=300)))
    _, town, snapshots = drive(tmp_path, f"scenario.map={tmp_path}/m.xodr")
    heights_m = snapshots[0].world_from_actor[: len(town.drivers), 2, 3]
    assert np.nanmedian(heights_m) == pytest.approx(300, abs=0.03)


def test_a_map_with_an_overpass_is_laid_flat_and_says_so(tmp_path, caplog):
    roads = road(1, -100 + 0j, 0, 200), road(2, -100j, np.pi / 2, 200, height=6)
    (tmp_path / "m.xodr").write_text(document(*roads))
    assert World(build("scenario", f"scenario.map={tmp_path}/m.xodr"), tmp_path).terrain is None
    assert "passes over another" in caplog.text


def test_on_hills_vehicles_stand_on_the_ground_and_climb_as_they_say(tmp_path):
    world, town, snapshots = drive(tmp_path, "scenario.map=country", "scenario.hill_grade=0.12")
    first, last = (town.bodies(snapshots[k]) for k in (0, -1))
    cars = np.flatnonzero(first.names[: len(town.drivers)] == "Car")
    for k in cars:
        assert drop_m(world, snapshots[0].world_from_actor[k]) == pytest.approx(1, abs=0.04)
    slopes = np.arccos(snapshots[0].world_from_actor[cars, 2, 2])
    assert 0.06 < slopes.max() < 0.125
    climbed_m = (last.world_from_box - first.world_from_box)[cars, 2, 3]
    said_m = 0.1 * sum(town.bodies(own).velocities_mps[cars, 2] for own in snapshots[1:])
    assert np.abs(climbed_m).max() > 0.5
    assert climbed_m == pytest.approx(said_m, abs=0.15)


def test_a_highway_is_fast_and_vegetation_grows(tmp_path):
    world, _, snapshots = drive(tmp_path, "scenario.map=highway", "scenario.vegetation=3")
    assert np.median(snapshots[-1].speeds_mps[:14]) > 19
    assert not world.scenery.buildings + world.scenery.parking
    bare = World(build("scenario", "scenario.map=highway"), tmp_path)
    assert len(world.scenery.props) > 1.8 * len(bare.scenery.props)


def test_cars_have_the_stated_mean_size():
    cars, rng = (
        Cars(styles={"pickup": 1, "city": 3}, mean_size_m=(4, 2, 1.5)),
        np.random.default_rng(0),
    )
    sizes_m = np.array([actors.car(rng, cars).size_m for _ in range(400)])
    assert sizes_m.mean(axis=0) == pytest.approx([4, 2, 1.5], rel=0.04)
    assert (sizes_m[:, 0] > 5).mean() == pytest.approx(0.25, abs=0.07)
