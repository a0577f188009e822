"""Exchange weights with OpenPCDet's SECOND and PointPillars."""

import io
import logging
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from v2x_fl.common.files import write_whole
from v2x_fl.detector.anchors import PUBLISHED_SHAPES
from v2x_fl.detector.base_config import DetectorConfig
from v2x_fl.detector.interface import Detector
from v2x_fl.detector.pointpillars.config import PointPillarsConfig
from v2x_fl.detector.second.config import SecondConfig
from v2x_fl.detector.storage import load_state, road_under
from v2x_fl.errors import UserError

log = logging.getLogger(__name__)


class _Network(NamedTuple):
    """One of OpenPCDet's networks for KITTI.

    Attributes:
        name: the `model` that it is.
        first_key: its first layer's weight, by which a checkpoint is known.
        fixed: the options that no config of OpenPCDet changes.
        configured: the values in its config of options that a checkpoint does not hold, and whose
            tensors may fit whatever they were.
    """

    name: str
    first_key: str
    fixed: dict[str, Any]
    configured: dict[str, Any]


_STEP_KEY = "global_step"
_KITTI = {"classes": ("Car", "Pedestrian", "Cyclist"), "z_m": (-3, 1)}
_PLAIN = {"shift_invariant": False, "level_road": False, "refiner_channels": 0}
_SECOND = _Network(
    "second",
    "backbone_3d.conv_input.0.weight",
    _PLAIN | {"sparse_channels": (16, 32, 64, 64), "sparse_layers": 2, "sparse_out_channels": 128},
    _KITTI | {"x_m": (0, 70.4), "y_m": (-40, 40), "voxel_m": (0.05, 0.05, 0.1)},
)
_POINTPILLARS = _Network(
    "pointpillars",
    "vfe.pfn_layers.0.linear.weight",
    _PLAIN,
    _KITTI
    | {
        "x_m": (0, 69.12),
        "y_m": (-39.68, 39.68),
        "pillar_m": (0.16, 0.16),
        "max_points_per_voxel": 32,
    },
)
_NETWORKS: dict[type, _Network] = {SecondConfig: _SECOND, PointPillarsConfig: _POINTPILLARS}
# The range of model=pointpillars, which has the published grid and covers the scored region.
_WIDENED = {"x_m": (0, 70.4), "y_m": (-40.96, 40.96)}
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


def import_checkpoint(path: Path, config: DetectorConfig) -> Detector:
    """A SECOND or a PointPillars with the weights of an OpenPCDet .pth file.

    It is taken to have the published anchors, and the range and voxels of `config`.
    """
    network, state = _read(path)
    if _network_of(config) is not network:
        raise UserError(f"{path} is an OpenPCDet checkpoint that needs model={network.name}.")
    model = config.build(PUBLISHED_SHAPES)
    model.road_z_m = road_under(PUBLISHED_SHAPES)
    load_state(model, state, path)
    changes = _changes(config, network)
    if network is _POINTPILLARS and changes == _WIDENED:
        log.info(
            "If %s has the range of pointpillar.yaml, its anchors move by under 1 cm in this wider "
            "one. If it has another, set model.x_m and model.y_m to that.",
            path,
        )
    elif changes:
        listed = ", ".join(f"{key}={np.array(value).tolist()}" for key, value in changes.items())
        log.warning("%s is right only if OpenPCDet's config also has %s.", path, listed)
    return model.eval()


def export_checkpoint(model: Detector, path: Path) -> None:
    """Write a SECOND or a PointPillars as an OpenPCDet .pth file.

    In spconv 2's layout, and for the published anchors.
    """
    if not _network_of(config := model.config):
        raise UserError(
            f"OpenPCDet has no network like {config.name}. "
            "Train with model=second or model=pointpillars."
        )
    state = dict(model.with_anchors(PUBLISHED_SHAPES).state_dict())
    state[_STEP_KEY] = torch.zeros(1, dtype=torch.int64)
    encoded = io.BytesIO()
    torch.save({"model_state": state}, encoded)
    write_whole(path, encoded.getvalue())


def _read(path: Path) -> tuple[_Network, dict[str, torch.Tensor]]:
    """Which network a checkpoint holds, and its tensors in our layout."""
    try:
        with torch.serialization.safe_globals(_NUMPY_FLOATS):
            stored = torch.load(path, map_location="cpu", weights_only=True)
        state = {k: v for k, v in stored.get("model_state", stored).items() if k != _STEP_KEY}
        (network,) = (own for own in _NETWORKS.values() if own.first_key in state)
        first = tuple(state[network.first_key].shape)
        return network, {
            key: value.permute(_SPCONV_LAYOUTS[first]) if value.ndim == 5 else value
            for key, value in state.items()
        }
    except Exception:  # unpickling a file of another kind raises almost anything
        raise UserError(
            f"{path} is not a checkpoint of OpenPCDet's SECOND or PointPillars that holds only "
            "tensors and numbers. Give such a .pth file, or a .safetensors file from a run's "
            "models folder."
        ) from None


def _network_of(config: DetectorConfig) -> _Network | None:
    for kind, network in _NETWORKS.items():
        if isinstance(config, kind) and all(
            getattr(config, k) == v for k, v in network.fixed.items()
        ):
            return network
    return None


def _changes(config: DetectorConfig, network: _Network) -> dict[str, Any]:
    ours = {key: getattr(config, key) for key in network.configured}
    return {key: value for key, value in ours.items() if value != network.configured[key]}
