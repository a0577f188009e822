"""A user's tasks, for test_ray.py."""

import os
import signal
from pathlib import Path

from v2x_fl.tasks.regression import Regression
from v2x_fl.tasks.regression_task import RegressionTask


class Fragile(Regression):
    def open(self, data, compute):
        return FragileTask(self)


class FragileTask(RegressionTask):
    """Its process is killed in the middle of an update, once for each file in a folder."""

    def __init__(self, settings):
        super().__init__(settings)
        self.deaths = Path("deaths").resolve()

    def train(self, vehicle, model, optimiser, progress, rng):
        update = super().train(vehicle, model, optimiser, progress, rng)
        if vehicle == "vehicle_3" and progress[0] > 0:
            for death in self.deaths.glob("*"):
                death.unlink()
                os.kill(os.getpid(), signal.SIGKILL)
        return update
