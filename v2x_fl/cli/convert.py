"""`v2x-fl convert`"""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from v2x_fl.cli.command import Command, Folder
from v2x_fl.errors import UserError
from v2x_fl.files import require_empty
from v2x_fl.kitti.folder import STAGING, open_fleet
from v2x_fl.kitti.splitting import split_dataset
from v2x_fl.report.progress import progress
from v2x_fl.report.tables import print_rows
from v2x_fl.settings import Count, NonNegative, PositiveCount


class Convert(Command):
    data: Folder | None
    vehicles: PositiveCount | None
    skew: Annotated[NonNegative, Field(le=100)]
    seed: Count
    run: Folder | None
    importer: Callable[[Path, Path, int | None], Iterator[tuple[int, int]]]

    @classmethod
    def idle_options(cls, config: dict[str, Any]) -> dict[str, str]:
        idle = ("data", "vehicles", "skew", "seed") if config["run"] else ()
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
        patterns = ("*/*.pcd", "*/*/*.pcd", "*/*/*/*.pcd")
        if any(p.with_suffix(".yaml").exists() for glob in patterns for p in data.glob(glob)):
            if self.skew:
                raise UserError(
                    "skew is for splitting a KITTI dataset. Recordings keep their cars."
                )
            frames = self.importer(data, staging, self.vehicles)
        elif len(fleet := open_fleet(data)) == 1:
            frames = split_dataset(fleet[0], staging, self.vehicles or 4, self.skew, self.seed)
        else:
            raise UserError(f"data={data} holds {len(fleet)} vehicles already. Name one of them.")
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
            {"vehicle": f.name, "train": len(f.ids("train")), "val": len(f.ids("val"))}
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
