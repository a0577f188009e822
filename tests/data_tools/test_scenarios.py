"""The embedded world, and the scenarios on both simulators' maps."""

import functools
import itertools

import numpy as np
import pytest
import shapely
from support import build, oracle, real, succeed

from v2x_fl.data_tools.embedded.network import NETWORK_FILE, build_network
from v2x_fl.data_tools.embedded.world import EpisodeWorld, World
from v2x_fl.data_tools.recording import Episode
from v2x_fl.errors import UserError
from v2x_fl.geometry.overlap import iou
from v2x_fl.geometry.pose import Pose
from v2x_fl.kitti.folder import open_fleet

EPISODE = Episode(0, "train", range(100, 900, 5))


def drive(folder, *overrides):
    """The world, and (snapshots, actors, 7) of boxes with the fleet first."""
    world = World(build("scenario", *overrides), folder)
    episode_world = EpisodeWorld(world, EPISODE)
    poses = np.array(
        [snapshot.world_from_actor for snapshot in episode_world.snapshots(EPISODE.ticks, 0)]
    )
    sizes_m = np.broadcast_to([actor.size_m for actor in episode_world.actors], poses.shape[:3])
    boxes = np.dstack([poses[..., 3], sizes_m, np.arctan2(poses[..., 1, 0], poses[..., 0, 0])])
    return world, boxes[:, [actor.name == "Car" for actor in episode_world.actors]]


@functools.cache
def carla_map(name):
    carla = oracle("carla")
    from v2x_fl.data_tools.carla.lanes import read_roads

    town = carla.Map(name, real(f"maps/{name}.xodr").read_text())
    return town, read_roads(town)


def test_the_generated_map_has_town02s_scale(tmp_path):
    network = build_network(None, tmp_path, np.random.default_rng(0))
    roads, carriageway = network.roads, network.carriageway
    forks = {edge.split("-")[1] for edge, onward in roads.successors.items() if len(onward) > 1}
    assert len(forks) == 8
    np.testing.assert_allclose(carriageway.bounds, [-4.3, -4.3, 204.3, 204.3], atol=0.1)
    assert 'width="4.00"' in (tmp_path / NETWORK_FILE).read_text()


@pytest.mark.parametrize("name", ["generated", "Town02", "Town10HD"])
def test_traffic_drives_forward_on_the_road_without_crashing(name, tmp_path):
    changes = [] if name == "generated" else [f"scenario.map={real(f'maps/{name}.xodr')}"]
    world, cars = drive(tmp_path, *changes)
    fleet = cars[:, :4]
    here = np.isfinite(fleet[..., 0])
    assert here[-40:].mean() > 0.5
    assert shapely.contains_xy(world.scenery.street, *fleet[here][:, :2].T).all()
    step, heading = np.diff(fleet, axis=0), fleet[1:, :, 6]
    assert np.nanmedian(step[..., 0] * np.cos(heading) + step[..., 1] * np.sin(heading)) > 2
    present = (boxes[np.isfinite(boxes[:, 0])] for boxes in cars)
    crashes = sum((np.triu(iou(boxes, boxes)[0], 1) > 0.05).sum() for boxes in present)
    assert crashes < 0.05 * len(cars)


def test_line_of_sight_matches_building_outlines(tmp_path):
    world = World(build("scenario"), tmp_path)
    # The first twelve triangles are the main block, which is taller than both antennas.
    blocks = [Pose.upright(*place).apply(mesh[:12]) for mesh, place in world.scenery.buildings]
    built = shapely.union_all([shapely.MultiPoint(b.reshape(-1, 3)).convex_hull for b in blocks])
    spots = np.random.default_rng(0).uniform(0, 120, (300, 2))
    spots = [xy for xy in spots if built.distance(shapely.Point(xy)) > 2]
    expected = [not built.intersects(shapely.LineString([xy, (0, 70)])) for xy in spots]
    assert 0.1 < np.mean(expected) < 0.9
    assert [
        world.line_of_sight(np.array([*xy, 4.2]), np.array([0, 70, 4.5])) for xy in spots
    ] == expected


def test_a_platoon_starts_in_order_and_stays_on_its_leaders_track(tmp_path):
    _, cars = drive(tmp_path, "scenario=platoon")
    track = shapely.LineString(cars[:, 0, :2])
    gaps_m = np.linalg.norm(np.diff(cars[:, :4, :2], axis=1), axis=2)
    assert track.length > 300
    assert (gaps_m[0] > 7).all()
    assert np.median(gaps_m) < 25
    assert shapely.distance(track, shapely.points(cars[40:, 1:4, :2])).max() < 2


def test_on_a_highway_nobody_jumps_lanes_and_a_platoon_stays_behind_its_leader(tmp_path):
    _, cars = drive(tmp_path, "scenario=platoon", "scenario.map=highway")
    steps_m, headings = np.diff(cars[..., :2], axis=0), cars[1:, :, 6]
    aside_m = steps_m[..., 1] * np.cos(headings) - steps_m[..., 0] * np.sin(headings)
    assert np.nanmax(np.abs(aside_m)) < 2.5  # in 0.5 s; a lane is over 3 m wide
    driven_m = np.linalg.norm(steps_m[:, :4], axis=2).sum(axis=0)
    assert (driven_m[1:] - driven_m[0] < np.linalg.norm(cars[0, 1:4] - cars[0, 0], axis=1)).all()


def test_a_test_drive_has_none_of_the_cars_that_its_seed_trains_on(tmp_path):
    world = World(build("scenario"), tmp_path)
    train, test = (
        {tuple(actor.size_m) for actor in EpisodeWorld(world, recording.episodes[0]).parked}
        for recording in (build("recording"), build("recording", "recording=cooperation"))
    )
    assert len(train) > 100
    assert not train & test


