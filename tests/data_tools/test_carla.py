"""The real CARLA client against the stand-in."""

import json
import re
import signal
import socket
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from support import build, oracle, state, succeed

import v2x_fl
from v2x_fl.cli.main import main
from v2x_fl.data_tools.dataset import DatasetWriter
from v2x_fl.geometry.boxes import contain, enlarged
from v2x_fl.kitti.folder import open_fleet
from v2x_fl.kitti.world import read_bodies

carla = oracle("carla")
from stand_in.checks import assert_sound  # noqa: E402
from stand_in.client import ClientWithoutManager, Host  # noqa: E402
from stand_in.server import Quirks  # noqa: E402

pytestmark = pytest.mark.python312
SWAY_DEG = 4
SCENE = [
    "scenario.vehicles=2",
    "scenario.roadside_unit_m=[100,75,5]",
    "scenario.traffic.pedestrians=20",
    "scenario.lidar.horizontal_fov_deg=360",
    "scenario.lidar.azimuth_step_deg=0.8",
    "scenario.lidar.noise_stddev_m=0",
    "scenario.lidar.dropoff_zero_intensity=0",
    *("recording.warm_up_s=1", "recording.interval_s=0.2", "recording.episode_s=0.8"),
    *("recording.train_s=0.8", "recording.val_s=0.8"),
]  # two episodes, each recorded at ticks 10, 12, 14 and 16


@pytest.fixture(scope="module")
def host():
    with Host() as host:
        yield host


@pytest.fixture
def serve(host, monkeypatch, tmp_path):
    """Starts a stand-in, and returns it with the command that collects from it."""
    servers = []
    monkeypatch.setattr(carla, "Client", ClientWithoutManager)
    monkeypatch.setattr(ClientWithoutManager, "told", [])

    def start(*options, **quirks):
        scenario, recording = build("scenario", *SCENE), build("recording", *SCENE)
        servers.append(
            server := host.StandIn(scenario, recording.episodes, SWAY_DEG, Quirks(**quirks))
        )
        # The scene's parked cars are the stand-in's places, so a share of 1 gives the same scene.
        words = ["collect", "simulator=carla", *SCENE, "scenario.traffic.parked_share=1", *options]
        return server, [*words, f"simulator.port={server.port()}", f"out={tmp_path}/data"]

    yield start
    for server in servers:
        server.close()


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    out = tmp_path_factory.mktemp("embedded")
    succeed("collect", *SCENE, f"simulator.sway_deg={SWAY_DEG}", f"out={out}")
    return open_fleet(out)


def assert_tidy(server):
    report = server.report()
    assert (report["actors"], report["settings_restored"]) == ([], True)


def assert_same_frames(fleet, embedded):
    for ours, theirs in zip(fleet, embedded, strict=True):
        for frame_id in ours.ids("all"):
            a, b = ours.annotations[frame_id], theirs.annotations[frame_id]
            order_a, order_b = (np.argsort(x.boxes_lidar[:, :2] @ [1, 0.37]) for x in (a, b))
            assert a.labels.names[order_a].tolist() == b.labels.names[order_b].tolist()
            expected = b.boxes_lidar.copy()
            if ours.simulator == "carla":  # no walker is smaller than its capsule
                expected[:, 3:5] = expected[:, 3:5].clip(min=0.375)
            np.testing.assert_allclose(a.boxes_lidar[order_a], expected[order_b], atol=0.002)
            here, there = state(ours, frame_id), state(theirs, frame_id)
            for key in ("time_s", "world_from_lidar", "speed_mps", "line_of_sight"):
                np.testing.assert_allclose(here[key], there[key], atol=1e-3)
            assert len(ours.scan(frame_id)) == pytest.approx(len(theirs.scan(frame_id)), abs=3)


def test_regions_load_their_own_towns_and_weather_dims_the_scans(serve, tmp_path, caplog):
    fog = "optics:{weather:fog,visibility_m:53.7}"  # which a bright target outshines to 26.8 m
    server, words = serve(
        "scenario._target_=v2x_fl.data_tools.scenarios.Regions",
        f"+scenario.regions={{a:{{map:centre,map_in:{{carla:Town02}}}},b:{{driven:false,map:Town01,{fog}}}}}",
        "recording.train_s=0",
        "scenario.lidar.dropoff_zero_intensity=0.4",
    )
    succeed(*words)
    assert_tidy(server)
    weak_losses = [own.get("dropoff_zero_intensity") for own in server.report()["sensors"]]
    first, *_, last = map(float, filter(None, weak_losses))
    assert (first, last) == (pytest.approx(0.4), 0)
    assert [name.rpartition("/")[2] for name in server.report()["loaded"]] == ["Town02", "Town01"]
    reach_m = defaultdict(float)
    for frame in v2x_fl.open_dataset(tmp_path / "data").frames("vehicle_0"):
        farthest_m = np.linalg.norm(frame.points[:, :3], axis=1).max()
        reach_m[frame.origin.region] = max(reach_m[frame.origin.region], farthest_m)
    assert reach_m["a"] > 60
    assert reach_m["b"] == pytest.approx(26.8, abs=0.3)
    assert "no effect: glass and dark paint" in caplog.text


