"""Train a detector on each vehicle's KITTI folder."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from pydantic import StrictBool
from torch import nn
from torch.optim import AdamW, Optimizer

from v2x_fl.common.compute import Compute
from v2x_fl.common.settings import Settings
from v2x_fl.detector.base_config import DetectorConfig
from v2x_fl.detector.interface import Detector, LossOptions
from v2x_fl.detector.storage import (
    load_initial,
    model_files,
    road_under,
    save_detector,
    warn_of_borrowed_models,
    warn_of_moved_anchors,
)
from v2x_fl.errors import UserError
from v2x_fl.evaluation.ap import average_precision
from v2x_fl.evaluation.frames import Comparison
from v2x_fl.kitti.conventions import DatasetOptions
from v2x_fl.kitti.diagnosis import check_folder
from v2x_fl.kitti.folder import (
    KittiFolder,
    fleet_conventions,
    fleet_fingerprint,
    log_conventions,
    open_fleet,
    open_hiding,
)
from v2x_fl.kitti.region import Region
from v2x_fl.tasks.detection.frames import (
    GivenFrames,
    TrainingFrames,
    check_teachable,
    fit_anchor_shapes,
)
from v2x_fl.tasks.detection.muon import Muon
from v2x_fl.tasks.detection.recipe import Training
from v2x_fl.tasks.detection.scoring import detect_frames
from v2x_fl.tasks.interface import DataFacts, LocalUpdate

log = logging.getLogger(__name__)


class Detection(Settings):
    """The options of `task=detection`."""

    model: DetectorConfig
    training: Training
    init: Path | None
    region: Region = Region()
    dataset: DatasetOptions = DatasetOptions()
    check_data: StrictBool = True

    def open(self, data: Path | None, compute: Compute) -> "DetectionTask":
        """Check the KITTI folders in `data`, and gather each vehicle's objects to paste."""
        return DetectionTask(self, data, compute)


