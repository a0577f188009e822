"""A trained detector as one safetensors file, which also holds its config and anchors."""

from pathlib import Path

from v2x_fl.detector.config import SecondConfig
from v2x_fl.detector.second import Second
from v2x_fl.tensors import read_tensors, write_tensors


def save_detector(model: Second, path: Path) -> None:
    record = {"config": model.config.model_dump(), "anchors": model.anchors.shapes}
    write_tensors(path, model.state_dict(), record)


def load_detector(path: Path | str) -> Second:
    tensors, record = read_tensors(Path(path))
    model = Second(SecondConfig(**record["config"]), record["anchors"])
    model.load_state_dict(tensors)
    return model.eval()
