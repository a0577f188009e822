"""The shape of a SECOND network."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import Field, model_validator

from v2x_fl.common.settings import Positive
from v2x_fl.detector.anchor_config import (
    AnchorDetectorConfig,
    BevBlock,
    Channels,
    Layers,
    Stages,
    Zyx,
)
from v2x_fl.detector.base_config import AnchorShape

if TYPE_CHECKING:
    from v2x_fl.detector.interface import Detector

# The published depth shrinks 41 → 21 → 11 → 5 → 2: the last stage has no padding in z.
LAST_STAGE_PADDING: Zyx = (0, 1, 1)
_MAX_DEPTH = 1024


class SecondConfig(AnchorDetectorConfig):
    """The options of a SECOND network. `model=second` and `model=second_small` have values.

    Attributes:
        voxel_m: a voxel's size in x, y and z.
        sparse_channels: the width of each stage of the 3D backbone.
        sparse_layers: submanifold convolutions after each strided one.
        sparse_out_channels: the width of the 3D backbone's output.
        bev_layers: convolutions after the first of each block of the 2D backbone.
    """

    voxel_m: tuple[Positive, Positive, Positive]
    sparse_channels: Annotated[Stages, Field(min_length=2)]
    sparse_layers: Layers
    sparse_out_channels: Channels
    bev_layers: Layers
    SIZE_OPTION: ClassVar[str] = "voxel_m"

    @model_validator(mode="after")
    def _fits(self) -> Self:
        self._require_fitting_grid()
        if self.map_depth < 1:
            raise ValueError("z_m spans too few voxels for the strides; use a finer voxel_m in z")
        if self.grid_shape[0] > _MAX_DEPTH:
            raise ValueError(f"z_m spans over {_MAX_DEPTH:,} voxels; raise voxel_m")
        return self

    def build(self, shapes: Mapping[str, AnchorShape]) -> "Detector":
        """An untrained SECOND, with each class's mean box as its anchor."""
        from v2x_fl.detector.second.network import Second  # here, because it brings in torch

        return Second(self, shapes)

    @property
    def grid_step_m(self) -> tuple[float, float, float]:
        """A voxel's size in x, y and z."""
        return self.voxel_m

    @property
    def stride(self) -> int:
        """The width of a cell of the bird's-eye map, in voxels."""
        return 2 ** (len(self.sparse_channels) - 1)

    @property
    def bev_blocks(self) -> list[BevBlock]:
        """Each block after the first halves the map, and each is brought back to full size."""
        return [
            BevBlock(channels, 1 + (level > 0), self.bev_layers, 2**level)
            for level, channels in enumerate(self.bev_channels)
        ]

    @property
    def map_depth(self) -> int:
        """The number of layers in z of the 3D backbone's output."""
        depth = self.sparse_shape[0]
        for z_padding in [1] * (len(self.sparse_channels) - 2) + [0, 0]:
            depth = (depth + 2 * z_padding - 3) // 2 + 1
        return depth
