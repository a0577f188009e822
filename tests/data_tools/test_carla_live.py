"""A real CARLA server, named in $V2X_FL_CARLA. Only here do physics and the Traffic Manager run."""

import json
import os

import numpy as np
import pytest
from PIL import Image
from support import oracle, read_csv, state, succeed

import v2x_fl
from v2x_fl.kitti.folder import open_fleet
from v2x_fl.kitti.world import read_bodies

carla = oracle("carla")
from stand_in.checks import assert_sound  # noqa: E402

pytestmark = [
    pytest.mark.python312,
    pytest.mark.live,
    pytest.mark.skipif("V2X_FL_CARLA" not in os.environ, reason="no server in $V2X_FL_CARLA"),
]
INTERVAL_S, FRAMES = 0.2, 40
TIMING = [
    *("recording.warm_up_s=3", f"recording.interval_s={INTERVAL_S}", "recording.episode_s=8"),
    *("recording.train_s=8", "recording.val_s=8", "scenario.lidar.horizontal_fov_deg=360"),
]


def collect(out, *options):
    """It must leave the server as it was."""
    host, port = os.environ["V2X_FL_CARLA"].rsplit(":", 1)
    client = carla.Client(host, int(port))
    before = client.get_world().get_settings()
    address = "simulator=carla", f"simulator.host={host}", f"simulator.port={port}"
    succeed("collect", *address, *TIMING, *options, f"out={out}")
    (world := client.get_world()).wait_for_tick()
    assert world.get_settings() == before
    kinds = "vehicle.", "walker.", "sensor."
    assert not [actor for actor in world.get_actors() if actor.type_id.startswith(kinds)]
    return out


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    options = "scenario=platoon", "scenario.roadside_lidar=true", "simulator.camera=true"
    return collect(tmp_path_factory.mktemp("live"), *options, "scenario.traffic.pedestrians=60")


@pytest.fixture(scope="module")
def vehicles(data):
    return [folder for folder in open_fleet(data) if folder.name.startswith("vehicle")]


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    succeed(
        "run", "experiment=smoke", f"data={data}", f"out={(out := tmp_path_factory.mktemp('run'))}"
    )
    return out


def states(folder, key):
    return np.array([state(folder, frame_id)[key] for frame_id in folder.ids("train")])


def test_sweeps_are_whole_and_boxes_hold_their_points(data, vehicles):
    assert [len(folder.ids("all")) for folder in open_fleet(data)] == [2 * FRAMES] * 5
    assert_sound(vehicles)
    assert np.std(Image.open(vehicles[0].path("image_2", "000000"))) > 10


def test_walkers_boxes_follow_their_stride_without_rendering(tmp_path):
    (folder,) = open_fleet(collect(tmp_path, "scenario.vehicles=1", "recording.train_s=0"))
    bodies = [read_bodies(tmp_path, frame_id) for frame_id in folder.ids("val")]
    sizes_m = np.vstack([own.sizes_m[own.names == "Pedestrian"] for own in bodies])
    assert 0.7 < np.percentile(sizes_m[:, 0], 90) < 1.3
    assert 0.4 < np.median(sizes_m[:, 1]) < 0.9


def test_the_platoon_keeps_its_route_and_does_not_weave(data, vehicles):
    for counts in json.loads((data / "dataset.json").read_text())["vehicles"].values():
        assert not counts.keys() & {"collisions", "stuck", "lost_routes"}
    poses = np.array([states(folder, "world_from_lidar") for folder in vehicles])
    assert np.linalg.norm(np.diff(poses[..., :2, 3], axis=0), axis=2).max() < 50
    turns_deg = np.diff(np.degrees(np.unwrap(np.arctan2(poses[..., 1, 0], poses[..., 0, 0]))))
    assert all((np.diff(np.sign(own[abs(own) > 1])) != 0).sum() <= 3 for own in turns_deg)


def test_velocities_are_those_of_the_poses(vehicles):
    places_m = states(vehicles[0], "world_from_lidar")[:, :2, 3]
    velocities_mps = states(vehicles[0], "velocity_mps")[:, :2]
    assert np.linalg.norm(velocities_mps, axis=1).max() > 1
    between_mps = (velocities_mps[1:] + velocities_mps[:-1]) / 2
    np.testing.assert_allclose(np.diff(places_m, axis=0) / INTERVAL_S, between_mps, atol=0.7)


def test_the_data_is_fused_labelled_and_drives_a_channel(data, run, tmp_path):
    fused = v2x_fl.evaluate("fusion=late", run=run, data=data, out=tmp_path / "late")
    assert fused.ap.objects.min() > 0
    succeed("label", f"run={run}", f"data={data}", "keep_labels=0", f"out={tmp_path}/labelled")
    made = open_fleet(tmp_path / "labelled")
    assert sum(len(f.annotations[i].boxes_lidar) for f in made for i in f.ids("train")) > FRAMES
    moving = "task=regression", "link=street", "channel=urban", f"drive={data}", "rounds=3"
    succeed("train", *moving, f"out={tmp_path}/moving")
    assert any(float(row["airtime_s"]) > 0 for row in read_csv(tmp_path / "moving/rounds.csv"))


def test_regions_load_their_towns_in_their_weather(tmp_path):
    fog = "optics:{weather:fog,visibility_m:53.7}"  # which a bright target outshines to 26.8 m
    collect(
        tmp_path,
        "scenario._target_=v2x_fl.data_tools.scenarios.Regions",
        f"+scenario.regions={{a:{{map:Town02}},b:{{driven:false,map:Town01,{fog}}}}}",
        "recording.train_s=0",
    )
    reach_m = {
        frame.origin.region: np.linalg.norm(frame.points[:, :3], axis=1).max()
        for frame in v2x_fl.open_dataset(tmp_path).frames("vehicle_0")
    }
    assert reach_m["a"] > 40 > 27.5 > reach_m["b"]
