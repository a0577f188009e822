import json
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from support import THIN_SCANS, build, state, succeed

from v2x_fl.cli.main import main
from v2x_fl.geometry.boxes import contain, enlarged
from v2x_fl.geometry.overlap import iou
from v2x_fl.geometry.pose import Pose
from v2x_fl.kitti.folder import open_fleet

THIN = ["experiment=smoke", *THIN_SCANS]  # as `smoke_data`


def world_boxes(folder, split):
    """By object id, where it was last seen."""
    boxes = {}
    for frame_id in folder.ids(split):
        frame = state(folder, frame_id)
        matrix = np.array(frame["world_from_lidar"])
        moved = Pose(matrix[:3, :3], matrix[:3, 3]).apply_to_boxes(
            folder.annotations[frame_id].boxes_lidar
        )
        boxes |= dict(zip(frame["object_ids"], moved, strict=False))
    return boxes


def test_folders_meet_openpcdets_loader(smoke_data):
    """Read as it reads: by position, split at single spaces."""
    roots = sorted(smoke_data.glob("vehicle_*"))
    assert len(roots) == 4
    for root in roots:
        lists = [
            (root / f"ImageSets/{split}.txt").read_text().split()
            for split in ("train", "val", "test")
        ]
        assert lists == [[f"{i:06d}" for i in range(8)], [f"{i:06d}" for i in range(8, 14)], []]
        for frame_id in lists[0] + lists[1]:
            calib, labels, plane = (
                (root / f"training/{kind}/{frame_id}.txt").read_text().splitlines()
                for kind in ("calib", "label_2", "planes")
            )
            p2, _, r0, to_camera = (np.array(line.split(" ")[1:], float) for line in calib[2:6])
            assert Image.open(root / f"training/image_2/{frame_id}.png").size == (1242, 375)
            assert [float(value) for value in plane[3].split()] == [0, -1, 0, 1.7]
            assert {len(line.split(" ")) for line in labels} == {15}
            points = np.fromfile(root / f"training/velodyne/{frame_id}.bin", np.float32).reshape(
                -1, 4
            )
            camera = (
                points[:, :3] @ to_camera.reshape(3, 4)[:, :3].T + to_camera[3::4]
            ) @ r0.reshape(3, 3).T
            pixels = camera @ p2.reshape(3, 4)[:, :3].T + p2[3::4]
            pixels = (pixels[:, :2] / pixels[:, 2:]).clip(0, [1241, 374])
            for line in labels:
                if line.startswith("DontCare"):
                    assert labels == [line]
                    continue
                _, _, alpha, *box, h, w, length, x, y, z, turn = map(float, line.split(" ")[1:])
                dx, dy, dz = (camera - [x, y - h / 2, z]).T
                local = [
                    dx * np.cos(turn) - dz * np.sin(turn),
                    dy,
                    dx * np.sin(turn) + dz * np.cos(turn),
                ]
                beyond_m = (np.abs(local).T - np.array([length, h, w]) / 2).max(axis=1)
                assert beyond_m.min() < 0.101
                assert np.cos(turn - np.arctan2(x, z) - alpha) == pytest.approx(1)
                inside = pixels[beyond_m < 0]
                assert (
                    not any(box)
                    or (
                        (inside > np.array(box[:2]) - 0.1) & (inside < np.array(box[2:]) + 0.1)
                    ).all()
                )


def test_vehicles_agree_on_where_parked_cars_are_and_val_has_new_ones(smoke_data):
    fleet, traffic = open_fleet(smoke_data), build("scenario").traffic
    moving = (
        4 + traffic.cars + traffic.vans + traffic.trucks + traffic.cyclists + traffic.pedestrians
    )
    parked, agreements = {"train": {}, "val": {}}, 0
    for split, seen in parked.items():
        for folder in fleet:
            for object_id, box in world_boxes(folder, split).items():
                if object_id % 100_000 >= moving:
                    agreements += object_id in seen
                    first = seen.setdefault(object_id, box)
                    np.testing.assert_allclose(box[:3], first[:3], atol=1e-3)
                    np.testing.assert_allclose(box[3:], first[3:], atol=0.05)  # sway grows a box
    assert agreements > 5
    assert not parked["train"].keys() & parked["val"].keys()
    train, val = (np.array(list(seen.values())) for seen in parked.values())
    assert iou(train, val)[1].max() < 0.97


def test_states_hold_time_and_speed(smoke_data):
    for folder in open_fleet(smoke_data):
        states = [state(folder, frame_id) for frame_id in folder.ids("all")]
        assert [s["time_s"] for s in states] == [*range(10, 18), *range(28, 34)]
        positions_m = np.array([s["world_from_lidar"] for s in states[:8]])[:, :3, 3]
        driven_m = np.linalg.norm(np.diff(positions_m, axis=0), axis=1).sum()
        assert driven_m == pytest.approx(
            np.trapezoid([s["speed_mps"] for s in states[:8]]), rel=0.15, abs=1
        )


