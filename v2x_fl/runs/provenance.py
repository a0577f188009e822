"""What a run records beyond its options, and requires again when it carries on."""

import hashlib
import logging
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.files import file_digest, read_record
from v2x_fl.common.settings import require_same
from v2x_fl.federated.aggregators import AirComp
from v2x_fl.federated.server import Server
from v2x_fl.kitti.layout import DATASET_FILE
from v2x_fl.runs.record import Provenance, RunRecord
from v2x_fl.wireless.channels import Channel, Channels, Fading, Replay
from v2x_fl.wireless.link import Link
from v2x_fl.wireless.paths import Multipath

log = logging.getLogger(__name__)

_PACKAGES = ("v2x-fl", "torch", "numpy", "scipy", "numba")


def machine() -> dict[str, Any]:
    """The kind of CPU and the packages' versions."""
    return {
        "cpu": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
        "versions": {name: version(name) for name in _PACKAGES},
    }


def collection_settings(data: Path | None) -> dict[str, Any] | None:
    """Those that made a collected dataset, so that a report knows it after it has been deleted."""
    if data and (data / DATASET_FILE).exists():
        return read_record(data / DATASET_FILE)["settings"]
    return None


def require_unchanged(earlier: RunRecord, now: RunRecord, folder: Path) -> None:
    """A run carries on only with the data and code that it began with, as far as it recorded."""
    keys = {
        key
        for key in Provenance.model_fields
        if None not in (getattr(earlier, key), getattr(now, key))
    }
    stored, wanted = (record.model_dump(include=keys | {"init"}) for record in (earlier, now))
    require_same(stored, wanted, folder)
    if not earlier.complete and (earlier.cpu, earlier.versions) != (now.cpu, now.versions):
        log.warning("The CPU or the packages have changed, so the last bits will differ.")
    if earlier.caveats:
        log.warning(
            "%s was begun by an earlier v2x-fl, and the rounds played then keep faults that are "
            "now mended: %s. For this version's results, choose another folder with out=DIR.",
            *(folder, "; ".join(earlier.caveats)),
        )


def channel_digests(
    link: Link, channel: Channel, server: Server, rounds: int, scheduled_rounds: int
) -> tuple[str, str | None]:
    """Draw every round's channels now, so that a fault stops the run before it starts.

    One digest is of their gains as measured, and notices changed poses. The other is of the aged
    gains, and notices changed speeds.
    """
    digest, aged, radio = hashlib.sha256(), hashlib.sha256(), AirComp(link=link, channel=channel)
    unaged = radio
    if isinstance(channel, Fading) and (channel.correlation < 1 or channel.delay_s):
        exact = channel.model_copy(update={"correlation": 1.0, "delay_s": 0.0})
        unaged = AirComp(link=link, channel=exact)
    for context in map(server.round, range(1, max(rounds, scheduled_rounds) + 1)):
        if not isinstance(channels := radio.channels(context), Multipath):
            link.problem(channels.h, channels.g)
        if context.index <= scheduled_rounds:
            digest.update(_gains(channels if unaged is radio else unaged.channels(context)))
            aged.update(_gains(channels))
    if isinstance(channel, Replay):
        digest.update(file_digest(channel.file).encode())
    return digest.hexdigest()[:16], None if unaged is radio else aged.hexdigest()[:16]


def _gains(channels: Channels | Multipath) -> bytes:
    """To 0.01 dB, so that another CPU gives the same."""
    return np.round(100 * (20 * np.log10(_amplitudes(channels)))).astype("<i8").tobytes()


def _amplitudes(channels: Channels | Multipath) -> FloatArray:
    if isinstance(channels, Multipath):
        return np.array([np.linalg.norm(paths.gain) for paths in channels.paths]).clip(1e-20)
    return np.linalg.norm(np.array([channels.h, channels.g], complex), axis=2)
