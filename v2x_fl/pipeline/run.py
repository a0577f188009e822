"""Collect, train, evaluate and report."""

import os
from pathlib import Path

from v2x_fl.common.files import digest
from v2x_fl.kitti.conventions import DatasetOptions
from v2x_fl.pipeline.collect import CollectOptions, collect
from v2x_fl.pipeline.evaluate import evaluate
from v2x_fl.pipeline.evaluate_options import EvaluateOptions, ModelOptions, RegionOptions
from v2x_fl.pipeline.progress import Progress
from v2x_fl.pipeline.train import choose_compute, train_on
from v2x_fl.pipeline.train_options import DATA_FOLDER, RunOptions
from v2x_fl.report.run_page import write_run_page
from v2x_fl.runs.folder import Run


def run(options: RunOptions, progress: Progress) -> Run:
    """Each stage carries on where it stopped. Tasks other than detection only train and report."""
    data = options.data
    if options.trains_detector and data is None:
        _collect(options, progress, data := options.out_folder() / DATA_FOLDER)
    trained = train_on(data, options, progress, will_score=options.trains_detector)
    if options.trains_detector:
        evaluate(_own_evaluation(options), progress)
    write_run_page(trained, trained.path)
    return trained


def _collect(options: RunOptions, progress: Progress, data: Path) -> None:
    """Jobs of a sweep that need the same data link to one folder. The first collects it."""
    # What training would refuse is refused before collecting.
    choose_compute(options, options.earlier_record())
    behind = options.scenario.lidar.horizontal_fov_deg > 180
    model, region = options.model.for_labels(options.region, behind)
    model.require_seeing(region)
    if not options.in_sweep or os.path.lexists(data):
        collect(options, progress, data.resolve())
        return
    shared = data.parent.with_name(f"collect-{digest(CollectOptions.identity(options))}")
    collect(options, progress, shared)
    data.symlink_to(Path("..", shared.name), target_is_directory=True)


def _own_evaluation(options: RunOptions) -> EvaluateOptions:
    return EvaluateOptions(
        config={},
        unresolved={},
        request=options.request,
        out=None,
        run=options.out_folder(),
        data=None,
        split="val",
        common=False,
        check_data=False,  # training has
        dataset=DatasetOptions(),
        region=RegionOptions(),
        model=ModelOptions(sparse_backend=options.config["model"].get("sparse_backend", "auto")),
        device=options.device,
        precision=options.precision,
        executor=options.executor,
    )
