"""`convert` on other tools' layouts, each rebuilt here."""

import shutil

import numpy as np
import pytest
import yaml
from PIL import Image
from scipy.spatial.transform import Rotation
from support import state, succeed

import v2x_fl
from v2x_fl import UserError
from v2x_fl.cli.main import main
from v2x_fl.geometry.boxes import contain, enlarged
from v2x_fl.kitti.calibration import read_calibration
from v2x_fl.kitti.folder import open_fleet

POINTS = np.random.default_rng(0).uniform([5, -9, -1.7, 0], [40, 9, 0, 1], (300, 4)).astype("f4")
CAR = "Car 1 2 -1.54 553.11 184.012 651.095 272.215 1.5 1.7 4.2 -0.3705 1.6609 14.278 -1.5708"
CALIBRATION = (
    "P2: 707 0 604 45 0 707 180 -0.3 0 0 1 0.005\nR_rect 0.99995 0.01 0 -0.01 0.99995 0 0 0 1 \n"
    "Tr_velo_cam 0 -1 0 0.02 0 0 -1 -0.06 1 0 0 -0.33 \n"
)
VEHICLE = "12 -3 -0.9 4.2 1.8 1.5 0.4 Vehicle\n"


def put(path, content):
    """An array is saved in the format of the suffix."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
        return
    with path.open("wb") as file:
        if (suffix := path.suffix.lower()) == ".npy":
            np.save(file, content)
            return
        headers = {
            ".bin": "",
            ".pcd": "FIELDS x y z intensity\nSIZE 4 4 4 4\nTYPE F F F F\nPOINTS {}\nDATA binary\n",
            ".ply": "ply\nformat binary_little_endian 1.0\nelement vertex {}\n"
            + "".join(f"property float {name}\n" for name in ("x", "y", "z", "intensity"))
            + "end_header\n",
        }
        file.write(headers[suffix].format(len(content)).encode() + content.astype("<f4").tobytes())


@pytest.fixture
def convert(tmp_path, capsys):
    """Returns the fleet and what was printed, and checks that the source stays as it was."""

    def run(source, *options):
        def files():
            return {path: path.read_bytes() for path in source.rglob("*") if path.is_file()}

        before, out = files(), tmp_path / f"out_{len(list(tmp_path.iterdir()))}"
        succeed("convert", f"data={source}", f"out={out}", *options)
        assert files() == before
        return open_fleet(out), capsys.readouterr().err

    return run


@pytest.fixture
def tracking(tmp_path):
    """As the published set is: its DontCare rows, its keys, and a gap in sequence 0001."""
    root = tmp_path / "tracking"
    dont_care = "-1 DontCare -1 -1 -10 219.31 188.49 245.5 218.56 -1000 -1000 -1000 -10 -1 -1 -1"
    for sequence in ("0000", "0001", "0002"):
        rows = [f"0 {dont_care}", f"0 5 {CAR}", f"0 9 {CAR.replace('Car', 'Person')}"]
        rows += [f"{frame} 5 {CAR}" for frame in (2, 3)]
        put(root / f"training/label_02/{sequence}.txt", "\n".join(rows))
        put(root / f"training/calib/{sequence}.txt", CALIBRATION)
        (images := root / "training/image_02" / sequence).mkdir(parents=True)
        for frame in (0, 1, 3) if sequence == "0001" else range(4):
            put(root / f"training/velodyne/{sequence}/{frame:06d}.bin", POINTS[frame:])
            Image.new("RGB", (1224, 370)).save(images / f"{frame:06d}.png")
    put(root / "testing/velodyne/0000/000000.bin", POINTS)
    put(root / "testing/calib/0000.txt", CALIBRATION)
    return root


@pytest.fixture
def custom(tmp_path):
    root = tmp_path / "custom"
    for frame in range(6):
        put(root / f"points/{frame:06d}.npy", POINTS.astype(float) * [1, 1, 1, 40 * (frame + 1)])
        put(root / f"labels/{frame:06d}.txt", VEHICLE)
    others = "# x y z\n-20 6 -0.5 11 2.5 3 -3 bus\n5.5 0.5 -0.8 1 0.7 1.9 1.57 pedestrian\n"
    put(root / "labels/000000.txt", VEHICLE + others)
    put(root / "labels/000001.txt", "")
    put(root / "imagesets/Val.TXT", "000000\n000003\n")
    return root


def test_tracking_keeps_labels_cameras_and_whole_sequences(tracking, convert):
    (folder,), told = convert(tracking)
    assert [i[:4] for i in folder.ids("train")] == ["0000"] * 4 + ["0001"] * 3
    assert folder.ids("val") == [f"0002_{frame:06d}" for frame in range(4)]
    assert folder.path("label_2", "0001_000000").read_text().splitlines() == [
        CAR,
        CAR.replace("Car", "Person_sitting"),
        "DontCare -1 -1 -10 219.31 188.49 245.5 218.56 -1 -1 -1 -1000 -1000 -1000 -10",
    ]
    assert state(folder, "0001_000000")["object_ids"] == [5, 9]
    assert not folder.annotations["0001_000001"].labels.is_object.any()
    assert folder.annotations["0001_000003"].labels.names.tolist() == ["Car"]
    np.testing.assert_array_equal(folder.scan("0001_000003"), POINTS[3:])
    camera = folder.annotations["0001_000003"].calibration
    original = read_calibration(tracking / "training/calib/0001.txt", (1224, 370))
    assert camera.image_px == original.image_px
    np.testing.assert_array_equal(camera.project(POINTS[:, :3]), original.project(POINTS[:, :3]))
    for line in ("0001.txt has rows for frames without a scan", "out: 2.", "Not read: testing/."):
        assert line in told
    assert "Class Person (3) becomes Person_sitting" in told


def test_tracking_s_listed_lone_and_unlabelled_sequences(tracking, convert):
    (folder,), told = convert(tracking / "testing")
    assert folder.ids("val") == ["0000_000000"]
    assert not folder.path("label_2", "0000_000000").exists()
    assert "No labels for 1 of 1" in told
    put(listed := tracking / "ImageSets/val.txt", "0001\n")
    assert {i[:4] for i in convert(tracking / "training")[0][0].ids("val")} == {"0001"}
    listed.unlink()
    for sequence in ("0001", "0002"):
        (tracking / f"training/label_02/{sequence}.txt").unlink()
    put(tracking / "training/label_02/0000.txt", "")
    (folder,), told = convert(tracking)
    assert "0000.txt is empty, so its 4 frames have no objects" in told
    assert folder.ids("train") == [f"0000_{frame:06d}" for frame in range(3)]
    assert "No labels for 7 of 11" in told


def test_custom_boxes_splits_and_intensities_arrive_as_stored(custom, convert):
    (folder,), told = convert(custom)
    assert folder.ids("val") == ["000000", "000003"]
    assert len(folder.ids("train")) == 4
    truth = folder.annotations["000000"]
    assert truth.labels.names.tolist() == ["Car", "bus", "Pedestrian"]
    np.testing.assert_allclose(
        truth.boxes_lidar, np.loadtxt(custom / "labels/000000.txt", usecols=range(7)), atol=1e-4
    )
    assert not folder.annotations["000001"].labels.is_object.any()
    for frame_id in folder.ids("all"):
        stored = np.load(custom / f"points/{frame_id}.npy").astype("<f4")
        assert folder.path("velodyne", frame_id).read_bytes() == stored.tobytes()
    assert "Class Vehicle (5) becomes Car" in told
    assert "Class bus (1) is not KITTI's" in told
    assert "Not read" not in told


@pytest.mark.parametrize(("has_val_list", "val"), [(True, [0, 3]), (False, [4])])
def test_frames_listed_for_testing_join_no_split(has_val_list, val, custom, convert):
    put(custom / "imagesets/test.txt", "000005\n")
    if not has_val_list:
        (custom / "imagesets/Val.TXT").unlink()
    (folder,), told = convert(custom)
    assert sorted(map(int, folder.ids("all"))) == [0, 1, 2, 3, 4]
    assert list(map(int, folder.ids("val"))) == val
    assert "so unused: 000005" in told


def test_recordings_keep_the_split_of_the_folder_or_the_lists_above_them(custom, convert, tmp_path):
    lists = shutil.move(custom / "imagesets", tmp_path / "imagesets")
    for place in ("train/a", "val/a", "train/b", "test/c"):
        shutil.copytree(custom, tmp_path / "drives" / place)
    fleet, told = convert(tmp_path / "drives")
    assert [(own.name, len(own.ids("val"))) for own in fleet] == [("a", 6), ("b", 1)]
    assert "Not read: test/" in told
    shutil.copytree(lists, tmp_path / "drives/train/ImageSets")
    fleet, _ = convert(tmp_path / "drives/train")
    assert [own.ids("val") for own in fleet] == [["000000", "000003"]] * 2
    shutil.rmtree(tmp_path / "drives/train/a")
    with pytest.raises(UserError, match="val/a holds val frames"):
        v2x_fl.convert(data=tmp_path / "drives", out=tmp_path / "no")


def test_classes_are_renamed_and_frames_dealt_out_on_request(custom, convert):
    fleet, told = convert(custom, "vehicles=2", "classes={Vehicle:van,Bus:Truck,Lorry:Truck}")
    assert [(f.name, len(f.ids("train")), len(f.ids("val"))) for f in fleet] == [
        ("vehicle_0", 2, 1),
        ("vehicle_1", 2, 1),
    ]
    names = {n for f in fleet for truth in f.annotations.values() for n in truth.labels.names}
    assert names == {"Van", "Truck", "Pedestrian", "DontCare"}
    assert "lorry, which no label has" in told


@pytest.mark.parametrize("suffix", [".pcd", ".PLY", ".npy"])
def test_a_kitti_layout_with_other_scans(suffix, tmp_path, convert):
    root = tmp_path / "source/training"
    for frame in range(5):
        put(root / f"velodyne/{frame}{suffix}", POINTS[frame:])
        put(root / f"calib/{frame}.txt", CALIBRATION)
        put(root / f"label_2/{frame}.txt", CAR)
    put(root / "label_2/7.txt", CAR)
    put(root / "velodyne/7.las", "")
    (folder,), told = convert(root.parent)
    assert folder.ids("val") == ["4"]
    np.testing.assert_array_equal(folder.scan("2"), POINTS[2:])
    assert folder.path("calib", "2").read_text() == CALIBRATION
    assert folder.path("label_2", "2").read_text() == CAR + "\n"
    assert "Not read: training/label_2/7.txt" in told
    assert "Not read: training/velodyne/7.las" in told


def test_scans_alone_are_all_val(tmp_path, convert):
    for name, points in (("1700.25.pcd", POINTS), ("b.PLY", POINTS), ("c.npy", POINTS[:, :3])):
        put(tmp_path / "scans" / name, points)
    (folder,), told = convert(tmp_path / "scans")
    assert sorted(folder.ids("val")) == ["1700.25", "b", "c"]
    np.testing.assert_array_equal(folder.scan("1700.25"), POINTS)
    assert "without an intensity, which is written as 0: 1" in told


def test_folders_are_vehicles_unless_they_are_named_as_splits(tmp_path, convert):
    for number, name in enumerate(("a/train", "a/val", "a/test", "b")):
        put(tmp_path / "fleet" / name / "points/0.pcd", POINTS[number:])
        put(tmp_path / "fleet" / name / "labels/0.txt", VEHICLE)
    (first, second), told = convert(tmp_path / "fleet")
    assert (first.name, first.ids("train"), first.ids("val")) == ("a", ["train_0"], ["val_0"])
    np.testing.assert_array_equal(first.scan("val_0"), POINTS[1:])
    assert second.name == "b"
    assert "Not read: a/test/." in told


@pytest.mark.parametrize(
    ("layout", "name", "content", "options", "cause"),
    [
        ("custom", "points/000009.npy", None, [], "000009.npy is a link"),
        ("custom", "labels/000009.txt", None, [], "000009.txt is a link"),
        ("custom", "labels/000002.txt", "1 2 3 4 2 1 90 Car", [], "degrees"),
        ("custom", "labels/000002.txt", "Car 1 2 3 4 2 1 0", [], "heading class"),
        ("custom", "labels/000002.txt", "1 2 3 4 0 1 0 Car", [], "line 1: dx, dy and dz"),
        ("custom", "labels/000002.txt", CAR, [], "15 fields"),
        ("custom", "imagesets/train.txt", "1\n", [], "no scan: 1"),
        ("custom", "notes", "", ["classes={Vehicle:Carr}"], "cannot become Carr"),
        ("custom", "notes", "", ["skew=1"], "vehicles=K"),
        ("custom", "notes", "", ["vehicles=3"], "custom has 2 val frames"),
        ("tracking", "training/velodyne/0003", None, [], "0003 is a link"),
        ("tracking", "training/velodyne/0003/0.bin", POINTS, [], "0003 has no calibration"),
        ("tracking", "training/label_02/0002.txt", CAR, [], "0002.txt, line 1"),
        ("tracking", "training/label_02/0002.txt", f"50 1 {CAR}", [], "No row"),
    ],
)
def test_a_fault_is_named_and_leaves_nothing(
    layout, name, content, options, cause, request, tmp_path, capsys
):
    root = request.getfixturevalue(layout)
    if content is None:
        (root / name).symlink_to(tmp_path / "unmounted")
    else:
        put(root / name, content)
    assert main(["convert", f"data={root}", f"out={tmp_path}/out", *options]) == 1
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "stored",
    [np.array, np.asfortranarray, lambda m: m.astype(">f4"), np.ndarray.tolist],
    ids=["array", "by columns", "big-endian", "lists"],
)
def test_v2v4real_s_boxes_hold_their_points_whatever_the_pose(stored, tmp_path, convert):
    rng, pose = np.random.default_rng(0), np.eye(4)
    pose[:3, :3] = Rotation.from_euler("zyx", [70, 3, -2], True).as_matrix()
    pose[:3, 3] = 300, -40, 7
    kinds = {0: ("Car", 12, 5, 30), 1: ("ConcreteTruck", -20, -8, -100), 2: ("Bus", 40, 9, 0)}
    vehicles, points, extent = {}, [], np.array([2.2, 0.9, 0.7])
    for key, (kind, x, y, yaw_deg) in kinds.items():
        vehicles[key] = {
            "angle": [0, np.float64(yaw_deg), 0],
            "center": [0, 0, 0],
            "location": np.array([x, y, -1.0]),
            "extent": extent.tolist(),
            "obj_type": kind,
            "ass_id": 7 if key == 2 else -1,
        }
        inside = rng.uniform(-extent, extent, (100, 3))
        turned = (inside[:, 0] + 1j * inside[:, 1]) * np.exp(1j * np.radians(yaw_deg))
        points += [np.c_[turned.real + x, turned.imag + y, inside[:, 2] - 1, np.full(100, 0.5)]]
    vehicles[3] = vehicles[0] | {"location": [0, 60, 0]}
    for agent in ("train/a/0", "train/a/1", "validate/b/0", "validate/b/1", "test/c/0"):
        put(tmp_path / "real" / agent / "000000.pcd", np.vstack(points))
        frame = yaml.dump({"lidar_pose": stored(pose), "vehicles": vehicles})
        put(tmp_path / "real" / agent / "000000.yaml", frame)
    fleet, told = convert(tmp_path / "real")
    assert len(fleet) == 2
    for agent, folder in enumerate(fleet):
        truth, scan = folder.annotations["000001"], folder.scan("000001")
        assert truth.labels.names.tolist() == ["Car", "Truck", "Bus"]
        np.testing.assert_allclose(scan, np.vstack(points), atol=1e-5)
        np.testing.assert_allclose(truth.boxes_lidar[:, 3:6], [2 * extent] * 3)
        held = contain(enlarged(truth.boxes_lidar, 1e-3), scan)
        np.testing.assert_array_equal(held, np.repeat(np.eye(3, dtype=bool), 100, axis=1))
        np.testing.assert_allclose(state(folder, "000001")["world_from_lidar"], pose, atol=1e-6)
        assert state(folder, "000001")["object_ids"] == [100 * agent, 100 * agent + 1, 7]
    for line in ("as V2V4Real", "lies in them: 4.", "Not read: test/.", "Class Bus (4) is not"):
        assert line in told


@pytest.mark.parametrize(
    ("pose", "cause"),
    [
        (str((np.eye(4) + 5 * np.eye(4, k=-3)).tolist()), "no rotation and translation"),
        ("[0, 0, 0, 0, 0, 0]", "each dataset on its own"),
        ("!!python/object/apply:numpy.eye [4]", "needs lidar_pose"),
    ],
)
def test_a_pose_is_refused_if_transposed_unlike_the_rest_or_code(pose, cause, tmp_path, capsys):
    for time, text in enumerate((np.eye(4).tolist(), pose)):
        put(tmp_path / f"real/0/{time}.pcd", POINTS)
        put(tmp_path / f"real/0/{time}.yaml", f"lidar_pose: {text}\nvehicles: {{}}")
    assert main(["convert", f"data={tmp_path}/real", f"out={tmp_path}/out"]) == 1
    assert cause in capsys.readouterr().err
