"""The options of `simulator=carla`."""

from typing import Annotated

from pydantic import Field, StrictBool

from v2x_fl.common.settings import Positive, PositiveCount, Settings

Port = Annotated[PositiveCount, Field(le=65_535)]


class CarlaOptions(Settings):
    """How to reach a CARLA server, and what to spawn on it. docs/carla.md explains each."""

    host: str
    port: Port
    traffic_manager_port: Port
    timeout_s: Positive
    force: StrictBool
    check_version: StrictBool
    fleet_blueprint: str
    camera: StrictBool
