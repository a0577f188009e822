"""A dataset while it is collected: a KITTI folder for each vehicle, and dataset.json."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from v2x_fl.common.files import dump_record, read_record, require_empty, write_whole
from v2x_fl.common.settings import require_same
from v2x_fl.kitti.blockage import blocker_top_m
from v2x_fl.kitti.layout import DATASET_FILE
from v2x_fl.kitti.region import Region, within_fov
from v2x_fl.kitti.world import write_bodies, write_surfaces
from v2x_fl.kitti.writer import KittiWriter

from .labelling import label
from .recording import Episode
from .scenarios.town import ROADSIDE_NAME, Leg, Town
from .simulator import NO_CARRIER, Incident, Tick


class DatasetWriter:
    """Writes each vehicle's frames, and records in dataset.json which episodes are done.

    It carries on in a folder that the same settings made. Nothing is written before `begin`, so a
    simulator that cannot start leaves no trace.
    """

    def __init__(
        self,
        out: Path,
        settings: dict[str, Any],
        sources: dict[str, str],
        scenario: Town,
        legs: Sequence[Leg],
        region: Region,
    ) -> None:
        self._out, self._settings, self._region = out, settings, region
        self._episodes = [episode for leg in legs for episode in leg.episodes]
        self._present = [set(leg.names.values()) for leg in legs for _ in leg.episodes]
        self._facts = {name: {"home_region": leg.region} for leg in legs for name in leg.residents}
        self._sources, self._writers = sources, {}
        simulator = settings["simulator"]["name"]
        for name, lidar in scenario.lidars.items():
            height_m = None if name == ROADSIDE_NAME else lidar.height_m
            self._writers[name] = KittiWriter(
                out / name, simulator, height_m, lidar.horizontal_fov_deg
            )
        self._episodes_done = 0
        self.counts: dict[str, Counter[str]] = {name: Counter() for name in self._writers}
        if (out / DATASET_FILE).exists():
            stored = read_record(out / DATASET_FILE)
            require_same(stored["settings"], settings, out)
            require_same({"sources": stored.get("sources", sources)}, {"sources": sources}, out)
            self._episodes_done = stored["episodes_done"]
            self.counts = {name: Counter(counts) for name, counts in stored["vehicles"].items()}
        else:
            require_empty(out)

    @property
    def unfinished(self) -> list[Episode]:
        """The episodes that are still to be collected, in order."""
        return self._episodes[self._episodes_done :]

    def begin(self) -> None:
        """Create the folders, and delete any frames of the first unfinished episode."""
        self._write_record()
        for name, writer in self._writers.items():
            writer.begin(self.unfinished[0].frames_before, **self._facts.get(name, {}))
        self.list_frames()

    def write_frame(self, tick: Tick, vehicle: str) -> tuple[str, int]:
        """Label and write one vehicle's scan. Return the vehicle and its number of counted cars.

        Frames may be written from several threads.
        """
        scan, writer = tick.scans[vehicle], self._writers[vehicle]
        frame = label(tick.bodies, scan, writer.camera)
        pose, velocity_mps = scan.world_from_lidar, scan.velocity_mps
        if velocity_mps is None:
            velocity_mps = scan.speed_mps * pose.forward
        state = {
            "episode": tick.episode.index,
            "time_s": tick.episode.time_s(tick.index),
            "vehicle_id": scan.object_id,
            "world_from_lidar": pose.matrix.tolist(),
            "speed_mps": scan.speed_mps,
            "velocity_mps": velocity_mps.tolist(),
            "roadside_unit_m": tick.roadside_unit_m.tolist(),
            "line_of_sight": scan.line_of_sight,
            "blocker_top_m": blocker_top_m(
                tick.bodies, scan.object_id, pose.translation_m, tick.roadside_unit_m
            ),
            "object_ids": frame.object_ids.tolist(),
            "own_box": None if frame.own_box is None else frame.own_box.tolist(),
            "is_roadside": scan.object_id == NO_CARRIER,
        } | ({"region": tick.episode.region} if tick.episode.region else {})
        writer.add(tick.episode.frame(tick.index), frame.points, frame.labels, state, scan.image)
        cars = frame.boxes_lidar[frame.labels.names == "Car"]
        region = self._region.all_round() if writer.labelled_fov_deg > 180 else self._region
        cars = cars[within_fov(cars, writer.labelled_fov_deg)]
        return vehicle, int(region.counts(cars, frame.points).sum())

    def write_world(self, tick: Tick) -> None:
        """Store the tick's objects, and any meshes that its simulator gives."""
        if tick.surfaces and tick.index == tick.episode.ticks[0]:
            write_surfaces(self._out, tick.episode.index, tick.surfaces, tick.episode.region)
        write_bodies(self._out, f"{tick.episode.frame(tick.index):06d}", tick.bodies)

    def finish_episode(
        self, written: list[tuple[str, int]], incidents: Mapping[str, Counter[Incident]]
    ) -> None:
        """Record the next episode as done. `written` is what `write_frame` returned for it."""
        split = self.unfinished[0].split
        for vehicle, cars in written:
            self.counts[vehicle].update({f"{split}_frames": 1, f"{split}_cars": cars})
        for vehicle, seen in incidents.items():
            self.counts[vehicle].update(seen)
        done = list(zip(self._episodes, self._present[: self._episodes_done + 1], strict=False))
        for name, counts in self.counts.items():
            counts.update(train_frames=0, train_cars=0)  # a recording may be val only
            planned = sum(len(e.ticks) for e, present in done if name in present)
            counts["missing_frames"] = planned - counts["train_frames"] - counts["val_frames"]
        self._episodes_done += 1
        self.list_frames()
        self._write_record()

    def list_frames(self) -> None:
        """Write each vehicle's ImageSets from the frames that are on disk."""
        first_val = next(e.frames_before for e in self._episodes if e.split == "val")
        for writer in self._writers.values():
            writer.list_frames(first_val)

    def _write_record(self) -> None:
        record = {
            "complete": not self.unfinished,
            "episodes": len(self._episodes),
            "episodes_done": self._episodes_done,
            "settings": self._settings,
            "sources": self._sources,
            "vehicles": self.counts,
        }
        write_whole(self._out / DATASET_FILE, dump_record(record))
