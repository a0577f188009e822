"""The shape of a PointPillars network."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import Field, model_validator

from v2x_fl.common.settings import Positive, PositiveCount
from v2x_fl.detector.anchor_config import AnchorDetectorConfig, BevBlock, Channels, Layers
from v2x_fl.detector.base_config import AnchorShape

if TYPE_CHECKING:
    from v2x_fl.detector.interface import Detector


class PointPillarsConfig(AnchorDetectorConfig):
    """The options of a PointPillars network. A pillar is a voxel that spans all of `z_m`.

    `model=pointpillars` and `model=pointpillars_small` have values.

    Attributes:
        pillar_m: a pillar's size in x and y.
        pillar_channels: the width of a pillar's features.
        bev_layers: for each block of the 2D backbone, the convolutions after its first, which
            halves the map.
    """

    pillar_m: tuple[Positive, Positive]
    max_points_per_voxel: Annotated[PositiveCount, Field(le=1024)]
    pillar_channels: Channels
    bev_layers: tuple[Layers, ...]
    SIZE_OPTION: ClassVar[str] = "pillar_m"
    WINOGRAD_CHANNELS: ClassVar[int] = 0  # its maps fill up, so few rows are shared

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if len(self.bev_layers) != (blocks := len(self.bev_channels)):
            raise ValueError(f"bev_layers needs a number for each of bev_channels' {blocks} blocks")
        self._require_fitting_grid()
        return self

    def build(self, shapes: Mapping[str, AnchorShape]) -> "Detector":
        """An untrained PointPillars, with each class's mean box as its anchor."""
        from v2x_fl.detector.pointpillars.network import PointPillars  # brings in torch

        return PointPillars(self, shapes)

    @property
    def grid_step_m(self) -> tuple[float, float, float]:
        """A pillar's size in x, y and z."""
        return *self.pillar_m, self.z_m[1] - self.z_m[0]

    @property
    def stride(self) -> int:
        """The width of a cell of the head's map, in pillars."""
        return 2

    @property
    def bev_blocks(self) -> list[BevBlock]:
        """Every block halves the map, and each is brought back to the size of the first."""
        sizes = zip(self.bev_channels, self.bev_layers, strict=True)
        return [BevBlock(width, 2, layers, 2**level) for level, (width, layers) in enumerate(sizes)]
