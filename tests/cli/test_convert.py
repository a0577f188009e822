from collections import Counter

import numpy as np
import pytest
import yaml
from support import oracle, state, succeed

from v2x_fl.cli.main import main
from v2x_fl.geometry.boxes import contain
from v2x_fl.kitti.folder import open_fleet


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


def test_a_split_gives_each_frame_to_one_vehicle_and_leaves_its_source(smoke_data, tmp_path):
    source = smoke_data / "vehicle_0"
    before, (whole,) = contents(source), open_fleet(source)
    succeed("convert", f"data={source}", "vehicles=3", f"out={tmp_path}")
    fleet = open_fleet(tmp_path)
    for split, sizes in (("train", [3, 3, 2]), ("val", [2, 2, 2])):
        assert sorted(i for folder in fleet for i in folder.ids(split)) == whole.ids(split)
        assert [len(folder.ids(split)) for folder in fleet] == sizes
    for folder in fleet:
        assert folder.labelled_fov_deg == 90
        assert all(
            before[p] == c for p, c in contents(folder.root).items() if "training" in p.parts
        )
    assert main(["convert", f"data={source}", "vehicles=3", f"out={tmp_path}"]) == 1
    assert main(["convert", f"data={source}", "vehicles=7", f"out={tmp_path}/seven"]) == 1
    assert not (tmp_path / "seven").exists()
    assert contents(source) == before


def test_skew_makes_vehicles_differ_in_their_classes(smoke_data, tmp_path):
    calibration = (smoke_data / "vehicle_0/training/calib/000000.txt").read_text()
    for frame in range(300):
        label = f"{('Car', 'Pedestrian')[frame % 2]} 0 0 0 1 1 9 9 1 2 4 0 1 20 0"
        for kind, text in (
            ("velodyne/%d.bin", ""),
            ("calib/%d.txt", calibration),
            ("label_2/%d.txt", label),
        ):
            (path := tmp_path / "source" / (kind % frame)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    spreads = []
    for skew in (0, 5):
        succeed("convert", f"data={tmp_path}/source", f"skew={skew}", f"out={tmp_path}/{skew}")
        counts = [folder.class_counts["all"] for folder in open_fleet(tmp_path / str(skew))]
        assert sum(counts, Counter()) == {"Car": 150, "Pedestrian": 150}
        spreads.append(np.ptp([count["Car"] / count.total() for count in counts]))
    assert spreads[1] > 3 * spreads[0]


@pytest.fixture
def recording(tmp_path):
    """OPV2V's layout, with CARLA's own client placing the points of one tilted car."""
    o3d, carla = oracle("open3d"), oracle("carla")

    def transform(x, y, z, roll, yaw, pitch):
        rotation = carla.Rotation(roll=roll, yaw=yaw, pitch=pitch)
        return carla.Transform(carla.Location(x, y, z), rotation)

    lidar_pose, extent = [100.0, 50.0, 1.9, 2.0, 30.0, -3.0], np.array([2.2, 0.9, 0.7])
    car = {"location": [110.0, 63.0, 0.1], "center": [0.0, 0.0, 0.7], "angle": [2.0, 75.0, -1.0]}
    lidar_from_car = (
        np.array(transform(*lidar_pose).get_inverse_matrix())
        @ transform(110, 63, 0.8, *car["angle"]).get_matrix()
    )
    inside = np.random.default_rng(0).uniform(-extent, extent, (500, 3))
    points = np.vstack([inside @ lidar_from_car[:3, :3].T + lidar_from_car[:3, 3], [1, 0, -0.5]])
    cloud = o3d.geometry.PointCloud(o3d.utility.Vector3dVector(points)).paint_uniform_color(
        [0.8, 0, 0]
    )
    # NumPy's scalars and arrays are dumped as Python objects, as in some published files.
    car |= {"extent": list(extent), "speed": np.float32(3)}
    hidden = car | {"location": [0.0, 0.0, 0.0]}
    frame = yaml.dump({"lidar_pose": lidar_pose, "vehicles": {7: car, 8: hidden}, "k": np.eye(3)})
    for agent in (
        "train/a/99",
        "train/a/641",
        "train/a/-1",
        "train/b/5",
        "validate/c/1",
        "validate/c/2",
    ):
        (folder := tmp_path / "opv2v" / agent).mkdir(parents=True)
        for time in ("000068", "000070"):
            o3d.io.write_point_cloud(
                str(folder / f"{time}.pcd"), cloud, write_ascii=agent.endswith("1")
            )
            (folder / f"{time}.yaml").write_text(frame)
    return tmp_path / "opv2v", lidar_from_car


@pytest.mark.python312
def test_opv2v_arrives_right_handed_with_its_points_in_their_boxes(recording, tmp_path):
    source, lidar_from_car = recording
    succeed("convert", f"data={source}", f"out={tmp_path}/fleet")
    first, second = open_fleet(tmp_path / "fleet")  # the roadside sensor has no val frames
    assert [len(folder.ids(s)) for folder in (first, second) for s in ("train", "val")] == [
        4,
        2,
        2,
        2,
    ]
    assert state(first, first.ids("val")[0])["source"] == "validate/c/1/000068.pcd"
    for folder in (first, second):
        (box,), points = folder.annotations["000000"].boxes_lidar, folder.scan("000000")
        np.testing.assert_allclose(box[:3], lidar_from_car[:3, 3] * [1, -1, 1], atol=1e-3)
        assert box[1] < -5  # the car is to the right
        assert box[6] == pytest.approx(-np.radians(45), abs=0.01)
        assert box[3:6] == pytest.approx(np.array([4.4, 1.8, 1.4]) + 0.15, abs=0.15)  # it tilts
        assert contain(box[None], points).all()
        np.testing.assert_allclose(points[:, 3], [0.8] * 500)  # less the point on its own body
    succeed("convert", f"data={source}/train/a", f"out={tmp_path}/one")
    assert [folder.ids("val") for folder in open_fleet(tmp_path / "one")] == [["000001"]] * 3


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        ("2/000070.pcd", lambda content: content[:-100], "cut off"),
        ("1/000070.pcd", lambda content: content[:-2000], "cut off"),
        ("2/000070.yaml", lambda content: content.replace(b"extent", b"size"), "extent"),
        (
            "2/000070.yaml",
            lambda _: (
                b"lidar_pose: !!python/object/apply:builtins.list [[1,2,3,4,5,6]]\nvehicles: {}"
            ),
            "lidar_pose",
        ),
    ],
)
@pytest.mark.python312
def test_a_broken_recording_leaves_no_half_fleet(recording, name, spoil, cause, tmp_path, capsys):
    path = recording[0] / "validate/c" / name
    path.write_bytes(spoil(path.read_bytes()))
    assert main(["convert", f"data={recording[0]}", f"out={tmp_path}/fleet"]) == 1
    error = capsys.readouterr().err
    assert name in error
    assert cause in error
    assert not (tmp_path / "fleet").exists()
