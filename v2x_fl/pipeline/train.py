"""Open a task, and train its fleet into a run's folder, from the start or from a checkpoint."""

import logging
import tempfile
from pathlib import Path

import numpy as np

from v2x_fl.common.compute import Compute
from v2x_fl.common.files import RUN_FORMAT_VERSION, digest
from v2x_fl.detector.storage import models_digest
from v2x_fl.errors import UserError
from v2x_fl.federated.aggregators import AirComp, Alone
from v2x_fl.federated.rounds import Federation
from v2x_fl.kitti.region import Region
from v2x_fl.pipeline.config.request import references
from v2x_fl.pipeline.progress import Progress
from v2x_fl.pipeline.report import refresh_run_page
from v2x_fl.pipeline.round_loop import resume, run_rounds
from v2x_fl.pipeline.train_options import CHANNEL_PATHS, TrainOptions
from v2x_fl.report.labels_page import TRAINED_BEFORE
from v2x_fl.runs.folder import Run, run_of_model
from v2x_fl.runs.plugins import plugin_sources
from v2x_fl.runs.provenance import channel_digests, collection_settings, machine, require_unchanged
from v2x_fl.runs.record import RunRecord
from v2x_fl.tasks.detection.recipe import TAIL_SHARE
from v2x_fl.tasks.interface import DataFacts, Task
from v2x_fl.wireless.channels import no_trajectory
from v2x_fl.wireless.paths import Multipath
from v2x_fl.wireless.trajectory import RecordedTrajectory

log = logging.getLogger(__name__)


def train(options: TrainOptions, progress: Progress) -> Run:
    """Train on `data`. The same options carry a stopped run on, and leave a finished one alone."""
    run = train_on(options.data, options, progress, will_score=False)
    refresh_run_page(run)
    return run


def train_on(data: Path | None, options: TrainOptions, progress: Progress, will_score: bool) -> Run:
    """`will_score` refuses now what `evaluate` would refuse afterwards."""
    run, earlier = Run(options.out_folder()), options.earlier_record()
    compute = choose_compute(options, earlier)
    task = _open_task(options, data, compute)
    facts: DataFacts = getattr(task, "facts", DataFacts())
    _require_scorable(options, task, facts, will_score)
    drive = options.drive or data
    federation = Federation(
        task,
        options.aggregator,
        earlier.scheduled_rounds if earlier else options.rounds,
        options.seed,
        algorithm=options.algorithm,
        local_norm=options.local_norm,
        local_rounds=options.local_rounds,
        vehicles_per_round=options.vehicles_per_round,
        drive=RecordedTrajectory(drive, list(task.samples)) if drive else no_trajectory,
        compute=compute,
        folder=run.path,
    )
    _warn(options, federation)
    record = _record(options, data, federation, facts, compute, earlier)
    if options.trains_detector and (will_score or options.eval_every or not earlier):
        sees = {key: record.settings["model"].get(key) for key in ("x_m", "y_m")}
        seen = {key: tuple(value) for key, value in sees.items() if value}
        options.model.model_copy(update=seen).require_seeing(record.region)
    if earlier:
        require_unchanged(earlier, record, run.path)
        if earlier.complete and earlier.rounds == options.rounds:
            log.info(
                "The run is finished, so nothing was trained. To go on, pass resume=%s and a "
                "larger `rounds`.",
                run.path,
            )
            if record.data != earlier.data:  # the same data, moved
                run.write_record(earlier.model_copy(update={"data": record.data}))
            return run
    _try_saving(federation, run)
    if hasattr(task, "score") and not options.trains_detector:
        with options.executor.pool(record.threads, record.device) as parallel_map:
            federation.try_scoring(parallel_map)  # on a worker, which may have the only GPU
    if earlier:
        resume(run, federation, options.rounds, earlier)
    if options.rounds != federation.rounds:
        log.info("%s", _schedule_note(options, federation.rounds))
    before = _trained_before(options.init)
    if (
        options.labels == "self"
        and options.keep_labels is not None
        and before & facts.trained_scans
    ):
        log.warning(TRAINED_BEFORE.format(len(before & facts.trained_scans)))
    trained = facts.trained_scans | before
    scores_start = bool(options.init) and hasattr(task, "score") and not facts.without_val
    run_rounds(run, record, federation, options, trained, progress, scores_start)
    _warn_of_absence(federation)
    return run


def _open_task(options: TrainOptions, data: Path | None, compute: Compute) -> Task:
    if options.labels == "given" and options.keep_labels is None:
        return options.task.open(data, compute)
    # Here, so that other runs do not wait for the labeller to load.
    from v2x_fl.tasks.detection.self_labelling import SelfLabellingTask
    from v2x_fl.tasks.detection.task import Detection, DetectionTask

    if not isinstance(options.task, Detection):
        raise UserError("labels=self and keep_labels are for task=detection.")
    own = options.task, data, compute, options.keep_labels
    if options.labels == "given":
        return DetectionTask(*own)
    return SelfLabellingTask(*own, options.labelling, options.seed)


def choose_compute(options: TrainOptions, earlier: RunRecord | None) -> Compute:
    """`auto` stays what it was when the run began. A task that takes no precision gets float32."""
    device, precision = options.device, options.precision
    if earlier:
        device = earlier.device if device == "auto" else device
        precision = earlier.precision if precision == "auto" else precision
    elif not options.trains_detector and "precision" not in references(options.unresolved["task"]):
        precision = "float32"
    return options.executor.choose(device, precision)


