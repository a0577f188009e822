"""A simulator that needs no server: SUMO traffic in a generated town, and a ray caster."""

from .simulator import Embedded

__all__ = ["Embedded"]
