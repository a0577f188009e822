"""The shape of a SECOND network."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, model_validator
from typing_extensions import Self

from v2x_fl.common.settings import Count, Positive, PositiveCount, Share
from v2x_fl.detector.base_config import AnchorShape, DetectorConfig

if TYPE_CHECKING:
    from v2x_fl.detector.interface import Detector

BackendName = Literal["auto", "torch", "spconv"]
Zyx = tuple[int, int, int]

# The published depth shrinks 41 → 21 → 11 → 5 → 2: the last stage has no padding in z.
LAST_STAGE_PADDING: Zyx = (0, 1, 1)
_MAX_MAP_CELLS, _MAX_DEPTH = 4_000_000, 1024
_Channels = Annotated[PositiveCount, Field(le=1024)]
_Stages = Annotated[tuple[_Channels, ...], Field(max_length=6)]
_Layers = Annotated[Count, Field(le=32)]


class SecondConfig(DetectorConfig):
    """The options of a SECOND network. `model=second` and `model=second_small` have values.

    Attributes:
        voxel_m: a voxel's size in x, y and z.
        max_points_per_voxel: further points in a voxel are dropped.
        max_voxels_train: further voxels of a scan are dropped, in training.
        max_voxels_test: the same when detecting.
        shift_invariant: false is the published network. True gives it offsets within the voxel and
            height, in place of position and intensity, and centres the anchors on the cells.
        sparse_channels: the width of each stage of the 3D backbone.
        sparse_layers: submanifold convolutions after each strided one.
        sparse_out_channels: the width of the 3D backbone's output.
        bev_channels: the width of each block of the 2D backbone.
        bev_layers: convolutions after each block's first.
        upsampled_channels: the width of each block's output, at full size.
        norm_momentum: the weight of a new batch in batch norm's running statistics.
        min_score: detections under it are dropped.
        nms_candidates: how many of the best-scoring anchors enter non-maximum suppression (NMS).
        nms_iou: NMS drops a box that overlaps a better one by more, seen from above.
        vote_iou: if set, each kept box becomes the weighted mean of the candidates that overlap it
            this much.
        max_detections: in one scan.
        sparse_backend: what runs the sparse convolutions. It changes no result beyond rounding, so
            a model's file does not hold it.
    """

    voxel_m: tuple[Positive, Positive, Positive]
    max_points_per_voxel: PositiveCount
    max_voxels_train: PositiveCount = 16_000
    max_voxels_test: PositiveCount = 40_000
    shift_invariant: bool
    sparse_channels: Annotated[_Stages, Field(min_length=2)]
    sparse_layers: _Layers
    sparse_out_channels: _Channels
    bev_channels: Annotated[_Stages, Field(min_length=1)]
    bev_layers: _Layers
    upsampled_channels: _Channels
    norm_momentum: Annotated[Share, Field(gt=0)]
    min_score: Share
    nms_candidates: Annotated[PositiveCount, Field(le=100_000)]
    nms_iou: Share
    vote_iou: Annotated[Share, Field(lt=1)] | None
    max_detections: Annotated[PositiveCount, Field(le=20_000)]
    sparse_backend: Annotated[BackendName, Field(exclude=True)] = "auto"
    # The published caps on voxels are for a quarter of the circle.
    ALL_ROUND: ClassVar[dict[str, Any]] = DetectorConfig.ALL_ROUND | {
        "max_voxels_train": 64_000,
        "max_voxels_test": 160_000,
    }

    @model_validator(mode="after")
    def _fits(self) -> Self:
        multiple = self.stride * 2 ** (len(self.bev_channels) - 1)
        cells = np.ptp(self.bounds_m, axis=0) / self.voxel_m
        for axis, count, step in zip("xyz", cells, (multiple, multiple, 1), strict=True):
            if abs(count / step - max(round(count / step), 1)) > 1e-6:
                raise ValueError(
                    f"{axis}_m spans {count:g} voxels, and the strides need a multiple of {step}"
                )
        depth, rows, columns = self.map_shape
        if depth < 1:
            raise ValueError("z_m spans too few voxels for the strides; use a finer voxel_m in z")
        if cells[2] > _MAX_DEPTH:
            raise ValueError(f"z_m spans over {_MAX_DEPTH:,} voxels; raise voxel_m")
        if rows * columns > _MAX_MAP_CELLS:
            raise ValueError(f"the bird's-eye map is over {_MAX_MAP_CELLS:,} cells; raise voxel_m")
        return self

    def build(self, shapes: Mapping[str, AnchorShape]) -> "Detector":
        """An untrained SECOND, with each class's mean box as its anchor."""
        from v2x_fl.detector.second import Second  # here, because it brings in torch

        return Second(self, shapes)

    def meaning(self) -> dict[str, Any]:
        """The base's options, and the two that define the first layer's input."""
        return super().meaning() | {
            "voxel_m": self.voxel_m,
            "shift_invariant": self.shift_invariant,
        }

    @property
    def grid_shape(self) -> Zyx:
        """The number of voxels along z, y and x."""
        x, y, z = np.rint(np.ptp(self.bounds_m, axis=0) / self.voxel_m).astype(int).tolist()
        return z, y, x

    @property
    def sparse_shape(self) -> Zyx:
        """The shape of the 3D backbone's input: the grid, and one more layer on top."""
        depth, rows, columns = self.grid_shape
        return depth + 1, rows, columns

    @property
    def stride(self) -> int:
        """The width of a cell of the bird's-eye map, in voxels."""
        return 2 ** (len(self.sparse_channels) - 1)

    @property
    def map_shape(self) -> Zyx:
        """The depth, rows and columns of the 3D backbone's output."""
        depth, rows, columns = self.sparse_shape
        for z_padding in [1] * (len(self.sparse_channels) - 2) + [0, 0]:
            depth = (depth + 2 * z_padding - 3) // 2 + 1
        return depth, rows // self.stride, columns // self.stride


def strided_shape(shape: Zyx, size: Zyx, stride: Zyx, padding: Zyx) -> Zyx:
    """A convolution's output shape: (shape + 2 padding − size) // stride + 1 on each axis."""
    z, y, x = ((np.add(shape, np.multiply(2, padding)) - size) // stride + 1).tolist()
    return z, y, x
