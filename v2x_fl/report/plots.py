"""The look of every plot, and saving one as PNG and PDF."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from cycler import cycler
from matplotlib.figure import Figure

from v2x_fl.common.files import write_whole

# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
MARKERS = "osD^v<>x"
_STYLE: Any = {
    "axes.prop_cycle": cycler(color=COLOURS, marker=list(MARKERS)),
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9,
    "figure.titlesize": 10,
    "font.size": 9,
    "grid.color": "#e6e6e6",
    "legend.fontsize": 8,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "svg.hashsalt": "v2x-fl",
}


@contextmanager
def plot(stem: Path | None, width_in: float, height_in: float) -> Iterator[Figure]:
    """Draw on the figure, and it is saved as STEM.png and STEM.pdf."""
    with mpl.rc_context(_STYLE):
        yield (figure := Figure((width_in, height_in), layout="constrained"))
        for kind in ("png", "pdf") if stem else ():
            write_whole(Path(f"{stem}.{kind}"), encoded(figure, kind))


def encoded(figure: Figure, kind: str) -> bytes:
    """Without a date, so that equal figures are equal files."""
    undated = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}.get(kind)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # a name in another script
        figure.savefig(content := io.BytesIO(), format=kind, dpi=200, metadata=undated)
    return content.getvalue()


def literal(name: str) -> str:
    """Matplotlib would read $…$ as a formula, and leave a leading _ out of a legend."""
    return name.replace("$", r"\$").replace("_", " _", name.startswith("_"))
