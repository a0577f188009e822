"""What is decided once for a folder, what is found in it, and what is implausible."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation
from support import random_boxes, real

import v2x_fl
from v2x_fl import UserError
from v2x_fl.geometry import Pose, boxes, contain, road_z_m
from v2x_fl.kitti import Calibration, Labels

pytestmark = pytest.mark.usefixtures("unrendered_reports")

STRAY = "Misc 0 0 0 0 0 0 0 1 1 1 0 1.7 -20 0\n"
ODD_ROWS = "TrafficLight 0 0 0 1 1 2 2\nDontCare -1 -1 -10 5 5 9 9\n"
ODD_ROWS += "Marking 0 0 0 1 1 2 2 0 0.2 3 0 1.7 20 0\nTraffic Sign 0 0 0 1 1 2 2 1 1 nan 0 1 9 0\n"
VAL = [f"{i:06d}" for i in range(8, 14)]


@pytest.fixture
def root(smoke_data, tmp_path):
    """As another tool would write it. Frames 0 to 7 are train, and 8 to 13 val."""
    skipped = shutil.ignore_patterns("image_2", "planes", "state", "vehicle.json")
    return shutil.copytree(smoke_data / "vehicle_0", tmp_path / "car", ignore=skipped)


def folder_of(root, **options):
    (folder,) = v2x_fl.open_dataset(root, **options).folders
    return folder


def change_scans(root, change, names="*"):
    for path in root.glob(f"training/velodyne/{names}"):
        change(np.fromfile(path, "<f4").reshape(-1, 4)).astype("<f4").tofile(path)


def change_text(root, kind, change):
    for path in (root / "training" / kind).iterdir():
        path.write_text(change(path.read_text()))


def change_numbers(root, change):
    """Of fields 9 to 15."""

    def row(line):
        fields = line.split()
        return " ".join([*fields[:8], *map(str, change(np.array(fields[8:15], float)))]) + "\n"

    change_text(root, "label_2", lambda text: "".join(map(row, text.splitlines())))


def seen_by(root, camera):
    """The same boxes, labelled in another camera's frame."""
    for frame in v2x_fl.open_dataset(root).frames("car"):
        labels = Labels.from_boxes(frame.names, frame.boxes, camera)
        frame.folder.path("label_2", frame.id).write_text(labels.text())
        frame.folder.path("calib", frame.id).write_text(camera.text())


@pytest.mark.parametrize(
    ("source", "height_m"), [("embedded", 1.7), ("kitti", 1.73), ("carla_fleet", 1.7)]
)
@pytest.mark.parametrize("raised_m", [0, 1.7, -4.3, 250])
def test_the_road_is_found_wherever_the_origin_is(source, height_m, raised_m, smoke_data):
    dataset = v2x_fl.open_dataset(smoke_data if source == "embedded" else real(source))
    for frame in dataset.frames(dataset.vehicles[0])[:6]:
        found_m = road_z_m(frame.points + np.float32([0, 0, raised_m, 0]))
        assert found_m == pytest.approx(raised_m - height_m, abs=0.09)


def test_a_roof_a_pavement_and_reflections_are_not_the_road():
    rng = np.random.default_rng(0)
    levels = {-2.0: 3000, -1.85: 4500, 2.5: 9000, -5.0: 30}  # road, pavement, roof, puddles
    z = np.repeat(list(levels), list(levels.values())) + rng.normal(0, 0.01, sum(levels.values()))
    assert road_z_m(np.c_[rng.uniform(-25, 25, (len(z), 2)), z]) == pytest.approx(-2, abs=0.02)
    assert road_z_m(np.empty((0, 4))) is None


@pytest.mark.parametrize("extra", [1, 2])
def test_five_and_six_floats_read_as_their_first_four(extra, root):
    clean = folder_of(root).scan("000003")
    change_scans(
        root,
        lambda p: np.c_[p * [1, 1, 1, 255], np.arange(len(p)) % 32, 1.5e15 + 0 * p[:, 0]][
            :, : 4 + extra
        ],
    )
    folder = folder_of(root)
    assert (folder.conventions.floats_per_point, folder.conventions.intensity_scale) == (
        4 + extra,
        255,
    )
    np.testing.assert_allclose(folder.scan("000003"), clean, rtol=1e-6)