def test_a_roadside_lidar_and_the_worlds_truth_serve_fusion(serve, smoke_run, tmp_path):
    server, words = serve("scenario.roadside_lidar=true")
    succeed(*words)
    assert_tidy(server)
    options = *SCENE, "scenario.roadside_lidar=true", f"simulator.sway_deg={SWAY_DEG}"
    succeed("collect", *options, f"out={tmp_path}/embedded")
    assert_same_frames(open_fleet(tmp_path / "data"), open_fleet(tmp_path / "embedded"))
    speeds_mps = [
        np.sort(np.linalg.norm(own.velocities_mps[own.names == "Car"], axis=1))[-20:]
        for own in (read_bodies(tmp_path / name, "000005") for name in ("data", "embedded"))
    ]
    np.testing.assert_allclose(*speeds_mps, atol=0.05)
    assert speeds_mps[0].any()
    scores = v2x_fl.evaluate(
        "fusion=late",
        "fusion.delay_s=0.2",
        "fusion.range_m=300",
        run=smoke_run,
        data=tmp_path / "data",
        out=tmp_path / "late",
    )
    assert scores.ap.objects.min() > 0
    assert scores.messages.messages.tolist() == [1] * 12


def test_the_same_scene_gives_the_embedded_dataset_and_trains(serve, embedded, tmp_path, caplog):
    server, command = serve(failing_spawns=5, late_s=0.02)
    succeed(*command)
    assert_tidy(server)
    fleet = open_fleet(tmp_path / "data")
    assert [(len(f.ids("train")), len(f.ids("val")), f.simulator) for f in fleet] == [
        (4, 4, "carla")
    ] * 2
    assert_same_frames(fleet, embedded)
    assert_sound(fleet)
    assert (
        max(
            a.boxes_lidar[a.labels.names == "Pedestrian", 3].max(initial=0)
            for a in fleet[0].annotations.values()
        )
        > 0.6
    )
    assert not [own for own in caplog.messages if "Its frames are kept" in own]
    tilts = [
        np.degrees(np.arccos(state(fleet[0], i)["world_from_lidar"][2][2]))
        for i in fleet[0].ids("all")
    ]
    assert max(tilts) > 3
    for ours, theirs in zip(fleet, embedded, strict=True):
        for frame_id, annotation in ours.annotations.items():
            boxes = enlarged(annotation.boxes_lidar, 0.01)
            held = [contain(boxes, folder.scan(frame_id)).sum(axis=1) for folder in (ours, theirs)]
            np.testing.assert_allclose(*held, atol=2)
    succeed("run", "experiment=smoke", f"data={tmp_path}/data", f"out={tmp_path}/run")


def test_collecting_needs_no_main_thread(serve, embedded, tmp_path):
    server, command = serve()
    collector = build("collector", *command[1:-1])
    with ThreadPoolExecutor(1) as thread:
        thread.submit(collector, tmp_path / "data", lambda *_: None).result()
    assert_tidy(server)
    assert_same_frames(open_fleet(tmp_path / "data"), embedded)


def test_the_server_is_set_up_as_carla_asks(serve):
    server, command = serve(
        "simulator.traffic_manager_port=8123", "scenario.lidar.noise_stddev_m=0.03"
    )
    succeed(*command)
    report, told = server.report(), ClientWithoutManager.told
    assert report["calls"].index("set_episode_settings") < report["calls"].index("load_new_episode")
    lidar = {key: float(value) for key, value in report["sensors"][0].items() if key != "role_name"}
    assert (
        lidar.items()
        >= {"points_per_second": 576_000, "sensor_tick": 0, "noise_stddev": 0.03}.items()
    )
    assert (lidar["dropoff_general_rate"], lidar["dropoff_zero_intensity"]) == (0, 0)
    assert [call[1] for call in told if call[0] == "set_synchronous_mode"] == [True, False] * 2
    assert len({call[1] for call in told if call[0] == "set_random_device_seed"}) == 2
    assert {call[-1] for call in told if call[0] in ("port", "autopilot")} == {8123}
    assert sum(call[0] == "autopilot" for call in told) == 2 * (2 + 40 + 4 + 3 + 6)
    assert report["calls"].count("set_actor_simulate_physics") >= 2 * 20  # each walker was started


