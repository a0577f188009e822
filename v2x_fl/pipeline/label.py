"""Label a dataset's frames with a run's detectors, into a new dataset."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from v2x_fl.common.files import LABELS_FILE, dump_record, read_text, write_csv, write_whole
from v2x_fl.common.settings import Count, Device, Precision
from v2x_fl.cooperation.labelling.fleet import Labeller
from v2x_fl.cooperation.labelling.options import Labelling
from v2x_fl.cooperation.labelling.own_frames import UNSURE, ModelLabels, OwnFrames
from v2x_fl.cooperation.labelling.recording import replay
from v2x_fl.detector.storage import load_detector, model_files, warn_of_borrowed_models
from v2x_fl.errors import UserError
from v2x_fl.federated.executors.interface import Executor
from v2x_fl.kitti.calibration import Calibration
from v2x_fl.kitti.conventions import DatasetOptions
from v2x_fl.kitti.dataset import Dataset
from v2x_fl.kitti.folder import (
    KittiFolder,
    fleet_conventions,
    log_conventions,
    open_hiding,
)
from v2x_fl.kitti.labels import DONT_CARE, NO_BOX, SCORED, Labels
from v2x_fl.kitti.layout import VEHICLE_FILE
from v2x_fl.kitti.scans import scan_digest
from v2x_fl.kitti.writer import frame_files, new_dataset, write_frame, write_splits
from v2x_fl.pipeline.config.options import DataFolder, Folder, Options
from v2x_fl.pipeline.progress import Progress
from v2x_fl.report.labels_page import TRAINED_BEFORE, add_labels
from v2x_fl.report.page import Page
from v2x_fl.runs.folder import Run
from v2x_fl.runs.results import Labelled
from v2x_fl.tasks.detection.label_quality import label_rows

log = logging.getLogger(__name__)

_NOTICE = (
    "This dataset is model-labelled. A detector made the labels of the frames that each "
    f"{VEHICLE_FILE} lists under model_labelled, and nobody has checked them. An AP on those "
    "frames says how well two models agree."
)


class LabelOptions(Options):
    """The options of `label`."""

    command: ClassVar[str] = "label"

    run: Folder
    data: DataFolder | None
    keep_labels: Count | None
    seed: Count
    device: Device
    precision: Precision
    dataset: DatasetOptions
    labelling: Labelling
    executor: Executor

    @classmethod
    def idle_options(cls, config: dict[str, object], unresolved: object) -> dict[str, str]:
        keys = "labelling.passes", "labelling.last_share"
        return dict.fromkeys(keys, "`label` makes one pass, and trains nothing")


def label(options: LabelOptions, progress: Progress) -> Labelled:
    """One pass over the frames that have no label file. All others keep theirs."""
    run, out = Run(options.run), options.out_folder()
    if not (record := run.finished_record()).trains_detector:
        raise UserError(f"run={run.path} trained no detector, so it cannot label.")
    source = run.dataset(options.data, options.dataset)
    files, read_as = model_files(run.path, source.vehicles), fleet_conventions(source.folders)
    warn_of_borrowed_models(run.path, source.vehicles)
    stated = options.dataset
    if load_detector(files[source.vehicles[0]]).config.x_m[0] >= 0:
        stated = _ahead_only(source.folders, stated)
    shown = open_hiding(source.path, stated, "train", options.keep_labels, True, read_as)
    log_conventions(shown)
    with new_dataset(out, source.path) as staging:
        fleet, own_box_bytes = replay(
            Dataset(source.path, shown), "all", options.labelling, options.seed
        )
        compute = options.executor.choose(options.device, options.precision)
        executor, align_road = options.executor, run.aligns_road(source.folders, options.dataset)
        with executor.pool(executor.threads(len(fleet)), compute.device) as parallel_map:
            labeller = Labeller(fleet, options.labelling, compute, align_road)
            made = labeller.relabel(lambda name: load_detector(files[name]), parallel_map)
        done, total = 0, sum(len(own.frames) for own in fleet)
        with progress("Write", "frames") as report:
            for folder, own, labels in zip(shown, fleet, made.labels, strict=True):
                _write_vehicle(staging / own.vehicle, folder, own, labels)
                report(done := done + len(own.frames), total)
        rows = label_rows(fleet, made.plus(own_box_bytes), source.folders, record.region)
        write_csv(staging / LABELS_FILE, list(rows[0]), rows)
        page = Page(f"Labels by the run {run.path.name}")
        if any(own.unlabelled or own.model_labelled for own in shown):
            write_whole(staging / "MODEL-LABELLED.txt", _NOTICE + "\n")
            page.add("p", _NOTICE)
        if seen := _hidden_and_trained_on(fleet, source.folders, run.trained_scans()):
            log.warning(TRAINED_BEFORE.format(seen))
            page.add("p", TRAINED_BEFORE.format(seen))
        add_labels(page, staging)
        page.write(staging)
    return Labelled(out)


def _hidden_and_trained_on(
    fleet: Sequence[OwnFrames], truth: Sequence[KittiFolder], trained: set[int]
) -> int:
    return sum(
        scan_digest(own.scan(index)) in trained
        for own, folder in zip(fleet, truth, strict=True)
        for index in own.to_label()
        if own.frames[index].id not in folder.unlabelled
    )


def _ahead_only(fleet: Sequence[KittiFolder], stated: DatasetOptions) -> DatasetOptions:
    """For a model that sees nothing behind. Cars there would pass for background otherwise."""
    views = {
        own.name: 180.0 if (own.labelled_fov_deg or 0) > 180 else own.conventions.labelled_fov_deg
        for own in fleet
    }
    if wide := [own.name for own in fleet if (own.labelled_fov_deg or 0) > 180]:
        log.warning("The model sees only ahead, so %s is labelled over 180°.", ", ".join(wide))
    return stated.model_copy(update={"labelled_fov_deg": views})


def _write_vehicle(root: Path, folder: KittiFolder, own: OwnFrames, labels: ModelLabels) -> None:
    for index, frame in enumerate(own.frames):
        contents = frame_files(folder, frame.id)
        if frame.given is None:
            contents["label_2"] = _kitti_text(labels.in_frame(index), frame.calibration)
            if "state" in contents:  # its object ids are of other rows
                state = json.loads(read_text(folder.path("state", frame.id)))
                state.pop("object_ids", None)
                contents["state"] = json.dumps(state) + "\n"
        write_frame(root, frame.id, contents)
    ids = folder.layout.ids
    # Scans that have neither lists nor labels are read as val frames, but are labelled to train on.
    is_bare = not ids["train"] and len(folder.unlabelled) == len(ids["all"])
    write_splits(root, {"train": ids["all"]} if is_bare else ids)
    marked = sorted(folder.model_labelled | folder.unlabelled)
    facts = {"simulator": folder.simulator, **asdict(folder.conventions), "model_labelled": marked}
    facts |= {"home_region": folder.home_region} if folder.home_region else {}
    write_whole(root / VEHICLE_FILE, dump_record(facts))


def _kitti_text(made: ModelLabels, calibration: Calibration) -> str:
    """An unsure region becomes a DontCare, of which KITTI keeps the outline in the image."""
    is_unsure = made.classes == UNSURE
    names = np.where(is_unsure, DONT_CARE, np.array(SCORED)[made.classes])
    rows = Labels.from_boxes(names, made.boxes, calibration)
    return replace(
        rows, camera_boxes=np.where(is_unsure[:, None], NO_BOX, rows.camera_boxes)
    ).text()
