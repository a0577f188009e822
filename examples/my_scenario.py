"""A scenario of your own: the fleet crawls, each vehicle along a random route."""

import numpy as np

import v2x_fl
from v2x_fl.data_tools.scenarios import Drive, Town


class Crawl(Town):
    """It inherits the town's options: `vehicles`, `map`, `traffic`, `lidar` and the others."""

    speed_mps: float = 2.0

    def drives(self, roads, distance_m, rng):
        """A route for each vehicle, and where on its first lane it starts."""
        starts = [roads.lanes[i] for i in rng.permutation(len(roads.lanes))[: self.vehicles]]
        return [
            Drive(roads.walk(lane, distance_m, rng), roads.length_m(lane) / 2, self.speed_mps)
            for lane in starts
        ]


if __name__ == "__main__":
    data = v2x_fl.collect("experiment=smoke", scenario=Crawl, out="scenario")
    for vehicle in data.vehicles:
        path_m = [frame.world_from_lidar.translation_m for frame in data.frames(vehicle, "train")]
        print(f"{vehicle} drove {np.linalg.norm(np.diff(path_m, axis=0), axis=1).sum():.1f} m")
