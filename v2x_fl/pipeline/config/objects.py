"""Python objects as the config that would build them, so that a run can record them."""

import os
from functools import partial
from typing import Any

from omegaconf import MISSING
from pydantic import BaseModel

from v2x_fl.errors import UserError
from v2x_fl.kitti.dataset import Dataset
from v2x_fl.runs.components import TARGETS
from v2x_fl.runs.results import Evaluation, Labelled

# A component's field of such a name takes the run's option, unless it is set.
_SHARED = {"link", "channel", "solver", "payload", "seed"}
_DETECTORS = {"model", "training", "init", "region", "dataset", "check_data"}


def as_config(value: Any) -> Any:
    """Plain values only. A required field that is not given is MISSING."""
    if isinstance(value, Dataset | Evaluation | Labelled):
        return str(value.path)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return list(map(as_config, value))
    if isinstance(value, dict):
        given = {key: as_config(own) for key, own in value.items() if key != "_target_"}
        return _component(value["_target_"], given) if "_target_" in value else given
    if isinstance(value, BaseModel):
        given = {key: as_config(own) for key, own in value if key in value.model_fields_set}
        return _component(type(value), given)
    if isinstance(value, partial) and not value.args:
        return _component(value.func, as_config(value.keywords))
    if callable(value):
        return _component(value, {})
    return value.tolist() if hasattr(value, "tolist") else value


def _component(code: Any, given: dict[str, Any]) -> dict[str, Any]:
    if isinstance(code, str):
        return {"_target_": code} | given
    config: dict[str, Any] = {"_target_": _import_path(code)}
    if not isinstance(code, type):
        return config | {"_partial_": True} | given
    fields = code.model_fields if issubclass(code, BaseModel) else {}
    shared = _SHARED | (_DETECTORS if {"model", "training"} <= fields.keys() else set())
    for key, spec in fields.items():
        if key in shared:
            config[key] = f"${{{key}}}"
        elif key in getattr(code, "ALL_ROUND", ()):
            config[key] = None
        elif key not in given:
            default = MISSING if spec.is_required() else spec.get_default(call_default_factory=True)
            config[key] = as_config(default)
    return config | given


def _import_path(code: Any) -> str:
    if "<" in (name := getattr(code, "__qualname__", "<")):
        raise UserError(
            f"{code!r} cannot be recorded in a run. Give a class or a function that is defined at "
            "the top of a module or a notebook, or an object of a Settings class."
        )
    is_ours = code.__module__.startswith("v2x_fl.")
    listed = (path for path in TARGETS.values() if is_ours and path.endswith(f".{name}"))
    return next(listed, f"{code.__module__}.{name}")
