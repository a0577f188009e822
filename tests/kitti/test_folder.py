import shutil

import numpy as np
import pytest
from support import real

from v2x_fl.errors import UserError
from v2x_fl.geometry.boxes import contain
from v2x_fl.kitti.folder import open_fleet
from v2x_fl.kitti.labels import Labels


@pytest.fixture
def root(smoke_data, tmp_path):
    """Frames 0 to 7 are train, and 8 to 13 val."""
    return shutil.copytree(smoke_data / "vehicle_0", tmp_path / "car")


def numbers(folder, split):
    return [int(frame_id) for frame_id in folder.ids(split)]


def test_a_root_its_training_folder_and_its_parent_are_one_vehicle(root):
    for data in (root, root / "training", root.parent):
        (folder,) = open_fleet(data)
        assert (folder.name, numbers(folder, "val")) == ("car", list(range(8, 14)))


def test_without_lists_the_last_fifth_is_val(root):
    shutil.rmtree(root / "ImageSets")
    (folder,) = open_fleet(root)
    assert (numbers(folder, "train"), numbers(folder, "val")) == (list(range(12)), [12, 13])


def test_with_one_list_the_rest_is_the_other(root):
    (root / "ImageSets/train.txt").unlink()
    (root / "ImageSets/val.txt").write_text("000001\r\n000000")
    assert numbers(open_fleet(root)[0], "train") == list(range(2, 14))


@pytest.mark.parametrize("lost", ["calib/000003.txt", "label_2/000009.txt", "velodyne/000004.bin"])
def test_a_missing_file_is_named_on_opening(root, lost):
    (root / "training" / lost).unlink()
    with pytest.raises(UserError, match=lost):
        open_fleet(root)[0].require_labels("all")


def test_a_newer_format_is_refused(root):
    (root / "vehicle.json").write_text('{"format_version": 99}')
    with pytest.raises(UserError, match="newer"):
        open_fleet(root)


@pytest.mark.parametrize(
    ("name", "fov_deg"), [("kitti", None), ("carla_fleet", None), ("carla_surround", 360)]
)
def test_real_folders_have_points_in_their_boxes(name, fov_deg):
    for folder in open_fleet(real(name)):
        assert folder.labelled_fov_deg == fov_deg
        counts = []
        for frame_id, annotation in folder.annotations.items():
            boxes = annotation.boxes_lidar[annotation.labels.names == "Car"]
            counts += (
                contain(boxes[np.hypot(*boxes[:, :2].T) < 25], folder.scan(frame_id))
                .sum(1)
                .tolist()
            )
        assert np.median(counts) > 100


def test_our_image_boxes_and_alpha_agree_with_kitti():
    (folder,) = open_fleet(real("kitti"))
    for annotation in folder.annotations.values():
        truth = annotation.labels
        ours = Labels.from_boxes(truth.names, annotation.boxes_lidar, annotation.calibration)
        whole = (truth.names == "Car") & (truth.truncated == 0)
        np.testing.assert_allclose(ours.camera_boxes[whole], truth.camera_boxes[whole], atol=1e-3)
        np.testing.assert_allclose(ours.alpha_rad[whole], truth.alpha_rad[whole], atol=0.03)
        np.testing.assert_allclose(ours.image_boxes_px[whole], truth.image_boxes_px[whole], atol=5)
