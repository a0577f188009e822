"""The error in where a vehicle believes that it is."""

from typing import Annotated

import numpy as np
from pydantic import Field

from v2x_fl.common.settings import NonNegative
from v2x_fl.geometry.pose import Pose

NoiseM = Annotated[NonNegative, Field(le=10)]
NoiseDeg = Annotated[NonNegative, Field(le=10)]


def noisy(pose: Pose, noise_m: float, noise_deg: float, rng: np.random.Generator) -> Pose:
    """With Gaussian errors of these standard deviations in x, in y and in the heading."""
    x, y, _, turn = rng.standard_normal(4)
    return pose.nudged(x * noise_m, y * noise_m, turn * np.radians(noise_deg))
