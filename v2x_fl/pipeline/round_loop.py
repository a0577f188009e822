"""Run a federation's rounds into a run's folder, with scores and checkpoints on the way."""

import errno
import logging
import time
from collections.abc import Collection
from contextlib import suppress
from statistics import fmean

from v2x_fl.common.files import LABELS_FILE, write_csv
from v2x_fl.errors import UserError
from v2x_fl.federated.rounds import Federation
from v2x_fl.pipeline.progress import Progress
from v2x_fl.pipeline.train_options import TrainOptions
from v2x_fl.report.tensorboard import tensorboard_log
from v2x_fl.runs.checkpoints import load_newest, save_in_turn
from v2x_fl.runs.folder import Run
from v2x_fl.runs.record import RunRecord

log = logging.getLogger(__name__)

_COLUMNS = ("round", "vehicle", "frames", "loss", "train_s", "mse_predicted", "mse_realised")


def resume(run: Run, federation: Federation, rounds: int, earlier: RunRecord) -> None:
    """Load the newest whole checkpoint. A finished run's results are set aside."""
    load_newest(federation, run.path / "checkpoints")
    if (played := earlier.rounds if earlier.complete else federation.rounds_done) > rounds:
        raise UserError(
            f"{run.path} has played {played} rounds, more than rounds={rounds}. "
            "Choose another folder with out=DIR."
        )
    if federation.rounds_done:
        log.info("Resuming after round %d of %d.", federation.rounds_done, rounds)
    else:
        log.warning("%s has no checkpoint, so training starts from round 1.", run.path)
    if earlier.complete:
        aside = run.set_results_aside(earlier.rounds)
        log.info("The finished run's models and scores are kept in %s.", aside)


def run_rounds(
    run: Run,
    record: RunRecord,
    federation: Federation,
    options: TrainOptions,
    trained_scans: Collection[int],
    progress: Progress,
    scores_start: bool,
) -> None:
    """Up to `options.rounds`. Then write the models, and mark the run as complete.

    Args:
        scores_start: score the models before the first round, and after the last.
    """
    rounds, every_s = options.rounds, options.checkpoint_every_s
    metrics = dict.fromkeys(record.metrics)
    with (
        options.executor.pool(record.threads, record.device) as parallel_map,
        progress("Train", "rounds") as report,
        tensorboard_log(run.path, federation.rounds_done, options.tensorboard) as add_rows,
    ):
        run.begin(record, options.unresolved | {"resume": None}, trained_scans)
        due_s = time.monotonic() + every_s
        try:
            if scores_start and not federation.rounds_done:
                federation.score(parallel_map)
                add_rows(federation.log)
            while federation.rounds_done < rounds:
                federation.run_round(parallel_map)
                if options.eval_every and federation.rounds_done % options.eval_every == 0:
                    federation.score(parallel_map)
                add_rows(rows := federation.log[-len(federation.names) :])
                loss = fmean(row["loss"] for row in rows if row["loss"] is not None)
                report(federation.rounds_done, rounds, f", loss {loss:.3f}")
                if (now_s := time.monotonic()) >= due_s or federation.rounds_done == rounds:
                    save_in_turn(federation, run.path / "checkpoints")
                    _write_rounds(run, federation)
                    if every_s:  # a large fleet's may take a tenth of the time at most
                        due_s = now_s + max(every_s, 10 * (time.monotonic() - now_s))
            (run.path / "models").mkdir(exist_ok=True)
            for name, model in zip(federation.names, federation.models(), strict=True):
                federation.task.save(model, run.model_file(name))
            # Last, so that a fault in a task's scoring loses no model.
            if hasattr(federation.task, "score") and (
                options.eval_every or scores_start or not options.trains_detector
            ):
                metrics |= dict.fromkeys(federation.score(parallel_map))
                add_rows(
                    [
                        {k: row[k] for k in ("round", "vehicle", *metrics)}
                        for row in federation.log[-len(federation.names) :]
                    ]
                )
            _write_rounds(run, federation)
            federation.variances.write(run.path)
            run.write_record(
                record.model_copy(update={"complete": True, "metrics": tuple(metrics)})
            )
        except BaseException as error:
            with suppress(OSError):  # the rounds so far may show the cause
                _write_rounds(run, federation)
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise UserError(
                    f"The disk is full at round {federation.rounds_done}, in writing "
                    f"{error.filename or run.path}. Make room and run the same command again. "
                    "It falls back to the last whole checkpoint."
                ) from None
            raise


def _write_rounds(run: Run, federation: Federation) -> None:
    if federation.log:
        columns = dict.fromkeys([*_COLUMNS, *(key for row in federation.log for key in row)])
        write_csv(run.path / "rounds.csv", list(columns), federation.log)
    if federation.label_log:
        write_csv(run.path / LABELS_FILE, list(federation.label_log[0]), federation.label_log)
