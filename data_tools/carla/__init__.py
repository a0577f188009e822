"""Collect from a CARLA server. Its left-handed frame and its degrees stop here."""
