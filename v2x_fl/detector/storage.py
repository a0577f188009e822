"""A trained detector as one safetensors file, which also holds its config and anchors."""

from pathlib import Path

from v2x_fl.detector.config import BackendName, SecondConfig
from v2x_fl.detector.openpcdet import import_checkpoint
from v2x_fl.detector.second import Second
from v2x_fl.errors import UserError
from v2x_fl.tensors import read_tensors, write_tensors

# Weights mean something else when one of these changes, even where their shapes still fit.
_MEANING = ("classes", "voxel_m", "z_m", "shift_invariant")


def save_detector(model: Second, path: Path) -> None:
    record = {"config": model.config.model_dump(), "anchors": model.anchors.shapes}
    write_tensors(path, model.state_dict(), record)


def load_detector(path: Path | str, sparse_backend: BackendName = "auto") -> Second:
    tensors, record = read_tensors(Path(path))
    if "anchors" not in record:
        raise UserError(f"{path} is not a detector. Give a file from a run's models folder.")
    model = Second(
        SecondConfig(**record["config"], sparse_backend=sparse_backend), record["anchors"]
    )
    model.load_checked(tensors, Path(path))
    return model.eval()


def load_initial(path: Path, config: SecondConfig) -> Second:
    """A network of this config, from one of our models or from an OpenPCDet checkpoint."""
    if path.suffix != ".safetensors":
        return import_checkpoint(path, config)
    stored = load_detector(path)
    for key in _MEANING:
        if (theirs := getattr(stored.config, key)) != getattr(config, key):
            raise UserError(
                f"{path} was trained with model={stored.config.name}, "
                f"model.{key}={theirs}. Use the same."
            )
    model = Second(config, stored.anchors.shapes)
    model.load_checked(stored.state_dict(), path)
    return model
