"""When frames are recorded."""

import math
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from v2x_fl.common.settings import NonNegative, Positive, Settings

TICK_S = 0.1
_MOST_EPISODES, MOST_FRAMES = 10_000, 1_000_000


@dataclass(frozen=True)
class Episode:
    """One run of the simulator, with traffic and parked cars of its own.

    A tick is a step of TICK_S seconds. Tick 0 follows the spawning.
    """

    index: int
    split: str
    ticks: range  # those that are recorded; the ones before are the warm-up
    ticks_before: int = 0  # in earlier episodes, as are the frames
    frames_before: int = 0
    region: str = ""  # of a scenario with several
    is_for_testing: bool = False  # in a dataset without train episodes

    @property
    def stream(self) -> int:
        """Keys its random draws. A test drive must not repeat the train episodes of its seed."""
        return self.index + _MOST_EPISODES * self.is_for_testing

    def time_s(self, tick: int) -> float:
        """The time of a tick, on one clock for the whole dataset."""
        return round((self.ticks_before + tick) * TICK_S, 6)

    def frame(self, tick: int) -> int:
        """The number, within the dataset, of the frame that a recorded tick gives."""
        return self.frames_before + self.ticks.index(tick)


def _whole_ticks(duration_s: float) -> float:
    if not math.isclose(duration_s / TICK_S, _ticks(duration_s)):
        raise ValueError(f"must be a multiple of the {TICK_S} s tick")
    return duration_s


def _ticks(duration_s: float) -> int:
    return round(duration_s / TICK_S)


Duration = Annotated[Positive, Field(le=86_400), AfterValidator(_whole_ticks)]


class Recording(Settings):
    """How many seconds are recorded for train and for val, and how they are cut up."""

    train_s: Annotated[NonNegative, Field(le=86_400), AfterValidator(_whole_ticks)]  # 0 is val only
    val_s: Duration
    interval_s: Duration  # between frames
    episode_s: Duration  # the most that one episode records
    warm_up_s: Annotated[Duration, Field(ge=1, le=3600)]  # before each, so also from train to val

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        longest = _ticks(self.episode_s)
        count = sum(math.ceil(_ticks(total_s) / longest) for total_s in (self.train_s, self.val_s))
        if count > _MOST_EPISODES:
            raise ValueError(
                f"{count:,} episodes are over the limit of {_MOST_EPISODES:,}. Raise episode_s"
            )
        if (frames := sum(len(episode.ticks) for episode in self.episodes)) > MOST_FRAMES:
            raise ValueError(
                f"{frames:,} frames a vehicle are over the limit of {MOST_FRAMES:,}. "
                "Raise interval_s, or lower train_s and val_s"
            )
        return self

    @property
    def episodes(self) -> list[Episode]:
        """Train's episodes, then val's."""
        episodes: list[Episode] = []
        ticks_before = frames_before = 0
        warm_up, longest = _ticks(self.warm_up_s), _ticks(self.episode_s)
        for split, total in (("train", _ticks(self.train_s)), ("val", _ticks(self.val_s))):
            for start in range(0, total, longest):
                ticks = range(
                    warm_up, warm_up + min(longest, total - start), _ticks(self.interval_s)
                )
                before = ticks_before, frames_before
                episodes.append(
                    Episode(len(episodes), split, ticks, *before, is_for_testing=not self.train_s)
                )
                ticks_before, frames_before = ticks_before + ticks.stop, frames_before + len(ticks)
        return episodes
