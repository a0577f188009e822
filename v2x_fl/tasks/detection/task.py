"""Train SECOND on each vehicle's KITTI folder."""

import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, cast

import numpy as np
from pydantic import Field, StrictBool
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from v2x_fl.compute import Compute
from v2x_fl.detector.augmentation import Augmentation
from v2x_fl.detector.config import SecondConfig
from v2x_fl.detector.loss import detection_loss
from v2x_fl.detector.second import Second
from v2x_fl.detector.storage import load_initial, save_detector
from v2x_fl.errors import UserError
from v2x_fl.evaluation.ap import average_precision
from v2x_fl.evaluation.frames import Comparison
from v2x_fl.kitti.folder import KittiFolder, fleet_fingerprint, open_fleet
from v2x_fl.kitti.region import Region
from v2x_fl.settings import NonNegative, Positive, PositiveCount, Settings, Share
from v2x_fl.tasks.detection.frames import TrainingFrames, check_teachable, fit_anchor_shapes
from v2x_fl.tasks.detection.scoring import detect_frames
from v2x_fl.tasks.interface import LocalUpdate

log = logging.getLogger(__name__)

TAIL_SHARE = 0.02  # of the peak learning rate


class Training(Settings):
    """A vehicle's local recipe."""

    split: Literal["train", "all"]
    pooled: StrictBool
    steps: PositiveCount | None  # a round; None is one epoch
    batch_size: PositiveCount
    learning_rate: Positive  # at its peak
    warm_up_share: Annotated[Share, Field(lt=1)]
    weight_decay: NonNegative
    max_gradient_norm: Positive
    box_weight: Positive
    box_beta: NonNegative  # below this error the box loss is quadratic
    proximal_mu: NonNegative
    augmentation: Augmentation

    def one_cycle(self, progress: float) -> tuple[float, float]:
        """The learning rate, which rises from a tenth and falls to nothing, and Adam's β₁."""
        if progress >= 1:  # a finished run that is carried on
            return self.learning_rate * TAIL_SHARE, 0.95
        if progress < self.warm_up_share:
            height = (1 - math.cos(math.pi * progress / self.warm_up_share)) / 2
            floor = 0.1
        else:
            fallen = (progress - self.warm_up_share) / (1 - self.warm_up_share)
            height = (1 + math.cos(math.pi * fallen)) / 2
            floor = 1e-5
        return self.learning_rate * (floor + (1 - floor) * height), 0.95 - 0.1 * height


class Detection(Settings):
    model: SecondConfig
    training: Training
    init: Path | None

    def open(
        self,
        data: Path | None,
        compute: Compute,
        prepare: Callable[[KittiFolder], None] | None = None,
    ) -> "DetectionTask":
        """`prepare` may refuse or adjust a vehicle's folder before its frames are loaded."""
        if data is None:
            raise UserError("`v2x-fl train` needs data=DIR: a KITTI folder, or a folder of them.")
        return DetectionTask(self, data, compute, prepare)


