"""`v2x-fl score`"""

from pathlib import Path
from typing import ClassVar

from v2x_fl.cli.command import Command, Folder, refuse_run_folder
from v2x_fl.evaluation.ap import write_ap
from v2x_fl.evaluation.folders import score_folders
from v2x_fl.report.tables import print_ap


class Score(Command):
    config_name: ClassVar[str] = "score"
    labels: Folder
    detections: Folder
    ids: Path | None

    def __call__(self) -> None:
        out = self.out_folder()
        refuse_run_folder(out)
        rows = score_folders(self.labels, self.detections, self.ids)
        write_ap(out, rows)
        print_ap(rows, "detection files name no simulator, model or device")
        print(f"Every AP: {out / 'ap.csv'}")