@pytest.mark.parametrize("padding", [(0, 0), (-1, 1), (0, 255), (-9, 9)])
def test_eight_floats_are_named_and_then_read_on_request(padding, root):
    clean, rng = folder_of(root).scan("000003"), np.random.default_rng(0)
    change_scans(root, lambda p: np.c_[p, rng.uniform(*padding, p.shape)])
    with pytest.raises(UserError, match=r"8 floats a point.*dataset\.floats_per_point=8"):
        folder_of(root)
    np.testing.assert_array_equal(folder_of(root, floats_per_point=8).scan("000003"), clean)


def test_lasers_that_fire_in_turn_are_not_eight_floats(root):
    """Low and high rays alternate, as in a VLP-16's packets. They meet the road, or a far wall."""
    bearing = np.repeat(np.radians(np.arange(0, 360, 0.4)), 16)
    rise = np.tile(np.radians(np.c_[-15:0:2, 1:16:2].ravel()), 900)
    range_m = np.where(rise < -0.05, -0.6 / np.tan(rise), 90)
    scan = np.c_[range_m * np.cos(bearing), range_m * np.sin(bearing), range_m * np.tan(rise)]
    change_scans(root, lambda _: np.c_[scan, np.exp(-0.004 * range_m)])
    assert folder_of(root).conventions.floats_per_point == 4


def test_neither_a_bright_point_nor_a_dark_scan_changes_the_scale(root):
    clean = folder_of(root).scan("000000")
    np.memmap(root / "training/velodyne/000000.bin", "<f4")[3] = 30
    np.testing.assert_array_equal(folder_of(root).scan("000000")[1:], clean[1:])
    change_scans(root, lambda p: p * [1, 1, 1, 255], "00000[1-9].bin")
    change_scans(root, lambda p: p * [1, 1, 1, 255], "00001*")
    np.testing.assert_allclose(folder_of(root).scan("000000")[1:, 3], clean[1:, 3] / 255, rtol=1e-6)
    change_scans(root, lambda p: p / [1, 1, 1, 255], "00001*")
    assert "not on the folder's scale" in v2x_fl.inspect(data=root).errors[0]


@pytest.mark.parametrize("stray", [STRAY, STRAY.replace("Misc", "Car")])
def test_a_stray_row_behind_does_not_make_labels_all_round(stray, root):
    change_text(root, "label_2", lambda text: text + stray)
    assert folder_of(root).labelled_fov_deg is None
    assert folder_of(root, labelled_fov_deg={"car": 360}).labelled_fov_deg == 360
    with pytest.raises(UserError, match="names bus, but the vehicles are car"):
        folder_of(root, labelled_fov_deg={"bus": 360})


@pytest.mark.parametrize(
    ("name", "size"), [(None, None), ("{}.JPG", (2484, 700)), ("{}.png", (1, 1))]
)
def test_the_image_is_of_any_type_or_as_large_as_p2_implies(name, size, root):
    camera = Calibration.virtual()
    seen_by(root, replace(camera, pixel_from_camera=camera.pixel_from_camera * [[2], [2], [1]]))
    (root / "training/image_2").mkdir()
    for number in range(14 if name else 0):
        Image.new("RGB", size).save(root / "training/image_2" / name.format(f"{number:06d}"))
    assert folder_of(root).conventions.image_px == (
        (2484, 700) if "JPG" in str(name) else (2484, 750)
    )


def test_decisions_are_printed_recorded_and_can_be_stated(smoke_data, tmp_path, caplog):
    caplog.set_level("INFO", "v2x_fl")
    stated = "dataset.sensor_height_m={vehicle_1:2.0}"
    run = v2x_fl.train("experiment=smoke", "rounds=1", stated, data=smoke_data, out=tmp_path)
    assert "vehicle_1: 4 floats a point, intensity from 0 to 1, sensor 2.00 m above" in caplog.text
    heights_m = [own["sensor_height_m"] for own in run.record.conventions.values()]
    assert heights_m == pytest.approx([1.7, 2, 1.7, 1.7], abs=0.03)
    assert v2x_fl.evaluate(run=run).path == run.path
    assert v2x_fl.evaluate("dataset.sensor_height_m=1.7", run=run).path != run.path
    with pytest.raises(UserError, match=r"conventions\.vehicle_1\.sensor_height_m=2\.0"):
        v2x_fl.train("experiment=smoke", "rounds=1", data=smoke_data, out=tmp_path)


