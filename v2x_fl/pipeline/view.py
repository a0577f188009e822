"""The frames that the viewer steps through, with their labels and a run's detections."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np
from pydantic import StrictBool

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.files import EVALUATION_FILE, read_record
from v2x_fl.errors import UserError
from v2x_fl.kitti.conventions import DatasetOptions
from v2x_fl.kitti.dataset import Dataset, Frame, Instant
from v2x_fl.kitti.folder import fleet_fingerprint, open_fleet
from v2x_fl.kitti.layout import Split
from v2x_fl.kitti.region import Region
from v2x_fl.pipeline.config.options import DataFolder, Folder, Options
from v2x_fl.pipeline.progress import Progress
from v2x_fl.report.animation import draw_instant, write_gif
from v2x_fl.report.plots import plot
from v2x_fl.report.scenes import FrameView, draw_fleet, draw_views, height_in
from v2x_fl.runs.folder import Run

STEP_S = 0.1  # that a step is shown for while it plays
_MOST_ANIMATED = 600  # steps, which are all held in memory


class ViewOptions(Options):
    """The options of `view`."""

    command: ClassVar[str] = "view"

    data: DataFolder | None
    run: Folder | None
    vehicle: str | None
    frame: str | None
    png: StrictBool
    fleet: StrictBool
    gif: StrictBool
    dataset: DatasetOptions

    def folder_to_lock(self) -> Path | None:
        return None  # a window may stay open for hours


@dataclass(frozen=True)
class FrameList:
    """Steps in order, the one to start at, and the folder that their pictures go to.

    Attributes:
        steps: each is one frame or, under `is_fleet`, every frame of one instant.
    """

    steps: Sequence[Instant]
    start: int
    is_fleet: bool
    run: Run | None
    out: Path

    def read(self, index: int) -> list[FrameView]:
        """A step's frames with their boxes."""
        views, classes = [], self.run.classes if self.run else None
        for name, frame in self.steps[index].frames.items():
            found = {"Detected": self.run.detections_folder(name)} if self.run else {}
            own = FrameView.read(frame.folder, frame.id, found, classes)
            views.append(replace(own, number=self._names.index(name)))
        return views

    def title(self, index: int) -> str:
        """Whose frame it is, and its id."""
        name, frame = next(iter(self.steps[index].frames.items()))
        return f"{'fleet' if self.is_fleet else name} {frame.id}"

    def picture_stem(self, index: int) -> Path:
        """Where a step's pictures go, less their suffix."""
        return self.out / "-".join(self.title(index).rsplit(" ", 1))

    def save_from_above(self, index: int) -> Path:
        """Write a step as PNG and PDF. Returns the PNG's path."""
        views, stem = self.read(index), self.picture_stem(index)
        region = Region().all_round() if views[0].folder.is_labelled_behind else Region()
        region = self.run.record.region if self.run else region
        with plot(stem, 9, 7 if self.is_fleet else height_in(1, region)) as figure:
            if self.is_fleet:
                draw_fleet(figure.subplots(), views)
                figure.legend(loc="outside right upper")
            else:
                draw_views(figure, views, region)
        return Path(f"{stem}.png")

    def save_animation(self) -> Path:
        """Write the whole drive as a GIF, at ten steps a second. A long one skips steps evenly."""
        shown = range(0, len(self.steps), -(-len(self.steps) // _MOST_ANIMATED))
        places_m = defaultdict[object, list[FloatArray]](list)
        for index in shown:
            own = (view.world_from_lidar.translation_m[:2] for view in self.read(index))
            places_m[self.steps[index].episode] += own
        images = (
            draw_instant(self.read(k), np.array(places_m[self.steps[k].episode]), self.title(k))
            for k in shown
        )
        write_gif(path := self.out / "fleet.gif", images, STEP_S)
        return path

    @cached_property
    def _names(self) -> list[str]:
        return sorted({name for step in self.steps for name in step.frames})


def view(options: ViewOptions, progress: Progress) -> FrameList:
    """With a run, its val frames. Otherwise all the frames of `data`."""
    run = Run(options.run) if options.run else None
    if run:
        _ = run.record
        if not (run.path / EVALUATION_FILE).exists():
            raise UserError(
                f"{run.path} has no detections. Make them with: v2x-fl evaluate run={run.path}"
            )
        dataset = run.dataset(options.data, options.dataset)
        if (
            fleet_fingerprint(dataset.folders)
            != read_record(run.path / EVALUATION_FILE)["fingerprint"]
        ):
            raise UserError(
                f"The detections in {run.path} were made on other frames than {dataset.path}'s."
            )
        fleet = dataset.folders
    elif options.data:
        fleet = open_fleet(options.data, options.dataset, everyone=True)
    else:
        raise UserError("`v2x-fl view` needs data=DIR or run=DIR.")
    split: Split = "val" if run else "all"
    if is_fleet := options.fleet or options.gif:
        steps = Dataset(fleet[0].root.parent, fleet).instants(split)
    else:
        frames = (Frame(folder, frame_id) for folder in fleet for frame_id in folder.ids(split))
        steps = [Instant(None, None, {frame.vehicle: frame}) for frame in frames]
    return FrameList(steps, _start(options, steps), is_fleet, run, options.out_folder())


def _start(options: ViewOptions, steps: Sequence[Instant]) -> int:
    frames = [(name, frame.id, k) for k, s in enumerate(steps) for name, frame in s.frames.items()]
    for name, frame_id, index in frames:
        same_id = options.frame is None or options.frame.lstrip("0") == frame_id.lstrip("0")
        if options.vehicle in (None, name) and same_id:
            return index
    raise UserError(
        f"There is no such {'val frame' if options.run else 'frame'}. They run from "
        "vehicle={} frame={} to vehicle={} frame={}.".format(*frames[0][:2], *frames[-1][:2])
    )
