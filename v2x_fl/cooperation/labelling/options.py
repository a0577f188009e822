"""The `labelling.*` options: how a fleet labels its own frames."""

import math
from typing import Annotated

from pydantic import Field, StrictBool

from v2x_fl.common.settings import Count, Positive, Settings, Share
from v2x_fl.cooperation.pose_noise import NoiseDeg, NoiseM
from v2x_fl.wireless.sidelink import Sidelink

_USUAL_DISTANCE_M = 30


class Labelling(Settings):
    """How the fleet labels frames that have no label file.

    Attributes:
        passes: how often the detectors label all frames anew, while they train. None is twice
            after the seeds, and once from `init`, whose student is a worse teacher than it was.
        last_share: of the rounds, that train on the last pass. The others share the rest evenly.
        consensus: follow each object over time, refit its box, and leave out what is unsure.
            False is plain self-training: each detection from `min_score` up is a label.
        share: vehicles tell each other of the cars that they have seen standing.
        min_score: of a label.
        pose_noise_m: the standard deviation of an error that is added to each pose's x and y.
        pose_noise_deg: the same of its heading.
        assumed_noise_m: the pose noise that a vehicle corrects for. None is `pose_noise_m`.
        assumed_noise_deg: the same of the heading.
        range_m: within which a vehicle's own box is heard on the road. The other messages are sent
            when the fleet has met for a round, and so reach all. Each is priced for this distance.
        sidelink: the radio that carries them.
    """

    passes: Annotated[Count, Field(ge=1, le=100)] | None = None
    last_share: Annotated[Share, Field(gt=0, lt=1)] = 0.5
    consensus: StrictBool = True
    share: StrictBool = True
    min_score: Annotated[Share, Field(gt=0)] = 0.7
    pose_noise_m: NoiseM = 0.0
    pose_noise_deg: NoiseDeg = 0.0
    assumed_noise_m: NoiseM | None = None
    assumed_noise_deg: NoiseDeg | None = None
    range_m: Annotated[Positive, Field(le=500)] = 70.0
    sidelink: Sidelink = Sidelink()

    @property
    def assumed_noise(self) -> tuple[float, float]:
        """In metres and radians."""
        noise_m = self.pose_noise_m if self.assumed_noise_m is None else self.assumed_noise_m
        noise_deg = (
            self.pose_noise_deg if self.assumed_noise_deg is None else self.assumed_noise_deg
        )
        return noise_m, math.radians(noise_deg)

    @property
    def box_noise_m(self) -> float:
        """How far that noise moves a box at a usual distance."""
        noise_m, noise_rad = self.assumed_noise
        return math.hypot(noise_m, _USUAL_DISTANCE_M * noise_rad)

    def starts(self, rounds: int, has_model: bool) -> dict[int, int]:
        """Each pass's number, by the rounds that are played before it. Pass 0 is the seeds.

        A model that is trained already needs no seeds. Too few rounds leave out early passes.
        """
        numbers = range(has_model, (self.passes or 2 - has_model) + 1)
        each = (1 - self.last_share) * rounds / max(len(numbers) - 1, 1)
        starts = {min(round(k * each), rounds - 1): number for k, number in enumerate(numbers)}
        return starts | {0: numbers[0]}