def rename(root, pattern, change):
    for path in sorted(root.glob(pattern), reverse=True):
        path.rename(path.with_name(change(path.name)))


def link_training(root):
    (root / "training").rename(root.parent / ".elsewhere")
    (root / "training").symlink_to(root.parent / ".elsewhere")


def into_split_folders(root, renumber=False):
    for path in list(root.glob("training/*/*")):
        split, number = ("val", int(path.stem)) if path.stem in VAL else ("train", int(path.stem))
        stem = f"{number + 8 * (renumber and split == 'train'):06d}"
        (root / split / path.parent.name).mkdir(parents=True, exist_ok=True)
        path.rename(root / split / path.parent.name / (stem + path.suffix))
    for name in ("training", "ImageSets"):
        shutil.rmtree(root / name)


def as_waymo(root):
    (root / "training/label_2").rename(root / "training/label_all")
    (root / "training/label_2").mkdir()
    change_text(root, "calib", lambda t: t.replace("_cam:", "_cam_0:").replace("P2: 6", "P2: 1"))


LAYOUTS = {
    "upper-case scans": lambda root: rename(root, "training/velodyne/00000[19].bin", str.upper),
    "upper-case folders": lambda root: rename(root, "training/*", str.upper),
    "imagesets": lambda root: rename(root, "ImageSets", str.lower),
    "Train.TXT": lambda root: rename(
        root, "ImageSets/*", lambda n: n.title().replace("Txt", "TXT")
    ),
    "valid.txt": lambda root: rename(root, "ImageSets/val.txt", lambda _: "valid.txt"),
    "other names": lambda root: (
        (root / "ImageSets")
        .rename(root / "splits")
        .joinpath("val.txt")
        .rename(root / "splits/val.lst")
    ),
    "lists inside": lambda root: (root / "ImageSets").rename(root / "training/ImageSets"),
    "labels": lambda root: rename(root, "training/label_2", lambda _: "labels"),
    "linked": link_training,
    "split folders": into_split_folders,
    "split folders with the same ids": lambda root: into_split_folders(root, renumber=True),
    "waymo": as_waymo,
    "repeated keys": lambda root: change_text(root, "calib", lambda text: text * 2),
    "extra columns": lambda root: change_text(
        root, "label_2", lambda t: t.replace("\n", " 1 a 7\n")
    ),
    "odd rows": lambda root: change_text(
        root,
        "label_2",
        lambda t: t + ODD_ROWS,
    ),
}


@pytest.mark.parametrize("habit", LAYOUTS)
def test_no_frame_or_split_is_lost(habit, root):
    def content(data):
        dataset = v2x_fl.open_dataset(data)
        frames = {split: dataset.frames("car", split) for split in ("train", "val")}
        return (
            {
                s: [(f.points.tobytes(), f.boxes.tobytes()) for f in own]
                for s, own in frames.items()
            },
            [frame.id for frame in frames["val"]],
            dataset.folders[0].conventions,
        )

    clean = content(root)
    LAYOUTS[habit](root)
    for data in (root, root.parent, *[root / "training"] * (root / "training").exists()):
        assert content(data) == clean


@pytest.mark.parametrize(
    "link",
    [
        "car/training/label_2/000009.txt",
        "car/training/velodyne/000020.bin",
        "car/ImageSets/val.txt",
        "car/ImageSets",
        "bus",
    ],
)
def test_a_dangling_link_is_named(link, root):
    if (path := root.parent / link).exists():
        path.rename(root.parent / ".gone")
    path.symlink_to("nowhere")
    with pytest.raises(UserError, match=f"{link} is a link to nowhere"):
        v2x_fl.open_dataset(root.parent)


def test_lists_at_the_fleets_root_hold_for_each_vehicle(root):
    (root / "ImageSets").rename(root.parent / "ImageSets")
    assert folder_of(root.parent).ids("val") == VAL
    (root.parent / "ImageSets/val.txt").rename(root.parent / "ImageSets/val_split.txt")
    with pytest.raises(UserError, match=r"val_split\.txt seems to list a split"):
        folder_of(root.parent)


