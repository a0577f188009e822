"""The frames that the viewer steps through, with their labels and a run's detections."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from pydantic import StrictBool

from v2x_fl.common.files import EVALUATION_FILE, read_record
from v2x_fl.errors import UserError
from v2x_fl.kitti.conventions import DatasetOptions
from v2x_fl.kitti.folder import KittiFolder, fleet_fingerprint, open_fleet
from v2x_fl.pipeline.config.options import DataFolder, Folder, Options
from v2x_fl.pipeline.progress import Progress
from v2x_fl.report.plots import plot
from v2x_fl.report.scenes import FrameView, draw_views
from v2x_fl.runs.folder import Run


class ViewOptions(Options):
    """The options of `view`."""

    command: ClassVar[str] = "view"

    data: DataFolder | None
    run: Folder | None
    vehicle: str | None
    frame: str | None
    png: StrictBool
    dataset: DatasetOptions

    def folder_to_lock(self) -> Path | None:
        return None  # a window may stay open for hours


@dataclass(frozen=True)
class FrameList:
    """Frames in order, the one to start at, and the folder that their pictures go to."""

    frames: Sequence[tuple[KittiFolder, str]]
    start: int
    run: Run | None
    out: Path

    def read(self, index: int) -> FrameView:
        """A frame with its boxes."""
        folder, frame_id = self.frames[index]
        if not self.run:
            return FrameView.read(folder, frame_id, {})
        found = {"Detected": self.run.detections_folder(folder.name)}
        return FrameView.read(folder, frame_id, found, self.run.classes)

    def picture_stem(self, index: int) -> Path:
        """Where a frame's pictures go, less their suffix."""
        folder, frame_id = self.frames[index]
        return self.out / f"{folder.name}-{frame_id}"

    def save_from_above(self, index: int) -> Path:
        """Write a frame as PNG and PDF. Returns the PNG's path."""
        shown, stem = self.read(index), self.picture_stem(index)
        x_m = (-70, 70) if shown.folder.is_labelled_behind else (0, 70)
        with plot(stem, 9, 6.6) as figure:
            draw_views(figure, [shown], x_m, (x_m[1] - x_m[0]) / 3)
        return Path(f"{stem}.png")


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
        fleet = open_fleet(options.data, options.dataset)
    else:
        raise UserError("`v2x-fl view` needs data=DIR or run=DIR.")
    frames = [(folder, i) for folder in fleet for i in folder.ids("val" if run else "all")]
    start = _start(options, [(folder.name, frame_id) for folder, frame_id in frames])
    return FrameList(frames, start, run, options.out_folder())


def _start(options: ViewOptions, frames: list[tuple[str, str]]) -> int:
    for index, (name, frame_id) in enumerate(frames):
        same_id = options.frame is None or options.frame.lstrip("0") == frame_id.lstrip("0")
        if options.vehicle in (None, name) and same_id:
            return index
    raise UserError(
        f"There is no such {'val frame' if options.run else 'frame'}. They run from "
        "vehicle={} frame={} to vehicle={} frame={}.".format(*frames[0], *frames[-1])
    )
