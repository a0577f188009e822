"""A trained detector as one safetensors file, which also holds its kind, config and anchors."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from pydantic import ValidationError
from torch import Tensor

from v2x_fl.common.files import digest, file_digest
from v2x_fl.common.tensors import read_tensors, write_tensors
from v2x_fl.detector.anchor_config import BackendName
from v2x_fl.detector.base_config import AnchorShape, DetectorConfig
from v2x_fl.detector.interface import Detector
from v2x_fl.detector.pointpillars.config import PointPillarsConfig
from v2x_fl.detector.second.config import SecondConfig
from v2x_fl.errors import DamagedError, UserError

log = logging.getLogger(__name__)

# Ours are stored under names that outlive a move. A user's own is named by its import path.
_KINDS: dict[str, type[DetectorConfig]] = {
    "second": SecondConfig,
    "pointpillars": PointPillarsConfig,
}
_SAME_HEIGHT_M = 0.15
_MODELS = "models/[!.]*.safetensors"  # in a run


def save_detector(model: Detector, path: Path | str) -> None:
    """Write a detector, so that `load_detector` needs nothing but the file."""
    config = type(model.config)
    kinds = {kind: name for name, kind in _KINDS.items()}
    record = {
        "kind": kinds.get(config, f"{config.__module__}.{config.__qualname__}"),
        "config": model.config.model_dump(mode="json"),
        "anchors": model.shapes,
        "road_z_m": model.road_z_m,
    }
    write_tensors(Path(path), model.state_dict(), record)


def load_detector(path: Path | str, sparse_backend: BackendName = "auto") -> Detector:
    """A detector from a run's `models` folder, on the CPU and in evaluation mode.

    Args:
        sparse_backend: what runs the layers of a SECOND or a PointPillars.
    """
    tensors, record = read_tensors(path := Path(path))
    if "anchors" not in record:
        raise UserError(f"{path} is not a detector. Give a file from a run's models folder.")
    options: dict[str, Any] = {} if sparse_backend == "auto" else {"sparse_backend": sparse_backend}
    try:
        config = _config_class(record.get("kind", "second"), path)(**record["config"], **options)
    except ValidationError as error:
        fault = error.errors()[0]
        raise DamagedError(
            f"{path}: its config is refused: {fault['loc']} {fault['msg']}."
        ) from None
    model = config.build({name: AnchorShape(*shape) for name, shape in record["anchors"].items()})
    model.road_z_m = record.get("road_z_m", road_under(model.shapes))
    load_state(model, tensors, path)
    return model.eval()


def model_files(source: Path, vehicles: Sequence[str]) -> dict[str, Path]:
    """Each vehicle's model in a run: its own, or else the run's first. A file serves them all."""
    if not source.is_dir():
        return dict.fromkeys(vehicles, source)
    if not (files := {path.stem: path for path in sorted(source.glob(_MODELS))}):
        raise UserError(f"{source} holds no models. Give a finished run, or a model's file.")
    first = next(iter(files.values()))
    return {name: files.get(name, first) for name in vehicles}


def warn_of_borrowed_models(source: Path, vehicles: Sequence[str]) -> None:
    """Say which vehicles have no model of their own in a run that has several."""
    files = model_files(source, vehicles)
    borrowing = [name for name, path in files.items() if path.stem != name]
    if borrowing and len(list(source.glob(_MODELS))) > 1:
        lender = files[borrowing[0]].stem
        log.warning("%s has no model of %s, so %s's is used.", source, ", ".join(borrowing), lender)


def models_digest(source: Path, vehicles: Sequence[str]) -> str:
    """Of those models' content."""
    if not source.is_dir():
        return file_digest(source)
    return digest(list(map(file_digest, model_files(source, vehicles).values())))


def warn_of_moved_anchors(path: Path, config: DetectorConfig) -> None:
    """The published networks spread their anchors from end to end of the range."""
    if path.suffix == ".safetensors" and not getattr(config, "shift_invariant", True):
        stored = load_detector(path).config
        if (stored.x_m, stored.y_m) != (config.x_m, config.y_m):
            log.warning(
                "%s learned with model.x_m=%s and model.y_m=%s. In this range its boxes start up "
                "to half a cell aside, which lowers the AP before training.",
                *(path, list(stored.x_m), list(stored.y_m)),
            )


def load_initial(path: Path, config: DetectorConfig) -> Detector:
    """A detector of this config, from one of our models or from an OpenPCDet checkpoint."""
    if path.suffix != ".safetensors":
        from v2x_fl.detector.openpcdet import import_checkpoint  # which imports this module

        return import_checkpoint(path, config)
    stored = load_detector(path)
    theirs = stored.config.meaning()
    for key, value in config.meaning().items():
        if theirs.get(key) != value:
            raise UserError(
                f"{path} was trained with model={stored.config.name}, "
                f"model.{key}={theirs.get(key)}. Use the same."
            )
    model = config.build(stored.shapes)
    model.road_z_m = stored.road_z_m
    load_state(model, stored.state_dict(), path)
    return model


def load_state(model: Detector, state: Mapping[str, Tensor], source: Path) -> None:
    """`load_state_dict`, with a plain message for the weights of another network."""
    own = model.state_dict()
    for key in own | dict(state):
        found, wanted = (tuple(s[key].shape) if key in s else "absent" for s in (state, own))
        if found != wanted:
            raise UserError(
                f"{source} holds another network: its {key} is {found}, and that of "
                f"{model.config.name} is {wanted}. Set model and model.classes to suit."
            )
    model.load_state_dict(state)


def road_under(shapes: Mapping[str, AnchorShape]) -> float:
    """The road's z for a model that learned from scans as they were: where its anchors stand.

    Mean boxes give it only roughly, so a road near KITTI's is taken to be KITTI's.
    """
    z_m = shapes.get("Car", next(iter(shapes.values()))).bottom_z_m
    return -1.7 if abs(z_m + 1.7) <= _SAME_HEIGHT_M else round(z_m, 2)


def _config_class(kind: str, path: Path) -> type[DetectorConfig]:
    try:
        found = _KINDS.get(kind) or resolve_name(kind)
    except (ImportError, AttributeError, ValueError):
        found = None
    if not (isinstance(found, type) and issubclass(found, DetectorConfig)):
        raise UserError(
            f"{path} holds a detector of the kind {kind}, which is no DetectorConfig here. "
            "Put its module on PYTHONPATH, or define it again if a notebook or script did."
        )
    return found