def test_val_folders_are_never_trained_on(root):
    into_split_folders(root)
    for split in ("train", "val"):
        (root / split).rename(root / f"mini_{split}")
    assert (len(folder_of(root).ids("train")), folder_of(root).ids("val")) == (8, VAL)
    for split, scene in (("train", "a"), ("val", "b")):
        (root / split).mkdir()
        (root / f"mini_{split}").rename(root / split / scene)
    with pytest.raises(UserError, match="val/b holds val frames"):
        folder_of(root)


def test_a_test_folder_is_scored_whole_and_never_trained_on(root):
    shutil.copytree(root / "training", root / "testing")
    assert len(folder_of(root / "testing").ids("val")) == 14
    for split in ("train", "test"):
        shutil.move(root / f"{split}ing", root.parent / f"pair/kitti_{split}")
    assert folder_of(root.parent / "pair").layout.frames_dir.name == "kitti_train"


@pytest.mark.parametrize(
    ("lists", "train", "val"),
    [
        ({"val": range(8, 10), "test": range(8, 14)}, range(8), range(8, 10)),
        ({"val": range(8, 10), "test": range(10, 15)}, range(8), range(8, 10)),
        ({"val": range(8, 14), "test": range(20)}, range(8), range(8, 14)),  # KITTI's own
        ({"train": range(10), "test": range(10, 14)}, range(10), range(10, 14)),
    ],
)
def test_frames_listed_for_testing_are_not_trained_on(lists, train, val, root):
    for path in (root / "ImageSets").iterdir():
        path.unlink()
    for split, numbers in lists.items():
        (root / f"ImageSets/{split}.txt").write_text("".join(f"{i:06d}\n" for i in numbers))
    folder = folder_of(root)
    assert [list(map(int, folder.ids(own))) for own in ("train", "val")] == [[*train], [*val]]


def test_times_as_ids_are_cut_by_time(root):
    shutil.rmtree(root / "ImageSets")
    for path in list(root.glob("training/*/*")):
        path.rename(path.with_stem(str(round(1700000000 + 0.05 * int(path.stem), 2))))
    assert folder_of(root).ids("val") == ["1700000000.6", "1700000000.65"]


def test_score_takes_the_scans_and_the_view_of_its_labels(root, smoke_run, tmp_path):
    into_split_folders(root)
    for path in list(root.glob("train/*/00000[0-5].*")):
        path.rename(path.with_stem(f"{int(path.stem) + 8:06d}"))
    (tmp_path / "ids.txt").write_text("\n".join(VAL))
    given = {"detections": smoke_run / "detections/vehicle_0", "ids": tmp_path / "ids.txt"}
    with pytest.raises(UserError, match="seem to be of other frames"):
        v2x_fl.score(labels=root / "train/label_2", data=root, out=tmp_path / "a", **given)
    mended = shutil.copytree(root / "train/label_2", root / "val/mended")
    assert not v2x_fl.score(labels=mended, out=tmp_path / "mended", **given).ap.empty
    (root / "vehicle.json").write_text('{"format_version": 1, "labelled_fov_deg": 40}')
    given["labels"] = root / "val/label_2"
    whole = v2x_fl.score(data=root, out=tmp_path / "b", **given)
    assert v2x_fl.score(out=tmp_path / "c", **given).ap.equals(whole.ap)


def test_a_model_without_cars_finds_the_road_under_its_own_class(root, tmp_path):
    change_scans(root, lambda p: p - [0, 0, 2.8, 0])
    change_numbers(root, lambda f: f + np.array([0, 0, 0, 0, 2.8, 0, 0]))
    words = ["experiment=smoke", "rounds=1", "training.align_road=false", "model.z_m=[-6,-2]"]
    words += ["model.classes=[Pedestrian]", "eval_every=1", "device=cpu"]
    run = v2x_fl.train(*words, data=root, out=tmp_path / "run")
    assert run.detector("car").road_z_m == pytest.approx(-4.5, abs=0.2)
    assert run.rounds["ap"].isna().all()


