"""The embedded simulator: the fleet's LiDARs in the embedded world."""

import tempfile
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from v2x_fl.geometry.pose import Pose
from v2x_fl.seeding import generator
from v2x_fl.settings import NonNegative, Settings

from ..recording import Episode
from ..scenarios.town import Town
from ..simulator import Scan, Tick
from .world import Stage, World


class Embedded(Settings):
    sway_deg: Annotated[NonNegative, Field(le=10)]

    def describe(self) -> dict[str, Any]:
        return {"name": "embedded", **self.model_dump()}

    def drive(self, scenario: Town, episodes: Sequence[Episode]) -> Generator[Tick, None, None]:
        with tempfile.TemporaryDirectory(prefix="v2x-fl-") as folder:
            world = World(scenario, Path(folder))
            roadside_unit_m = scenario.locate_roadside_unit_m(world.roads)
            for episode in episodes:
                stage = Stage(world, episode)
                for moment in stage.moments(episode.ticks, self.sway_deg):
                    scans = {}
                    for index, name in enumerate(scenario.vehicle_names):
                        if np.isnan(moment.speeds_mps[index]):  # off the map
                            continue
                        lidar = scenario.lidar_of(index)
                        pose = Pose.from_matrix(moment.world_from_actor[index]) @ Pose.upright(
                            0, 0, lidar.height_m, 0
                        )
                        rng = generator(scenario.seed, "lidar", episode.frame(moment.tick), index)
                        scans[name] = Scan(
                            object_id=int(stage.ids[index]),
                            points=lidar.measure(stage.ranges_m(moment, pose, lidar), rng),
                            world_from_lidar=pose,
                            speed_mps=float(moment.speeds_mps[index]),
                            line_of_sight=world.in_sight(pose.translation_m, roadside_unit_m),
                        )
                    yield Tick(episode, moment.tick, stage.bodies(moment), roadside_unit_m, scans)
