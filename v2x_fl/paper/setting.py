"""What figures 2 to 5 share."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from v2x_fl.common.files import write_csv
from v2x_fl.common.seeding import generator
from v2x_fl.wireless.channels import Rayleigh, Scene
from v2x_fl.wireless.link import Link, Problem, Solver
from v2x_fl.wireless.solvers.agp import Agp
from v2x_fl.wireless.solvers.fixed import Baseline, Fixed
from v2x_fl.wireless.solvers.pam import Pam
from v2x_fl.wireless.solvers.sdr import Sdr

Row = dict[str, Any]


@dataclass(frozen=True)
class Setting:
    """The options and the radio setting that the figures share.

    Attributes:
        out: the folder to write to.
        effort: scales the draws, the rounds and SDR's steps.
    """

    out: Path
    seed: int
    effort: float

    def scaled(self, count: int) -> int:
        """A count times `effort`, and at least 1."""
        return max(round(count * self.effort), 1)

    def link(self, antennas: int) -> Link:
        """The paper's link for these figures, at 10 dBm."""
        return Link(antennas=antennas, power_dbm=10)

    def problems(self, antennas: int, vehicles: int, draws: int) -> Iterator[Problem]:
        """Seeded draws of Rayleigh channels, the same for every solver."""
        for draw in range(1, draws + 1):
            rng = generator(self.seed, "channel", draw)
            h, g, _, _ = Rayleigh()(Scene(draw, vehicles, antennas), rng)
            yield self.link(antennas).problem(h, g)

    def solvers(self) -> dict[str, Solver]:
        """The paper's five schemes, by the names in its figures."""
        sdr = Sdr(outer_steps=min(self.scaled(20), 20))
        return {"Baseline": Baseline(), "Fixed": Fixed(), "SDR": sdr, "PAM": Pam(), "AGP": Agp()}

    def save(self, figure: int, rows: list[Row]) -> Path:
        """Write a figure's CSV, and return the path of its plots without a suffix."""
        columns = list(dict.fromkeys(key for row in rows for key in row))
        write_csv(self.out / f"figure{figure}.csv", columns, rows)
        return self.out / f"figure{figure}"
