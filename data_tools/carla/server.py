"""Connect to a CARLA server, load a town, and restore its settings afterwards."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import carla

from v2x_fl.errors import UserError

from .options import CarlaOptions

log = logging.getLogger(__name__)

STEP_S = 0.05  # which the Traffic Manager's controller assumes; at another, vehicles may weave
_DEFAULT_TOWN = "Town02"
_USERS_ACTORS = ("vehicle.", "walker.", "sensor.", "controller.")
_PROBE_TIMEOUT_S = 5.0
_STREAMING_TICKS = 10  # for a town's layers, and so its parked cars, to be listed
_TILED_TOWNS = ("Town11", "Town12", "Town13")


class Server:
    """A connection to a CARLA server, which undoes its own changes after each episode."""

    def __init__(self, options: CarlaOptions) -> None:
        self.options, self.address = options, f"{options.host}:{options.port}"
        self._cleanups: list[Callable[[], Any]] = []
        # A wait, and the probe that follows a failed one, together stay within the timeout.
        self._probe_s = min(options.timeout_s / 4, _PROBE_TIMEOUT_S)
        self.wait_s = options.timeout_s - self._probe_s
        try:
            self.client = carla.Client(options.host, options.port)
            self.client.set_timeout(self._probe_s)
            ours, theirs = self.client.get_client_version(), self.client.get_server_version()
        except RuntimeError:
            raise UserError(
                f"No CARLA server answers at {self.address}. Start one with "
                "`./CarlaUE4.sh -RenderOffScreen`, or set simulator.host and simulator.port."
            ) from None
        # The client would only warn, and abort the process later.
        if options.check_version and ours != theirs:
            raise UserError(
                f"The CARLA server at {self.address} is version {theirs}, and the client is "
                f"{ours}. Install the client that comes with the server. If they are the "
                "same release under two names, pass simulator.check_version=false."
            )
        self.client.set_timeout(self.wait_s)

    def add_cleanup(self, cleanup: Callable[[], Any]) -> None:
        """Register a call for the episode's end, however it ends. The last one runs first."""
        self._cleanups.append(cleanup)

    @contextmanager
    def fresh_world(self, town: str | None) -> Iterator[Any]:
        """Load a town in synchronous mode, and yield its `carla.World`. Clean up afterwards."""
        try:
            yield self._load(town or _DEFAULT_TOWN)
        except RuntimeError as error:  # the client's only kind of error
            raise UserError(
                f"The CARLA server at {self.address} "
                f"{'stopped answering' if _timed_out(error) else 'failed'}: {error}\n"
                "Finished frames are kept. Restart the server and run the same command to resume. "
                "If it is only slow, raise simulator.timeout_s."
            ) from None
        finally:
            self._clean_up()

    def _load(self, town: str) -> Any:
        towns = {path.rpartition("/")[2]: path for path in self.client.get_available_maps()}
        if town not in towns:
            raise UserError(
                f"scenario.map={town}: the CARLA server has {', '.join(sorted(towns))}."
            )
        world = self.client.get_world()
        saved = world.get_settings()
        if not self.options.force and (sign := _sign_of_use(world, saved, self.wait_s)):
            raise UserError(
                f"The CARLA server at {self.address} {sign}, so someone may be using it. Loading a "
                "town would end their work. If it is yours, or a killed run left it so, pass "
                "simulator.force=true."
            )
        ours = world.get_settings()
        ours.synchronous_mode, ours.fixed_delta_seconds = True, STEP_S
        ours.substepping, ours.max_substep_delta_time, ours.max_substeps = True, 0.01, 16
        ours.no_rendering_mode = not self.options.camera
        if (
            saved == ours
        ):  # left by a run that was killed; restoring it would keep the server frozen
            saved.synchronous_mode, saved.fixed_delta_seconds = False, None
            saved.no_rendering_mode, saved.max_substeps = False, carla.WorldSettings().max_substeps
        self.add_cleanup(lambda: self.client.get_world().apply_settings(saved))
        world.apply_settings(ours)  # before loading, or the episode would not repeat
        world = self.client.load_world(town, reset_settings=False)
        for _ in range(_STREAMING_TICKS):
            world.tick()
        if town in _TILED_TOWNS:
            log.warning(
                "%s loads in tiles, and the parked cars of later tiles stay unlabelled.", town
            )
        return world

    def _clean_up(self) -> None:
        steps, self._cleanups = self._cleanups[::-1], []
        # On a dead server, waking the Traffic Manager's thread would abort this process.
        tidy = self._answers()
        for step in steps if tidy else []:
            try:
                step()
            except RuntimeError as error:
                tidy = False
                if _timed_out(error):  # each later step would wait as long
                    break
        if steps and not tidy:
            log.warning(
                "Could not clean up on %s. It may still hold our actors and settings.", self.address
            )

    def _answers(self) -> bool:
        self.client.set_timeout(self._probe_s)
        try:
            return bool(self.client.get_server_version())
        except RuntimeError:
            return False
        finally:
            self.client.set_timeout(self.wait_s)


def _timed_out(error: RuntimeError) -> bool:
    return "time-out" in str(error)


def _sign_of_use(world: Any, settings: Any, timeout_s: float) -> str | None:
    if settings.synchronous_mode:  # and a client sees no actors until someone ticks
        return "is in synchronous mode"
    world.wait_for_tick(timeout_s)
    kinds = [
        actor.type_id for actor in world.get_actors() if actor.type_id.startswith(_USERS_ACTORS)
    ]
    return f"holds {len(kinds)} actors such as {kinds[0]}" if kinds else None
