"""`v2x-fl convert`"""

from typing import ClassVar

from v2x_fl.cli.command import Command, Folder
from v2x_fl.detector.openpcdet import export_checkpoint
from v2x_fl.detector.storage import load_detector
from v2x_fl.federated.runs import RunFolder
from v2x_fl.files import require_empty


class Convert(Command):
    config_name: ClassVar[str] = "convert"
    run: Folder

    def __call__(self) -> None:
        run, out = RunFolder(self.run), self.out_folder()
        vehicles = run.finished_record()["vehicles"]
        require_empty(out)
        for vehicle in vehicles:
            export_checkpoint(load_detector(run.model(vehicle)), out / f"{vehicle}.pth")
        print(f"OpenPCDet checkpoints: {out}")
