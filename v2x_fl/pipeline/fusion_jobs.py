"""An executor's jobs for a fusion: each member's own detections, then stretches of the drive."""

import itertools
import logging
import zipfile
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from v2x_fl.common.files import digest, replacing_file, write_csv, write_whole
from v2x_fl.common.jobs import Map
from v2x_fl.cooperation.exchange import JITTER_S, MEMORY_S, Detect, Exchange, Found, clock_ms
from v2x_fl.cooperation.interface import Fusion
from v2x_fl.detector.interface import Detections, Detector, assumed_height_m, checked
from v2x_fl.errors import UserError
from v2x_fl.evaluation.ap import average_precision, write_ap
from v2x_fl.evaluation.frames import Comparison, ScoredFrame
from v2x_fl.evaluation.joint import (
    OPENCOOD_REGION,
    POOLED,
    JointTruth,
    opencood_rows,
    scored_frames,
)
from v2x_fl.evaluation.scores import Scores
from v2x_fl.kitti.dataset import Frame, Instant
from v2x_fl.kitti.labels import Labels
from v2x_fl.kitti.scans import scan_digest
from v2x_fl.kitti.world import has_bodies, read_bodies
from v2x_fl.pipeline.progress import Progress
from v2x_fl.report.shared_scene import SharedScene, gained
from v2x_fl.tasks.detection.scoring import Evaluator
from v2x_fl.wireless.ledger import Ledger
from v2x_fl.wireless.sidelink import Sidelink

log = logging.getLogger(__name__)

_FRAMES_A_JOB = 128
_COSTS = ("channel_uses", "airtime_s", "energy_j", "drawn_j")

# An instant without its folders, as a job carries it: its time, and each member's frame id.
_Listed = tuple[float | None, dict[str, str]]


@dataclass
class _Results:
    """Of a stretch, or of them all. Frames are by ego."""

    fused: dict[str, list[ScoredFrame]] = field(default_factory=lambda: defaultdict(list))
    alone: dict[str, list[ScoredFrame]] = field(default_factory=lambda: defaultdict(list))
    opencood: dict[str, list[ScoredFrame]] = field(default_factory=lambda: defaultdict(list))
    texts: dict[str, list[tuple[str, str]]] = field(default_factory=lambda: defaultdict(list))
    messages: list[dict[str, object]] = field(default_factory=list)
    scene: SharedScene | None = None  # where sharing found the most

    @property
    def most_gained(self) -> int:
        return int(self.scene.is_gained.sum()) if self.scene else -1


