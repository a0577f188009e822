"""One pass of labelling over a fleet: each vehicle's work, and the messages between them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.compute import Compute
from v2x_fl.common.jobs import Map
from v2x_fl.cooperation.labelling.consensus import agreed_labels
from v2x_fl.cooperation.labelling.options import Labelling
from v2x_fl.cooperation.labelling.own_frames import CAR, UNSURE, ModelLabels, OwnFrames
from v2x_fl.cooperation.labelling.seeds import heard_cars, low_clusters
from v2x_fl.cooperation.labelling.survey import Cars, Survey, survey
from v2x_fl.detector.interface import Detector, assumed_height_m
from v2x_fl.geometry.overlap import iou
from v2x_fl.kitti.labels import SCORED
from v2x_fl.wireless.ledger import Ledger

_LEAST_SCORE = 0.1  # of a detection that is followed
_LONE_FRAMES_A_JOB = 64
# One seed frame in so many has no unsure regions, or no hedge would ever be seen as background.
_BARE_EVERY = 4


class Pass(NamedTuple):
    """What one pass gave.

    Attributes:
        labels: of each vehicle, on the frames that have no given labels.
        sent_bytes: by each vehicle.
    """

    labels: Sequence[ModelLabels]
    sent_bytes: Sequence[int]

    def plus(self, sent_bytes: Sequence[int]) -> "Pass":
        """With more that each vehicle has sent."""
        return Pass(self.labels, np.add(self.sent_bytes, sent_bytes).tolist())

    def ledger(self, options: Labelling) -> Ledger:
        """What its messages cost."""
        ledger = Ledger(len(self.labels))
        for row, sent in enumerate(self.sent_bytes):
            ledger.among(np.array([row])).add(options.sidelink.costs(8 * sent, options.range_m))
        return ledger


@dataclass(frozen=True, eq=False)
class Labeller:
    """Labels a fleet's frames from what its vehicles know. A remote worker is sent it once."""

    fleet: Sequence[OwnFrames]
    options: Labelling
    compute: Compute
    align_road: bool = True

    def seeds(self) -> list[ModelLabels]:
        """Each vehicle's labels before any detector."""
        return [
            ModelLabels.joined([self._seeds(own, index) for index in own.to_label()])
            for own in self.fleet
        ]

    def relabel(self, model_of: Callable[[str], Detector], parallel_map: Map) -> Pass:
        """Each vehicle detects, tells the others what stands where, and labels its frames."""
        plan = [(k, *part) for k, own in enumerate(self.fleet) for part in _episodes(own)]
        model = lru_cache(1)(model_of)  # each vehicle's jobs come together
        jobs = ((model(self.fleet[k].vehicle), k, frames) for k, _, frames in plan)
        found = list(parallel_map(Labeller._survey, self, jobs))
        said = {
            (k, episode): own.standing.encode()
            for (k, episode, _), (_, own) in zip(plan, found, strict=True)
            if own and self.options.share and len(self.fleet) > 1
        }

        def heard(listener: int, episode: int | None) -> bytes:
            others = (k for k in range(len(self.fleet)) if k != listener)
            return b"".join(said.get((k, episode), b"") for k in others)

        told = (
            (k, frames, *own, heard(k, episode))
            for (k, episode, frames), own in zip(plan, found, strict=True)
        )
        labels, sent = [list[ModelLabels]() for _ in self.fleet], [0] * len(self.fleet)
        for (k, episode, _), part in zip(
            plan, parallel_map(Labeller._label, self, told), strict=True
        ):
            labels[k].append(part)
            sent[k] += len(said.get((k, episode), b""))
        return Pass(list(map(ModelLabels.joined, labels)), sent)

    def _seeds(self, own: OwnFrames, index: int) -> ModelLabels:
        clusters = low_clusters(own.points(index)) if index % _BARE_EVERY else np.empty((0, 7))
        unsure = ModelLabels.of_frame(index, clusters, UNSURE, 0.0)
        return ModelLabels.joined([heard_cars(own, index, self.options), unsure])

    def _survey(
        self, model: Detector, vehicle: int, episode: Sequence[int]
    ) -> tuple[ModelLabels, Survey | None]:
        """The detections that are labels as they stand, and the survey of the rest."""
        own, model, options = self.fleet[vehicle], self.compute.copy_of(model), self.options
        height_m = assumed_height_m(model, own.conventions.sensor_height_m, self.align_road)
        detect = partial(model.detect, dtype=self.compute.dtype, sensor_height_m=height_m)

        def detect_cars(points: FloatArray) -> tuple[FloatArray, FloatArray]:
            boxes, names, scores = detect(points)
            return boxes[names == SCORED[CAR]], scores[names == SCORED[CAR]]

        plain, cars = [], []
        for frame, index in enumerate(episode):
            found = detect(own.points(index))
            classes = np.array([SCORED.index(name) for name in found.names], int)
            is_followed = (classes == CAR) & options.consensus
            rows = ~is_followed & (found.scores >= options.min_score)
            plain.append(
                ModelLabels.of_frame(index, found.boxes[rows], classes[rows], found.scores[rows])
            )
            rows = is_followed & (found.scores >= min(_LEAST_SCORE, options.min_score))
            cars.append(Cars(np.full(rows.sum(), frame), found.boxes[rows], found.scores[rows]))
        followed = Cars(*map(np.concatenate, zip(*cars, strict=True)))
        surveyed = (
            survey(own, episode, followed, detect_cars, options) if options.consensus else None
        )
        return ModelLabels.joined(plain), surveyed

    def _label(
        self,
        vehicle: int,
        episode: Sequence[int],
        plain: ModelLabels,
        found: Survey | None,
        heard: bytes,
    ) -> ModelLabels:
        own = self.fleet[vehicle]
        agreed = [agreed_labels(own, episode, found, heard, self.options)] if found else []
        labels, parts = ModelLabels.joined([plain, *agreed]), []
        for index in (index for index in episode if own.frames[index].given is None):
            # A car's own word for its box is better than any detection of it.
            seeds, table = heard_cars(own, index, self.options), labels.in_frame(index).table()
            is_free = ~iou(table[:, 1:8], seeds.boxes)[0].any(axis=1)
            parts += [seeds, ModelLabels.from_table(table[is_free])]
        return ModelLabels.joined(parts)


def _episodes(own: OwnFrames) -> Iterator[tuple[int | None, list[int]]]:
    for episode, frames in own.episodes().items():
        step = len(frames) if episode is not None else _LONE_FRAMES_A_JOB
        yield from ((episode, frames[k : k + step]) for k in range(0, len(frames), step))
