import numpy as np
import pytest
from support import random_boxes

from v2x_fl.errors import UserError
from v2x_fl.kitti.calibration import CAMERA_AXES, Calibration, read_calibration
from v2x_fl.kitti.labels import Labels, read_labels
from v2x_fl.kitti.scans import read_scan
from v2x_fl.kitti.text import in_drive_order

CAMERA = Calibration.virtual()
LINE = "Car 0.00 1 -1.57 590 190 650 240 1.50 1.80 4.00 2.00 1.70 20.00 -1.57"


def labels_of(*boxes):
    return Labels.from_boxes(np.array(["Car"] * len(boxes)), np.array(boxes, float), CAMERA)


def test_a_car_driving_away_on_the_right():
    labels = labels_of([20, -4, -1, 4, 2, 1.5, 0])
    np.testing.assert_allclose(labels.camera_boxes[0], [1.5, 2, 4, 4, 1.75, 20, -np.pi / 2])
    assert labels.alpha_rad[0] == pytest.approx(-np.pi / 2 - np.arctan(4 / 20))
    # Near face at 18 m and far face at 22 m; 3 to 5 m right; 0.25 to 1.75 m down.
    expected = 621 * np.array([3 / 22, 0.25 / 22, 5 / 18, 1.75 / 18]) + [621, 187.5, 621, 187.5]
    np.testing.assert_allclose(labels.image_boxes_px[0], expected)
    assert labels.truncated[0] == pytest.approx(0)


def test_truncation_at_the_edge_beside_and_behind():
    board, beside, behind = (
        [20, 20, 0, 1e-6, 4, 2, 0],
        [1, -2, -1, 5, 2, 1.5, 0],
        [-9, 0, 0, 4, 2, 2, 0],
    )
    labels = labels_of(board, beside, behind)
    assert labels.truncated[0] == pytest.approx(0.5, abs=1e-4)
    assert labels.image_boxes_px[1, 0] == pytest.approx(621 + 621 * 1 / 3.5)
    assert labels.image_boxes_px[1, 2] == 1241
    assert 0.9 < labels.truncated[1] < 1
    assert (labels.truncated[2], *labels.image_boxes_px[2]) == (1, 0, 0, 0, 0)


def test_boxes_survive_a_file(tmp_path):
    boxes = random_boxes(np.random.default_rng(0), 50, spread_m=60)
    (tmp_path / "0.txt").write_text(labels_of(*boxes).text())
    np.testing.assert_allclose(read_labels(tmp_path / "0.txt").boxes(CAMERA_AXES), boxes, atol=2e-4)


def test_a_frame_without_objects_is_not_an_empty_file(tmp_path):
    empty = Labels.from_boxes(np.array([], str), np.empty((0, 7)), CAMERA)
    (tmp_path / "0.txt").write_text(empty.text())
    assert read_labels(tmp_path / "0.txt").is_object.tolist() == [False]


@pytest.mark.parametrize(
    "text",
    [f"\ufeff{LINE}\r\n", f"\n  {LINE} \n\n", LINE.replace(" ", "\t"), LINE.lower(), f"{LINE} 335"],
)
def test_a_label_as_people_save_it(tmp_path, text):
    (tmp_path / "0.txt").write_bytes(text.encode())
    labels = read_labels(tmp_path / "0.txt")
    assert (labels.names.tolist(), labels.scores) == (["Car"], None)
    assert labels.camera_boxes.tolist() == [[1.5, 1.8, 4, 2, 1.7, 20, -1.57]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (LINE.replace(".", ","), "decimal point"),
        (LINE.replace("20.00", "nan"), "not a finite number"),
        (LINE.replace("1.80", "0"), "above 0"),
        (LINE[:-6], "14 fields"),
    ],
)
def test_a_broken_label_names_its_line(tmp_path, line, cause):
    (tmp_path / "0.txt").write_text(f"{LINE}\n{line}\n")
    with pytest.raises(UserError, match=f"0.txt, line 2: .*{cause}"):
        read_labels(tmp_path / "0.txt")


def test_calibration_is_read_by_key_and_rectified(tmp_path):
    (tmp_path / "0.txt").write_text(
        "tr_velo_cam 0 -1 0 1 0 0 -1 2 1 0 0 3\nTr_imu_to_velo: 1 0 0\n"
        "R_rect 0 -1 0 1 0 0 0 0 1\nP2: 100 0 50 7 0 100 20 0 0 0 1 0"
    )
    calibration = read_calibration(tmp_path / "0.txt", (100, 40))
    # (10, 0, 0) is (1, 2, 13) to the camera, and (-2, 1, 13) once rectified.
    np.testing.assert_allclose(calibration.project(np.array([10.0, 0, 0])), [457, 360, 13])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("R0_rect", "R9", "lacks R0_rect"),
        ("P2:", "P2: 1", "12 values"),
        ("-1.0", "1.0", "rotation"),
    ],
)
def test_a_broken_calibration_is_refused(tmp_path, old, new, cause):
    (tmp_path / "0.txt").write_text(CAMERA.text().replace(old, new, 1))
    with pytest.raises(UserError, match=cause):
        read_calibration(tmp_path / "0.txt", (1242, 375))


def test_scans_lose_nan_points_and_are_refused_when_cut(tmp_path):
    data = np.array([[1, 2, 3, 0.5], [np.nan, 0, 0, 0]], "<f4").tobytes()
    (tmp_path / "0.bin").write_bytes(data)
    assert read_scan(tmp_path / "0.bin").tolist() == [[1, 2, 3, 0.5]]
    (tmp_path / "0.bin").write_bytes(data[:-4])
    with pytest.raises(UserError, match="cut off"):
        read_scan(tmp_path / "0.bin")


def test_numbered_frames_are_in_drive_order_however_they_were_listed():
    assert in_drive_order(["10", "9.5", "9.25"]) == ["9.25", "9.5", "10"]
    for listed in (["f3a", "0c1"], ["1_9", "1_10", "2_1"]):
        assert in_drive_order(listed) == listed