def _require_scorable(
    options: TrainOptions, task: Task, facts: DataFacts, will_score: bool
) -> None:
    if options.eval_every and not hasattr(task, "score"):
        raise UserError("eval_every would do nothing: this task has no method score(model).")
    if facts.without_val and (will_score or options.eval_every):
        raise UserError(
            f"{facts.without_val[0]} has no val frames. List some in ImageSets/val.txt."
        )


def _record(
    options: TrainOptions,
    data: Path | None,
    federation: Federation,
    facts: DataFacts,
    compute: Compute,
    earlier: RunRecord | None,
) -> RunRecord:
    task, out, server = federation.task, options.out_folder(), federation.server
    settings = options.settings(facts.decided)
    settings |= {"rounds": options.rounds, "init": options.init and str(options.init.absolute())}
    for group, key in ((settings, "drive"), *((settings["channel"], k) for k in CHANNEL_PATHS)):
        if path := group.get(key):  # so that `resume` finds it from any folder
            group[key] = str(Path(path).absolute())
    channels = ageing = None
    if radio := options.radio:
        channels, ageing = channel_digests(*radio, server, options.rounds, federation.rounds)
    return RunRecord(
        id=digest([settings, task.fingerprint]),
        complete=False,
        settings=settings,
        decided=earlier.decided if earlier else tuple(facts.decided),
        unused=tuple(options.unused),
        metrics=("ap",) * options.trains_detector,
        scheduled_rounds=federation.rounds,
        # Relative where it lies inside, so that the folder can move.
        data=str(data.relative_to(out) if data.is_relative_to(out) else data) if data else None,
        collected=collection_settings(data),
        vehicles=tuple(task.samples),
        samples=tuple(task.samples.values()),
        region=Region(x_m=settings["region"]["x_m"], y_m=options.region.y_m),
        threads=earlier.threads
        if earlier and compute.device == "cpu"
        else options.executor.threads(options.vehicles_per_round or len(task.samples)),
        began_in_format=earlier.began_in_format if earlier else RUN_FORMAT_VERSION,
        caveats=earlier.caveats if earlier else (),
        fingerprint=task.fingerprint,
        scans=facts.scans,
        conventions=facts.conventions,
        init=models_digest(options.init, list(task.samples)) if options.init else None,
        sources=plugin_sources(settings),
        channels=channels,
        ageing=ageing,
        device=compute.device,
        precision=compute.precision,
        **machine(),
    )


def _try_saving(federation: Federation, run: Run) -> None:
    """So that a task which cannot save its model does not find out after the last round."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, run.model_file(federation.names[0]).name)
        try:
            federation.task.save(next(federation.models()), path)
        except Exception as error:
            raise UserError(
                f"The task's save(model, path) fails, so nothing was trained: {error!r}"
            ) from error
        if not any(path.parent.iterdir()):
            log.warning(
                "The task's save(model, path) writes no file, so the run will keep no models."
            )


def _trained_before(init: Path | None) -> frozenset[int]:
    """The scans that a model from one of our runs has learned from already."""
    run = init and run_of_model(init)
    return frozenset(run.trained_scans() if run else ())


def _warn(options: TrainOptions, federation: Federation) -> None:
    server = federation.server
    is_sampled = (options.vehicles_per_round or np.inf) < len(server.names)
    radio = AirComp(link=options.link, channel=options.channel)
    is_moving = options.has_radio and isinstance(radio.channels(server.round(1)), Multipath)
    options.warn_of_unused_options(is_sampled, is_moving)
    if is_sampled and (options.local_norm or isinstance(options.aggregator, Alone)):
        drawn = np.array([server.round(index + 1).weights > 0 for index in range(options.rounds)])
        if never := np.count_nonzero(~drawn.any(axis=0)):
            log.warning(
                "%d vehicles are never sampled, so their %s stay untrained and spoil their scores. "
                "Raise rounds or vehicles_per_round.",
                *(never, "batch norms" if options.local_norm else "models"),
            )


def _warn_of_absence(federation: Federation) -> None:
    """A vehicle that is always out of reach trains alone, under the aggregator's name."""
    trained = {row["vehicle"] for row in federation.log if row["frames"] and "void" in row}
    if absent := trained - {row["vehicle"] for row in federation.log if row.get("took_part")}:
        log.warning(
            "Never in reach, and so trained alone: %s. See best_snr_db in rounds.csv.",
            ", ".join(sorted(absent)),
        )
    if void := {row["round"] for row in federation.log if row.get("void")}:
        log.warning("Rounds that were void, because a message never arrived: %d.", len(void))


def _schedule_note(options: TrainOptions, scheduled: int) -> str:
    note = f"The run keeps its schedule of {scheduled} rounds."
    if "training" not in options.unused and options.rounds > scheduled:
        rate = TAIL_SHARE * options.training.peak_rate
        note += f" Later rounds use a tail learning rate of {rate:g}, {TAIL_SHARE:.0%} of the peak."
        note += f" That does not equal a run begun with rounds={options.rounds}."
    if options.local_rounds and options.rounds > scheduled:
        note += " The local rounds stay at its end, and later rounds are aggregated again."
    return note
