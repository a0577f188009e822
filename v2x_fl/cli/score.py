"""`v2x-fl score`"""

from pathlib import Path

from v2x_fl.cli.command import Command, Folder
from v2x_fl.errors import UserError
from v2x_fl.evaluation.ap import write_ap
from v2x_fl.evaluation.folders import score_folders
from v2x_fl.files import EVALUATION_FILE, RUN_FILE
from v2x_fl.report.tables import print_ap


class Score(Command):
    labels: Folder
    detections: Folder
    ids: Path | None

    def __call__(self) -> None:
        out = self.out_folder()
        if any((out / name).exists() for name in (RUN_FILE, EVALUATION_FILE)):
            raise UserError(f"out={out} is for the ap.csv of a run's models. Choose another.")
        rows, reasons = score_folders(self.labels, self.detections, self.ids)
        write_ap(out, rows)
        print_ap(rows, "detection files name no simulator, model or device", reasons)
        print(f"Every AP: {out / 'ap.csv'}")
