"""Sionna RT, on the meshes of a collected dataset."""

import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from v2x_fl.common.arrays import ComplexArray, FloatArray
from v2x_fl.common.extras import require
from v2x_fl.errors import UserError
from v2x_fl.kitti.world import Bodies, Surfaces
from v2x_fl.wireless.paths import LIGHT_MPS, unit_vectors

_OLDEST_LLVM = 19  # 14 and 15 abort the process on recent CPUs
_LLVM_VARIABLE = "DRJIT_LIBLLVM_PATH"
_MOST_PATHS = 128  # the strongest
# ITU-R P.2040's materials, and a thickness in metres. Nothing passes through.
_MATERIALS = {"buildings": "concrete", "ground": "concrete", "vehicles": "metal"}
_THICKNESS_M = 0.3


class Traced(NamedTuple):
    """One vehicle's P paths. Its own motion is left out, so that they serve at any speed.

    Attributes:
        gain: (P,) complex amplitudes at the carrier.
        delay_s: (P,)
        bounce_doppler_hz: (P,) from the vehicles that each path bounces off.
        from_server: (P, 3) unit vectors along each path.
        from_vehicle: (P, 3) the same at its other end.
    """

    gain: ComplexArray
    delay_s: FloatArray
    bounce_doppler_hz: FloatArray
    from_server: FloatArray
    from_vehicle: FloatArray


def trace(
    surfaces: Surfaces,
    bodies: Bodies,
    server_m: FloatArray,
    antennas_m: Sequence[FloatArray],
    *,
    carrier_hz: float,
    bounces: int,
    rays: int,
) -> list[Traced]:
    """The direct, reflected and diffracted paths between isotropic, vertical antennas."""
    rt, mi = sionna()
    rows = np.flatnonzero(np.isin(bodies.ids, list(surfaces.vehicles)))
    meshes = [
        surfaces.vehicles[number] @ pose[:, :3].T + pose[:, 3]
        for number, pose in zip(bodies.ids[rows].tolist(), bodies.world_from_box[rows], strict=True)
    ]
    triangles = surfaces._asdict() | {"vehicles": np.concatenate([np.empty((0, 3, 3)), *meshes])}
    # About the server, since float32 has no millimetres left at a map's own coordinates.
    objects = {
        name: rt.SceneObject(
            _mesh(mi, name, triangles[name] - server_m),
            name,
            radio_material=rt.ITURadioMaterial(f"{name}-material", kind, _THICKNESS_M),
        )
        for name, kind in _MATERIALS.items()
        if len(triangles[name])
    }
    scene = rt.Scene()
    scene.edit(add=list(objects.values()))
    scene.frequency = carrier_hz
    scene.tx_array = scene.rx_array = rt.PlanarArray(
        num_rows=1, num_cols=1, pattern="iso", polarization="V"
    )
    scene.add(rt.Transmitter("server", [0, 0, 0]))
    for number, antenna_m in enumerate(antennas_m):
        scene.add(rt.Receiver(f"antenna-{number}", (antenna_m - server_m).tolist()))
    found = rt.PathSolver(deterministic=True)(
        scene, max_depth=bounces, samples_per_src=rays, refraction=False, diffraction=True
    )

    real, imaginary = (np.asarray(part, float)[:, 0, 0, 0] for part in found.a)
    delay_s, *angles_rad = (
        np.asarray(values, float)[:, 0]
        for values in (found.tau, found.phi_t, found.theta_t, found.phi_r, found.theta_r)
    )
    gain = (real + 1j * imaginary) * np.exp(-2j * np.pi * carrier_hz * delay_s)
    hit, triangle, points_m = (
        np.asarray(values)[:, :, 0] for values in (found.objects, found.primitives, found.vertices)
    )
    velocities_mps = np.zeros(points_m.shape)  # (bounces, antennas, paths, 3)
    if meshes and bodies.velocities_mps is not None:
        on_vehicle = hit == objects["vehicles"].object_id
        owners = np.searchsorted(np.cumsum(list(map(len, meshes))), triangle[on_vehicle], "right")
        velocities_mps[on_vehicle] = bodies.velocities_mps[rows[owners]]
    traced = []
    for k, antenna_m in enumerate(antennas_m):
        kept = np.argsort(-np.abs(gain[k]), kind="stable")[:_MOST_PATHS]
        kept = kept[np.asarray(found.valid)[k, 0, kept] & (gain[k, kept] != 0)]
        is_bounce = hit[:, k, kept, None] != rt.INVALID_SHAPE
        corners_m = np.where(is_bounce, points_m[:, k, kept], antenna_m - server_m)
        shortening_mps = _shortening_mps(
            corners_m, antenna_m - server_m, velocities_mps[:, k, kept]
        )
        ends = np.array(angles_rad)[:, k, kept]
        traced.append(
            Traced(
                gain[k, kept],
                delay_s[k, kept],
                shortening_mps * carrier_hz / LIGHT_MPS,
                unit_vectors(*ends[:2]),
                unit_vectors(*ends[2:]),
            )
        )
    return traced


