"""The embedded simulator: the fleet's LiDARs in the embedded world."""

import itertools
import tempfile
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from v2x_fl.arrays import FloatArray
from v2x_fl.geometry.pose import Pose
from v2x_fl.seeding import generator
from v2x_fl.settings import Settings

from ..scenario import Episode, Town
from ..simulator import Scan, Tick
from .raycast import Scene
from .world import World


class Embedded(Settings):
    name: ClassVar[str] = "embedded"

    def drive(self, scenario: Town, episodes: Sequence[Episode]) -> Generator[Tick]:
        with tempfile.TemporaryDirectory(prefix="v2x-fl-") as folder:
            world = World(scenario, Path(folder))
            fixtures, fixed_at = zip(*world.fixtures(), strict=True)
            fixed_at_array, sight = np.array(fixed_at), LineOfSight(world)
            lidar, cast = scenario.lidar, None
            rays = (lidar.elevations_rad, lidar.azimuths_rad, lidar.range_m)
            for step, moment in enumerate(world.moments(episodes)):
                if moment.cast is not cast:
                    cast = moment.cast
                    scene = Scene([*fixtures, *(actor.mesh for actor in cast.actors)])
                    names = np.array([actor.name for actor in cast.actors])
                    sizes_m = np.array([actor.size_m for actor in cast.actors])
                placements = np.vstack([fixed_at_array, moment.placements])
                present = np.isfinite(moment.placements[:, 0])
                scans = {}
                for index, name in itertools.compress(enumerate(scenario.vehicle_names), present):
                    x_m, y_m, z_m, heading = moment.placements[index]
                    pose = Pose.upright(x_m, y_m, z_m + lidar.height_m, heading)
                    rng = generator(scenario.seed, "lidar", step, index)
                    scans[name] = Scan(
                        object_id=int(cast.object_ids[index]),
                        points=lidar.measure(scene.cast(placements, pose, *rays), rng),
                        world_from_lidar=pose,
                        speed_mps=float(moment.speeds_mps[index]),
                        line_of_sight=sight.clear_from(pose.translation_m),
                    )
                centres_m = moment.placements[:, :3] + sizes_m * [0, 0, 0.5]
                boxes = np.column_stack([centres_m, sizes_m, moment.placements[:, 3]])
                objects = (cast.object_ids[present], names[present], boxes[present])
                yield Tick(cast.episode, moment.time_s, *objects, sight.roadside_unit_m, scans)


class LineOfSight:
    """Only buildings block it, as in the urban model of 3GPP TR 37.885."""

    def __init__(self, world: World) -> None:
        self.roadside_unit_m = world.roadside_unit_m()
        self._scene = Scene([mesh for mesh, _ in world.scenery.buildings])
        self._placements = np.reshape([place for _, place in world.scenery.buildings], (-1, 4))

    def clear_from(self, antenna_m: FloatArray) -> bool:
        x_m, y_m, z_m = path_m = self.roadside_unit_m - antenna_m
        facing_unit = Pose(Pose.upright(0, 0, 0, np.arctan2(y_m, x_m)).rotation, antenna_m)
        elevation = np.arctan2([z_m], np.hypot(x_m, y_m))
        distance_m = float(np.linalg.norm(path_m))
        hit_m = self._scene.cast(self._placements, facing_unit, elevation, np.zeros(1), distance_m)
        return bool(np.isinf(hit_m).all())
