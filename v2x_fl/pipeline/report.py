"""Write a page on one run, or compare several."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field

from v2x_fl.common.files import RUN_FILE, claimed
from v2x_fl.errors import UserError
from v2x_fl.pipeline.config.options import Folder, Options
from v2x_fl.pipeline.progress import Progress
from v2x_fl.report.cells import cell_text
from v2x_fl.runs.compare import find_runs
from v2x_fl.runs.folder import Run
from v2x_fl.runs.fusions import find_fusions
from v2x_fl.runs.results import read_table

if TYPE_CHECKING:
    import pandas as pd

_PLOTS = tuple(
    f"{stem}.{kind}" for stem in ("comparison", "by_round", "instant") for kind in ("pdf", "png")
)
FILES = ("report.html", "runs.csv", "summary.csv", "curves.csv", "table.tex", *_PLOTS)


class ReportOptions(Options):
    """The options of `report`."""

    command: ClassVar[str] = "report"

    runs: Annotated[tuple[Folder, ...], Field(min_length=1)]
    metric: str | None
    x: str | None

    def out_folder(self) -> Path:
        """A lone run's page goes into that run, and a lone fusion's into its folder."""
        runs = find_fusions(self.runs) or find_runs(self.runs)
        return runs[0] if len(runs) == 1 and not self.out else super().out_folder()


@dataclass(frozen=True)
class Report:
    """A written report.

    Attributes:
        page: its report.html.
        caption: what a comparison's figures are, and of which simulator, model and device.
        rows: a comparison's table as text, as the page shows it.
    """

    page: Path
    caption: str = ""
    rows: tuple[dict[str, str], ...] = ()

    @property
    def summary(self) -> "pd.DataFrame":
        """A row for each group of runs: its mean over seeds, and its difference from the first."""
        return self._table("summary.csv")

    @property
    def runs(self) -> "pd.DataFrame":
        """A row for each run and vehicle, with a column for each setting that differs."""
        return self._table("runs.csv")

    @property
    def curves(self) -> "pd.DataFrame":
        """A row for each plotted point: its curve, its x, and the mean over seeds."""
        if self.rows and not self.page.with_name("curves.csv").exists():
            raise UserError("These runs sweep no number, so there are no curves. Give `x`.")
        return self._table("curves.csv")

    def _table(self, name: str) -> "pd.DataFrame":
        if not (self.rows and self.page.with_name(name).exists()):
            raise UserError(f"This report has no {name}. A comparison of two runs or more has.")
        return read_table(self.page.with_name(name))


def report(options: ReportOptions, progress: Progress) -> Report:
    """One run gets its own page. Several are grouped by the settings that differ."""
    # Matplotlib takes half a second to import.
    from v2x_fl.report import fusion_page
    from v2x_fl.report.comparison_page import write_comparison
    from v2x_fl.report.run_page import write_run_page

    fusions, out = find_fusions(options.runs), options.out_folder()
    runs = fusions or find_runs(options.runs)
    if (out / RUN_FILE).exists() and runs != [out]:
        raise UserError(f"out={out} is a run, and its report.html is its own. Choose another.")
    if fusions and (other := [path for path in options.runs if not find_fusions([path])]):
        raise UserError(f"{other[0]} holds no fusion's scores. Report runs and fusions apart.")
    if (fusions or len(runs) == 1) and (key := "metric" if options.metric else options.x and "x"):
        raise UserError(f"{key} would do nothing: it chooses what several runs are compared by.")
    with nullcontext() if runs == [out] else claimed(out, FILES, "report"):
        if fusions:
            page, table = fusion_page.write_fusion_page(fusions, out)
            cells = tuple({key: cell_text(cell) for key, cell in row.items()} for row in table)
            return Report(page, fusion_page.CAPTION, cells)
        if len(runs) == 1:
            return Report(write_run_page(Run(runs[0]), out))
        page, caption, rows = write_comparison(runs, out, options.metric, options.x)
        return Report(page, caption, tuple(rows))


def refresh_run_page(run: Run) -> None:
    """A run that has a page never keeps a stale one."""
    if run.report.exists():
        from v2x_fl.report.run_page import write_run_page

        write_run_page(run, run.path)
