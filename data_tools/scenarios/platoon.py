"""The fleet drives in a line."""

import itertools
from typing import Annotated

import numpy as np
from pydantic import Field

from v2x_fl.common.settings import Positive, Real
from v2x_fl.errors import UserError

from ..roads import Roads
from .town import TOP_SPEED_MPS, Drive, Town, start_positions

_CATCH_UP = 1.4  # followers may drive this much faster, to close a gap that a junction opened
_TRIES = 100


class Platoon(Town):
    """The scenario in which the fleet drives in a line."""

    gap_m: Annotated[Real, Field(ge=7, le=1000)]  # between centres, at the start
    speed_mps: Annotated[Positive, Field(le=TOP_SPEED_MPS / _CATCH_UP)]  # the leader's

    def drives(self, roads: Roads, distance_m: float, rng: np.random.Generator) -> list[Drive]:
        """One random route for all, with starts `gap_m` apart. Vehicle 0 leads."""
        could_fit = (self.vehicles - 1) * self.gap_m <= sum(map(roads.length_m, roads.lanes))
        for _ in range(_TRIES if could_fit else 0):
            route = roads.walk(
                roads.random_lane(rng), distance_m + 2 * self.vehicles * self.gap_m, rng
            )
            places = list(
                itertools.islice(start_positions(roads, route, 0, self.gap_m), self.vehicles)
            )
            line = route[: places[-1][0] + 1] if places else []
            if len(places) == self.vehicles and len(set(line)) == len(line):  # it must not loop
                return [
                    Drive(route[lane:], along_m, self.speed_mps * (_CATCH_UP if rank else 1))
                    for rank, (lane, along_m) in enumerate(reversed(places))
                ]
        raise UserError(
            "The platoon does not fit the map. Lower scenario.vehicles or scenario.gap_m."
        )