def _shortening_mps(
    corners_m: FloatArray, end_m: FloatArray, velocities_mps: FloatArray
) -> FloatArray:
    """Σ v · (outgoing − incoming) over the corners, (bounces, paths, 3), of paths from 0."""
    legs = np.diff(corners_m, axis=0, prepend=0, append=np.broadcast_to(end_m, corners_m[:1].shape))
    legs /= np.linalg.norm(legs, axis=2, keepdims=True).clip(1e-9)
    return (velocities_mps * np.diff(legs, axis=0)).sum(axis=(0, 2))


def _mesh(mi: Any, name: str, triangles_m: FloatArray) -> Any:
    """Triangles share their corners, or no edge would diffract."""
    corners = np.ascontiguousarray(triangles_m.reshape(-1, 3).round(4) + 0.0, np.float32)
    _, first, faces = np.unique(corners.view("V12").ravel(), return_index=True, return_inverse=True)
    mesh = mi.Mesh(name, len(first), len(triangles_m))
    buffers = mi.traverse(mesh)
    buffers["vertex_positions"], buffers["faces"] = corners[first].ravel(), faces.astype(np.uint32)
    buffers.update()
    return mesh


@cache
def sionna() -> tuple[Any, Any]:
    """Sionna RT and Mitsuba, on the CPU."""
    if _LLVM_VARIABLE not in os.environ and (library := _newest_llvm()):
        os.environ[_LLVM_VARIABLE] = str(library)
    drjit, mi = require("drjit", "raytraced"), require("mitsuba", "raytraced")
    version = drjit.detail.llvm_version()[0] if drjit.has_backend(drjit.JitBackend.LLVM) else 0
    if version < _OLDEST_LLVM:
        raise UserError(
            f"Ray tracing needs LLVM {_OLDEST_LLVM} or later, and found "
            f"{f'version {version}' if version > 0 else 'none'}. On Debian or Ubuntu, run "
            f"`apt-get install libllvm{_OLDEST_LLVM}`. If it lies elsewhere, set {_LLVM_VARIABLE} "
            "to its libLLVM file."
        )
    mi.set_variant("llvm_ad_mono_polarized")
    return require("sionna.rt", "raytraced"), mi


def _newest_llvm() -> Path | None:
    """Dr.Jit's own search can take an old one that lies beside it."""
    versions = {
        path: int(match[1])
        for pattern in ("*-linux-gnu/libLLVM*", "../lib64/libLLVM*")
        for path in Path("/usr/lib").glob(pattern)
        if (match := re.match(r"libLLVM(?:-|\.so\.)(\d\d)", path.name))
    }
    return max(sorted(versions), key=versions.__getitem__, default=None)
