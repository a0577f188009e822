"""A table whose cells are means over seeds, and its place in a page."""

import re
from statistics import fmean
from typing import NamedTuple

from figures.jobs import Job
from v2x_fl.runs.compare import mean_and_interval


class Cell(NamedTuple):
    """The means of some measures over `jobs`, or of their differences from `against`'s."""

    jobs: tuple[Job, ...]
    keys: tuple[str, ...]
    style: str = ".1f"
    against: tuple[Job, ...] = ()

    @property
    def needed(self):
        return self.jobs + self.against

    def text(self, measured):
        """Empty where a command gives no such measure, as one without a radio gives no airtime."""
        ours, theirs = ([measured[str(own)] for own in jobs] for jobs in (self.jobs, self.against))
        keys = [key for key in self.keys if all(key in own for own in ours + theirs)]
        if not theirs:
            return " / ".join(_mean([own[key] for own in ours], self.style) for key in keys)
        gaps = ([a[key] - b[key] for a, b in zip(ours, theirs, strict=True)] for key in keys)
        return " / ".join("{:+.1f} ± {:.1f}".format(*mean_and_interval(own)) for own in gaps)


class Sentence(NamedTuple):
    """Words with a cell in the place of each {}."""

    words: str
    cells: tuple[Cell, ...]

    @property
    def needed(self):
        return tuple(job for cell in self.cells for job in cell.needed)

    def text(self, measured):
        return self.words.format(*(cell.text(measured) for cell in self.cells))


class Table(NamedTuple):
    """It stands in docs/PAGE.md, after the line `<!-- scripts/results NAME -->`."""

    page: str
    header: tuple[str, ...]
    rows: list[list[str | Cell | Sentence]]

    @property
    def jobs(self):
        cells = (cell for row in self.rows for cell in row if not isinstance(cell, str))
        return list(dict.fromkeys(job for cell in cells for job in cell.needed))

    def text(self, measured):
        rows = ([c if isinstance(c, str) else c.text(measured) for c in row] for row in self.rows)
        lines = [f"| {' | '.join(row)} |".replace("  |", " |") for row in (self.header, *rows)]
        lines.insert(1, "|---" * len(self.header) + "|")
        return "".join(f"{line}\n" for line in lines)


def with_table(page_text, name, table_text):
    """The page, with this in the place of the table after the name's mark."""
    mark = f"<!-- scripts/results {name} -->\n\n"
    text, count = re.subn(rf"{re.escape(mark)}(\|.*\n)*", lambda _: mark + table_text, page_text)
    if count != 1:
        raise LookupError(f"Its page must hold `{mark.strip()}` once, and an empty line after it.")
    return text


def _mean(values, style):
    """`3±` gives the interval too, unless it is under a thousandth of the mean."""
    if style == "3±":
        mean, half = mean_and_interval(values)
        if half > mean / 1000:
            return f"{_shown(mean, '3')} ± {_shown(half, '1')}"
    return _shown(fmean(values), style.removesuffix("±"))


def _shown(value, style):
    """A digit is that many significant ones, without an exponent."""
    text = f"{float(f'{value:.{style}g}'):,g}" if style.isdigit() else format(value, style)
    return re.sub(r"e(-?)\+?0", r"e\1", text)