def test_a_view_wider_than_the_cameras_is_found(root):
    turn = Pose.upright(0, 0, 0, np.radians(25))
    for frame in v2x_fl.open_dataset(root).frames("car"):
        labels = Labels.from_boxes(
            frame.names, turn.apply_to_boxes(frame.boxes), Calibration.virtual()
        )
        frame.folder.path("label_2", frame.id).write_text(labels.text())
    assert folder_of(root).labelled_fov_deg == pytest.approx(2 * (45 + 25), abs=10)


def test_a_road_that_is_missing_tilted_or_at_two_heights_is_named(root, tmp_path):
    cut, mixed = (shutil.copytree(root, tmp_path / name) for name in ("cut", "mixed"))
    change_scans(cut, lambda p: p[p[:, 2] > -1.4])
    assert folder_of(cut).conventions.sensor_height_m is None
    change_scans(mixed, lambda p: p + np.array([0, 0, 1.7, 0]), "00000[0-5].bin")
    assert "one sensor height" in v2x_fl.inspect(data=mixed).errors[0]
    pitch, camera = Rotation.from_euler("y", 3, True).as_matrix(), Calibration.virtual()
    change_scans(root, lambda p: np.c_[p[:, :3] @ pitch.T, p[:, 3]])
    pitched = replace(
        camera, camera_from_lidar=camera.camera_from_lidar @ Pose(pitch.T, np.zeros(3))
    )
    change_text(root, "calib", lambda _: pitched.text())
    assert "The road slopes by" in v2x_fl.inspect(data=root).errors[0]


def test_vehicles_are_found_at_any_depth(root):
    for place in ("day_1/north/bus", "day_2/van", "day_2/old/van"):
        shutil.copytree(root, root.parent / place)
    assert sorted(v2x_fl.open_dataset(root.parent).vehicles) == [
        "car",
        "day_2_van",
        "north_bus",
        "old_van",
    ]


def test_what_is_left_out_is_said(root, caplog):
    shutil.copytree(root / "training", root / "testing")
    shutil.copytree(root / "training", root / "inner/training")
    (root / "ImageSets/train.txt").write_text("000000")
    (root / "training/label_2/000099.txt").touch()
    folder_of(root)
    for text in (
        "testing is left out",
        "inner is left out",
        "7 scans are listed in neither",
        "000099",
    ):
        assert text in caplog.text
    (root / "ImageSets/train.txt").unlink()
    (root / "ImageSets/test.txt").write_text("000001\n000002")
    assert [int(i) for i in folder_of(root).ids("train")] == [0, 3, 4, 5, 6, 7]


def test_frames_that_were_trained_on_are_known_under_other_ids_and_splits(
    smoke_run, root, tmp_path
):
    for kind, suffix in (("velodyne", "bin"), ("label_2", "txt"), ("calib", "txt")):
        (root / f"training/{kind}/000002.{suffix}").rename(
            root / f"training/{kind}/000050.{suffix}"
        )
    shutil.rmtree(root / "ImageSets")
    change_scans(root, lambda p: p[::-1] * [1, 1, 1, 255])
    reasons = v2x_fl.evaluate(run=smoke_run, data=root, out=tmp_path / "ap").reasons
    assert "vehicle_3: 1 of 2 scored frames were trained on" in " ".join(reasons)
    assert "trained on" not in " ".join(v2x_fl.open_run(smoke_run).reasons)


def tilted(root, degrees):
    camera, turn = Calibration.virtual(), Rotation.from_euler("x", degrees, True).as_matrix()
    seen_by(
        root, replace(camera, camera_from_lidar=Pose(turn, np.zeros(3)) @ camera.camera_from_lidar)
    )


