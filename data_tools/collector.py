"""Drive a scenario, and write a KITTI folder for each vehicle."""

import logging
import shutil
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from v2x_fl.errors import UserError
from v2x_fl.files import dump_record, read_record, require_empty, write_whole
from v2x_fl.kitti.folder import DATASET_FILE
from v2x_fl.kitti.region import Region, within_fov
from v2x_fl.kitti.writer import KittiWriter
from v2x_fl.settings import Settings, require_same

from .labelling import label
from .scenario import Recording, Town
from .simulator import Simulator, Tick

log = logging.getLogger(__name__)

_ENOUGH_VAL_CARS = 300


class Collector(Settings):
    simulator: Simulator
    scenario: Town
    recording: Recording
    region: Region

    def __call__(self, out: Path, on_tick: Callable[[int, int], None]) -> dict[str, Any]:
        """Return dataset.json's record. A finished dataset of the same settings is kept."""
        settings = self.model_dump(mode="json", exclude={"simulator"})
        settings["simulator"] = self.simulator.name
        if (out / DATASET_FILE).exists():
            stored = read_record(out / DATASET_FILE)
            require_same(stored["settings"], settings, out)
            if stored["complete"]:
                log.info("Keeping the finished dataset in %s.", out)
                return stored
            for name in self.scenario.vehicle_names:
                shutil.rmtree(out / name, ignore_errors=True)
        else:
            require_empty(out)

        counts = self._record(out, settings, on_tick)
        for name, count in counts.items():
            if not (count["train_frames"] and count["val_frames"]):
                raise UserError(
                    f"{name} found no room on the map. Lower scenario.vehicles or "
                    "scenario.traffic.cars, or raise recording.warm_up_s, with a new out=DIR."
                )
        if (fewest := min(count["val_cars"] for count in counts.values())) < _ENOUGH_VAL_CARS:
            log.warning(
                "A vehicle's val holds only %d counted cars, so its AP is rough. "
                "Raise recording.val_s to get %d.",
                fewest,
                _ENOUGH_VAL_CARS,
            )
        record = {"complete": True, "settings": settings, "vehicles": counts}
        write_whole(out / DATASET_FILE, dump_record(record))
        return record

    def _record(
        self, out: Path, settings: dict[str, Any], on_tick: Callable[[int, int], None]
    ) -> dict[str, Counter[str]]:
        episodes, lidar = self.recording.episodes, self.scenario.lidar
        counts: dict[str, Counter[str]] = {name: Counter() for name in self.scenario.vehicle_names}
        writers: dict[str, KittiWriter] = {}
        with closing(self.simulator.drive(self.scenario, episodes)) as ticks:
            for done, tick in enumerate(ticks, start=1):
                if not writers:  # only now, so that a simulator that cannot start leaves nothing
                    record = {"complete": False, "settings": settings}
                    write_whole(out / DATASET_FILE, dump_record(record))
                    view = (self.simulator.name, lidar.height_m, lidar.horizontal_fov_deg)
                    writers = {name: KittiWriter(out / name, *view) for name in counts}
                for name in tick.scans:
                    split = tick.episode.split
                    counts[name][f"{split}_frames"] += 1
                    counts[name][f"{split}_cars"] += self._write_frame(tick, name, writers[name])
                on_tick(done, sum(len(episode.ticks) for episode in episodes))
        for writer in writers.values():
            writer.finish()
        return counts

    def _write_frame(self, tick: Tick, vehicle: str, writer: KittiWriter) -> int:
        """Return the number of counted cars."""
        scan = tick.scans[vehicle]
        frame = label(tick, scan, writer.camera)
        state = {
            "time_s": tick.time_s,
            "vehicle_id": scan.object_id,
            "world_from_lidar": scan.world_from_lidar.matrix.tolist(),
            "speed_mps": scan.speed_mps,
            "roadside_unit_m": tick.roadside_unit_m.tolist(),
            "line_of_sight": scan.line_of_sight,
            "object_ids": frame.object_ids.tolist(),
        }
        writer.add(tick.episode.split, frame.points, frame.labels, state)
        cars = frame.boxes_lidar[frame.labels.names == "Car"]
        cars = cars[within_fov(cars, self.scenario.lidar.horizontal_fov_deg)]
        return int(self.region.counts(cars, frame.points).sum())
