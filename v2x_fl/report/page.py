"""A self-contained HTML page. Everything that enters it is escaped, or is a picture."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from html import escape
from pathlib import Path

from matplotlib.figure import Figure

from v2x_fl.common.files import write_whole
from v2x_fl.report.cells import cell_text
from v2x_fl.report.plots import encoded, plot

_HEAD = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 62rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2rem; border-bottom: 1px solid #ddd }
img { width: 100% }
div, pre { overflow-x: auto }
pre { background: #f6f6f6; padding: 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .25rem .7rem; text-align: right; border-bottom: 1px solid #eee }
th:first-child, td:first-child { text-align: left }
</style>"""


class Page:
    def __init__(self, title: str) -> None:
        self._parts = [_HEAD, f"<title>{escape(title)}</title></head><body>"]
        self.add("h1", title)

    def add(self, tag: str, text: str) -> None:
        self._parts.append(_element(tag, text))

    def table(self, rows: Sequence[Mapping[str, object]]) -> None:
        lines = ["".join(_element("th", key) for key in rows[0])]
        lines += ["".join(_element("td", cell_text(row.get(k))) for k in rows[0]) for row in rows]
        self._parts.append(f"<div><table><tr>{'</tr><tr>'.join(lines)}</tr></table></div>")

    @contextmanager
    def picture(
        self, caption: str, width_in: float, height_in: float, stem: Path | None = None
    ) -> Iterator[Figure]:
        """Under its own heading. With a stem it is also saved as files."""
        with plot(stem, width_in, height_in) as figure:
            yield figure
            content = base64.b64encode(encoded(figure, "svg")).decode()
        self.add("h2", caption)
        self._parts.append(
            f'<img alt="{escape(caption)}" src="data:image/svg+xml;base64,{content}">'
        )

    def write(self, out: Path) -> Path:
        write_whole(out / "report.html", "\n".join([*self._parts, "</body></html>\n"]))
        return out / "report.html"


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{escape(text)}</{tag}>"
