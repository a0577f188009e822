"""The one seam: the real client without its Traffic Manager, which listens beyond loopback."""

import re
from multiprocessing import get_context
from multiprocessing.managers import BaseManager
from typing import ClassVar

import carla

from .server import StandIn


class Host(BaseManager):
    """Runs stand-ins in another process, because the client holds the GIL through some calls."""

    def __init__(self):
        super().__init__(ctx=get_context("spawn"))


Host.register("StandIn", StandIn)


class ClientWithoutManager(carla.Client):
    """Records what the Traffic Manager would be told, once the real signatures accept it."""

    told: ClassVar[list] = []

    def get_trafficmanager(self, port):
        self.told.append(("port", port))
        return _Manager(self.told)

    def load_world(self, *arguments, **options):
        calls = [call[0] for call in self.told]
        assert calls.count("port") == calls.count("shut_down"), "a live manager would crash here"
        return super().load_world(*arguments, **options)

    def apply_batch_sync(self, commands):
        """The real one starts a Traffic Manager when it meets SetAutopilot."""
        autopilot = [c for c in commands if isinstance(c, carla.command.SetAutopilot)]
        self.told.extend(("autopilot", c.actor_id, c.enabled, c.tm_port) for c in autopilot)
        return [] if autopilot else super().apply_batch_sync(commands)


class _Manager:
    def __init__(self, told):
        self._told = told

    def __getattr__(self, name):
        signature = getattr(carla.TrafficManager, name).__doc__.strip().splitlines()[0]
        required = re.findall(r"\((\w+)\)\w", signature.partition("[")[0])[1:]

        def call(*arguments):
            given = [[kind.__name__ for kind in type(argument).__mro__] for argument in arguments]
            assert all(kind in kinds for kind, kinds in zip(required, given, strict=True)), (
                signature
            )
            self._told.append(
                (name, *(getattr(argument, "id", argument) for argument in arguments))
            )

        return call