class DetectionTask:
    """3D detection. Its score is the headline AP on the vehicle's own val frames.

    Args:
        keep_labels: so many train frames of each vehicle keep their labels. None is all.
        hides_labels: whether val labels, too, are kept from all but the scoring.
    """

    def __init__(
        self,
        settings: Detection,
        data: Path | None,
        compute: Compute,
        keep_labels: int | None = None,
        hides_labels: bool = False,
    ) -> None:
        if data is None:
            raise UserError("`v2x-fl train` needs data=DIR: a KITTI folder, or a folder of them.")
        if (getattr(settings.model, "sparse_backend", None), compute.device) == ("spconv", "cpu"):
            raise UserError("spconv cannot train on a CPU. Use model.sparse_backend=auto.")
        if keep_labels == 0 and not hides_labels:
            raise UserError("keep_labels=0 leaves nothing to learn from. Add labels=self.")
        training = settings.training
        if hides_labels or keep_labels is not None:
            shown = open_hiding(data, settings.dataset, training.split, keep_labels, False)
            fleet = open_fleet(data, settings.dataset)
            _require_same_view(shown, fleet)
        else:
            shown = fleet = open_fleet(data, settings.dataset)
            for folder in fleet:
                folder.require_labels(training.split)
        log_conventions(shown)
        config, region = settings.model.for_labels(
            settings.region, any(folder.is_labelled_behind for folder in shown)
        )
        self._config, self._region, self._training = config, region, training
        self._loss_options = LossOptions(
            compute.dtype,
            training.box_weight,
            training.box_beta,
            training.direction_weight,
            training.match_slack,
        )
        self._owners = owners = (
            {"pooled": fleet} if training.pooled else {folder.name: [folder] for folder in fleet}
        )
        self._initial_files = model_files(settings.init, list(owners)) if settings.init else {}
        if settings.init:
            warn_of_borrowed_models(settings.init, list(owners))
        first = next(iter(self._initial_files.values()), None)
        self._initial = load_initial(first, config) if first else None
        if first:
            warn_of_moved_anchors(first, config)
        for folder in shown:
            if settings.check_data:
                check_folder(folder, region)
            if shared := folder.shared_ids(training.split, "val"):
                log.warning(
                    "%s: train and val share %d frames, so its val AP is no test of new data.",
                    folder.name,
                    len(shared),
                )
        road_z_m = (self._initial or config).road_z_m if training.align_road else None
        self._lifted_road_z_m = road_z_m
        self._frames = self._first_frames(shown)
        self._steps = (training.steps or 0) * len(fleet) // len(owners)
        known = self._initial.shapes if self._initial and hides_labels else {}
        self._shapes = fit_anchor_shapes(list(self._frames.values()), config, known)
        self.samples = {name: len(frames) for name, frames in self._frames.items()}
        self.fingerprint = fleet_fingerprint(fleet)
        if self._initial and getattr(config, "level_road", False):
            road_z_m = self._initial.road_z_m  # its weights have learned scans levelled to that
        self._road_z_m = self._road_under_labels() if road_z_m is None else road_z_m
        self.facts = DataFacts(
            scans={
                "train": {folder.name: folder.scan_checksum(training.split) for folder in fleet},
                "val": {folder.name: folder.scan_checksum("val") for folder in fleet},
            },
            conventions=fleet_conventions(fleet),
            decided=_decided("model", settings.model, config)
            | _decided("region", settings.region, region),
            trained_scans=frozenset().union(*(f.scan_digests for f in self._frames.values())),
            without_val=tuple(f.root for f in fleet if not f.shared_ids("val", "all")),
        )

    def _first_frames(self, shown: Sequence[KittiFolder]) -> dict[str, TrainingFrames]:
        """Those of each model, from the folders as the learner may see them."""
        sources = {folder.name: GivenFrames(folder, self._training.split) for folder in shown}
        frames = {}
        for name, folders in self._owners.items():
            own = [sources[folder.name] for folder in folders]
            frames[name] = TrainingFrames(own, self._config.classes, self._lifted_road_z_m)
            check_teachable(name, frames[name], self._config)
        return frames

    def _road_under_labels(self) -> float:
        """A class without labels has only its published height."""
        frames = self._frames.values()
        labelled = [n for n in self._config.classes if any(own.cutouts[n] for own in frames)]
        return road_under({name: self._shapes[name] for name in labelled} or self._shapes)

    def _in_cycle(self, progress: float) -> float:
        """How far the learning rate's cycle has come, at this share of the run."""
        return progress

    def make_model(self) -> nn.Module:
        return self._fitted(self._initial)

    def own_models(self) -> Iterator[nn.Module]:
        """Each vehicle's model from the run `init`, unless they all have the same."""
        if len(set(files := self._initial_files.values())) > 1:
            yield from (self._fitted(load_initial(path, self._config)) for path in files)

    def _fitted(self, initial: Detector | None) -> Detector:
        model = initial.with_anchors(self._shapes) if initial else self._config.build(self._shapes)
        model.road_z_m = self._road_z_m
        return model

    def make_optimiser(self, model: nn.Module) -> Optimizer:
        if self._training.optimiser == "muon":
            return Muon(model, self._training.weight_decay)
        return AdamW(model.parameters(), weight_decay=self._training.weight_decay, fused=True)

    def train(
        self,
        vehicle: str,
        model: nn.Module,
        optimiser: Optimizer,
        progress: tuple[float, float],
        rng: np.random.Generator,
    ) -> LocalUpdate:
        detector, frames, training = cast(Detector, model), self._frames[vehicle], self._training
        detector.train()
        _drop_stale_momentum(optimiser, progress)
        count = self._steps * training.batch_size or len(frames)
        drawn = np.resize(rng.permutation(len(frames)), count)
        batches = np.split(drawn, range(training.batch_size, count, training.batch_size))
        losses, parameters = [], list(model.parameters())

        def clip(*_: Any) -> None:
            nn.utils.clip_grad_norm_(parameters, training.max_gradient_norm, foreach=True)

        # As a hook, so that it comes after whatever the algorithm adds to the gradients.
        with optimiser.register_step_pre_hook(clip):
            for batch, at in zip(
                batches, np.linspace(*progress, len(batches), endpoint=False), strict=True
            ):
                drawn_frames = [
                    training.augmentation(*frames[i], frames.cutouts, rng) for i in batch.tolist()
                ]
                scans, objects = zip(*drawn_frames, strict=True)
                learning_rate, beta_1 = training.one_cycle(self._in_cycle(float(at)))
                optimiser.param_groups[0].update(lr=learning_rate, betas=(beta_1, 0.99))
                loss = detector.loss(scans, objects, self._loss_options._replace(rng=rng))
                loss.backward()
                optimiser.step()
                optimiser.zero_grad()
                losses.append(loss.detach())  # reading it here would wait for a GPU
        return LocalUpdate(count, float(np.mean(torch.stack(losses).tolist())))

    def score(self, model: nn.Module, vehicle: str) -> dict[str, float | None]:
        """The headline AP, as `evaluate` would give it. None without cars that count."""
        detector, dtype = cast(Detector, model), self._loss_options.dtype
        frames = [
            detected.frame
            for folder in self._owners[vehicle]
            for detected in detect_frames(
                detector, folder, folder.ids("val"), self._region, dtype, self._training.align_road
            )
            if detected.frame
        ]
        has_cars = frames and "Car" in detector.config.classes
        rows = average_precision(vehicle, Comparison(frames), ["Car"]) if has_cars else []
        return {"ap": next((row.ap_percent for row in rows if row.is_headline), None)}

    def save(self, model: nn.Module, path: Path) -> None:
        save_detector(cast(Detector, model), path)


def _require_same_view(shown: Sequence[KittiFolder], fleet: Sequence[KittiFolder]) -> None:
    """Hidden labels may not decide what is learned, and the AP must count what they cover."""
    for own, whole in zip(shown, fleet, strict=True):
        if own.labelled_fov_deg != whole.labelled_fov_deg:
            raise UserError(
                f"{own.name}: only labels that the learner may not see show what is labelled. "
                f"State it: dataset.labelled_fov_deg={whole.conventions.labelled_fov_deg}."
            )


def _decided(group: str, given: Region, used: Region) -> dict[str, Any]:
    values, left_open = (
        used.model_dump(mode="json"),
        given.ALL_ROUND.keys() - given.model_fields_set,
    )
    return {f"{group}.{key}": values[key] for key in sorted(left_open)}


def _drop_stale_momentum(optimiser: Optimizer, progress: tuple[float, float]) -> None:
    """After rounds without a turn it points from a model that the fleet has left behind."""
    group = optimiser.param_groups[0]
    if group.get("progress", progress[0]) != progress[0]:
        for state in optimiser.state.values():
            state["exp_avg"].zero_()
    group["progress"] = progress[1]
