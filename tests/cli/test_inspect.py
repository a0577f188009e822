import shutil
from dataclasses import replace

import numpy as np
import pytest
from support import real, succeed

from v2x_fl.cli.main import main
from v2x_fl.kitti.folder import open_fleet
from v2x_fl.kitti.labels import Labels

LABEL = "Car 0 0 0 590 190 650 240 1.5 1.8 4 2 1.7 20 0"


def relabel(root, change=lambda boxes: boxes, **fields):
    (folder,) = open_fleet(root)
    for frame_id, truth in folder.annotations.items():
        names, boxes = (
            part[truth.labels.is_object] for part in (truth.labels.names, truth.boxes_lidar)
        )
        labels = Labels.from_boxes(names, change(boxes), truth.calibration)
        labels = replace(labels, **{key: make(labels) for key, make in fields.items()})
        folder.path("label_2", frame_id).write_text(labels.text())


@pytest.fixture
def root(smoke_data, tmp_path):
    return shutil.copytree(smoke_data / "vehicle_0", tmp_path / "car")


@pytest.mark.parametrize(
    ("source", "sensor"),
    [
        ("embedded", "1.70 90° 90°"),
        ("carla_surround", "2.54 357° 360°"),
        ("kitti", "camera's view"),
        ("carla_fleet", "shared with"),
    ],
)
def test_sound_data_is_described_and_passes(source, sensor, smoke_data, capsys):
    succeed("inspect", f"data={smoke_data if source == 'embedded' else real(source)}")
    out = " ".join(capsys.readouterr().out.split())
    assert sensor in out
    assert "too few for 40 recall points" in out
    assert "placeholders" not in out


@pytest.mark.parametrize("source", ["embedded", "kitti", "carla_surround"])
@pytest.mark.parametrize(
    ("slip", "cause"),
    [
        (lambda b: b * [1, -1, 1, 1, 1, 1, -1], "mirrored left to right"),
        (lambda b: b[:, [0, 1, 2, 4, 3, 5, 6]], "quarter turn"),
        (
            lambda b: np.column_stack([-b[:, 1], b[:, 0], b[:, 2:6], b[:, 6] + np.pi / 2]),
            "quarter turn right",
        ),
        (lambda b: b + np.outer(b[:, 5] / 2, np.eye(7)[2]), "float above the road"),
        (lambda b: b - np.outer(b[:, 5] / 2, np.eye(7)[2]), "sink into the road"),
    ],
)
def test_a_slip_in_the_boxes_is_named(source, slip, cause, smoke_data, tmp_path, capsys):
    original = smoke_data / "vehicle_0" if source == "embedded" else real(source)
    root = shutil.copytree(original, tmp_path / "car", copy_function=shutil.copyfile)
    relabel(root, slip)
    assert main(["inspect", f"data={root}"]) == 1
    assert cause in capsys.readouterr().out


def test_train_stops_on_such_a_slip_unless_told_not_to(root, tmp_path, capsys):
    relabel(root, lambda b: b * [1, -1, 1, 1, 1, 1, -1])
    command = ["train", "experiment=smoke", "rounds=1", f"data={root}", f"out={tmp_path}/run"]
    assert main(command) == 1
    assert "mirrored left to right" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
    succeed(*command, "check_data=false")


def test_lesser_faults_are_warnings_and_foreign_classes_an_error(root, capsys):
    relabel(root, image_boxes_px=lambda labels: 0 * labels.image_boxes_px + [0, 0, 50, 50])
    shutil.copyfile(root / "training/velodyne/000000.bin", root / "training/velodyne/000013.bin")
    succeed("inspect", f"data={root}", "region.x_m=[0,15]")
    out = capsys.readouterr().out
    for warning in (
        "2D boxes are placeholders",
        "outside the range",
        "1 of 6 val frames are shared",
    ):
        assert warning in out
    relabel(root, names=lambda labels: np.full(len(labels.names), "vehicle"))
    assert main(["inspect", f"data={root}"]) == 1
    assert "neither learned nor scored: vehicle (" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("label", "detection", "reason"),
    [
        (
            LABEL.replace("Car", "vehicle"),
            LABEL,
            "undefined (easy, moderate, hard): these frames have no Car label. They hold vehicle",
        ),
        (LABEL.replace("590 190 650 240", "0 0 0 0"), LABEL, "every label's 2D box is too low"),
        (LABEL, LABEL.replace("590 190 650 240", "0 0 0 0"), "every detection's 2D box is too low"),
        (LABEL, LABEL.replace("Car", "Van"), "there is no Car detection"),
        (LABEL, LABEL.replace("2 1.7 20", "20 1.7 2"), "no detection overlaps"),
        (
            LABEL,
            LABEL.replace("1.7 20", "0.95 20"),
            "match from above, but the best 3d IoU is 0.33",
        ),
        (LABEL, LABEL.replace("4 2", "2 2"), "the best IoU is 0.50"),
        (LABEL, LABEL, "0 for a single object"),
    ],
)
def test_score_says_why_an_ap_is_zero_or_undefined(label, detection, reason, tmp_path, capsys):
    for name, line in (("l", label), ("d", f"{detection} 0.9")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "0.txt").write_text(line)
    succeed("score", f"labels={tmp_path}/l", f"detections={tmp_path}/d", f"out={tmp_path}")
    assert reason in capsys.readouterr().out


def test_evaluate_says_why_too(smoke_run, root, tmp_path, capsys):
    (root / "training/velodyne/000008.bin").write_bytes(b"")
    succeed(
        "evaluate", f"run={smoke_run}", f"data={root}", "region.x_m=[0,0.5]", f"out={tmp_path}/ap"
    )
    assert (
        "Car AP is undefined (all at IoU 0.7, all at IoU 0.5): none of the"
        in capsys.readouterr().out
    )
