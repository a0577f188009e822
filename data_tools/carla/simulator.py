"""`simulator=carla`. The client is an extra, so it is imported only to drive."""

from collections.abc import Generator, Sequence
from importlib.metadata import distributions
from importlib.util import find_spec
from typing import Any

from v2x_fl.errors import UserError

from ..recording import Episode
from ..scenarios.town import Town
from ..simulator import Tick
from .options import CarlaOptions


class Carla(CarlaOptions):
    """The simulator that collects from a running CARLA server."""

    def describe(self) -> dict[str, Any]:
        """Its name and the settings that shape the data.

        The connection is left out, so that collecting can resume on another server.
        """
        release = next((found.version for found in distributions(name="carla")), None)
        return {
            "name": "carla",
            "version": release,
            **self.model_dump(include={"fleet_blueprint", "camera"}),
        }

    def drive(self, scenario: Town, episodes: Sequence[Episode]) -> Generator[Tick, None, None]:
        """Yield the recorded ticks of the episodes, in order."""
        if find_spec("carla") is None:
            raise UserError(
                "simulator=carla needs CARLA's client. It runs on Python 3.12 on x86-64, and on no "
                "later one. There, `pip install carla==0.9.16`. In a clone, delete .venv and run "
                "`PYTHON=python3.12 scripts/install carla`."
            )
        from .episodes import run_episodes

        yield from run_episodes(self, scenario, episodes)
