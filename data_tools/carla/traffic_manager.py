"""CARLA's Traffic Manager drives the vehicles."""

from collections.abc import Sequence
from typing import Any

import carla

from v2x_fl.errors import UserError

from .server import Server

_KMH_PER_MPS = 3.6
_BELOW_LIMIT_PERCENT = 30.0  # the default in CARLA's docs; that in its code is 0


class TrafficManager:
    """CARLA's Traffic Manager, seeded and synchronous until the episode ends."""

    def __init__(self, server: Server, seed: int) -> None:
        """After each load of a town, which resets the seed."""
        self._client, self._port = server.client, server.options.traffic_manager_port
        try:
            self._manager = self._client.get_trafficmanager(self._port)
        except RuntimeError as error:
            if "bind" not in str(error):
                raise
            raise UserError(
                f"Port {self._port} is busy. Choose another simulator.traffic_manager_port."
            ) from None
        server.add_cleanup(self._shut_down)
        self._manager.set_synchronous_mode(True)
        self._manager.set_random_device_seed(seed)
        self._manager.global_percentage_speed_difference(_BELOW_LIMIT_PERCENT)
        self._manager.set_global_distance_to_leading_vehicle(2.5)

    def set_autopilot(self, ids: Sequence[int]) -> None:
        """Let the manager drive these vehicles, on routes of its own choice."""
        self._client.apply_batch_sync(
            [carla.command.SetAutopilot(i, True, self._port) for i in ids]
        )

    def set_hand_brake(self, ids: Sequence[int]) -> None:
        """Keep these vehicles where they are."""
        brake = carla.VehicleControl(hand_brake=True)
        self._client.apply_batch_sync([carla.command.ApplyVehicleControl(i, brake) for i in ids])

    def follow_route(self, vehicle: Any, path: list[Any], speed_mps: float | None) -> None:
        """Let the manager drive a vehicle through the points of `Paths`, at most this fast."""
        self.set_autopilot([vehicle.id])
        self._manager.auto_lane_change(vehicle, False)
        if speed_mps:
            self._manager.set_desired_speed(vehicle, _KMH_PER_MPS * speed_mps)
        self._manager.set_path(vehicle, path)

    def _shut_down(self) -> None:
        """Its thread would otherwise run on, and meet destroyed actors and the next town's load."""
        self._manager.set_synchronous_mode(False)
        self._manager.shut_down()
