"""Borrow a CARLA server, and give it back as it was."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import carla

from v2x_fl.errors import UserError

from ..recording import TICK_S

if TYPE_CHECKING:
    from .simulator import Carla

log = logging.getLogger(__name__)

_DEFAULT_TOWN = "Town02"
_USERS_ACTORS = ("vehicle.", "walker.", "sensor.", "controller.")
_PROBE_TIMEOUT_S = 5.0


class Server:
    def __init__(self, options: "Carla") -> None:
        self.options, self.address = options, f"{options.host}:{options.port}"
        self._undo: list[Callable[[], Any]] = []
        try:
            self.client = carla.Client(options.host, options.port)
            self.client.set_timeout(min(options.timeout_s, _PROBE_TIMEOUT_S))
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
        self.client.set_timeout(options.timeout_s)

    def on_leaving(self, undo: Callable[[], Any]) -> None:
        """Undone last first, however the episode ends."""
        self._undo.append(undo)

    @contextmanager
    def fresh_world(self, town: str | None) -> Iterator[Any]:
        """Newly loaded, and stepped by our ticks alone."""
        answers = True
        try:
            yield self._load(town or _DEFAULT_TOWN)
        except RuntimeError as error:  # the client's only kind of error
            answers = not _timed_out(error)
            raise UserError(
                f"The CARLA server at {self.address} "
                f"{'failed' if answers else 'stopped answering'}: {error}\n"
                "Finished frames are kept. Restart the server and run the same command to resume. "
                "If it is only slow, raise simulator.timeout_s."
            ) from None
        finally:
            self._leave(self.options.timeout_s if answers else min(self.options.timeout_s / 10, 1))

    def _load(self, town: str) -> Any:
        towns = {path.rpartition("/")[2]: path for path in self.client.get_available_maps()}
        if town not in towns:
            raise UserError(
                f"scenario.map={town}: the CARLA server has {', '.join(sorted(towns))}."
            )
        world = self.client.get_world()
        saved = world.get_settings()
        if not self.options.force and (sign := _sign_of_use(world, saved, self.options.timeout_s)):
            raise UserError(
                f"The CARLA server at {self.address} {sign}, so someone may be using it. Loading a "
                "town would end their work. If it is yours, pass simulator.force=true."
            )
        ours = world.get_settings()
        ours.synchronous_mode, ours.fixed_delta_seconds = True, TICK_S
        ours.substepping, ours.max_substep_delta_time, ours.max_substeps = True, 0.01, 16
        ours.no_rendering_mode = not self.options.camera
        self.on_leaving(lambda: self.client.get_world().apply_settings(saved))
        world.apply_settings(ours)  # before loading, or the episode would not repeat
        return self.client.load_world(town, reset_settings=False)

    def _leave(self, timeout_s: float) -> None:
        self.client.set_timeout(timeout_s)
        faults = []
        while self._undo:
            try:
                self._undo.pop()()
            except RuntimeError as error:
                faults.append(error)
                if _timed_out(error):  # each later step would wait as long
                    self.client.set_timeout(0.01)
        self.client.set_timeout(self.options.timeout_s)
        if faults:
            log.warning(
                "Could not clean up on %s. It may still hold our actors and settings.", self.address
            )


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
