"""The options that SECOND and PointPillars share. They need no torch."""

import math
from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field, StrictBool

from v2x_fl.common.settings import Count, PositiveCount, Share
from v2x_fl.detector.base_config import DetectorConfig

BackendName = Literal["auto", "torch", "spconv"]
Zyx = tuple[int, int, int]
Channels = Annotated[PositiveCount, Field(le=1024)]
Stages = Annotated[tuple[Channels, ...], Field(max_length=6)]
Layers = Annotated[Count, Field(le=32)]

_MAX_MAP_CELLS = 4_000_000


class BevBlock(NamedTuple):
    """One block of the 2D backbone.

    Attributes:
        channels: its width.
        stride: of its first convolution.
        layers: convolutions after the first.
        upsampling: the factor that brings its output to the head's map.
    """

    channels: int
    stride: int
    layers: int
    upsampling: int


class AnchorDetectorConfig(DetectorConfig):
    """The options of a detector that goes from a grid of voxels to a bird's-eye map and anchors.

    Attributes:
        max_points_per_voxel: further points in a voxel are dropped.
        max_voxels_train: further voxels of a scan are dropped, in training.
        max_voxels_test: the same when detecting.
        shift_invariant: false is the published network. True gives it offsets within the voxel and
            height, in place of position and intensity, and centres the anchors on the cells.
        bev_channels: the width of each block of the 2D backbone.
        upsampled_channels: the width of each block's output, on the head's map.
        level_road: shear each scan so that a plane through its road is level, and leave the road's
            own points out of the voxels. Boxes come back in the scan's frame.
        refiner_channels: the width of the second stage, which corrects each proposed box from the
            points around it. 0 is none.
        max_proposals: how many boxes of a scan the second stage looks at.
        norm_momentum: the weight of a new batch in batch norm's running statistics.
        min_score: detections under it are dropped.
        nms_candidates: how many of the best-scoring anchors enter non-maximum suppression (NMS).
        nms_iou: NMS drops a box that overlaps a better one by more, seen from above.
        vote_iou: if set, each kept box becomes the weighted mean of the candidates that overlap it
            this much.
        max_detections: in one scan.
        sparse_backend: what runs the layers. It changes no result beyond rounding, so a model's
            file does not hold it.
    """

    max_points_per_voxel: PositiveCount
    max_voxels_train: PositiveCount = 16_000
    max_voxels_test: PositiveCount = 40_000
    shift_invariant: bool
    bev_channels: Annotated[Stages, Field(min_length=1)]
    upsampled_channels: Channels
    level_road: StrictBool = False
    refiner_channels: Annotated[Count, Field(le=1024, multiple_of=2)] = 0
    max_proposals: Annotated[PositiveCount, Field(le=4096)] = 128
    norm_momentum: Annotated[Share, Field(gt=0)]
    min_score: Share
    nms_candidates: Annotated[PositiveCount, Field(le=100_000)]
    nms_iou: Share
    vote_iou: Annotated[Share, Field(lt=1)] | None
    max_detections: Annotated[PositiveCount, Field(le=20_000)]
    sparse_backend: Annotated[BackendName, Field(exclude=True)] = "auto"
    # These caps are for a quarter of the circle.
    ALL_ROUND: ClassVar[dict[str, Any]] = DetectorConfig.ALL_ROUND | {
        "max_voxels_train": 64_000,
        "max_voxels_test": 160_000,
        "max_proposals": 512,
    }
    # The option that sets the size of a voxel.
    SIZE_OPTION: ClassVar[str]
    # From this width on a CPU runs 3 × 3 layers by Winograd's method, which rounds differently.
    WINOGRAD_CHANNELS: ClassVar[int] = 128

    def _require_fitting_grid(self) -> None:
        """For a subclass's validator, once its own options agree with each other."""
        blocks = self.bev_blocks
        multiple = self.stride * blocks[-1].upsampling
        cells = np.ptp(self.bounds_m, axis=0) / self.grid_step_m
        for axis, count, step in zip("xyz", cells, (multiple, multiple, 1), strict=True):
            if abs(count / step - max(round(count / step), 1)) > 1e-6:
                raise ValueError(
                    f"{axis}_m spans {count:g} voxels, and the strides need a multiple of {step}"
                )
        voxels_per_cell = multiple // math.prod(block.stride for block in blocks)
        if round(cells[0]) * round(cells[1]) > _MAX_MAP_CELLS * voxels_per_cell**2:
            raise ValueError(
                f"the bird's-eye map is over {_MAX_MAP_CELLS:,} cells; raise {self.SIZE_OPTION}"
            )

    def meaning(self) -> dict[str, Any]:
        """The base's options, and those that define the first layer's input."""
        keys = (self.SIZE_OPTION, "shift_invariant", "level_road")
        return super().meaning() | {key: getattr(self, key) for key in keys}

    @property
    @abstractmethod
    def grid_step_m(self) -> tuple[float, float, float]:
        """A voxel's size in x, y and z."""

    @property
    @abstractmethod
    def stride(self) -> int:
        """The width of a cell of the head's map, in voxels."""

    @property
    @abstractmethod
    def bev_blocks(self) -> list[BevBlock]:
        """The blocks of the 2D backbone."""

    @property
    def grid_shape(self) -> Zyx:
        """The number of voxels along z, y and x."""
        x, y, z = np.rint(np.ptp(self.bounds_m, axis=0) / self.grid_step_m).astype(int).tolist()
        return z, y, x

    @property
    def sparse_shape(self) -> Zyx:
        """The shape that sparse 3D convolutions start from: the grid, and one more layer on top."""
        depth, rows, columns = self.grid_shape
        return depth + 1, rows, columns


def strided_shape(shape: Zyx, size: Zyx, stride: Zyx, padding: Zyx) -> Zyx:
    """A convolution's output shape: (shape + 2 padding − size) // stride + 1 on each axis."""
    z, y, x = ((np.add(shape, np.multiply(2, padding)) - size) // stride + 1).tolist()
    return z, y, x
