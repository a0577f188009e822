"""Train a detector on frames that the fleet labels for itself, pass after pass."""

import copy
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, cast

import numpy as np
from torch import nn

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.compute import Compute
from v2x_fl.common.jobs import Map
from v2x_fl.common.seeding import generator
from v2x_fl.cooperation.labelling.fleet import Labeller, Pass
from v2x_fl.cooperation.labelling.options import Labelling
from v2x_fl.cooperation.labelling.own_frames import CAR, UNSURE, ModelLabels, OwnFrames
from v2x_fl.cooperation.labelling.recording import replay
from v2x_fl.detector.interface import Detector
from v2x_fl.errors import UserError
from v2x_fl.geometry.boxes import contain, enlarged
from v2x_fl.kitti.dataset import Dataset
from v2x_fl.kitti.folder import KittiFolder
from v2x_fl.kitti.labels import SCORED
from v2x_fl.tasks.detection.frames import LabelledScan, TrainingFrames
from v2x_fl.tasks.detection.label_quality import label_rows
from v2x_fl.tasks.detection.task import Detection, DetectionTask
from v2x_fl.tasks.detection.variants import variants
from v2x_fl.tasks.interface import Relabelled

_CAMERA_FOV_DEG = 80.0
_WITHOUT_SEEDS = (
    ", and no vehicle sees another that broadcasts its box, which needs world_from_lidar, time_s "
    "and own_box in training/state"
)


@dataclass(frozen=True)
class FleetLabelledFrames:
    """A vehicle's frames under their given labels or else its own, without the unsure points."""

    own: OwnFrames
    labels: ModelLabels

    def __len__(self) -> int:
        return len(self.own.frames)

    @property
    def sensor_height_m(self) -> float | None:
        return self.own.conventions.sensor_height_m

    @property
    def class_counts(self) -> Counter[str]:
        given = (name for frame in self.own.frames if frame.given for name in frame.given[0])
        return Counter([*given, *(SCORED[k] for k in self.labels.classes if k != UNSURE)])

    def __getitem__(self, index: int) -> LabelledScan:
        points = self.own.in_view(index, scan := self.own.scan(index))
        if given := self.own.frames[index].given:
            return LabelledScan(scan, points, *given)
        _, boxes, classes, _ = self.labels.in_frame(index)
        sure, unsure = boxes[classes != UNSURE], boxes[classes == UNSURE]
        rows = np.flatnonzero(contain(unsure, points).any(axis=0))
        rows = rows[~contain(enlarged(sure, 0.1), points[rows]).any(axis=0)]
        names = np.array(SCORED)[classes[classes != UNSURE]]
        return LabelledScan(scan, np.delete(points, rows, axis=0), names, sure)


class SelfLabellingTask(DetectionTask):
    """Detection under `labels=self`. Each pass has a learning-rate cycle of its own.

    Its labeller and its training frames hold `OwnFrames` alone. Hidden labels only score.
    """

    def __init__(
        self,
        settings: Detection,
        data: Path | None,
        compute: Compute,
        keep_labels: int | None,
        options: Labelling,
        seed: int,
    ) -> None:
        self._options, self._seed, self._compute = options, seed, compute
        self._pass, self._span = 0, (0.0, 1.0)
        super().__init__(settings, data, compute, keep_labels, hides_labels=True)
        poses = {own.vehicle: own.checksum() for own in self._labeller.fleet}
        self.facts = replace(self.facts, scans={**(self.facts.scans or {}), "poses": poses})

    def _first_frames(self, shown: Sequence[KittiFolder]) -> dict[str, TrainingFrames]:
        if lacking := next((own for own in shown if not own.has(self._training.split)), None):
            raise UserError(
                f"{lacking.root} has no train frames. List some in ImageSets/train.txt, or learn "
                "from every frame with training.split=all."
            )
        dataset = Dataset(shown[0].root, shown)
        fleet, self._own_box_bytes = replay(
            dataset, self._training.split, self._options, self._seed
        )
        self._labeller = Labeller(fleet, self._options, self._compute, self._training.align_road)
        has_model = self._initial is not None
        self._seeds = [ModelLabels.joined([])] * len(fleet) if has_model else self._labeller.seeds()
        frames = self._frames_under(self._seeds, 0)
        for name in () if has_model else self._config.classes:
            if not any(own.cutouts[name] for own in frames.values()):
                raise UserError(
                    f"labels=self has no {name} to start from: no train frame has a label of one"
                    + _WITHOUT_SEEDS * (name == SCORED[CAR])
                    + ". Label a few frames, or start from a trained model with init=RUN."
                )
        return frames

    def relabel(
        self, rounds_done: int, rounds: int, model_of: Callable[[str], nn.Module], parallel_map: Map
    ) -> Relabelled | None:
        """The labels of the pass that begins now, if one does."""
        fleet, starts = (
            self._labeller.fleet,
            self._options.starts(rounds, self._initial is not None),
        )
        if rounds_done not in starts or not any(own.to_label() for own in fleet):
            return None
        owner = {folder.name: name for name, folders in self._owners.items() for folder in folders}
        if number := starts[rounds_done]:
            made = self._labeller.relabel(
                lambda k: cast(Detector, model_of(owner[k])), parallel_map
            )
        else:
            made = Pass(self._seeds, [0] * len(fleet))
        if not rounds_done:
            made = made.plus(self._own_box_bytes)
        end = min((start for start in starts if start > rounds_done), default=rounds)
        state = {"pass": np.array([number, rounds_done / rounds, end / rounds])}
        state |= {str(k): own.table() for k, own in enumerate(made.labels)}
        truth = [folder for folders in self._owners.values() for folder in folders]
        rows = label_rows(fleet, made, truth, self._region)
        costs = made.ledger(self._options).columns()
        return Relabelled(
            state,
            {} if self._training.pooled else costs,  # pooling stands for a fleet without a radio
            [{"pass": number, "round": rounds_done} | row for row in rows],
        )

    def under(self, state: Mapping[str, FloatArray]) -> Self:
        """A copy that trains on the labels of a pass."""
        task, (number, *span) = copy.copy(self), state["pass"].tolist()
        task._pass, task._span = int(number), (span[0], span[1])
        if task._pass != self._pass:
            tables = (state[str(k)] for k in range(len(self._labeller.fleet)))
            task._frames = self._frames_under(list(map(ModelLabels.from_table, tables)), task._pass)
        return task

    def _in_cycle(self, progress: float) -> float:
        return (progress - self._span[0]) / (self._span[1] - self._span[0])

    def _frames_under(
        self, labels: Sequence[ModelLabels], number: int
    ) -> dict[str, TrainingFrames]:
        fleet = self._labeller.fleet
        sources = {
            own.vehicle: FleetLabelledFrames(own, made)
            for own, made in zip(fleet, labels, strict=True)
        }
        frames = {}
        for row, (name, folders) in enumerate(self._owners.items()):
            own = [sources[folder.name] for folder in folders]
            frames[name] = TrainingFrames(own, self._config.classes, self._lifted_road_z_m)
            pools = frames[name].cutouts
            if number == 0 and "Car" in pools and any(source.own.to_label() for source in own):
                rng = generator(self._seed, "variants", number, row)
                fov_deg = folders[0].labelled_fov_deg or _CAMERA_FOV_DEG
                pools["Car"] = variants(pools["Car"], fov_deg, rng)
        return frames
