"""Drive a scenario, and hand its frames to the dataset without holding up the ticks."""

import itertools
import logging
import math
import shutil
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from v2x_fl.common.settings import Settings
from v2x_fl.errors import UserError
from v2x_fl.kitti.calibration import KITTI_IMAGE_PX
from v2x_fl.kitti.region import Region
from v2x_fl.kitti.scans import POINT_BYTES

from .dataset import DatasetWriter
from .recording import Recording
from .scenarios.town import Leg, Town
from .simulator import Incident, Simulator, Tick

log = logging.getLogger(__name__)

_ENOUGH_VAL_CARS = 300
_WRITERS = 2
_MOST_FRAMES_WAITING = 64  # past this a slow disk does hold up the ticks, so that memory is bounded
_SMALL_FILES_BYTES = 5 * 4096
_INCIDENTS: dict[Incident, str] = {
    "collisions": "struck {} things",
    "stuck": "was stuck in {} episodes",
    "lost_routes": "lost its route in {} episodes",
}


class Collector(Settings):
    """Drives a scenario in a simulator, and writes a labelled KITTI folder for each vehicle."""

    simulator: Simulator
    scenario: Town
    recording: Recording
    region: Region

    def describe(self) -> dict[str, Any]:
        """The settings that shape the data, as dataset.json stores them."""
        return {
            "simulator": self.simulator.describe(),
            "scenario": {
                "name": type(self.scenario).__name__.lower(),
                **self.scenario.model_dump(mode="json"),
            },
            **self.model_dump(mode="json", include={"recording", "region"}),
        }

    def __call__(
        self,
        out: Path,
        on_tick: Callable[[int, int], None],
        sources: Mapping[str, str] | None = None,
    ) -> Mapping[str, Mapping[str, int]]:
        """Collect the episodes that `out` lacks. Return each vehicle's frames and counted cars.

        `sources` are digests of the user's own scenario, simulator or map.
        """
        settings = self.describe()
        legs = self.scenario.legs(self.recording, settings["simulator"]["name"])
        dataset = DatasetWriter(
            out, settings, dict(sources or {}), self.scenario, legs, self.region
        )
        if episodes := dataset.unfinished:
            if episodes[0].index:
                log.info(
                    "Resuming at episode %d of %d.", episodes[0].index + 1, episodes[-1].index + 1
                )
            legs = [
                leg._replace(episodes=own)
                for leg in legs
                if (own := [e for e in leg.episodes if e.index >= episodes[0].index])
            ]
            self._check_space(out, legs)
            with closing(self._drive(legs)) as ticks:
                _record(ticks, dataset, on_tick)
        else:
            log.info("Keeping the finished dataset in %s.", out)
        for name, counts in dataset.counts.items():
            if not counts["val_frames"] or (self.recording.train_s and not counts["train_frames"]):
                raise UserError(
                    f"{name} found no room on the map. Lower scenario.vehicles or "
                    "scenario.traffic.cars, or raise recording.warm_up_s, with a new out=DIR."
                )
            if counts["missing_frames"]:
                log.warning(
                    "%s lacks %d frames: it was off the map, or sweeps were lost.",
                    name,
                    counts["missing_frames"],
                )
            if seen := [
                text.format(counts[key]) for key, text in _INCIDENTS.items() if counts[key]
            ]:
                log.warning("%s %s. Its frames are kept.", name, ", and ".join(seen))
        if (fewest := min(c["val_cars"] for c in dataset.counts.values())) < _ENOUGH_VAL_CARS:
            log.warning(
                "A vehicle's val holds only %d counted cars, so its AP is rough. "
                "Raise recording.val_s to get %d.",
                fewest,
                _ENOUGH_VAL_CARS,
            )
        return dataset.counts

    def _drive(self, legs: Sequence[Leg]) -> Generator[Tick, None, None]:
        for town, episodes, names, *_ in legs:
            with closing(self.simulator.drive(town, episodes)) as ticks:
                for tick in ticks:
                    yield replace(
                        tick,
                        scans={names[own]: scan for own, scan in tick.scans.items()},
                        incidents={names[own]: seen for own, seen in tick.incidents.items()},
                    )

    def _check_space(self, out: Path, legs: Sequence[Leg]) -> None:
        """As if every ray that is cast returned, and no image compressed."""
        image_bytes = 3 * math.prod(KITTI_IMAGE_PX) * bool(self.simulator.describe().get("camera"))
        needed_gb = 0.0
        for town, episodes, *_ in legs:
            lidars = town.lidars.values()
            points = sum(
                s.channels * len(s.azimuths_rad) * (1 - s.dropoff_general_rate) for s in lidars
            )
            tick_bytes = points * POINT_BYTES + len(lidars) * (_SMALL_FILES_BYTES + image_bytes)
            needed_gb += tick_bytes * sum(len(episode.ticks) for episode in episodes) / 1e9
        free_gb = shutil.disk_usage(next(p for p in (out, *out.parents) if p.exists())).free / 1e9
        if needed_gb > free_gb:
            raise UserError(
                f"The frames need up to {needed_gb:.2f} GB, and {out} has {free_gb:.2f} GB free. "
                "Choose another out=DIR, or record less: see recording.train_s and interval_s."
            )
        log.info("The frames need up to %.2f GB of the %.0f GB free.", needed_gb, free_gb)


def _record(
    ticks: Iterator[Tick], dataset: DatasetWriter, on_tick: Callable[[int, int], None]
) -> None:
    total = sum(len(episode.ticks) for episode in dataset.unfinished)
    first = next(ticks)
    dataset.begin()
    frames: list[Future[tuple[str, int]]] = []
    try:
        with ThreadPoolExecutor(
            _WRITERS
        ) as writers:  # on any exit, it finishes the frames it holds
            for done, tick in enumerate(itertools.chain([first], ticks), start=1):
                dataset.write_world(tick)
                for vehicle in tick.scans:
                    frames.append(writers.submit(dataset.write_frame, tick, vehicle))
                    if len(frames) > _MOST_FRAMES_WAITING:
                        frames[-_MOST_FRAMES_WAITING].result()
                if tick.index == tick.episode.ticks[-1]:
                    dataset.finish_episode([frame.result() for frame in frames], tick.incidents)
                    frames = []
                on_tick(done, total)
    finally:
        dataset.list_frames()
