"""A stand-in for a CARLA server, for the real client to talk to on loopback."""