def test_a_scenarios_routes_reach_the_traffic_manager(serve):
    succeed(*serve("scenario=platoon")[1])
    told = ClientWithoutManager.told
    paths = [call for call in told if call[0] == "set_path"]
    assert len(paths) == 4
    assert all(
        isinstance(point, carla.Location) and point.y < 5 for call in paths for point in call[2]
    )
    speeds_kmh = sorted(call[2] for call in told if call[0] == "set_desired_speed")
    assert speeds_kmh == pytest.approx([25.2, 25.2, 35.28, 35.28])
    for call in paths:  # the manager only takes a path for a vehicle that it drives
        assert told.index(("autopilot", call[1], True, 8000)) < told.index(call)


def test_collisions_and_lost_routes_are_counted_and_reported(serve, tmp_path, caplog):
    # The stand-in's fleet roams, whatever route it is given.
    succeed(*serve("scenario=platoon", collides_at=(5, 5.5, 6))[1])
    counts = json.loads((tmp_path / "data/dataset.json").read_text())["vehicles"]
    assert [own.get("collisions") for own in counts.values()] == [2, None]  # one in each episode
    assert "vehicle_0 struck 2 things, and lost its route in 2 episodes" in caplog.text


def test_parked_meshes_are_gone_where_no_car_is_spawned(serve, embedded, tmp_path):
    succeed(*serve("scenario.traffic.parked_share=0")[1])
    ours, theirs = open_fleet(tmp_path / "data")[0], embedded[0]
    parked = theirs.annotations["000000"].boxes_lidar[
        np.array(state(theirs, "000000")["object_ids"]) >= 75
    ]
    upper_halves = parked * [1, 1, 1, 1, 1, 0.4, 1] + [0, 0, 0.2, 0, 0, 0, 0]
    assert contain(upper_halves, theirs.scan("000000")).sum() > 100
    assert not contain(upper_halves, ours.scan("000000")).any()


def test_broken_two_wheelers_are_repaired_and_a_destroyed_car_is_dropped(
    serve, embedded, tmp_path, caplog
):
    server, command = serve(broken_bikes=True, drops_a_car_at=11)
    succeed(*command)
    assert "removed 1 other vehicles that were stuck" in caplog.text
    assert_tidy(server)
    ours, theirs = (
        np.concatenate(
            [
                a.boxes_lidar[a.labels.names == "Cyclist"]
                for f in fleet
                for a in f.annotations.values()
            ]
        )
        for fleet in (open_fleet(tmp_path / "data"), embedded)
    )
    assert len(ours) >= len(theirs) - 1 > 3
    assert np.abs(theirs[:, None] - ours).max(axis=2).min(axis=1).max() < 0.2


def test_the_camera_gives_each_frame_its_own_picture(serve, tmp_path):
    succeed(*serve("simulator.camera=true")[1])
    folder = open_fleet(tmp_path / "data")[1]
    images = np.array([Image.open(folder.path("image_2", i)) for i in folder.ids("train")])
    assert images.shape == (4, 375, 1242, 3)
    assert (images[0, 0, 0, 0], images[0, 0, -1, 0]) == (255, 0)
    assert np.diff(images[:, 0, 0, 2]).tolist() == [4, 4, 4]


def test_a_lost_or_stale_sweep_is_left_out_and_never_swapped(serve, embedded, tmp_path, capsys):
    succeed(*serve("simulator.timeout_s=3", lost_ticks=(10,), stale_ticks=(14,))[1])
    assert "vehicle_0 lacks 4 frames" in capsys.readouterr().err
    fleet = open_fleet(tmp_path / "data")
    assert [folder.ids("train") for folder in fleet] == [
        ["000001", "000003"],
        embedded[1].ids("train"),
    ]
    assert_same_frames(fleet, embedded)


def test_ticks_do_not_wait_for_the_disk(serve, monkeypatch):
    def slow(dataset, tick, vehicle):
        deadline_s = time.monotonic() + 20
        while server.report()["calls"].count("cast_ray") < 8 and time.monotonic() < deadline_s:
            time.sleep(0.01)
        sweeps_taken.append(server.report()["calls"].count("cast_ray"))
        return write_frame(dataset, tick, vehicle)

    (server, command), write_frame, sweeps_taken = serve(), DatasetWriter.write_frame, []
    monkeypatch.setattr(DatasetWriter, "write_frame", slow)
    succeed(*command)
    assert min(sweeps_taken) == 8  # the whole first episode, before one frame was written


