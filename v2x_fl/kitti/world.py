"""world/: the surfaces that a simulator's LiDARs saw, kept so that radio can be traced on them.

scenery.npz holds what never moves, episodes/N.npz the shapes of an episode's vehicles, and
ticks/ID.npz where those are in one frame.
"""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from v2x_fl.common.arrays import FloatArray, IntArray
from v2x_fl.common.files import replacing_file
from v2x_fl.errors import DamagedError, UserError

WORLD_FOLDER = "world"


class Surfaces(NamedTuple):
    """An episode's meshes, each (triangles, 3 corners, xyz) in metres.

    Attributes:
        buildings: in the world's frame.
        ground: the same.
        vehicles: by object id, each in the frame of its box.
    """

    buildings: FloatArray
    ground: FloatArray
    vehicles: Mapping[int, FloatArray]


class Motion(NamedTuple):
    """The vehicles that are on the map in one frame.

    Attributes:
        ids: (vehicles,) object ids.
        world_from_box: (vehicles, 3, 4) the rotation, then the centre.
        velocities_mps: (vehicles, 3) along the world's axes.
    """

    ids: IntArray
    world_from_box: FloatArray
    velocities_mps: FloatArray


def write_surfaces(data: Path, episode: int, surfaces: Surfaces) -> None:
    """Store an episode's meshes in a dataset."""
    _write(data, "scenery", buildings=surfaces.buildings, ground=surfaces.ground)
    meshes = surfaces.vehicles
    _write(
        data,
        f"episodes/{episode}",
        ids=np.array(list(meshes)),
        ends=np.cumsum([len(mesh) for mesh in meshes.values()]),
        triangles=np.concatenate(list(meshes.values()), dtype=np.float32),
    )


def read_surfaces(data: Path, episode: int) -> Surfaces:
    """What `write_surfaces` stored."""
    buildings, ground = _read(data, "scenery", "buildings", "ground")
    ids, ends, triangles = _read(data, f"episodes/{episode}", "ids", "ends", "triangles")
    meshes = zip(ids.tolist(), np.split(triangles, ends[:-1]), strict=True)
    return Surfaces(buildings, ground, dict(meshes))


def write_motion(data: Path, frame_id: str, motion: Motion) -> None:
    """Store where the vehicles are in one frame."""
    _write(data, f"ticks/{frame_id}", **motion._asdict())


def read_motion(data: Path, frame_id: str) -> Motion:
    """What `write_motion` stored."""
    return Motion(*_read(data, f"ticks/{frame_id}", *Motion._fields))


def _write(data: Path, name: str, **arrays: Any) -> None:
    with replacing_file(data / WORLD_FOLDER / f"{name}.npz") as file:
        np.savez(file, **arrays)


def _read(data: Path, name: str, *keys: str) -> list[Any]:
    if not (path := data / WORLD_FOLDER / f"{name}.npz").exists():
        raise UserError(
            f"Ray tracing needs the meshes that the LiDARs saw, and there is no {path}. Only the "
            "embedded simulator writes them, from v2x-fl 0.3.0 on. Collect the data again in a new "
            "folder, or choose channel=urban."
        )
    try:
        with np.load(path) as stored:
            return [stored[key] for key in keys]
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
        raise DamagedError(f"{path} is damaged. Restore it, or collect the data again.") from None
