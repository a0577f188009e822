"""`v2x-fl run`"""

import os
from pathlib import Path
from typing import Any

from v2x_fl.cli.collect import Collect
from v2x_fl.cli.evaluate import Evaluate, ModelOptions
from v2x_fl.cli.train import Train
from v2x_fl.federated.runs import RunFolder
from v2x_fl.files import digest
from v2x_fl.report.run_page import write_run_page
from v2x_fl.tasks.detection.task import Detection


class Run(Train, Collect):
    def identity(self) -> dict[str, Any]:
        return Train.identity(self) | Collect.identity(self)

    def __call__(self) -> None:
        if not isinstance(self.task, Detection):  # nothing to collect, and it scores itself
            self.train(self.data, RunFolder(self.out_folder()))
        else:
            self._detect(RunFolder(self.out_folder()))
        print(f"Report: {write_run_page(self.out_folder(), self.out_folder())}")

    def _detect(self, run: RunFolder) -> None:
        # What training would refuse is refused before collecting.
        self.executor.choose(self.device, self.precision)
        run.earlier_record(self.settings)
        if self.data is None:
            self._collect_for(run)
        self.train(self.data or run.data, run, will_score=True)
        Evaluate(
            config={},
            out=None,
            run=run.path,
            data=None,
            split="val",
            common=False,
            region=self.region,
            model=ModelOptions(sparse_backend=self.model.sparse_backend),
            device=self.device,
            precision=self.precision,
            executor=self.executor,
        )()

    def _collect_for(self, run: RunFolder) -> None:
        """Jobs of a sweep that need the same data link to one folder. The first collects it."""
        if not self.in_sweep or os.path.lexists(run.data):
            return self.collect(run.data.resolve())
        shared = run.path.with_name(f"collect-{digest(Collect.identity(self))}")
        self.collect(shared)
        run.data.symlink_to(Path("..", shared.name), target_is_directory=True)
