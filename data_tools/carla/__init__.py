"""Collect from a CARLA server. Its left-handed frame and degrees are converted here."""

from .simulator import Carla

__all__ = ["Carla"]
