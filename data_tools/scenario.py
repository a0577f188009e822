"""What happens, and when it is recorded, in terms that any simulator can follow."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, field_validator

from v2x_fl.settings import Count, Positive, PositiveCount, Real, Settings, Share

from .lidar import Lidar

GENERATED_MAP = "generated"
TICK_S = 0.1


class Traffic(Settings):
    """The road users beside the fleet."""

    cars: Count
    vans: Count
    trucks: Count
    cyclists: Count
    pedestrians: Count
    parked_share: Share  # of the parking places


class Town(Settings):
    """The paper's scenario: the fleet roams in traffic."""

    seed: Count
    map: str
    vehicles: PositiveCount
    roadside_unit_m: tuple[Real, Real, Real] | None
    traffic: Traffic
    lidar: Lidar

    @field_validator("map")
    @classmethod
    def _file_exists(cls, name: str) -> str:
        if name.lower().endswith(".xodr") and not Path(name).is_file():
            raise ValueError("there is no such file")
        return name

    @property
    def vehicle_names(self) -> list[str]:
        digits = len(str(self.vehicles - 1))
        return [f"vehicle_{index:0{digits}d}" for index in range(self.vehicles)]


@dataclass(frozen=True)
class Episode:
    """A stretch of time with one draw of the parked cars."""

    split: str
    ticks: range  # those that are recorded


def _whole_ticks(duration_s: float) -> float:
    if abs(duration_s / TICK_S - round(duration_s / TICK_S)) > 1e-6:
        raise ValueError(f"must be a multiple of the {TICK_S} s tick")
    return duration_s


Duration = Annotated[Positive, Field(ge=TICK_S, le=86_400), AfterValidator(_whole_ticks)]


class Recording(Settings):
    """One drive: warm-up, train, a gap, then val."""

    warm_up_s: Duration
    train_s: Duration
    gap_s: Duration
    val_s: Duration
    interval_s: Duration

    @property
    def episodes(self) -> list[Episode]:
        warm_up, train, gap, val, interval = (
            round(duration_s / TICK_S)
            for duration_s in (
                self.warm_up_s,
                self.train_s,
                self.gap_s,
                self.val_s,
                self.interval_s,
            )
        )
        val_start = warm_up + train + gap
        return [
            Episode("train", range(warm_up, warm_up + train, interval)),
            Episode("val", range(val_start, val_start + val, interval)),
        ]