@dataclass(frozen=True, eq=False)
class FusionScorer:
    """Plays a fusion over a dataset. A remote worker is sent it once.

    Attributes:
        models: by member.
        world: the dataset whose world/ has the truth. None takes the union of the labels.
    """

    evaluator: Evaluator
    models: Mapping[str, Detector]
    fusion: Fusion
    sidelink: Sidelink
    world: Path | None
    seed: int

    @property
    def classes(self) -> Sequence[str]:
        """Those that the models find."""
        return next(iter(self.models.values())).config.classes

    def detect(self, member: str, ids: Sequence[str]) -> list[tuple[Detections, int]]:
        """What a member finds alone in these frames, and the digest of each scan."""
        folder, detect = self.evaluator.folders[member], self._detector(member)
        scans = ((frame_id, folder.scan(frame_id)) for frame_id in ids)
        return [(detect(folder.labelled_points(i, scan)), scan_digest(scan)) for i, scan in scans]

    def play(self, listed: Mapping[int, _Listed], first: int, found: Found) -> _Results:
        """Score the instants from number `first` on. Those before only give their messages."""
        folders, results = self.evaluator.folders, _Results()
        instants = {
            number: Instant(None, time_s, {k: Frame(folders[k], i) for k, i in ids.items()})
            for number, (time_s, ids) in listed.items()
        }
        detectors = {name: self._detector(name) for name in folders}
        exchange = Exchange(self.fusion, instants, found, detectors, self.classes, self.seed)
        what = f"{type(self.fusion).__name__}.fuse"
        for number in (number for number in instants if number >= first):
            frames = instants[number].frames
            frame_id = next(iter(frames.values())).id
            truth = JointTruth(frames, read_bodies(self.world, frame_id) if self.world else None)
            for name, frame in frames.items():
                costs = _cost_cells(*exchange.bill(number, name, self.sidelink))
                results.messages.append({"vehicle": name, "frame": frame.id} | costs)
                if not frame.origin.is_roadside:
                    fused = checked(exchange.fused(number, name), self.classes, what)
                    both = fused, found[name, frame.id]
                    self._score(
                        name, frames, both, truth, exchange.neighbours(number, name), results
                    )
        return results

    def _score(
        self,
        ego: str,
        frames: Mapping[str, Frame],
        fused_and_alone: tuple[Detections, Detections],
        truth: JointTruth,
        neighbours: Sequence[str],
        into: _Results,
    ) -> None:
        frame, region, (fused, alone) = frames[ego], self.evaluator.region, fused_and_alone
        camera = frame.folder.annotations[frame.id].calibration
        both = [
            Labels.from_boxes(names, boxes, camera, scores=scores)
            for boxes, names, scores in fused_and_alone
        ]
        into.texts[ego].append((frame.id, both[0].text()))
        objects = truth.around(ego, region)
        ours = scored_frames(objects, both, camera, region)
        into.fused[ego].append(ours[0])
        into.alone[ego].append(ours[1])
        theirs = truth.opencood(ego, neighbours)
        into.opencood[ego] += scored_frames(theirs, both[:1], camera, OPENCOOD_REGION)
        counts = objects.counts(region) & np.isin(objects.names, self.classes)
        if gained(objects.boxes[counts], alone, fused).sum() > into.most_gained:
            into.scene = SharedScene.of(ego, frames, objects.boxes, counts, alone, fused)

    def _detector(self, member: str) -> Detect:
        """The model goes to the device at its first use."""
        own, folder = self.evaluator, self.evaluator.folders[member]
        copy = cache(partial(own.compute.copy_of, self.models[member]))
        height_m = assumed_height_m(
            self.models[member], folder.conventions.sensor_height_m, own.align_road
        )
        return lambda points: copy().detect(points, own.compute.dtype, sensor_height_m=height_m)


