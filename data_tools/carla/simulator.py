"""`simulator=carla`: its options. The client is an extra, so it is imported only to drive."""

from collections.abc import Generator, Sequence
from importlib.metadata import distributions
from importlib.util import find_spec
from typing import Annotated, Any

from pydantic import Field, StrictBool

from v2x_fl.errors import UserError
from v2x_fl.settings import Positive, PositiveCount, Settings

from ..recording import Episode
from ..scenarios.town import Town
from ..simulator import Tick

Port = Annotated[PositiveCount, Field(le=65_535)]


class Carla(Settings):
    host: str
    port: Port
    traffic_manager_port: Port
    timeout_s: Positive
    force: StrictBool
    check_version: StrictBool
    fleet_blueprint: str
    camera: StrictBool

    def describe(self) -> dict[str, Any]:
        """Without the connection, so that collecting can resume on another server."""
        release = next((found.version for found in distributions(name="carla")), None)
        return {
            "name": "carla",
            "version": release,
            **self.model_dump(include={"fleet_blueprint", "camera"}),
        }

    def drive(self, scenario: Town, episodes: Sequence[Episode]) -> Generator[Tick, None, None]:
        if find_spec("carla") is None:
            raise UserError(
                "simulator=carla needs CARLA's client. Install the version that your server has, "
                "such as `pip install carla==0.9.16` (Python 3.10 to 3.12, on x86-64)."
            )
        from .episodes import play

        yield from play(self, scenario, episodes)
