"""What SECOND and PointPillars share: all from the bird's-eye map to the loss and the boxes."""

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from v2x_fl.common.arrays import FloatArray, IntArray
from v2x_fl.common.transfer import HOST, moved
from v2x_fl.detector.anchor_config import AnchorDetectorConfig
from v2x_fl.detector.anchors import Anchors, decode, recoding
from v2x_fl.detector.base_config import AnchorShape, Objects
from v2x_fl.detector.bev import BevBackbone
from v2x_fl.detector.head import AnchorHead
from v2x_fl.detector.interface import Detections, Detector, LossOptions
from v2x_fl.detector.loss import Predictions, detection_loss
from v2x_fl.detector.ops.choice import backend_for
from v2x_fl.detector.ops.layers import Backend
from v2x_fl.detector.refiner.loss import examples, refiner_loss
from v2x_fl.detector.refiner.network import Proposals, Refined, Refiner
from v2x_fl.geometry.overlap import suppress, vote
from v2x_fl.geometry.road import raised, road_plane

_Scored = tuple[FloatArray, IntArray, FloatArray]  # boxes, classes and scores, the best first
_ROAD_BAND_M = (-0.1, 0.2)  # about a level road, with its kerbs
_TRAINING_CANDIDATES, _TRAINING_NMS_IOU, _TRAINING_PROPOSALS = 512, 0.2, 48
# Loose, so that an object keeps several proposals, and the best of them can win.
_PROPOSAL_NMS_IOU = 0.7
_PASSES = 2
_QUALITY_POWER = 0.7  # the refiner's share of a score's logarithm


