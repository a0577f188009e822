"""`v2x-fl collect`"""

from pathlib import Path
from typing import Any

from v2x_fl.cli.command import Command
from v2x_fl.cli.plugins import plugin_sources
from v2x_fl.files import file_digest
from v2x_fl.kitti.region import Region
from v2x_fl.locking import locked
from v2x_fl.report.progress import progress
from v2x_fl.report.tables import print_dataset
from v2x_fl.settings import Count


class Collect(Command):
    seed: Count
    # Typed in data_tools, which this package does not import; the collector checks them.
    simulator: Any
    scenario: Any
    recording: Any
    region: Region
    collector: Any

    def identity(self) -> dict[str, Any]:
        return self.collector.describe()

    def __call__(self) -> None:
        self.collect(self.out_folder())

    def collect(self, out: Path) -> None:
        sources = plugin_sources(self.config["collector"])
        if (roads := Path(self.config["scenario"].get("map") or "")).is_file():
            sources["scenario.map"] = file_digest(roads)
        with locked(out, wait=self.in_sweep), progress("Collect", "ticks") as report:
            counts = self.collector(out, report, sources)
        print_dataset(counts, self.simulator.describe()["name"])
        print(f"Data: {out}")
