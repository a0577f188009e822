"""What a run records beyond its options, and requires again when it carries on."""

import hashlib
import logging
import platform
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from v2x_fl.cli.plugins import plugin_sources
from v2x_fl.compute import Compute
from v2x_fl.federated.aggregators import OverTheLink
from v2x_fl.federated.migrations import mended_faults
from v2x_fl.federated.rounds import Federation
from v2x_fl.files import file_digest, read_record
from v2x_fl.kitti.folder import DATASET_FILE
from v2x_fl.settings import require_same
from v2x_fl.tasks.detection.task import DetectionTask
from v2x_fl.wireless.channels import Fading, Replay

log = logging.getLogger(__name__)

_PACKAGES = ("v2x-fl", "torch", "numpy", "scipy", "numba")


def fixed_conditions(
    federation: Federation,
    rounds: int,
    settings: dict[str, Any],
    init: Path | None,
    compute: Compute,
) -> dict[str, Any]:
    task = federation.task
    return {
        "fingerprint": task.fingerprint,
        "scans": task.scan_checksums if isinstance(task, DetectionTask) else None,
        "init": init and file_digest(init),
        "sources": plugin_sources(settings),
        "channels": _rehearse_channels(federation, rounds),
        **asdict(compute),
    }


def machine() -> dict[str, Any]:
    return {
        "cpu": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
        "versions": {name: version(name) for name in _PACKAGES},
    }


def collection_settings(data: Path | None) -> dict[str, Any] | None:
    """So that a report knows the data after it has been deleted."""
    if data and (data / DATASET_FILE).exists():
        return read_record(data / DATASET_FILE)["settings"]
    return None


def check_unchanged(earlier: dict[str, Any], conditions: dict[str, Any], folder: Path) -> None:
    """A record of format 1 lacks some of the conditions, and is not held to those."""
    require_same(
        {key: earlier.get(key, now) for key, now in conditions.items()}, conditions, folder
    )
    if not earlier["complete"] and any(earlier[key] != now for key, now in machine().items()):
        log.warning("The CPU or the packages have changed, so the last bits will differ.")
    if faults := mended_faults(earlier):
        log.warning(
            "%s was begun by v2x-fl 0.2.0 or earlier, and the rounds played then keep faults that "
            "are now mended: %s. For this version's results, choose another folder with out=DIR.",
            *(folder, "; ".join(faults)),
        )


def _rehearse_channels(federation: Federation, rounds: int) -> str | None:
    """Draw every round's now, so that a fault stops the run before it starts.

    The digest of their gains, as measured before any ageing, notices changed poses.
    """
    aggregator, digest = federation.server.aggregator, hashlib.sha256()
    if not isinstance(aggregator, OverTheLink):
        return None
    unaged = aggregator
    if isinstance(channel := aggregator.channel, Fading) and (
        channel.correlation < 1 or channel.delay_s
    ):
        exact = channel.model_copy(update={"correlation": 1.0, "delay_s": 0.0})
        unaged = aggregator.model_copy(update={"channel": exact})
    for this in map(federation.server.round, range(1, max(rounds, federation.rounds) + 1)):
        channels = aggregator.channels(this)
        aggregator.link.problem(channels.h, channels.g)
        if this.index <= federation.rounds:
            h, g, _, _ = channels if unaged is aggregator else unaged.channels(this)
            gains_db = 20 * np.log10(np.linalg.norm(np.array([h, g], complex), axis=2))
            digest.update(np.round(100 * gains_db).astype("<i8").tobytes())
    if isinstance(aggregator.channel, Replay):
        digest.update(file_digest(aggregator.channel.file).encode())
    return digest.hexdigest()[:16]