class DetectionTask:
    def __init__(
        self,
        settings: Detection,
        data: Path,
        compute: Compute,
        prepare: Callable[[KittiFolder], None] | None,
    ) -> None:
        config, training = settings.model, settings.training
        self._config, self._training, self._compute = config, training, compute
        if (config.sparse_backend, compute.device) == ("spconv", "cpu"):
            raise UserError("spconv cannot train on a CPU. Use model.sparse_backend=auto.")
        self._initial = settings.init and load_initial(settings.init, config)
        fleet = open_fleet(data)
        for folder in fleet:
            folder.require_labels(training.split)
            if prepare:
                prepare(folder)
            if shared := folder.shared_ids(training.split, "val"):
                log.warning(
                    "%s: train and val share %d frames, so its val AP is no test of new data.",
                    folder.name,
                    len(shared),
                )
        self._owners = owners = (
            {"pooled": fleet} if training.pooled else {folder.name: [folder] for folder in fleet}
        )
        self._frames = {
            name: TrainingFrames(folders, training.split, config.classes)
            for name, folders in owners.items()
        }
        self._steps = (training.steps or 0) * len(fleet) // len(owners)
        for name, frames in self._frames.items():
            check_teachable(name, frames, config)
        self._shapes = fit_anchor_shapes(list(self._frames.values()), config)
        self.samples = {name: len(frames) for name, frames in self._frames.items()}
        self.fingerprint = fleet_fingerprint(fleet)
        self.scan_checksums = {
            "train": {folder.name: folder.scan_checksum(training.split) for folder in fleet},
            "val": {folder.name: folder.scan_checksum("val") for folder in fleet},
        }

    def make_model(self) -> nn.Module:
        if self._initial:
            return self._initial.with_anchors(self._shapes)
        return Second(self._config, self._shapes)

    def make_optimiser(self, model: nn.Module) -> Optimizer:
        return AdamW(model.parameters(), weight_decay=self._training.weight_decay, fused=True)

    def train(
        self,
        vehicle: str,
        model: nn.Module,
        optimiser: Optimizer,
        progress: tuple[float, float],
        rng: np.random.Generator,
    ) -> LocalUpdate:
        detector, frames, training = (
            cast(Second, model.train()),
            self._frames[vehicle],
            self._training,
        )
        _drop_stale_momentum(optimiser, progress)
        count = self._steps * training.batch_size or len(frames)
        drawn = np.resize(rng.permutation(len(frames)), count)
        batches = np.split(drawn, range(training.batch_size, count, training.batch_size))
        losses, parameters = [], list(model.parameters())
        received = [p.detach().clone() for p in parameters if training.proximal_mu]
        for batch, at in zip(
            batches, np.linspace(*progress, len(batches), endpoint=False), strict=True
        ):
            scans, targets = [], []
            for i in batch:
                points, objects = training.augmentation(*frames[i], frames.cutouts, rng)
                scans.append(points)
                targets.append(detector.anchors.assign(objects))
            learning_rate, beta_1 = training.one_cycle(float(at))
            optimiser.param_groups[0].update(lr=learning_rate, betas=(beta_1, 0.99))
            loss = detection_loss(
                detector(scans, self._compute.dtype),
                targets,
                training.box_weight,
                training.box_beta,
            )
            loss.backward()
            # FedProx adds μ/2 ‖w − w₀‖², w₀ being the model that the round began with.
            for parameter, start in zip(parameters, received, strict=False):
                cast(Tensor, parameter.grad).add_(
                    parameter.detach() - start, alpha=training.proximal_mu
                )
            nn.utils.clip_grad_norm_(parameters, training.max_gradient_norm, foreach=True)
            optimiser.step()
            optimiser.zero_grad()
            losses.append(loss.item())
        return LocalUpdate(count, float(np.mean(losses)))

    def headline_ap(self, vehicle: str, model: nn.Module, region: Region) -> float | None:
        """On the vehicle's val frames, as `evaluate` would give it."""
        frames = [
            frame
            for folder in self._owners[vehicle]
            for _, _, frame in detect_frames(
                cast(Second, model), folder, folder.ids("val"), region, self._compute.dtype
            )
            if frame
        ]
        rows = average_precision(vehicle, Comparison(frames), ["Car"]) if frames else []
        return next((row.ap_percent for row in rows if row.is_headline), None)

    def save(self, model: nn.Module, path: Path) -> None:
        save_detector(cast(Second, model), path)


def _drop_stale_momentum(optimiser: Optimizer, progress: tuple[float, float]) -> None:
    """After rounds without a turn it points from a model that the fleet has left behind."""
    group = optimiser.param_groups[0]
    if group.get("progress", progress[0]) != progress[0]:
        for state in optimiser.state.values():
            state["exp_avg"].zero_()
    group["progress"] = progress[1]
