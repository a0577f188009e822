"""The embedded simulator: the fleet's LiDARs in the embedded world."""

import tempfile
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from v2x_fl.common.seeding import generator
from v2x_fl.common.settings import NonNegative, Settings
from v2x_fl.geometry.pose import Pose

from ..recording import Episode
from ..scenarios.town import Town
from ..simulator import NO_CARRIER, Scan, Tick
from .world import EpisodeWorld, World


class Embedded(Settings):
    """The simulator that needs no server: SUMO's traffic, scanned by a ray caster.

    `sway_deg` is the most that a moving vehicle pitches and rolls.
    """

    sway_deg: Annotated[NonNegative, Field(le=10)]

    def describe(self) -> dict[str, Any]:
        """Its name, and the settings that shape the data."""
        return {"name": "embedded", **self.model_dump()}

    def drive(self, scenario: Town, episodes: Sequence[Episode]) -> Generator[Tick, None, None]:
        """Yield the recorded ticks of the episodes, in order."""
        with tempfile.TemporaryDirectory(prefix="v2x-fl-") as folder:
            world = World(scenario, Path(folder))
            roadside_unit_m = scenario.locate_roadside_unit_m(world.roads)
            for episode in episodes:
                episode_world = EpisodeWorld(world, episode)
                for snapshot in episode_world.snapshots(episode.ticks, self.sway_deg):
                    scans, frame = {}, episode.frame(snapshot.tick)
                    for index, (name, lidar) in enumerate(scenario.lidars.items()):
                        if index == scenario.vehicles:
                            object_id, speed_mps = NO_CARRIER, 0.0
                            pose = scenario.roadside_lidar_pose(world.roads, roadside_unit_m)
                        elif np.isnan(speed_mps := float(snapshot.speeds_mps[index])):
                            continue  # off the map
                        else:
                            object_id = int(episode_world.ids[index])
                            pose = Pose.from_matrix(snapshot.world_from_actor[index])
                            pose @= Pose.upright(0, 0, lidar.height_m, 0)
                        rng = generator(scenario.seed, "lidar", frame, index)
                        points = episode_world.scan(snapshot, pose, lidar, rng)
                        in_sight = world.line_of_sight(pose.translation_m, roadside_unit_m)
                        velocity_mps = speed_mps * pose.forward
                        if speed_mps:
                            velocity_mps[2] += speed_mps * snapshot.grades[index]
                        scans[name] = Scan(
                            object_id, points, pose, speed_mps, in_sight, velocity_mps=velocity_mps
                        )
                    bodies, surfaces = episode_world.bodies(snapshot), episode_world.surfaces
                    yield Tick(episode, snapshot.tick, bodies, roadside_unit_m, scans, surfaces)
