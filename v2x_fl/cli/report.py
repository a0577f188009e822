"""`v2x-fl report`"""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from pydantic import Field

from v2x_fl.cli.command import Command, Folder
from v2x_fl.errors import UserError
from v2x_fl.files import RUN_FILE, claimed
from v2x_fl.report.outcomes import find_runs

_PLOTS = tuple(f"{stem}.{kind}" for stem in ("comparison", "by_round") for kind in ("pdf", "png"))
_FILES = ("report.html", "runs.csv", "summary.csv", "table.tex", *_PLOTS)


class Report(Command):
    runs: Annotated[tuple[Folder, ...], Field(min_length=1)]

    def out_folder(self) -> Path:
        """A lone run's page goes into that run."""
        runs = find_runs(self.runs)
        return runs[0] if len(runs) == 1 and not self.out else super().out_folder()

    def __call__(self) -> None:
        from v2x_fl.report.comparison_page import write_comparison
        from v2x_fl.report.run_page import write_run_page

        runs, out = find_runs(self.runs), self.out_folder()
        if (out / RUN_FILE).exists() and runs != [out]:
            raise UserError(f"out={out} is a run, and its report.html is its own. Choose another.")
        with nullcontext() if runs == [out] else claimed(out, _FILES, "report"):
            page = write_run_page(runs[0], out) if len(runs) == 1 else write_comparison(runs, out)
        print(f"Report: {page}")


def refresh_run_page(run: Path) -> None:
    """A run that has a page never keeps a stale one."""
    if (run / "report.html").exists():
        from v2x_fl.report.run_page import write_run_page  # Matplotlib takes half a second

        write_run_page(run, run)
