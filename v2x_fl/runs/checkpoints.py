"""Store and restore a federation between rounds. The last two checkpoints are kept.

A checkpoint is a .npz file. It is written and read a part at a time, since a large fleet's would
not fit in memory twice, and each part has a checksum.
"""

import logging
import zlib
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.files import RUN_FORMAT_VERSION, dump_record, parse_record, replacing_file
from v2x_fl.errors import DamagedError
from v2x_fl.federated.rounds import Federation
from v2x_fl.runs.migrations import (
    CHECKPOINT_OF_FORMAT_1,
    load_checkpoint_of_format_1,
    upgrade_checkpoint,
)

log = logging.getLogger(__name__)

_NEWEST_FIRST = ("next.npz", "latest.npz", "previous.npz", CHECKPOINT_OF_FORMAT_1)
# What zipfile raises, by where a file is damaged.
_BROKEN = (BadZipFile, EOFError, KeyError, OSError, RuntimeError, ValueError, zlib.error)


def save_in_turn(federation: Federation, folder: Path) -> None:
    """At every moment, the newest whole checkpoint has one of the names."""
    new, latest, previous, oldest = (folder / name for name in _NEWEST_FIRST)
    save_checkpoint(federation, new)
    if latest.exists():
        latest.replace(previous)
        oldest.unlink(missing_ok=True)
    new.replace(latest)


def load_newest(federation: Federation, folder: Path) -> None:
    """A damaged one is set aside. Rounds repeat exactly, so going further back loses only time."""
    for path in (path for name in _NEWEST_FIRST if (path := folder / name).exists()):
        try:
            load = load_checkpoint if path.suffix == ".npz" else load_checkpoint_of_format_1
            return load(federation, path)
        except DamagedError:
            path.replace(folder / "damaged")
            log.warning("%s is damaged. Falling back to the checkpoint before, or the start.", path)


def save_checkpoint(federation: Federation, path: Path) -> None:
    server = federation.server
    arrays = {"models": server.models, "variances": np.array(federation.variances.rows)}
    arrays |= {f"aggregator/{key}": array for key, array in server.state.items()}
    arrays |= {f"algorithm/{key}": array for key, array in server.algorithm_state.items()}
    for number, own in enumerate(server.vehicle_states):
        arrays |= {f"vehicles/{number}/{key}": array for key, array in own.items()}
    arrays |= {f"labels/{key}": array for key, array in federation.labels.items()}
    with replacing_file(path) as file, ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as part:
                np.save(part, array, allow_pickle=False)
        for number in range(len(federation.names)):
            archive.writestr(
                f"vehicles/{number}.safetensors", bytes(federation.client_states[number])
            )
        record = {
            "rounds_done": server.rounds_done,
            "log": federation.log,
            "aggregator": list(server.state),
            "algorithm": list(server.algorithm_state),
            "vehicle_states": list(map(list, server.vehicle_states)),
            "labels": list(federation.labels),
            "label_log": federation.label_log,
            "parts": archive.namelist(),
        }
        archive.writestr("record.json", dump_record(record, RUN_FORMAT_VERSION))


def load_checkpoint(federation: Federation, path: Path) -> None:
    with path.open("rb") as file:
        try:  # all of it, before anything is replaced
            archive = ZipFile(file)
            record = parse_record(archive.read("record.json").decode(), path, RUN_FORMAT_VERSION)
            is_whole = archive.namelist()[:-1] == record["parts"] and not archive.testzip()
        except _BROKEN:
            is_whole = False
        if not is_whole:
            raise DamagedError(f"{path} is damaged.")

        def array(name: str) -> FloatArray:
            with archive.open(f"{name}.npy") as part:
                return np.lib.format.read_array(part)

        server, record = federation.server, upgrade_checkpoint(record)
        server.algorithm_state = {key: array(f"algorithm/{key}") for key in record["algorithm"]}
        server.models, federation.variances.rows = array("models"), list(array("variances"))
        server.state = {key: array(f"aggregator/{key}") for key in record["aggregator"]}
        for number in range(len(federation.names)):
            federation.client_states[number] = archive.read(f"vehicles/{number}.safetensors")
        for number, keys in enumerate(record["vehicle_states"]):
            server.vehicle_states[number] = {key: array(f"vehicles/{number}/{key}") for key in keys}
        server.rounds_done, federation.log = record["rounds_done"], record["log"]
        federation.label_log = record["label_log"]
        if record["labels"]:
            federation.use_labels({key: array(f"labels/{key}") for key in record["labels"]})
