"""An aggregator of your own: groups of vehicles take turns on the air, each with its own model."""

import numpy as np

import v2x_fl
from v2x_fl.federated import Aggregation, Aggregator
from v2x_fl.federated.aggregators import AirComp


class Groups(v2x_fl.Settings):
    inner: Aggregator
    groups: int = 2

    def __call__(self, models, context):
        """From the models (vehicles, parameters), the model that each vehicle has afterwards."""
        new, received, columns = models.copy(), np.ones(len(models), bool), {}
        for rows in np.array_split(np.arange(len(models)), self.groups):
            # A subset has its own weights, state and draws, and bills the whole round's ledger.
            result = self.inner(models[rows], context.subset(rows))
            new[rows] = result.models
            received[rows] = True if result.received is None else result.received
            for name, values in result.costs.items():
                columns.setdefault(name, np.full(len(models), None))[rows] = values
        return Aggregation(new, columns, received)


if __name__ == "__main__":
    options = "task=regression", "rounds=20", "link.power_dbm=-20"
    together = v2x_fl.train(*options, out="aggregator/together")
    # AirComp takes the run's link, channel, solver and payload, since none is set here.
    mine = v2x_fl.train(*options, aggregator=Groups(inner=AirComp()), out="aggregator/mine")
    print(mine.rounds[["round", "vehicle", "mse_realised", "analog_uses", "energy_j"]].tail(10))
    report = v2x_fl.write_report(runs=[together, mine], out="aggregator/report")
    print(report.summary[["settings", "mean"]].to_string())
