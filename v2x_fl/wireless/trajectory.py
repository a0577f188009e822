"""The fleet's recorded trajectories, for channels that follow them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from v2x_fl.common.arrays import FloatArray
from v2x_fl.errors import UserError
from v2x_fl.kitti.discovery import find_fleet
from v2x_fl.kitti.states import read_state
from v2x_fl.kitti.text import ids_in
from v2x_fl.wireless.channels import Places


@dataclass(frozen=True)
class RecordedTrajectory:
    """The vehicles' places over time, from the state files of a collected dataset.

    It reads nothing until a channel asks. Past its end the recording starts again.
    """

    data: Path
    vehicles: Sequence[str]

    def __call__(self, driven_s: float) -> Places:
        """The places at the recorded frame nearest to this many seconds of driving."""
        clock_s = self._clock_s
        # Frames are evenly spaced but for the gaps between episodes, which are skipped.
        interval_s = np.median(np.diff(clock_s)) if len(clock_s) > 1 else 1.0
        now_s = clock_s[round(driven_s / interval_s) % len(clock_s)]
        rows = np.array([track[np.abs(track[:, 0] - now_s).argmin()] for track in self._tracks])
        return Places(rows[:, 1:4], rows[:, 4], rows[:, 5] > 0)

    @cached_property
    def _clock_s(self) -> FloatArray:
        return np.unique(np.concatenate([track[:, 0] for track in self._tracks]))

    @cached_property
    def _tracks(self) -> list[FloatArray]:
        fleet, tracks = find_fleet(self.data), []
        for name in self.vehicles:
            if name not in fleet or not (ids := ids_in(fleet[name].frames_dir / "state", ".json")):
                raise UserError(
                    f"This channel follows each vehicle's recorded poses, and {name} of "
                    f"{self.data} has none in training/state. Use data from `v2x-fl collect`, or "
                    "channel=rayleigh or rician, with channel.speed_mps if channel.delay_s is set."
                )
            tracks.append(
                np.array([_read(fleet[name].frames_dir / "state" / f"{i}.json") for i in ids])
            )
        return tracks


def _read(path: Path) -> FloatArray:
    """Time, x, y and z from the roadside unit, speed, and line of sight."""
    time_s, world_from_lidar, unit_m, speed_mps, clear = read_state(path)
    return np.array([time_s, *(world_from_lidar.translation_m - unit_m), speed_mps, clear])
