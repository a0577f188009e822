"""Files of tensors with a versioned record and a checksum. Nothing is pickled."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from v2x_fl.common.files import dump_record, parse_record, write_whole
from v2x_fl.errors import DamagedError, UserError

_RECORD_KEY = "v2x_fl"


def write_tensors(path: Path, tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    checked = {**record, "checksum": _checksum(plain, record)}
    write_whole(path, save(plain, {_RECORD_KEY: dump_record(checked)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if not path.is_file():
        raise UserError(f"{path} is no file. A run's models are in models/VEHICLE.safetensors.")
    try:
        with safe_open(path, "pt") as file:
            record = parse_record((file.metadata() or {}).get(_RECORD_KEY, ""), path)
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
    except SafetensorError as error:
        raise DamagedError(f"{path} is damaged ({error}). Restore or delete it.") from None
    if (stored := record.pop("checksum", None)) and stored != _checksum(tensors, record):
        raise DamagedError(f"{path} is damaged: its checksum is wrong. Restore or delete it.")
    return tensors, record


def _checksum(tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> str:
    crc = zlib.crc32(json.dumps(record).encode())
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"
