"""Files of tensors with a versioned record. Nothing is pickled."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from v2x_fl.errors import DamagedError
from v2x_fl.files import dump_record, parse_record, write_whole

_RECORD_KEY = "v2x_fl"


def write_tensors(path: Path, tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_whole(path, save(plain, {_RECORD_KEY: dump_record(record)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            record = parse_record((file.metadata() or {}).get(_RECORD_KEY, ""), path)
            return {name: file.get_tensor(name) for name in file.offset_keys()}, record
    except SafetensorError as error:
        raise DamagedError(f"{path} is damaged ({error}). Restore or delete it.") from None
