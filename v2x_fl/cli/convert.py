"""`v2x-fl convert`"""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from v2x_fl.cli.command import Command, Folder
from v2x_fl.errors import UserError
from v2x_fl.files import require_empty
from v2x_fl.kitti.folder import STAGING, KittiFolder, Split, open_fleet
from v2x_fl.report.progress import progress
from v2x_fl.report.tables import print_rows
from v2x_fl.settings import Count, NonNegative, PositiveCount


class Convert(Command):
    data: Folder | None
    vehicles: PositiveCount | None
    skew: Annotated[NonNegative, Field(le=100)]
    seed: Count
    classes: dict[str | int, str] | None
    run: Folder | None
    importer: Callable[..., Iterator[tuple[int, int]]]

    @classmethod
    def idle_options(cls, config: dict[str, Any]) -> dict[str, str]:
        idle = ("data", "vehicles", "skew", "seed", "classes") if config["run"] else ()
        return dict.fromkeys(idle, "run=DIR exports models")

    def __call__(self) -> None:
        if self.run:
            self._export(self.run, self.out_folder())
        elif self.data:
            self._make_fleet(self.data, self.out_folder())
        else:
            raise UserError("`v2x-fl convert` needs data=DIR to split or import, or run=DIR.")

    def _make_fleet(self, data: Path, out: Path) -> None:
        if out.is_relative_to(data):
            raise UserError(f"out={out} lies in data={data}. Choose a folder outside the source.")
        require_empty(out)
        staging = out / STAGING
        classes = {str(old): new for old, new in (self.classes or {}).items()}
        frames = self.importer(data, staging, self.vehicles, self.skew, self.seed, classes)
        shutil.rmtree(staging, ignore_errors=True)
        try:
            with progress("Convert", "frames") as report:
                for done, total in frames:
                    report(done, total)
            for folder in sorted(staging.iterdir()):
                folder.rename(out / folder.name)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        counts = [
            {"vehicle": f.name, "train": _count(f, "train"), "val": _count(f, "val")}
            for f in open_fleet(out)
        ]
        print_rows("Frames", counts)
        print(f"Data: {out}")

    def _export(self, path: Path, out: Path) -> None:
        # These bring in torch, which takes seconds.
        from v2x_fl.detector.openpcdet import export_checkpoint
        from v2x_fl.detector.storage import load_detector
        from v2x_fl.federated.runs import RunFolder

        run = RunFolder(path)
        vehicles = run.finished_record()["vehicles"]
        require_empty(out)
        for vehicle in vehicles:
            export_checkpoint(load_detector(run.model(vehicle)), out / f"{vehicle}.pth")
        print(f"OpenPCDet checkpoints: {out}")


def _count(folder: KittiFolder, split: Split) -> int:
    try:
        return len(folder.ids(split))
    except UserError:  # scans without labels are all val
        return 0