@pytest.mark.parametrize(
    ("options", "quirks", "message"),
    [
        ([], {"version": "0.9.13"}, "version 0.9.13, and the client is"),
        (["scenario.map=Town99"], {}, "Town99: the CARLA server has Town01, Town02"),
        (["simulator.fleet_blueprint=vehicle.dmc.12"], {}, "no blueprint vehicle.dmc.12.*model3"),
        (["scenario.lidar.height_m=1.55"], {}, "roof is 1.49 m high"),
        (["scenario.vehicles=3"], {}, "room for only 2"),
        (
            ["simulator.timeout_s=2"],
            {"silent": True},
            "vehicle_0's sensor.lidar.ray_cast is silent",
        ),
    ],
)
def test_a_fault_is_named_and_the_server_left_tidy(serve, options, quirks, message, capsys):
    server, command = serve(*options, **quirks)
    assert main(command) == 1
    assert re.search(message, capsys.readouterr().err)
    assert_tidy(server)


def test_no_server_is_named(capsys, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        words = ["collect", "simulator=carla", f"simulator.port={port}", "simulator.timeout_s=0.5"]
        assert main([*words, f"out={tmp_path}/data"]) == 1
    assert f"No CARLA server answers at 127.0.0.1:{port}" in capsys.readouterr().err
    assert not (tmp_path / "data").exists()


def test_no_client_names_its_install(monkeypatch, capsys, tmp_path):
    monkeypatch.setitem(sys.modules, "carla", None)
    assert main(["collect", "simulator=carla", f"out={tmp_path}"]) == 1
    assert "pip install carla==" in capsys.readouterr().err


def test_a_busy_traffic_manager_port_is_named(serve, monkeypatch, capsys):
    def busy(client, port):
        raise RuntimeError("the system failed to create because of bind error.")

    server, command = serve()
    monkeypatch.setattr(ClientWithoutManager, "get_trafficmanager", busy)
    assert main(command) == 1
    assert "simulator.traffic_manager_port" in capsys.readouterr().err
    assert_tidy(server)


@pytest.mark.parametrize("sign", ["stranger", "left_frozen"])
def test_a_server_in_use_is_reloaded_only_by_force(serve, sign, capsys):
    server, command = serve(**{sign: True})
    assert main(command) == 1
    assert "simulator.force=true" in capsys.readouterr().err
    assert not {"load_new_episode", "set_episode_settings"} & {*server.report()["calls"]}
    succeed(*command, "simulator.force=true")
    assert_tidy(server)


def test_after_a_crash_the_frames_are_usable_and_the_command_resumes(
    serve, embedded, tmp_path, capsys
):
    assert main(serve("simulator.timeout_s=2", dies_at=(1, 13))[1]) == 1
    assert "stopped answering" in capsys.readouterr().err
    assert [call[0] for call in ClientWithoutManager.told].count("shut_down") == 1  # left asleep
    ClientWithoutManager.told.clear()
    record = json.loads((tmp_path / "data/dataset.json").read_text())
    assert (record["complete"], record["episodes_done"]) == (False, 1)
    fleet = open_fleet(tmp_path / "data")
    assert "cut short after 1 of 2 episodes" in capsys.readouterr().err
    assert fleet[0].ids("val") == ["000004", "000005"]
    assert_same_frames(fleet, embedded)

    server, command = serve(first_episode=1)
    succeed(*command)
    assert server.report()["loads"] == 1
    fleet = open_fleet(tmp_path / "data")
    assert fleet[0].ids("all") == embedded[0].ids("all")
    assert_same_frames(fleet, embedded)


@pytest.mark.parametrize("how", ["SIGINT", "SIGTERM", "full disk"])
def test_a_stop_destroys_the_actors_and_restores_the_settings(serve, how, monkeypatch, tmp_path):
    def stopping(dataset, tick, vehicle):
        if (tick.index, vehicle) == (12, "vehicle_0"):
            if how == "full disk":
                raise OSError(28, "No space left on device")
            signal.pthread_kill(threading.main_thread().ident, getattr(signal, how))
        return write_frame(dataset, tick, vehicle)

    (server, command), write_frame = serve(), DatasetWriter.write_frame
    monkeypatch.setattr(DatasetWriter, "write_frame", stopping)
    assert main(command) == (1 if how == "full disk" else 130)
    assert_tidy(server)
    assert "000000" in open_fleet(tmp_path / "data")[0].ids("train")