def test_the_default_world_is_full_and_its_val_large(tmp_path):
    succeed("collect", "recording.train_s=1", "seed=11", f"out={tmp_path}")
    vehicles = json.loads((tmp_path / "dataset.json").read_text())["vehicles"].values()
    assert min(counts["val_cars"] for counts in vehicles) >= 300
    assert np.mean([counts["val_cars"] / counts["val_frames"] for counts in vehicles]) >= 5
    fleet = open_fleet(tmp_path)
    names = {
        name
        for folder in fleet
        for frame in folder.annotations.values()
        for name in frame.labels.names
    }
    assert names >= {"Car", "Van", "Truck", "Pedestrian", "Cyclist"}
    assert {state(folder, i)["line_of_sight"] for folder in fleet for i in folder.ids("val")} == {
        True,
        False,
    }


def test_a_full_circle_is_scanned_and_labelled_on_request(tmp_path):
    succeed(
        "collect",
        "experiment=smoke",
        "scenario.vehicles=1",
        "scenario.lidar.horizontal_fov_deg=360",
        f"out={tmp_path}",
    )
    (folder,) = open_fleet(tmp_path)
    boxes, points = folder.annotations["000003"].boxes_lidar, folder.scan("000003")
    assert np.histogram(np.arctan2(points[:, 1], points[:, 0]), 8, (-np.pi, np.pi))[0].min() > 3000
    assert (boxes[:, 0] < -5).any()
    assert folder.labelled("000003", boxes).all()
    assert contain(enlarged(boxes, 0.101), points).any(axis=1).all()


def test_a_collection_cut_short_says_so_then_resumes_to_the_same_bytes(
    smoke_data, tmp_path, capsys
):
    def interrupt(done, total):
        if done == 11:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        build("collector", *THIN)(tmp_path, interrupt)
    for data in (tmp_path, tmp_path / "vehicle_0"):
        assert len(open_fleet(data)[0].ids("all")) == 11
        assert "cut short after 1 of 2" in capsys.readouterr().err
    succeed("collect", *THIN, f"out={tmp_path}")
    assert "Resuming at episode 2 of 2" in capsys.readouterr().err
    ours, theirs = (
        {p.relative_to(root): p.read_bytes() for p in root.rglob("*.*")}
        for root in (tmp_path, smoke_data)
    )
    assert ours == theirs


def test_too_little_disk_is_refused_first_by_a_fair_estimate(tmp_path, monkeypatch, capsys):
    succeed("collect", "experiment=smoke", f"out={tmp_path}/whole")
    used = sum(path.stat().st_size for path in tmp_path.rglob("*.*"))
    (out := tmp_path / "out").mkdir()
    for free, status in ((used, 1), (1.5 * used, 0)):
        assert not list(out.iterdir())
        monkeypatch.setattr(shutil, "disk_usage", lambda _, free=free: SimpleNamespace(free=free))
        assert main(["collect", "experiment=smoke", f"out={out}"]) == status
    assert "Error: The frames need up to 0.03 GB" in capsys.readouterr().err


def test_collecting_needs_no_main_thread_and_prints_nothing(smoke_data, tmp_path, capfd):
    collector = build("collector", *THIN)
    capfd.readouterr()
    with ThreadPoolExecutor(1) as thread:
        counts = thread.submit(collector, tmp_path, lambda *_: None).result()
    assert counts == json.loads((smoke_data / "dataset.json").read_text())["vehicles"]
    assert not capfd.readouterr().out


def test_ctrl_c_leaves_no_temporary_files(tmp_path, monkeypatch):
    def interrupt(done, total):
        assert list(tmp_path.glob("v2x-fl-*/roads.net.xml"))
        raise KeyboardInterrupt

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(KeyboardInterrupt):
        build("collector", "experiment=smoke")(tmp_path / "data", interrupt)
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


FINEST = "scenario.lidar.azimuth_step_deg=0.02 scenario.lidar.horizontal_fov_deg=360"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("scenario.vehicles=1001", "scenario.vehicles=1001"),
        ("scenario.traffic.cars=2001", "scenario.traffic.cars=2001"),
        ("scenario.traffic.pedestrians=1000000000", "less than or equal to 2000"),
        ("scenario=platoon scenario.gap_m=1e12", "scenario.gap_m="),
        (f"{FINEST} scenario.lidar.channels=512", "9,216,000 rays"),
        (f"{FINEST} scenario=mixed scenario.channels=[16,300]", "5,400,000 rays"),
        ("recording.warm_up_s=3601", "recording.warm_up_s=3601"),
        ("recording.train_s=86400 recording.episode_s=0.1", "865,500 episodes"),
        ("recording.train_s=86400 recording.val_s=86400 recording.interval_s=0.1", "1,728,000"),
    ],
)
def test_a_size_past_its_limit_is_refused(options, message, tmp_path, capsys):
    assert main(["collect", *options.split(), f"out={tmp_path}/data"]) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_the_packages_export_their_api_without_carla_or_torch():
    packages = ("", ".carla", ".embedded", ".scenarios")
    program = "import sys; sys.modules.update(carla=None, torch=None)\n"
    program += "".join(f"from v2x_fl.data_tools{name} import *\n" for name in packages)
    program += "Collector, Carla, Embedded, Town, Drive"
    subprocess.run([sys.executable, "-c", program], check=True)
