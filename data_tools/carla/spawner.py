"""Spawn an episode's vehicles and walkers, and see that they are destroyed."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import carla
import numpy as np

from v2x_fl.common.arrays import FloatArray
from v2x_fl.errors import UserError

from ..roads import Roads
from ..scenarios.town import Drive, Traffic
from .bodies import class_of
from .frames import to_transform
from .server import Server

log = logging.getLogger(__name__)

_DROP_M = np.array([0, 0, 0.3])  # a vehicle that touches the ground fails to spawn
_WALKER_TRIES = 5


class Spawner:
    """Spawns one episode's actors, and has them destroyed when it ends."""

    def __init__(self, server: Server, world: Any, rng: np.random.Generator) -> None:
        self._server, self._world, self._rng = server, world, rng
        self._library = world.get_blueprint_library()
        self._spawned: list[int] = []
        server.add_cleanup(self._destroy)
        points = world.get_map().get_spawn_points()
        self._spawn_points = iter([points[index] for index in rng.permutation(len(points))])
        self._models = defaultdict(list)
        for model in self._matching("vehicle.*"):
            base_type = (
                model.get_attribute("base_type").as_str()
                if model.has_attribute("base_type")
                else ""
            )
            self._models[
                class_of(base_type, model.get_attribute("number_of_wheels").as_int())
            ].append(model.id)

    def blueprint(self, name: str, **attributes: object) -> Any:
        """The server's blueprint of this name, with the attributes set."""
        if name not in (model.id for model in self._library):
            known = ", ".join(model.id for model in self._matching(f"{name.partition('.')[0]}.*"))
            raise UserError(
                f"The CARLA server has no blueprint {name}. It has: {known or 'none such'}."
            )
        blueprint = self._library.find(name)
        for key, value in attributes.items():
            blueprint.set_attribute(key, str(value))
        return blueprint

    def spawn(self, orders: Sequence[tuple[Any, ...]]) -> list[int | None]:
        """In one batch, from (blueprint, transform[, parent id]). None where a spawn failed."""
        responses = self._server.client.apply_batch_sync(
            [carla.command.SpawnActor(*order) for order in orders]
        )
        ids = [None if response.error else response.actor_id for response in responses]
        self._spawned += filter(None, ids)
        return ids

    def spawn_fleet(self, drives: Sequence[Drive | None], roads: Roads) -> list[int]:
        """Spawn each vehicle at its route's start, or at any spawn point. Return their ids."""
        # The Traffic Manager destroys any vehicle that is stuck, except a hero.
        hero = self.blueprint(self._server.options.fleet_blueprint, role_name="hero")
        ids = []
        for drive in drives:
            places: Iterator[Any] = self._spawn_points
            if drive:
                position_m, heading = roads.at(drive.route[0], drive.start_m)
                places = (to_transform(position_m + lift * _DROP_M, heading) for lift in (1, 2, 4))
            ids += self._spawn_somewhere([hero], places)
        if len(ids) < len(drives):
            raise UserError(
                f"The town has room for only {len(ids)} of the fleet's {len(drives)} vehicles. "
                "Lower scenario.vehicles, or try another scenario.seed."
            )
        return ids

    def spawn_traffic(self, traffic: Traffic) -> list[int]:
        """Spawn as many of the other vehicles as there is room for. Return their ids."""
        counts = {
            "Car": traffic.cars,
            "Van": traffic.vans,
            "Truck": traffic.trucks,
            "Cyclist": traffic.cyclists,
        }
        models = [
            self._any(name, "autopilot") for name, count in counts.items() for _ in range(count)
        ]
        return _noting_shortfall(
            self._spawn_somewhere(models, self._spawn_points), len(models), "vehicles"
        )

    def spawn_parked(self, places: Sequence[tuple[FloatArray, float]], share: float) -> list[int]:
        """Fill a share of the places, each a (3,) point and a heading. Return the cars' ids.

        A car that does not fit its place leaves it empty.
        """
        orders = [
            (self._any("Car", "parked"), to_transform(ground_m + _DROP_M, heading))
            for ground_m, heading in places
            if self._rng.random() < share
        ]
        return list(filter(None, self.spawn(orders)))

    def spawn_walkers(self, count: int) -> list[int]:
        """Spawn up to `count` pedestrians at random places. Return their ids."""
        models = self._matching("walker.pedestrian.*")
        drawn = [models[self._rng.integers(len(models))] for _ in range(count if models else 0)]
        spots = (
            self._world.get_random_location_from_navigation() for _ in range(_WALKER_TRIES * count)
        )
        places = (carla.Transform(spot + carla.Location(z=1)) for spot in spots if spot is not None)
        return _noting_shortfall(self._spawn_somewhere(drawn, places), count, "pedestrians")

    def set_walking(self, walkers: Sequence[int]) -> None:
        """Send each walker to a random goal. Call it after a tick, which puts them in place."""
        controller_blueprint = self.blueprint("controller.ai.walker")
        ids = list(
            filter(
                None,
                self.spawn(
                    [(controller_blueprint, carla.Transform(), walker) for walker in walkers]
                ),
            )
        )
        self._world.tick()
        for controller in self._world.get_actors(ids):
            controller.start()
            self._server.add_cleanup(controller.stop)
            if (goal := self._world.get_random_location_from_navigation()) is not None:
                controller.go_to_location(goal)
            controller.set_max_speed(self._rng.uniform(0.7, 1.7))

    def _matching(self, pattern: str) -> list[Any]:
        return sorted(self._library.filter(pattern), key=lambda model: model.id)

    def _any(self, name: str, role: str) -> Any:
        if not (models := self._models[name]):
            raise UserError(
                f"The CARLA server has no blueprint for a {name}. Ask scenario.traffic for none."
            )
        return self.blueprint(models[self._rng.integers(len(models))], role_name=role)

    def _spawn_somewhere(self, blueprints: list[Any], places: Iterator[Any]) -> list[int]:
        """One that fails tries the next place, until the places run out."""
        ids: list[int] = []
        while orders := list(zip(blueprints, places, strict=False)):
            results = self.spawn(orders)
            ids += filter(None, results)
            blueprints = [
                model for model, result in zip(blueprints, results, strict=False) if not result
            ]
        return ids

    def _destroy(self) -> None:
        """Sensors and controllers came last, so they go before what carries them."""
        self._server.client.apply_batch_sync(
            [carla.command.DestroyActor(i) for i in reversed(self._spawned)]
        )


def _noting_shortfall(ids: list[int], wanted: int, kind: str) -> list[int]:
    if len(ids) < wanted:
        log.warning("The town has room for only %d of the %d other %s.", len(ids), wanted, kind)
    return ids
