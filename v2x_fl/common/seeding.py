"""Random generators that do not depend on the order of work."""

import zlib

import numpy as np


def generator(seed: int, purpose: str, step: int = 0, vehicle: int = 0) -> np.random.Generator:
    """The stream for one purpose, at one round or tick, for one vehicle."""
    key = (zlib.crc32(purpose.encode()), step, vehicle)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
