"""Store and restore a federation between rounds. The last two checkpoints are kept."""

import json
import logging
import zlib
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from v2x_fl.errors import DamagedError
from v2x_fl.federated.rounds import Federation
from v2x_fl.tensors import read_tensors, write_tensors

log = logging.getLogger(__name__)

_NEWEST_FIRST = ("next.safetensors", "latest.safetensors", "previous.safetensors")


def save_in_turn(federation: Federation, folder: Path) -> None:
    """At every moment, the newest whole checkpoint has one of the three names."""
    new, latest, previous = (folder / name for name in _NEWEST_FIRST)
    save_checkpoint(federation, new)
    if latest.exists():
        latest.replace(previous)
    new.replace(latest)


def load_newest(federation: Federation, folder: Path) -> None:
    """A damaged one is set aside. Rounds repeat exactly, so going further back loses only time."""
    for path in (path for name in _NEWEST_FIRST if (path := folder / name).exists()):
        try:
            return load_checkpoint(federation, path)
        except DamagedError:
            path.replace(folder / "damaged")
            log.warning("%s is damaged. Falling back to the checkpoint before, or the start.", path)


def save_checkpoint(federation: Federation, path: Path) -> None:
    tensors = {f"aggregator/{key}": torch.tensor(v) for key, v in federation.exchange.state.items()}
    tensors["variances/rows"] = torch.tensor(np.array(federation.variances.rows))
    for vehicle in federation.vehicles:
        for key, tensor in vehicle.model.state_dict().items():
            tensors[f"model.{vehicle.number}/{key}"] = tensor
        for parameter, state in vehicle.optimiser.state_dict()["state"].items():
            for key, tensor in state.items():
                tensors[f"optimiser.{vehicle.number}/{parameter}/{key}"] = tensor
    record = {"rounds_done": federation.rounds_done, "log": federation.log}
    write_tensors(path, tensors, record | {"crc32": _checksum(tensors, record)})


def load_checkpoint(federation: Federation, path: Path) -> None:
    tensors, record = read_tensors(path)
    if "crc32" in record and record.pop("crc32") != _checksum(tensors, record):
        raise DamagedError(f"{path} is damaged: its checksum is wrong.")
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        owner, _, key = name.partition("/")
        groups[owner][key] = tensor.clone()
    for vehicle in federation.vehicles:
        vehicle.model.load_state_dict(groups[f"model.{vehicle.number}"])
        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for name, tensor in groups[f"optimiser.{vehicle.number}"].items():
            parameter, key = name.split("/")
            state[int(parameter)][key] = tensor
        vehicle.optimiser.load_state_dict(vehicle.optimiser.state_dict() | {"state": state})
    federation.exchange.state = {key: t.numpy() for key, t in groups["aggregator"].items()}
    federation.variances.rows = list(groups["variances"].get("rows", torch.empty(0)).numpy())
    federation.exchange.rounds_done, federation.log = record["rounds_done"], record["log"]


def _checksum(tensors: Mapping[str, Tensor], record: Mapping[str, object]) -> int:
    checksum = zlib.crc32(json.dumps([sorted(tensors), record]).encode())
    for name in sorted(tensors):
        flat = tensors[name].detach().cpu().contiguous().reshape(-1)
        checksum = (
            zlib.crc32(flat.view(torch.uint8).numpy().data, checksum) if len(flat) else checksum
        )
    return checksum
