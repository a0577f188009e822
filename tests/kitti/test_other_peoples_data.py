"""Folders as people have them give the clean result, or a message that names the fault."""

import shutil

import numpy as np
import pytest
from support import real

from v2x_fl.errors import UserError
from v2x_fl.kitti import text
from v2x_fl.kitti.calibration import read_calibration
from v2x_fl.kitti.folder import open_fleet
from v2x_fl.kitti.labels import read_labels
from v2x_fl.kitti.scans import MOST_POINTS, check_scan
from v2x_fl.tasks.detection.frames import GivenFrames, TrainingFrames


@pytest.fixture
def frames(smoke_data, tmp_path):
    """Without ImageSets, images or planes, under an awkward name."""
    skipped = shutil.ignore_patterns("image_2", "planes", "state")
    return shutil.copytree(
        smoke_data / "vehicle_0/training", tmp_path / "café, x=1", ignore=skipped
    )


def taught(data):
    (folder,) = open_fleet(data)
    frames = TrainingFrames([GivenFrames(folder, "train")], ["Car"])
    lessons = [frames[index] for index in range(len(frames))]
    return [(points, objects.boxes, objects.classes) for points, objects in lessons]


def rewrite(frames, kind, change):
    for path in (frames / kind).iterdir():
        if kind == "velodyne":
            change(np.fromfile(path, "<f4").reshape(-1, 4)).tofile(path)
        else:
            path.write_bytes(change(path.read_text().splitlines()).encode())


def renumber(frames):
    for path in list(frames.glob("*/*.*")):
        path.rename(path.with_stem(f"{int(path.stem) ** 3:0{1 + int(path.stem) % 5}d}"))


def untidy_labels(lines):
    lines = [line.split() for line in lines]
    rows = ["\t".join([f[0].upper(), f[1], f"{f[2]}.00", *f[3:], "id_7 "]) for f in lines]
    dont_care = "dontcare -1 -1 -10 5 5 9 9 -1 -1 -1 -1000 -1000 -1000 -10"
    return "\ufeff" + "\r\n".join([dont_care, *rows[:1], "", dont_care, *rows[1:]])


def untidy_calibration(lines):
    lines = [line.lower() for line in lines[-2::-1]] + ["Tr_imu_to_velo: 1 0 0 0 1 0 0 0 1"]
    return "\r\n".join(lines).replace("r0_rect:", "R_rect").replace("_to_cam:", "_cam")


UNTIDY = {
    "ids": renumber,
    "labels": lambda frames: rewrite(frames, "label_2", untidy_labels),
    "calibration": lambda frames: rewrite(frames, "calib", untidy_calibration),
    "intensity": lambda frames: rewrite(
        frames, "velodyne", lambda p: p * np.float32([1, 1, 1, 255])
    ),
    "nan": lambda frames: rewrite(
        frames, "velodyne", lambda p: np.insert(p, slice(0, None, 3), np.nan, 0)
    ),
}


@pytest.mark.parametrize("habit", UNTIDY)
def test_an_untidy_folder_teaches_the_same(frames, habit):
    clean = taught(frames)
    UNTIDY[habit](frames)
    for ours, theirs in zip(taught(frames), clean, strict=True):
        for a, b in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(a, b, rtol=2e-7)


def test_empty_scans_and_labels_are_frames_and_unknown_classes_are_counted(frames):
    (frames / "velodyne/000001.bin").write_bytes(b"")
    (frames / "label_2/000002.txt").write_text("")
    (frames / "label_2/000003.txt").write_text("Bus 0 0 0 1 1 9 9 3 2.5 12 0 1.7 20 0\n" * 2)
    lessons = taught(frames)
    assert (len(lessons[1][0]), len(lessons[2][1]), lessons[3][2].tolist()) == (0, 0, [-1, -1])
    assert open_fleet(frames)[0].class_counts["train"]["Bus"] == 2


@pytest.mark.parametrize("source", ["embedded", "kitti/training", "carla_surround/training"])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda p: np.column_stack([p, np.arange(len(p)) % 32]).astype("<f4"), "5 floats a point"),
        (lambda p: np.pad(p, ((0, 0), (0, 1)))[1:], "5 floats a point"),
        (lambda p: np.random.default_rng(0).permutation(np.pad(p, ((0, 0), (0, 1)))), "5 floats"),
        (lambda p: np.pad(p, ((0, 0), (0, 2))), "6 floats a point"),
        (lambda p: p[:, :3], "3 floats a point"),
        (lambda p: p.astype("<f8") * 1.000001, "float64"),
        (lambda p: p.ravel()[:-1], "cut off"),
    ],
)
def test_a_scan_in_another_format_is_named_even_if_its_size_fits(
    source, change, cause, smoke_data, tmp_path
):
    root = smoke_data / "vehicle_0/training" if source == "embedded" else real(source)
    points = np.fromfile(min((root / "velodyne").iterdir()), "<f4").reshape(-1, 4)
    points[: len(points) // 60 * 60].tofile(tmp_path / "0.bin")
    check_scan(tmp_path / "0.bin")
    change(points[: len(points) // 60 * 60]).tofile(tmp_path / "0.bin")
    with pytest.raises(UserError, match=cause):
        check_scan(tmp_path / "0.bin")


def test_input_past_the_limits_is_refused(frames, tmp_path, monkeypatch):
    with (huge := tmp_path / "huge").open("wb") as file:
        file.truncate(16 * MOST_POINTS + 16)
    for read, cause in ((check_scan, "5,000,000 points"), (read_labels, "over 4 MB")):
        with pytest.raises(UserError, match=cause):
            read(huge)
    huge.write_text("Car 0 0 0 1 1 9 9 1 2 4 0 1 20 0\n" * 2001)
    with pytest.raises(UserError, match=r"line 2001: .* at most 2,000"):
        read_labels(huge)
    monkeypatch.setattr(text, "MOST_FRAMES", 13)
    with pytest.raises(UserError, match="over 13 frames"):
        open_fleet(frames)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["label_2", "calib", "velodyne"])
def test_mangled_files_read_as_finite_numbers_or_are_refused(kind, smoke_data, tmp_path):
    clean = min((smoke_data / "vehicle_0/training" / kind).iterdir()).read_bytes()[:4800]
    pieces = [
        b"",
        b" ",
        b"\n",
        b",",
        b":",
        b"-",
        b"e999",
        b"e30",
        b"nan",
        b"\xff",
        b"\0",
        "٣".encode(),
    ]
    rng, path, refused = np.random.default_rng(0), tmp_path / "file", 0
    for _ in range(400):
        content = bytearray(clean)
        for at in rng.integers(len(content), size=rng.integers(1, 4)):
            content[at : at + rng.integers(3)] = pieces[rng.integers(len(pieces))]
        path.write_bytes(content)
        try:
            if kind == "label_2":
                assert np.abs(read_labels(path).camera_boxes).max() <= 1e4
            elif kind == "calib":
                assert np.isfinite(read_calibration(path, (9, 9)).project(np.ones(3))).all()
            else:
                check_scan(path)
        except UserError as error:
            refused += str(path) in str(error) or pytest.fail(str(error))
    assert 0 < refused < 400