class AnchorDetector(Detector):
    """A detector with a bird's-eye backbone and an anchor head. A subclass makes the first map."""

    config: AnchorDetectorConfig

    def __init__(
        self,
        config: AnchorDetectorConfig,
        shapes: Mapping[str, AnchorShape],
        channels: int,
        **encoder: nn.Module,
    ) -> None:
        """`encoder` names the layers that `birds_eye` uses, and `channels` is its map's width."""
        super().__init__(config, shapes)
        self.anchors = Anchors(config, shapes)
        for name, module in encoder.items():
            self.add_module(name, module)
        self.backbone_2d = BevBackbone(config, channels)
        stacked = config.upsampled_channels * len(config.bev_channels)
        self.dense_head = AnchorHead(stacked, len(config.classes))
        self.refiner: Refiner | None = None
        if config.refiner_channels:
            sizes_m = np.array(list(self.shapes.values()))[:, :3]
            self.refiner = Refiner(config.refiner_channels, sizes_m, config.norm_momentum)

    @abstractmethod
    def birds_eye(self, scans: Sequence[FloatArray], max_voxels: int, backend: Backend) -> Any:
        """The map that the 2D backbone reads, in the backend's form, from a batch of scans."""

    def forward(
        self, scans: Sequence[FloatArray], dtype: torch.dtype = torch.float32
    ) -> Predictions:
        """The head's outputs for a batch of (points, 4) scans. Convolutions multiply in `dtype`."""
        scans = [np.ascontiguousarray(points, np.float32) for points in scans]
        config, backend = self.config, self._backend(dtype)
        if config.level_road:
            low_m, high_m = np.add(_ROAD_BAND_M, self.road_z_m).tolist()
            scans = [own.compress((own[:, 2] < low_m) | (own[:, 2] > high_m), 0) for own in scans]
        max_voxels = config.max_voxels_train if self.training else config.max_voxels_test
        x = self.birds_eye(scans, max_voxels, backend)
        return self.dense_head(backend.plane_backbone(self.backbone_2d, x), backend)

    def loss(
        self, scans: Sequence[FloatArray], objects: Sequence[Objects], options: LossOptions
    ) -> Tensor:
        """The `detection_loss` of the anchors that the objects match, plus the refiner's."""
        rises = list(map(self._road_rise, scans))
        scans = [raised(own, -rise) for own, rise in zip(scans, rises, strict=True)]
        objects = [
            replace(own, boxes=raised(own.boxes, -rise))
            for own, rise in zip(objects, rises, strict=True)
        ]
        targets = [self.anchors.assign(own, options.match_slack) for own in objects]
        predictions = self(scans, options.dtype)
        weights = options.box_weight, options.box_beta, options.direction_weight
        loss = detection_loss(predictions, targets, *weights)
        if self.refiner is None:
            return loss
        rng, frames = options.rng or np.random.default_rng(0), []
        candidates = self._candidates(predictions, _TRAINING_CANDIDATES, 0)
        for own, (boxes, classes, _) in zip(objects, candidates, strict=True):
            kept = suppress(boxes, _TRAINING_NMS_IOU, _TRAINING_PROPOSALS * len(self.shapes))
            found = Proposals(boxes[kept], classes[kept])
            frames.append(examples(found, own, self.refiner.sizes_m, rng))
        refined = self._refine(scans, [frame.proposals for frame in frames])
        return loss + refiner_loss(refined, frames)

    @torch.no_grad()
    def with_anchors(self, shapes: Mapping[str, AnchorShape]) -> Self:
        """A copy that gives the same boxes from other anchors. The box head absorbs the change."""
        model = copy.deepcopy(self)
        model.anchors, head = Anchors(self.config, shapes), model.dense_head.conv_box
        model.shapes = model.anchors.shapes
        old, new = (m.anchors.boxes[: self.dense_head.anchors_per_cell] for m in (self, model))
        scale, shift = (head.weight.new_tensor(part).flatten() for part in recoding(old, new))
        head.weight.mul_(scale[:, None, None, None])
        cast(Tensor, head.bias).mul_(scale).add_(shift)
        return model

    def predict(self, points: FloatArray, dtype: torch.dtype) -> Detections:
        """Decode one scan's best anchors, refine their boxes, and suppress those that overlap."""
        config, rise = self.config, self._road_rise(points)
        points = raised(points, -rise)
        (found,) = self._candidates(self([points], dtype), config.nms_candidates, config.min_score)
        boxes, classes, scores = found if self.refiner is None else self._improved(points, *found)
        kept = suppress(boxes, config.nms_iou, config.max_detections)
        if config.vote_iou is not None:
            alike = classes[kept, None] == classes
            boxes[kept] = vote(boxes[kept], boxes, alike * scores**2, config.vote_iou)
        names = np.array(config.classes)[classes[kept]]
        return Detections(raised(boxes[kept], rise), names, scores[kept])

    @torch.no_grad()
    def _candidates(self, predictions: Predictions, most: int, min_score: float) -> list[_Scored]:
        """The boxes of each scan's best anchors. Only those are copied to the host."""
        logits = predictions.class_logits
        best = logits.amax(dim=2).topk(min(most, logits.shape[1])).indices
        chosen = [part.take_along_dim(best[..., None], dim=1) for part in predictions]
        scans = zip(*moved([best, *chosen], HOST), strict=True)
        return [self._decoded(min_score, *own) for own in scans]

    def _decoded(
        self, min_score: float, best: Tensor, logits: Tensor, residuals: Tensor, directions: Tensor
    ) -> _Scored:
        scores = logits.amax(dim=1).double().sigmoid().numpy()  # float32 would tie the surest at 1
        sure = np.flatnonzero((scores >= min_score) & np.isfinite(residuals.numpy()).all(axis=1))
        bins, classes = (part.numpy()[sure].argmax(axis=1) for part in (directions, logits))
        boxes = decode(residuals.numpy()[sure], bins, self.anchors.boxes[best.numpy()[sure]])
        return boxes, classes, scores[sure]

    def _improved(
        self, points: FloatArray, boxes: FloatArray, classes: IntArray, scores: FloatArray
    ) -> _Scored:
        """The candidates after the refiner. Each pass starts from the boxes of the one before."""
        kept = suppress(boxes, _PROPOSAL_NMS_IOU, self.config.max_proposals)
        boxes, classes, scores = boxes[kept], classes[kept], scores[kept]
        for _ in range(_PASSES):
            refined = self._refine([points], [Proposals(boxes, classes)])
            boxes = refined.boxes()
        quality = refined.quality_logits.double().sigmoid().cpu().numpy()
        scores = scores ** (1 - _QUALITY_POWER) * quality**_QUALITY_POWER
        sure = np.flatnonzero((scores >= self.config.min_score) & np.isfinite(boxes).all(axis=1))
        order = sure[np.argsort(-scores[sure], kind="stable")]
        return boxes[order], classes[order], scores[order]

    def _refine(self, scans: Sequence[FloatArray], proposals: Sequence[Proposals]) -> Refined:
        assert self.refiner is not None
        return self.refiner(scans, proposals, self.road_z_m, self._backend(torch.float32))

    def _road_rise(self, points: FloatArray) -> FloatArray:
        """The plane by which the scan's road lies above the model's. 0 leaves the scan as it is."""
        plane = road_plane(points) if self.config.level_road else None
        return np.zeros(3) if plane is None else plane - [0, 0, self.road_z_m]

    def _backend(self, dtype: torch.dtype) -> Backend:
        return backend_for(self.config, self.dense_head.conv_cls.weight.device, dtype)
