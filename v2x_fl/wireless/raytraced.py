"""Paths that are traced through the town that the LiDARs saw."""

import hashlib
import logging
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from v2x_fl.common.files import replacing_file
from v2x_fl.common.locking import locked
from v2x_fl.common.settings import Count, Positive, PositiveCount, Real
from v2x_fl.errors import UserError
from v2x_fl.kitti.world import WORLD_FOLDER, read_bodies, read_surfaces
from v2x_fl.wireless.channels import AlongTheDrive, Recorded, Scene
from v2x_fl.wireless.paths import Multipath, Paths
from v2x_fl.wireless.ray_tracer import Traced, trace

log = logging.getLogger(__name__)


class Raytraced(AlongTheDrive):
    """Sionna RT's paths through the buildings and vehicles of an embedded dataset.

    Each frame is traced once, and its paths are stored under a digest of all that shaped them.

    Attributes:
        bounces: the most reflections on a path. One of them may be a diffraction.
        rays: shot from the server to find the paths.
        cache: the folder of stored paths. None is world/paths in the dataset.
    """

    round_s: Positive | None = None
    carrier_ghz: Annotated[Real, Field(ge=1, le=100)] = 5.9  # where ITU's materials are defined
    bounces: Annotated[Count, Field(ge=1, le=8)] = 3
    rays: Annotated[PositiveCount, Field(ge=1000, le=100_000_000)] = 300_000
    cache: Path | None = None

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Multipath:
        """Each vehicle's paths at the start of this round. `rng` is unused."""
        places = self.places(scene)
        if places.frames is None:
            raise UserError("channel=raytraced needs the drive of a dataset from `v2x-fl collect`.")
        instants, traced = defaultdict(list), dict[int, Traced]()
        for k, frame in enumerate(places.frames):
            instants[frame.dataset, frame.id].append(k)
        for rows in instants.values():
            traced |= zip(rows, self._traced([places.frames[k] for k in rows]), strict=True)
        waves_hz = self.velocities_mps(places) / self.wavelength_m
        paths = [
            Paths(gain, delay_s, bounce_hz + from_vehicle @ waves_hz[k], from_server)
            for k, (gain, delay_s, bounce_hz, from_server, from_vehicle) in sorted(traced.items())
        ]
        return Multipath(paths, np.linalg.norm(waves_hz, axis=1))

    def _traced(self, frames: Sequence[Recorded]) -> list[Traced]:
        """Of the vehicles of one instant."""
        dataset, frame_id, episode, _, server_m = frames[0]
        surfaces = read_surfaces(dataset, episode)
        bodies = read_bodies(dataset, frame_id)
        antennas_m = [frame.antenna_m for frame in frames]
        digest = hashlib.sha256(repr((self.carrier_ghz, self.bounces, self.rays)).encode())
        for array in (*surfaces[:2], *surfaces.vehicles.values(), *vars(bodies).values(), server_m):
            digest.update(b"" if array is None else array.tobytes())
        digest.update(np.array(antennas_m).tobytes())
        folder = self.cache or dataset / WORLD_FOLDER / "paths"
        file = folder / f"{frame_id}-{digest.hexdigest()[:16]}.npz"
        if stored := _stored(file, len(frames)):
            return stored
        try:
            with locked(folder, wait=True):  # a sweep's other jobs wait for these paths
                if stored := _stored(file, len(frames)):
                    return stored
                if not any(folder.glob("*.npz")):
                    log.info("Tracing rays for each round. The paths are kept in %s.", folder)
                traced = trace(
                    surfaces,
                    bodies,
                    server_m,
                    antennas_m,
                    carrier_hz=self.carrier_ghz * 1e9,
                    bounces=self.bounces,
                    rays=self.rays,
                )
                with replacing_file(file) as written:
                    np.savez(written, *(array for own in traced for array in own))
        except OSError as error:
            raise UserError(
                f"The traced paths cannot be stored in {folder}: {error.strerror}. "
                "Choose another folder with channel.cache=DIR."
            ) from None
        return traced


def _stored(file: Path, vehicles: int) -> list[Traced] | None:
    """A damaged file is traced again."""
    with (
        suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile),
        np.load(file) as kept,
    ):
        each = len(Traced._fields)
        return [
            Traced(*(kept[f"arr_{each * k + i}"] for i in range(each))) for k in range(vehicles)
        ]
    return None