FAULTS = {
    "in degrees": lambda root: change_numbers(root, lambda f: f * [1, 1, 1, 1, 1, 1, 180 / np.pi]),
    "order length, width, height": lambda root: change_numbers(
        root, lambda f: f[[2, 1, 0, 3, 4, 5, 6]]
    ),
    "order height, length, width": lambda root: change_numbers(
        root, lambda f: f[[0, 2, 1, 3, 4, 5, 6]] + np.pi / 2 * np.eye(7)[6]
    ),
    "order width, height, length": lambda root: change_numbers(
        root, lambda f: f[[1, 0, 2, 3, 4, 5, 6]]
    ),
    "0.9 m long": lambda root: change_numbers(root, lambda f: [*f[:2], 0.9, *f[3:]]),
    "4 m high": lambda root: change_numbers(root, lambda f: [4, *f[1:]]),
    "15° from vertical": lambda root: tilted(root, 15),
    "in the LiDAR's frame, not": lambda root: tilted(root, -90),
    "are in the LiDAR's frame": lambda root: change_numbers(
        root, lambda f: [*f[:3], f[5], -f[3], -f[4], f[6]]
    ),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_implausible_labels_are_named_by_every_command(cause, root, smoke_run, tmp_path):
    assert v2x_fl.inspect(data=root).errors == []
    FAULTS[cause](root)
    assert cause in v2x_fl.inspect(data=root).errors[0]
    for call, options in ((v2x_fl.train, {}), (v2x_fl.evaluate, {"run": smoke_run})):
        with pytest.raises(UserError, match=cause):
            call(data=root, out=tmp_path / "out", **options)


def test_score_names_degrees_too(root, tmp_path):
    FAULTS["in degrees"](root)
    change_text(root, "label_2", lambda text: text.replace("\n", " 0.9\n"))
    labels = root / "training/label_2"
    with pytest.raises(UserError, match="in degrees"):
        v2x_fl.score(labels=labels, detections=labels, out=tmp_path / "out")


@pytest.mark.parametrize(
    "change",
    [
        lambda root: change_text(root, "label_2", lambda text: text.replace("Car", "Van")),
        lambda root: change_scans(root, lambda p: p[::3000]),
    ],
)
def test_data_without_a_usable_car_is_an_error(change, root):
    change(root)
    assert any("o Car" in error for error in v2x_fl.inspect(data=root).errors)


@pytest.fixture(scope="module")
def all_round(tmp_path_factory):
    lidar = ["scenario.lidar.horizontal_fov_deg=360", "scenario.lidar.channels=16"]
    out = tmp_path_factory.mktemp("all_round")
    return v2x_fl.run("experiment=smoke", "rounds=1", "scenario.vehicles=1", *lidar, out=out)


def test_labels_all_round_are_trained_and_scored_all_round(all_round, tmp_path):
    assert (
        all_round.detector("vehicle_0").config.x_m == all_round.record.region.x_m == (-70.4, 70.4)
    )
    assert all_round.detector("vehicle_0").config.max_proposals == 512
    cars = [
        box
        for frame in all_round.dataset().frames("vehicle_0", "val")
        for box in frame.boxes[
            (frame.names == "Car") & (contain(frame.boxes, frame.points).sum(1) > 9)
        ]
        if abs(box[0]) <= 70.4 and abs(box[1]) <= 40
    ]
    ahead = sum(box[0] >= 0 for box in cars)
    assert 0 < ahead < len(cars) == all_round.ap.objects[0]
    assert v2x_fl.evaluate(run=all_round).path == all_round.path
    narrow = v2x_fl.run(
        "experiment=smoke",
        "rounds=1",
        "region.x_m=[0,70.4]",
        data=all_round.dataset(),
        out=tmp_path,
    )
    assert narrow.detector("vehicle_0").config.x_m == (0, 70.4)
    assert v2x_fl.evaluate(run=narrow).ap.objects[0] == ahead


def test_a_region_that_the_model_cannot_see_is_refused(smoke_run, tmp_path):
    for call, words in (
        (v2x_fl.evaluate, [f"run={smoke_run}", "region.x_m=[-70.4,70.4]"]),
        (v2x_fl.run, ["model.x_m=[0,35.2]"]),
        (v2x_fl.train, [f"data={smoke_run}/data", "region.y_m=[-50,50]"]),
    ):
        with pytest.raises(UserError, match="beyond what the model sees"):
            call(*words, out=tmp_path / "out")
        assert not (tmp_path / "out").exists()


def test_many_boxes_hold_the_same_points_without_a_matrix(monkeypatch):
    rng = np.random.default_rng(0)
    some, points = random_boxes(rng, 40), rng.uniform(-5, 5, (3000, 4)).astype(np.float32)
    monkeypatch.setattr(boxes, "_MOST_PAIRS", 0)
    for found, row in zip(boxes.points_inside(some, points), contain(some, points), strict=True):
        np.testing.assert_array_equal(found, np.flatnonzero(row))
