"""A fleet's data, frame by frame and instant by instant."""

import os
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.settings import validated
from v2x_fl.errors import UserError
from v2x_fl.geometry.pose import Pose
from v2x_fl.kitti.conventions import DatasetOptions
from v2x_fl.kitti.discovery import resolve_data
from v2x_fl.kitti.folder import KittiFolder, log_conventions, open_fleet
from v2x_fl.kitti.labels import Names
from v2x_fl.kitti.layout import Split
from v2x_fl.kitti.states import Origin, read_origin

_TICK_S = {"opv2v": 0.05, "v2v4real": 0.1}  # what the names of their files count


@dataclass(frozen=True)
class Frame:
    """One scan of one vehicle, with its labels. Files are read when they are first asked for.

    Coordinates are in the LiDAR's frame: x forward, y left and z up, in metres.
    """

    folder: KittiFolder
    id: str

    def __repr__(self) -> str:
        return f"Frame({self.vehicle!r}, {self.id!r})"

    @property
    def vehicle(self) -> str:
        """Its name."""
        return self.folder.name

    @cached_property
    def points(self) -> FloatArray:
        """(points, 4) of x, y, z, and intensity from 0 to 1."""
        return self.folder.scan(self.id)

    @cached_property
    def labelled_points(self) -> FloatArray:
        """Those of `points` in the labelled view, which is all that a detector is given."""
        return self.folder.labelled_points(self.id, self.points)

    @property
    def boxes(self) -> FloatArray:
        """(objects, 7) of centre x, y, z, length, width, height, and heading in radians."""
        annotation = self.folder.annotations[self.id]
        return annotation.boxes_lidar[annotation.labels.is_object]

    @property
    def names(self) -> Names:
        """(objects,) each box's class."""
        labels = self.folder.annotations[self.id].labels
        return labels.names[labels.is_object]

    @property
    def sensor_height_m(self) -> float | None:
        """Of the origin above the road, as decided for the whole folder."""
        return self.folder.conventions.sensor_height_m

    @cached_property
    def origin(self) -> Origin:
        """What its state file says."""
        return read_origin(self.folder.path("state", self.id))

    @property
    def episode(self) -> Hashable:
        """The one that it states, or else the folder that it was imported from."""
        source, episode = self.origin.source, self.origin.episode
        return source.parent if source and episode is None else episode

    @property
    def is_timed_by_source(self) -> bool:
        """Whether the name of the file that it was imported from gives its scene and time."""
        return self.folder.simulator in _TICK_S and self.origin.source is not None

    @property
    def world_from_lidar(self) -> Pose | None:
        """The LiDAR's pose. None for data without recorded poses."""
        return self.origin.world_from_lidar


class Instant(NamedTuple):
    """The frames of one instant, by vehicle. Those of one `episode` share a world and a clock."""

    episode: Hashable
    time_s: float | None
    frames: dict[str, Frame]
    lap: int = 0  # above 0 for a scene's further agents, where an import ran out of folders


@dataclass(frozen=True)
class Dataset:
    """A KITTI folder for each vehicle."""

    path: Path
    folders: Sequence[KittiFolder]

    def __repr__(self) -> str:
        return f"Dataset({str(self.path)!r}, vehicles={self.vehicles})"

    @property
    def vehicles(self) -> list[str]:
        """Their names."""
        return [folder.name for folder in self.folders]

    def frames(self, vehicle: str, split: Split = "all") -> list[Frame]:
        """One vehicle's frames of `train`, `val` or `all`, in order."""
        if vehicle not in self.vehicles:
            raise UserError(f"{self.path} has no {vehicle}, but {', '.join(self.vehicles)}.")
        folder = self.folders[self.vehicles.index(vehicle)]
        return [Frame(folder, frame_id) for frame_id in folder.ids(split)]

    def ticks(self, split: Split = "all") -> Iterator[dict[str, Frame]]:
        """Each instant of a split: the frames of the vehicles that recorded it, by name.

        Frames with the same id are one instant. OPV2V's and V2V4Real's go by their source instead.
        """
        for instant in self.instants(split):
            yield {name: Frame(frame.folder, frame.id) for name, frame in instant.frames.items()}

    def instants(self, split: Split = "all") -> list[Instant]:
        """The same, with their episodes and times. A frame keeps its points once they are read."""
        folders = [folder for folder in self.folders if folder.has(split)] or self.folders
        instants: dict[Hashable, Instant] = {}
        for folder in folders:
            repeats = Counter[Hashable]()
            for frame in (Frame(folder, frame_id) for frame_id in folder.ids(split)):
                key: Hashable = frame.id
                episode = frame.episode
                time_s, lap = frame.origin.time_s, 0
                if (source := frame.origin.source) and frame.is_timed_by_source:
                    # SCENARIO/AGENT/TIME
                    place = source.parent.parent, source.stem
                    lap, repeats[place] = repeats[place], repeats[place] + 1
                    key, episode = (place, lap), (place[0], lap)
                    if source.stem.isdecimal():
                        time_s = int(source.stem) * _TICK_S[folder.simulator]
                instants.setdefault(key, Instant(episode, time_s, {}, lap)).frames[folder.name] = (
                    frame
                )
        return list(instants.values())


def open_dataset(path: str | os.PathLike[str], **options: Any) -> Dataset:
    """One KITTI folder, or a folder of them.

    Args:
        options: any of the `dataset.*` options, such as `sensor_height_m=2.1`.
    """
    data = resolve_data(Path(path).expanduser())
    fleet = open_fleet(data, validated(DatasetOptions, options, "dataset"), everyone=True)
    log_conventions(fleet)
    return Dataset(data, fleet)
