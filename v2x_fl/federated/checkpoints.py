"""Store and restore a federation between rounds."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from v2x_fl.federated.rounds import Federation
from v2x_fl.tensors import read_tensors, write_tensors


def save_checkpoint(federation: Federation, path: Path) -> None:
    tensors = {f"aggregator/{key}": torch.tensor(v) for key, v in federation.exchange.state.items()}
    tensors["variances/rows"] = torch.tensor(np.array(federation.variances.rows))
    for vehicle in federation.vehicles:
        for key, tensor in vehicle.model.state_dict().items():
            tensors[f"model.{vehicle.number}/{key}"] = tensor
        for parameter, state in vehicle.optimiser.state_dict()["state"].items():
            for key, tensor in state.items():
                tensors[f"optimiser.{vehicle.number}/{parameter}/{key}"] = tensor
    write_tensors(path, tensors, {"rounds_done": federation.rounds_done, "log": federation.log})


def load_checkpoint(federation: Federation, path: Path) -> None:
    tensors, record = read_tensors(path)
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
