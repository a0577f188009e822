"""A simulator of your own: the embedded one, with distant returns lost as in fog."""

from dataclasses import replace

import numpy as np

import v2x_fl
from v2x_fl.common import generator
from v2x_fl.data_tools.embedded import Embedded


class Fog(v2x_fl.Settings):
    mean_range_m: float = 30.0

    def describe(self):
        """A name, and every setting that shapes the data."""
        return {"name": "fog", **self.model_dump()}

    def drive(self, scenario, episodes):
        """Yield each recorded tick: every object's box, and each vehicle's scan."""
        for tick in Embedded(sway_deg=0.3).drive(scenario, episodes):
            rng = generator(scenario.seed, "fog", tick.episode.frame(tick.index))
            yield replace(tick, scans={name: self.dim(s, rng) for name, s in tick.scans.items()})

    def dim(self, scan, rng):
        """A return from the distance d survives with the probability exp(−d / mean_range_m)."""
        range_m = np.linalg.norm(scan.points[:, :3], axis=1)
        kept = rng.random(len(range_m)) < np.exp(-range_m / self.mean_range_m)
        return replace(scan, points=scan.points[kept])


if __name__ == "__main__":
    options = "experiment=smoke", "scenario.vehicles=1"
    for name, simulator in {"clear": "embedded", "fog": Fog()}.items():
        data = v2x_fl.collect(*options, simulator=simulator, out=f"simulator/{name}")
        print(f"{name}: {len(data.frames('vehicle_0')[0].points)} points in the first scan")
