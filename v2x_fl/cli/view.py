"""`v2x-fl view`"""

import os
import sys
from pathlib import Path

from pydantic import StrictBool

from v2x_fl.cli.command import Command, Folder
from v2x_fl.errors import UserError
from v2x_fl.files import EVALUATION_FILE, read_record, read_run
from v2x_fl.kitti.folder import fleet_fingerprint, open_fleet
from v2x_fl.report.plots import plot
from v2x_fl.report.run_page import own_detections
from v2x_fl.report.scenes import Sight, draw_sights
from v2x_fl.report.viewer import browse, picture_stem


class View(Command):
    data: Folder | None
    run: Folder | None
    vehicle: str | None
    frame: str | None
    png: StrictBool

    def folder_to_lock(self) -> Path | None:
        return None  # a window may stay open for hours

    def __call__(self) -> None:
        run, data = self.run, self.data
        if run:
            record = read_run(run)
            if not (run / EVALUATION_FILE).exists():
                raise UserError(
                    f"{run} has no detections. Make them with: v2x-fl evaluate run={run}"
                )
            data = data or run / record["data"]
        if data is None:
            raise UserError("`v2x-fl view` needs data=DIR or run=DIR.")
        fleet = open_fleet(data)
        if run and fleet_fingerprint(fleet) != read_record(run / EVALUATION_FILE)["fingerprint"]:
            raise UserError(
                f"The detections in {run} were made on other frames than those in {data}."
            )
        frames = [(folder, i) for folder in fleet for i in folder.ids("val" if run else "all")]
        start = self._start([(folder.name, frame_id) for folder, frame_id in frames])

        def read(index: int) -> Sight:
            folder, frame_id = frames[index]
            if not run:
                return Sight.read(folder, frame_id, {})
            found = {"Detected": own_detections(run, record, folder.name)}
            return Sight.read(folder, frame_id, found, record["settings"]["model"]["classes"])

        headless = sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & {
            k for k, v in os.environ.items() if v
        }
        if not (self.png or headless):
            return browse(read, len(frames), start, self.out_folder())
        stem = picture_stem(self.out_folder(), sight := read(start))
        x_m = (-70, 70) if (sight.folder.labelled_fov_deg or 0) > 180 else (0, 70)
        with plot(stem, 9, 6.6) as figure:
            draw_sights(figure, [sight], x_m, (x_m[1] - x_m[0]) / 3)
        print(f"Picture: {stem}.png")

    def _start(self, frames: list[tuple[str, str]]) -> int:
        for index, (name, frame_id) in enumerate(frames):
            same_id = self.frame is None or self.frame.lstrip("0") == frame_id.lstrip("0")
            if self.vehicle in (None, name) and same_id:
                return index
        raise UserError(
            f"There is no such {'val frame' if self.run else 'frame'}. They run from "
            "vehicle={} frame={} to vehicle={} frame={}.".format(*frames[0], *frames[-1])
        )
