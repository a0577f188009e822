"""YAML that holds pickled NumPy values. Their bytes are read, and nothing in the file is called."""

from pathlib import Path
from typing import Any

import numpy as np
import yaml

from v2x_fl.common.files import read_text
from v2x_fl.errors import UserError

_MOST_BYTES = 4 << 20


def read_yaml(path: Path) -> Any:
    """NumPy's scalars and arrays of numbers are rebuilt. Any other Python object is None."""
    if path.stat().st_size > _MOST_BYTES:
        raise UserError(f"{path} is over {_MOST_BYTES >> 20} MB, the limit. Is it the right file?")
    return yaml.load(read_text(path), _Loader)


class _Loader(yaml.CSafeLoader):
    pass


def _python_value(loader: Any, suffix: str, node: Any) -> Any:
    if suffix == "tuple":
        return loader.construct_sequence(node, deep=True)
    if suffix.endswith(":numpy.dtype"):
        stored = loader.construct_mapping(node, deep=True)
        dtype = np.dtype(stored["args"][0])
        return dtype.newbyteorder(stored["state"][1]) if dtype.kind in "biufU" else None
    if suffix.endswith("multiarray.scalar"):
        dtype, raw = loader.construct_sequence(node, deep=True)
        return None if dtype is None else np.frombuffer(raw, dtype).item()
    if suffix.endswith("multiarray._reconstruct"):
        _, shape, dtype, by_columns, raw = loader.construct_mapping(node, deep=True)["state"]
        if dtype is not None:
            return np.frombuffer(raw, dtype).reshape(shape, order="F" if by_columns else "C")
    return None


_Loader.add_multi_constructor("tag:yaml.org,2002:python/", _python_value)
