"""A run for OpenPCDet: its checkpoints, the frames as its detectors saw them, and the configs."""

import io
import logging
from collections import Counter
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.files import write_whole
from v2x_fl.detector.augmentation import MIN_TAUGHT_POINTS, Augmentation
from v2x_fl.detector.interface import Detector, assumed_height_m, lift_m, lifted
from v2x_fl.detector.openpcdet import export_checkpoint
from v2x_fl.detector.openpcdet_config import dataset_yaml, model_yaml
from v2x_fl.errors import UserError
from v2x_fl.geometry.boxes import count_inside
from v2x_fl.kitti.conventions import DatasetOptions
from v2x_fl.kitti.dataset import Frame
from v2x_fl.kitti.folder import KittiFolder
from v2x_fl.kitti.labels import DONT_CARE
from v2x_fl.kitti.writer import new_dataset, write_splits
from v2x_fl.pipeline.progress import Progress
from v2x_fl.runs.folder import Run

log = logging.getLogger(__name__)

_MODEL_LABELLED = "A detector made the labels of these frames, and nobody has checked them:"
_OUT_OF_RANGE_BOX = [10_000, 0, 0, 1, 1, 1, 0]


def export(
    run: Run, data: Path | None, options: DatasetOptions, out: Path, progress: Progress
) -> None:
    """Write VEHICLE.pth for each model, and a folder with two configs for each vehicle's frames."""
    record = run.finished_record()
    try:
        dataset = run.dataset(data, options)
    except UserError as error:
        if data or options != DatasetOptions() or not record.trains_detector:
            raise
        log.warning("%s So no frames are written. Name them with data=DIR.", error)
        dataset = None
    with new_dataset(out, dataset.path if dataset else run.path / "data") as staging:
        for vehicle in record.vehicles:
            export_checkpoint(model := run.detector(vehicle), staging / f"{vehicle}.pth")
        config: Any = model.config
        augmentation = Augmentation(**record.setting("training.augmentation"))

        def write_configs(name: str, names: set[str], pastable: Counter[str]) -> None:
            # OpenPCDet runs in its folder `tools`, and keeps datasets in `data`.
            seen_as = f"../data/{out.name}/{name}"
            for file, content in {
                "dataset.yaml": dataset_yaml(config, augmentation, seen_as, names, pastable),
                "model.yaml": model_yaml(config, f"{seen_as}/dataset.yaml"),
            }.items():
                write_whole(staging / name / file, yaml.safe_dump(content, sort_keys=False))

        if dataset is None:
            for name in record.fingerprint:
                write_configs(name, set(), Counter())
                height_m = (record.conventions or {}).get(name, {}).get("sensor_height_m")
                if record.setting("training.align_road") and (
                    lift := lift_m(model.road_z_m, height_m)
                ):
                    log.warning("In OpenPCDet, add %.2f m to the z of %s's frames.", lift, name)
            return
        align_road = run.aligns_road(dataset.folders, options)
        total, done = sum(len(own.annotations) for own in dataset.folders), count(1)
        with progress("Export", "frames") as report:
            for folder in dataset.folders:
                height_m = assumed_height_m(model, folder.conventions.sensor_height_m, align_road)
                root, lift = staging / folder.name, lift_m(model.road_z_m, height_m)
                found = _write_frames(root, folder, model, lift, lambda: report(next(done), total))
                write_configs(folder.name, *found)


def _write_frames(
    root: Path, folder: KittiFolder, model: Detector, lift: float, on_frame: Callable[[], None]
) -> tuple[set[str], Counter[str]]:
    """The points of the labelled view, in the model's frame.

    Returns the classes that were written, and how many train objects of each could be pasted.
    """
    splits = {
        split: [i for i in folder.layout.ids[split] if i not in folder.unlabelled]
        for split in ("train", "val")
    }
    if folder.unlabelled:
        log.warning(
            "%s: %d frames have no labels, and are left out.", folder.name, len(folder.unlabelled)
        )
    write_splits(root, splits)
    train, names, taught, pastable = set(splits["train"]), {DONT_CARE}, set[str](), Counter[str]()
    last_train_id = next((i for i in folder.ids("all")[::-1] if i in train), None)
    if marked := sorted(folder.model_labelled):
        write_whole(root / "MODEL-LABELLED.txt", "\n".join([_MODEL_LABELLED, *marked, ""]))
    for frame in (Frame(folder, frame_id) for frame_id in folder.annotations):
        on_frame()
        if frame.id in folder.unlabelled:
            continue
        held = count_inside(frame.boxes, frame.labelled_points)
        boxes, seen = lifted(frame.boxes[held > 0], lift).tolist(), frame.names[held > 0].tolist()
        rows = list(zip(boxes, seen, strict=True))
        names.update(seen)
        if frame.id in train:
            taught.update(seen)
            pastable.update(frame.names[held >= MIN_TAUGHT_POINTS].tolist())
        if frame.id == last_train_id:  # OpenPCDet raises on a class that no train frame has
            rows += [(_OUT_OF_RANGE_BOX, own) for own in model.config.classes if own not in taught]
        _write_frame(root, frame.id, lifted(frame.labelled_points, lift), rows)
    return names, pastable


def _write_frame(
    root: Path, frame_id: str, points: FloatArray, rows: list[tuple[Any, str]]
) -> None:
    rows = rows or [(_OUT_OF_RANGE_BOX, DONT_CARE)]  # OpenPCDet raises on a file without rows
    lines = (" ".join([*(f"{value:.5f}" for value in box), name]) + "\n" for box, name in rows)
    write_whole(root / "labels" / f"{frame_id}.txt", "".join(lines))
    np.save(encoded := io.BytesIO(), points)
    write_whole(root / "points" / f"{frame_id}.npy", encoded.getvalue())