def _cost_cells(messages: int, ledger: Ledger) -> dict[str, object]:
    costs = defaultdict(float, {key: value.item() for key, value in ledger.columns().items()})
    sent = {"messages": messages, "bytes": int(costs["uplink_bits"]) // 8}
    return sent | {key: costs[key] for key in _COSTS}


def detect_alone(
    scorer: FusionScorer,
    instants: Sequence[Instant],
    parallel_map: Map,
    progress: Progress,
    stored: Path | None,
) -> tuple[Found, set[int]]:
    """Each member's own detections, and the digests of the scans. `stored` keeps them for reuse."""
    keys = sorted(
        (name, frame.id) for instant in instants for name, frame in instant.frames.items()
    )
    if stored:
        with (
            suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile),
            np.load(stored) as kept,
        ):
            parts = (np.split(kept[field], kept["ends"][:-1]) for field in Detections._fields)
            found = dict(zip(keys, map(Detections, *parts), strict=True))
            return found, set(kept["scans"].tolist())
    jobs = [
        (name, [frame_id for _, frame_id in batch])
        for name, own in itertools.groupby(keys, lambda key: key[0])
        for batch in itertools.batched(own, _FRAMES_A_JOB // 4)
    ]
    detected: list[tuple[Detections, int]] = []
    with progress("Detect", "frames") as report:
        for part in parallel_map(FusionScorer.detect, scorer, jobs):
            detected += part
            report(len(detected), len(keys))
    each, scans = zip(*detected, strict=True)
    if stored:
        arrays: Any = dict(
            zip(Detections._fields, map(np.concatenate, zip(*each, strict=True)), strict=True)
        )
        ends = np.cumsum([len(own.scores) for own in each])
        with replacing_file(stored) as file:
            np.savez(file, ends=ends, scans=np.array(scans, np.uint64), **arrays)
    return dict(zip(keys, each, strict=True)), set(scans)


def score_fusion(
    scorer: FusionScorer,
    instants: Sequence[Instant],
    found: Found,
    parallel_map: Map,
    progress: Progress,
    out: Path,
) -> list[Scores]:
    """Write the fused detections and every table but those of the returned scores."""
    results, classes = _Results(), scorer.classes
    total = sum(len(instant.frames) for instant in instants)
    with progress("Fuse", "frames") as report:
        for part in parallel_map(FusionScorer.play, scorer, _stretches(scorer, instants, found)):
            results.messages += part.messages
            results.scene = max(results, part, key=lambda own: own.most_gained).scene
            for name, texts in part.texts.items():
                for frame_id, text in texts:
                    write_whole(out / "detections" / name / f"{frame_id}.txt", text)
                for kind in ("fused", "alone", "opencood"):
                    getattr(results, kind)[name] += getattr(part, kind)[name]
            report(len(results.messages), total)
    if results.scene is None:
        raise UserError("Every member is a roadside unit, so there is no ego to score.")
    results.scene.write(out)
    write_csv(out / "messages.csv", list(results.messages[0]), results.messages)
    egos, scores, alone, opencood = sorted(results.fused), [], [], []
    for name in egos:
        scores.append(Scores.of(name, Comparison(results.fused[name]), classes, by_camera=False))
        alone += average_precision(name, Comparison(results.alone[name]), classes, by_camera=False)
        opencood += opencood_rows(name, Comparison(results.opencood[name]), classes)
    pooled = Comparison([frame for name in egos for frame in results.opencood[name]])
    opencood += opencood_rows(POOLED, pooled, classes)
    write_ap(out, alone, "ap_alone.csv")
    write_csv(out / "ap_opencood.csv", list(opencood[0]), opencood)
    return scores


def _stretches(
    scorer: FusionScorer, instants: Sequence[Instant], found: Found
) -> Iterator[tuple[dict[int, _Listed], int, Found]]:
    """Each begins early enough for a request, its answer, and the memory behind both."""
    lead_ms = clock_ms(2 * (scorer.fusion.delay_s + JITTER_S) + MEMORY_S)
    size = max(_FRAMES_A_JOB // len(scorer.models), 8)
    for _, own in itertools.groupby(range(len(instants)), lambda n: instants[n].episode):
        numbers = list(own)
        times_ms = [clock_ms(instants[n].time_s) for n in numbers]
        for start in range(0, len(numbers), size):
            early = bisect_left(times_ms, times_ms[start] - lead_ms)
            early = start if instants[numbers[start]].time_s is None else early
            listed = {
                n: (instants[n].time_s, {k: frame.id for k, frame in instants[n].frames.items()})
                for n in numbers[early : start + size]
            }
            keys = (key for _, ids in listed.values() for key in ids.items())
            yield listed, numbers[start], {key: found[key] for key in keys}


def states_digest(instants: Sequence[Instant]) -> str:
    """Of the poses, times and own boxes, which a dataset's fingerprint leaves out."""
    origins = (frame.origin for instant in instants for frame in instant.frames.values())
    states = (own._replace(source=None) for own in origins)
    return digest([[np.asarray(part).tolist() for part in own] for own in states])


def world_of(instants: Sequence[Instant]) -> Path | None:
    """The dataset whose world/ has the truth of all these instants, if there is one."""
    frames = [frame for instant in instants for frame in instant.frames.values()]
    datasets = {root.resolve().parent for root in {frame.folder.root for frame in frames}}
    ids = {frame.id for frame in frames}
    dataset = datasets.pop()
    lacking = {frame_id for frame_id in ids if datasets or not has_bodies(dataset, frame_id)}
    if lacking and lacking != ids:
        log.warning("world/ticks lacks frame %s, so the truth is the labels' union.", min(lacking))
    return None if lacking else dataset
