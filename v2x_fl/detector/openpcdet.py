"""Exchange weights with OpenPCDet's SECOND."""

import io
import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch

from v2x_fl.common.files import write_whole
from v2x_fl.detector.anchors import PUBLISHED_SHAPES
from v2x_fl.detector.base_config import DetectorConfig
from v2x_fl.detector.config import SecondConfig
from v2x_fl.detector.interface import Detector
from v2x_fl.detector.second import Second
from v2x_fl.detector.storage import load_state, road_under
from v2x_fl.errors import UserError

log = logging.getLogger(__name__)

_STEP_KEY = "global_step"
# A checkpoint holds none of these, and its shapes may fit whatever they were.
_SECOND_YAML = {
    "classes": ("Car", "Pedestrian", "Cyclist"),
    "x_m": (0, 70.4),
    "y_m": (-40, 40),
    "z_m": (-3, 1),
    "voxel_m": (0.05, 0.05, 0.1),
}
# By the shape of the first layer, 4 → 16 channels: the axes that give (out, z, y, x, in).
_SPCONV_LAYOUTS = {
    (16, 3, 3, 3, 4): (0, 1, 2, 3, 4),  # 2.2 and later
    (3, 3, 3, 16, 4): (3, 0, 1, 2, 4),  # 2.1
    (3, 3, 3, 4, 16): (4, 0, 1, 2, 3),  # 1
}
# A checkpoint's optimiser state holds NumPy floats. Building those runs none of the file's code.
_SCALAR = np.float64(0).__reduce__()[0]
_NUMPY_FLOATS: list[Any] = [
    _SCALAR,
    (_SCALAR, "numpy.core.multiarray.scalar"),
    np.dtype,
    np.dtypes.Float64DType,
]


def import_checkpoint(path: Path, config: DetectorConfig) -> Second:
    """A SECOND with the weights of an OpenPCDet .pth file.

    It is taken to have the published anchors, and the range and voxels of `config`.
    """
    if not isinstance(config, SecondConfig) or config.shift_invariant:
        raise UserError(f"{path} is read as an OpenPCDet checkpoint, which needs model=second.")
    try:
        with torch.serialization.safe_globals(_NUMPY_FLOATS):
            stored = torch.load(path, map_location="cpu", weights_only=True)
        state = {k: v for k, v in stored.get("model_state", stored).items() if k != _STEP_KEY}
        axes = _SPCONV_LAYOUTS[tuple(state["backbone_3d.conv_input.0.weight"].shape)]
    except Exception:  # unpickling a file of another kind raises almost anything
        raise UserError(
            f"{path} is not a checkpoint of OpenPCDet's SECOND that holds only tensors and "
            "numbers. Give such a .pth file, or a .safetensors file from a run's models folder."
        ) from None
    state = {key: value.permute(axes) if value.ndim == 5 else value for key, value in state.items()}
    model = Second(config, PUBLISHED_SHAPES)
    model.road_z_m = road_under(PUBLISHED_SHAPES)
    load_state(model, state, path)
    _warn_unless_published(config, path)
    return model.eval()


def export_checkpoint(model: Detector, path: Path) -> None:
    """Write a SECOND as an OpenPCDet .pth file.

    In spconv 2's layout, and for the published anchors, so second.yaml reads it as it is.
    """
    config = model.config
    if not isinstance(config, SecondConfig) or (
        (config.shift_invariant, config.sparse_channels, config.sparse_layers)
        != (False, (16, 32, 64, 64), 2)
    ):
        raise UserError(f"OpenPCDet has no network like {config.name}. Train with model=second.")
    state = dict(model.with_anchors(PUBLISHED_SHAPES).state_dict())
    state[_STEP_KEY] = torch.zeros(1, dtype=torch.int64)
    encoded = io.BytesIO()
    torch.save({"model_state": state}, encoded)
    write_whole(path, encoded.getvalue())
    _warn_unless_published(config, path)


def _warn_unless_published(config: SecondConfig, path: Path) -> None:
    if changes := [
        f"{key}={list(getattr(config, key))}"
        for key, value in _SECOND_YAML.items()
        if getattr(config, key) != value
    ]:
        log.warning("%s is right only if OpenPCDet's config also has %s.", path, ", ".join(changes))
