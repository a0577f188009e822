"""A fleet whose vehicles live in different towns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, StrictBool, model_validator

from v2x_fl.common.seeding import generator
from v2x_fl.common.settings import Settings, as_value_error, validated
from v2x_fl.errors import UserError

from ..recording import MOST_FRAMES, Episode, Recording
from .town import Leg, Town

_OF_THE_FLEET = {"seed", "vehicles", "lidar", "vehicle_lidars", "roadside_lidar"}
_MERGED = ("traffic", "optics", "cars")  # of which a region may state a part
_Name = Annotated[str, Field(pattern=r"^\w[\w-]*$", max_length=64)]  # of a file, too


class Region(Settings):
    """One town. Any further key is an option of `scenario=town`, and holds in this region.

    Attributes:
        driven: false for a town in which nobody lives, and that is only scored in.
        map_in: by the name of a simulator, the map that it takes in the place of `map`.
    """

    model_config = ConfigDict(extra="allow")

    driven: StrictBool = True
    map_in: Mapping[str, str] = {}


class Regions(Town):
    """Each vehicle records its train frames at home, and val frames in every region.

    Vehicles are dealt to the driven regions in turn, and keep their LiDARs wherever they go.
    """

    regions: Annotated[dict[_Name, Region], Field(min_length=1, max_length=64)]

    @model_validator(mode="after")
    def _check_regions(self) -> Self:
        if not 0 < len(self._driven) <= self.vehicles:
            raise ValueError(
                f"{len(self._driven)} regions are driven. That must be from 1 to the number of "
                f"vehicles, {self.vehicles}"
            )
        if self.roadside_lidar:
            raise ValueError("roadside_lidar needs a scenario of one town")
        for name, region in self.regions.items():
            if fixed := _OF_THE_FLEET.intersection(region.model_extra or ()):
                raise ValueError(f"regions.{name}.{min(fixed)} belongs to the whole fleet")
            with as_value_error():
                self._town(name, range(self.vehicles), "")
        return self

    def legs(self, recording: Recording, simulator: str) -> list[Leg]:
        """Train's episodes, in all the driven regions at once. Then val's, region by region."""
        fleet, step = range(self.vehicles), len(self._driven)
        visits = [("train", name, fleet[k::step]) for k, name in enumerate(self._driven)]
        visits += [("val", name, fleet) for name in self.regions]
        legs, plan, index, frames, later = [], recording.episodes, 0, 0, 0
        for split, name, vehicles in visits:
            episodes = list[Episode]()
            for own in (own for own in plan if own.split == split):
                here = replace(own, index=index, region=name, frames_before=frames)
                episodes.append(replace(here, ticks_before=own.ticks_before + later))
                index, frames = index + 1, frames + len(own.ticks)
            later += sum(own.ticks.stop for own in episodes if split == "val")
            town = self._town(name, vehicles, simulator)
            names = [self.vehicle_names[k] for k in vehicles]
            folders = dict(zip(town.vehicle_names, names, strict=True))
            legs.append(Leg(town, episodes, folders, name, names if split == "train" else ()))
        if frames > MOST_FRAMES:
            raise UserError(
                f"The regions' {frames:,} ticks are over the limit of {MOST_FRAMES:,}. "
                "Raise recording.interval_s."
            )
        return legs

    @property
    def _driven(self) -> list[str]:
        return [name for name, region in self.regions.items() if region.driven]

    def _town(self, name: str, vehicles: range, simulator: str) -> Town:
        region, values = self.regions[name], self.model_dump(exclude={"regions"})
        own: dict[str, Any] = {
            key: (values.get(key) or {}) | value
            if key in _MERGED and isinstance(value, dict)
            else value
            for key, value in (region.model_extra or {}).items()
        }
        own |= {
            "seed": int(generator(self.seed, f"region {name}").integers(2**31)),
            "vehicles": len(vehicles),
            "vehicle_lidars": [self.lidar_of(k).model_dump() for k in vehicles],
        }
        if simulator in region.map_in:
            own["map"] = region.map_in[simulator]
        return validated(Town, values | own, f"scenario.regions.{name}")