def test_no_tree_stands_round_a_roadside_lidar(tmp_path):
    words = "seed=3", "scenario=intersection", "scenario.roadside_lidar=true"
    world = World(scenario := build("scenario", *words), tmp_path)
    pose = scenario.roadside_lidar_pose(world.roads, scenario.locate_roadside_unit_m(world.roads))
    town = EpisodeWorld(world, EPISODE)
    snapshot, lidar = next(town.snapshots(range(100, 101), 0)), scenario.lidars["roadside_0"]
    points = town.scan(snapshot, pose, lidar, np.random.default_rng(0))
    assert np.median(np.linalg.norm(points[:, :3], axis=1)) > 5


def test_the_fleet_meets_at_one_junction_from_different_arms_again_and_again(tmp_path):
    world, cars = drive(tmp_path, "scenario=intersection")
    distance_m = np.linalg.norm(cars[:, :4, :2] - world.scenario.landmark_m(world.roads), axis=2)
    assert sorted(np.round(cars[0, :4, 6] / (np.pi / 2)) % 4) == [0, 1, 2, 3]
    assert (np.abs(distance_m[0] - 38) < 6).all()
    assert (distance_m[:50].min(axis=0) < 15).all()  # in the junction, or giving way at its edge
    assert (distance_m.min(axis=0) < 9).all()
    assert (np.diff((distance_m < 15).astype(int), axis=0) == 1).sum() > 4


def test_mixed_vehicles_keep_to_their_own_districts(tmp_path):
    _, cars = drive(tmp_path, "scenario=mixed")
    quadrants = (cars[:, :4, :2].mean(axis=0) > 100).tolist()
    assert quadrants == [[True, True], [False, True], [False, False], [True, False]]


def test_mixed_vehicles_carry_different_lidars(tmp_path):
    succeed(
        "collect", "experiment=smoke", "scenario=mixed", "simulator.sway_deg=0", f"out={tmp_path}"
    )
    lines = []
    for folder in open_fleet(tmp_path):
        x, y, z, _ = folder.scan("000000").T
        elevations_deg = np.unique(np.degrees(np.arctan2(z, np.hypot(x, y))).round(2))
        lines.append(round(1 + 40 / np.median(np.diff(elevations_deg))))
    assert lines == pytest.approx([64, 32, 16, 64], abs=1)


def test_a_new_scenario_takes_one_file(tmp_path, monkeypatch):
    (tmp_path / "crawl.py").write_text(
        "from v2x_fl.data_tools.scenarios.town import Drive, Town\n"
        "class Crawl(Town):\n"
        "    speed_mps: float\n"
        "    def drives(self, roads, distance_m, rng):\n"
        "        return [Drive([lane], 10, self.speed_mps) for lane in roads.lanes[:4]]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    _, cars = drive(tmp_path, "scenario._target_=crawl.Crawl", "+scenario.speed_mps=1")
    assert np.linalg.norm(np.diff(cars[:, :4, :2], axis=0), axis=2).max() == pytest.approx(
        0.5, abs=0.25
    )


@pytest.mark.parametrize("scenario", ["platoon", "intersection", "mixed"])
def test_a_fleet_that_does_not_fit_is_refused(scenario, tmp_path):
    roads = build_network(None, tmp_path, np.random.default_rng(0)).roads
    with pytest.raises(UserError, match=r"fit|no room"):
        build("scenario", f"scenario={scenario}", "scenario.vehicles=300").plan(roads, EPISODE)


@pytest.mark.parametrize("name", ["Town02", "Town10HD"])
@pytest.mark.parametrize("scenario", ["platoon", "intersection", "mixed"])
@pytest.mark.python312
def test_scenarios_start_on_carlas_own_lanes_facing_the_traffic(name, scenario):
    town, roads = carla_map(name)
    from v2x_fl.data_tools.carla.frames import to_transform

    settings = build("scenario", f"scenario={scenario}", "scenario.vehicles=6")
    drives = settings.plan(roads, EPISODE)
    assert (
        drives
        == settings.plan(roads, EPISODE)
        != settings.plan(roads, Episode(1, "val", EPISODE.ticks))
    )
    starts = [to_transform(*roads.at(drive.route[0], drive.start_m)) for drive in drives]
    for drive, start in zip(drives, starts, strict=True):
        lane = town.get_waypoint(start.location)
        assert not lane.is_junction
        # Sideways only: on a bend, CARLA's nearest waypoint slips along the lane.
        off_centre = start.location - lane.transform.location
        assert abs(lane.transform.get_right_vector().dot(off_centre)) < 0.1
        assert lane.transform.get_forward_vector().dot(start.get_forward_vector()) > 0.99
        assert sorted(other.location.distance(start.location) for other in starts)[1] > 3.4
        assert sum(map(roads.length_m, drive.route)) > 1000
        ends_m = [
            roads.lines_m[a][-1] - roads.lines_m[b][0] for a, b in itertools.pairwise(drive.route)
        ]
        assert np.linalg.norm(ends_m, axis=1).max() < 60  # one junction at most


@pytest.mark.python312
def test_both_simulators_read_town02_the_same_way_round(tmp_path):
    _, theirs = carla_map("Town02")
    ours = build_network(str(real("maps/Town02.xodr")), tmp_path, np.random.default_rng(0)).roads
    lanes = shapely.MultiLineString([line[:, :2] for line in ours.lines_m.values()])
    assert (
        shapely.distance(
            lanes, shapely.points([theirs.middle_m(lane)[:2] for lane in theirs.lanes])
        ).max()
        < 0.3
    )
