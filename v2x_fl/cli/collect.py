"""`v2x-fl collect`"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from v2x_fl.cli.command import Command
from v2x_fl.kitti.region import Region
from v2x_fl.report.progress import progress
from v2x_fl.report.tables import print_dataset
from v2x_fl.settings import Count


class Collect(Command):
    config_name: ClassVar[str] = "pipeline"
    seed: Count
    # Typed in data_tools, which this package does not import; the collector checks them.
    simulator: Any
    scenario: Any
    recording: Any
    region: Region
    collector: Callable[[Path, Callable[[int, int], None]], dict[str, Any]]

    def __call__(self) -> None:
        self.collect(self.out_folder())

    def collect(self, out: Path) -> None:
        with progress("Collect", "ticks") as report:
            record = self.collector(out, report)
        print_dataset(record["vehicles"], record["settings"]["simulator"])
        print(f"Data: {out}")
