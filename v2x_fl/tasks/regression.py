"""The UM-AirComp paper's linear regression, on which its loss bound is exact."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from v2x_fl.common.settings import Count, Positive, PositiveCount, Settings, Steps
from v2x_fl.errors import UserError

if TYPE_CHECKING:
    from v2x_fl.common.compute import Compute
    from v2x_fl.tasks.regression_task import RegressionTask

_MOST_VALUES = 100_000_000


class Regression(Settings):
    """The options of `task=regression`: least squares on synthetic samples.

    Inputs d are N(0, 0.1 I), and outputs 1ᵀd plus N(0, 1).

    Attributes:
        vehicles: K, the size of the fleet, up to 1,024.
        samples: of each vehicle. Vehicles × samples × dimensions may reach 100 million.
        dimensions: of an input, and so of the model, up to 1,024.
        steps: of full-batch gradient descent, in each round.
        learning_rate: None is the loss bound's D/(K L), for D samples in all.
        seed: of the samples.
    """

    vehicles: Annotated[PositiveCount, Field(le=1024)] = 10
    samples: Annotated[PositiveCount, Field(le=_MOST_VALUES)] = 100
    dimensions: Annotated[PositiveCount, Field(le=1024)] = 10
    steps: Steps = 1
    learning_rate: Positive | None = None
    seed: Count = 0

    def open(self, data: Path | None, compute: "Compute") -> "RegressionTask":
        """Draw the samples. `data` must be None."""
        if data is not None:
            raise UserError("task=regression draws its own samples. Leave out data=DIR.")
        if self.vehicles * self.samples * self.dimensions > _MOST_VALUES:
            raise UserError(f"Vehicles × samples × dimensions must not exceed {_MOST_VALUES:,}.")
        from v2x_fl.tasks.regression_task import RegressionTask  # here, because it brings in torch

        return RegressionTask(self)
