"""Score each vehicle as the ego of a fleet that shares what it sees."""

import itertools
import logging
from typing import Any

from v2x_fl.common.files import EVALUATION_FILE, digest, file_digest
from v2x_fl.common.locking import locked
from v2x_fl.common.version import __version__
from v2x_fl.cooperation.exchange import in_order
from v2x_fl.detector.storage import load_detector
from v2x_fl.errors import UserError
from v2x_fl.evaluation.scores import write_with_reasons
from v2x_fl.kitti.dataset import Dataset
from v2x_fl.pipeline.evaluate_options import EvaluateOptions
from v2x_fl.pipeline.fusion_jobs import (
    FusionScorer,
    detect_alone,
    score_fusion,
    states_digest,
    world_of,
)
from v2x_fl.pipeline.progress import Progress
from v2x_fl.pipeline.report import refresh_run_page
from v2x_fl.runs.components import with_names
from v2x_fl.runs.evaluations import choose_folder, replacing
from v2x_fl.runs.folder import Run
from v2x_fl.runs.plugins import plugin_sources
from v2x_fl.runs.provenance import collection_settings
from v2x_fl.runs.results import Evaluation
from v2x_fl.tasks.detection.scoring import Evaluator

log = logging.getLogger(__name__)


def evaluate_fusion(
    options: EvaluateOptions,
    evaluator: Evaluator,
    alone: dict[str, Any],
    origin: dict[str, str],
    trained: set[int],
    progress: Progress,
) -> Evaluation:
    """Write the fused detections, their AP, what was sent, and a report.

    Args:
        alone: all that shapes the members' own detections.
        origin: the simulator and the model.
        trained: the digests of the scans that the models have learned from.
    """
    from v2x_fl.report.fusion_page import write_fusion_page  # which brings in Matplotlib

    fusion = options.fusion
    assert fusion
    run, fleet = Run(options.run), list(evaluator.folders.values())
    instants = in_order(Dataset(run.path, fleet).instants(options.split), fusion)
    for folder in (folder for folder in fleet if folder.has(options.split)):
        folder.require_labels(options.split)
    names, backend = run.record.vehicles, options.model.sparse_backend
    # Members without a model of their name take the run's in turn.
    spare = itertools.cycle([name for name in names if name not in evaluator.folders] or names)
    owners = {name: name if name in names else next(spare) for name in evaluator.folders}
    loaded = {name: load_detector(run.model_file(name), backend) for name in set(owners.values())}
    models = {member: loaded[owner] for member, owner in owners.items()}
    world = world_of(instants)
    scorer = FusionScorer(evaluator, models, fusion, options.sidelink, world, options.seed)
    scoring = alone | {
        "common": False,
        "fusion": with_names(options.config["fusion"]),
        "fusion_sources": plugin_sources(options.config["fusion"]),
        "seed": options.seed,
        "sidelink": options.sidelink.model_dump(),
        "states": states_digest(instants),
        "truth": "world" if world else "labels",
    }
    out = choose_folder(options.out, run.path, scoring, is_own=False)
    if (page := out / "report.html").exists() and not (out / EVALUATION_FILE).exists():
        raise UserError(f"{page} exists. Choose another folder with out=DIR.")
    # The jobs of a sweep detect once, as do evaluations that lie together in their run.
    files = [file_digest(run.model_file(owner)) for owner in owners.values()]
    is_shared = options.in_sweep or not options.out
    stored = (
        out.parent / f"alone-{digest([alone, evaluator.align_road, files, __version__])}.npz"
        if is_shared
        else None
    )
    # By these a report tells other seeds of one experiment from other experiments.
    collected = collection_settings(fleet[0].root.parent)
    described, executor = scoring | origin, options.executor
    described["scene"] = _seedless(collected) if collected else digest(alone["fingerprint"])
    described["members"] = digest(list(evaluator.folders))
    described["dataset"] = options.dataset.model_dump(mode="json", exclude_none=True)
    data_seed = collected["scenario"]["seed"] if collected else None
    described["seeds"] = [options.seed, run.record.settings["seed"], data_seed]
    trained_on = run.record.collected or run.record.fingerprint
    described["training"] = digest(_seedless({"data": trained_on, **run.record.settings}))
    with (
        replacing(out, described) as staging,
        executor.pool(executor.threads(len(fleet)), evaluator.compute.device) as pool,
    ):
        found, scans = detect_alone(scorer, instants, pool, progress, stored)
        scores = score_fusion(scorer, instants, found, pool, progress, staging)
        if seen := len(scans & trained):
            note = f"{seen} of the scans were trained on, so the AP is no test of new data."
            log.warning("%s", note)
            scores[-1].reasons.append(note)
        described["ap_rows"] = write_with_reasons(staging, scores)
    write_fusion_page([out], out)
    if out.parent == run.path / "evaluations":
        with locked(run.path, wait=True):
            refresh_run_page(run)
    return Evaluation(out)


def _seedless(settings: Any) -> Any:
    if not isinstance(settings, dict):
        return settings
    return {key: _seedless(value) for key, value in settings.items() if key != "seed"}
