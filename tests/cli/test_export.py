"""`convert run=DIR`, read back by OpenPCDet's rules for its custom layout."""

import shutil

import numpy as np
import pytest
import torch
import yaml
from support import build, succeed

import v2x_fl
from v2x_fl.detector.openpcdet import import_checkpoint
from v2x_fl.geometry.boxes import contain

pytestmark = pytest.mark.usefixtures("unrendered_reports")

OPTIONS = [
    *("experiment=paper", "model=pointpillars", "rounds=1", "training.steps=1"),
    *("model.x_m=[0,25.6]", "model.y_m=[-12.8,12.8]", "model.pillar_m=[0.32,0.32]"),
    *("model.bev_layers=[1,2,1]", "model.min_score=0", "model.classes=[Car,Cyclist]"),
    *("region.x_m=[0,25]", "region.y_m=[-12,12]"),
    *("dataset.sensor_height_m=2.2", "dataset.labelled_fov_deg=60", "check_data=false"),
]


@pytest.fixture(scope="module")
def run(smoke_data, tmp_path_factory):
    """No train frame has a cyclist, and one has no objects."""
    folder = tmp_path_factory.mktemp("export")
    data = shutil.copytree(smoke_data / "vehicle_0", folder / "car")
    for path in data.glob("training/label_2/*.txt"):
        rows = path.read_text().splitlines(keepends=True) * (path.stem != "000003")
        path.write_text("".join(row for row in rows if not row.startswith("Cyclist")))
    return v2x_fl.train(*OPTIONS, data=data, out=folder / "run")


@pytest.fixture(scope="module")
def tools(run):
    """OpenPCDet's working folder, with the export in `data` beside it."""
    succeed("convert", f"run={run.path}", f"out={run.path.parent}/data/mine")
    (tools := run.path.parent / "tools").mkdir()
    return tools


def configs(tools):
    model = yaml.safe_load((tools / "../data/mine/car/model.yaml").read_text())
    dataset = yaml.safe_load((tools / model["DATA_CONFIG"]["_BASE_CONFIG_"]).read_text())
    return model, dataset, tools / dataset["DATA_PATH"]


def labels_of(root, frame_id):
    rows = [
        line.strip().split(" ")
        for line in (root / f"labels/{frame_id}.txt").read_text().splitlines()
    ]
    return np.array([row[:-1] for row in rows], np.float32)[:, :7], [row[-1] for row in rows]


def test_the_configs_and_the_folder_give_the_runs_own_detections(run, tools):
    model, dataset, root = configs(tools)
    voxels, layers = dataset["DATA_PROCESSOR"][-1], model["MODEL"]["BACKBONE_2D"]
    x_m, y_m, z_m = np.reshape(dataset["POINT_CLOUD_RANGE"], (2, 3)).T.tolist()
    stated = {
        "classes": model["CLASS_NAMES"],
        **{"x_m": x_m, "y_m": y_m, "z_m": z_m, "pillar_m": voxels["VOXEL_SIZE"][:2]},
        **{"bev_layers": layers["LAYER_NUMS"], "bev_channels": layers["NUM_FILTERS"]},
        "min_score": model["MODEL"]["POST_PROCESSING"]["SCORE_THRESH"],
    }
    config = build("model", "model=pointpillars", *(f"model.{k}={v}" for k, v in stated.items()))
    theirs = import_checkpoint(root.with_suffix(".pth"), config)
    frame = run.dataset().frames("car", "val")[0]
    assert (root / "ImageSets/val.txt").read_text().split()[0] == frame.id
    points = np.load(root / f"points/{frame.id}.npy")
    assert 29 < np.degrees(np.abs(np.arctan2(points[:, 1], points[:, 0])).max()) < 30.01
    with torch.no_grad():
        boxes, names, scores = theirs.predict(points, torch.float32)
    ours = run.detector("car").detect(frame.labelled_points, sensor_height_m=2.2)
    lift_m = [0, 0, 0.5, 0, 0, 0, 0]
    np.testing.assert_allclose(scores[:5], ours.scores[:5], atol=1e-5)
    np.testing.assert_allclose(boxes[0], ours.boxes[0] + lift_m, atol=1e-3)
    assert names[0] == ours.names[0]
    left_out = 0
    for own in run.dataset().frames("car", "val"):
        is_seen = contain(own.boxes + lift_m, np.load(root / f"points/{own.id}.npy")).any(axis=1)
        left_out += (~is_seen).sum()
        np.testing.assert_allclose(
            labels_of(root, own.id)[0], own.boxes[is_seen] + lift_m, atol=1e-4
        )
    assert left_out
    assert (layers["LAYER_STRIDES"], layers["UPSAMPLE_STRIDES"]) == ([2, 2, 2], [1, 2, 4])


def test_nothing_is_written_that_openpcdet_raises_on(tools):
    model, dataset, root = configs(tools)
    frames = [labels_of(root, i) for i in (root / "ImageSets/train.txt").read_text().split()]
    names = {name for _, own in frames for name in own}
    assert set(model["CLASS_NAMES"]) <= names <= set(dataset["MAP_CLASS_TO_KITTI"])
    assert frames[3][1] == ["DontCare"]
    (cyclist,) = (boxes[own.index("Cyclist")] for boxes, own in frames if "Cyclist" in own)
    assert cyclist[0] > dataset["POINT_CLOUD_RANGE"][3] + 10
    assert dataset["DATA_AUGMENTOR"]["AUG_CONFIG_LIST"][0]["SAMPLE_GROUPS"] == ["Car:20"]


def test_a_run_whose_data_is_gone_still_gives_its_checkpoints_and_configs(run, tmp_path, caplog):
    moved = shutil.copytree(run.path, tmp_path / "run")
    record = (moved / "run.json").read_text()
    (moved / "run.json").write_text(record.replace(run.record.data, "gone"))
    succeed("convert", f"run={moved}", f"out={tmp_path}/out")
    written = {path.name for path in (tmp_path / "out").rglob("*.*")}
    assert written == {"car.pth", "dataset.yaml", "model.yaml"}
    assert "add 0.50 m" in caplog.text
    assert "data=DIR" in caplog.text
