"""Import OPV2V and V2XSet: SPLIT/SCENARIO/AGENT/TIME.pcd and .yaml, in CARLA's frame."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml
from scipy.spatial.transform import Rotation

from v2x_fl.arrays import FloatArray
from v2x_fl.errors import UserError
from v2x_fl.extras import require
from v2x_fl.files import read_text
from v2x_fl.geometry.pose import Pose
from v2x_fl.kitti.scans import MOST_POINTS
from v2x_fl.kitti.text import ids_in
from v2x_fl.kitti.writer import KittiWriter

from .labelling import label
from .simulator import Bodies, Scan

log = logging.getLogger(__name__)

_LIDAR_HEIGHT_M = 1.9
_MIRROR = np.array([1, -1, 1])  # CARLA's y points right
# The recording vehicle has no box in the files. This is the one that OpenCOOD masks.
_OWN_CENTRE_M, _OWN_SIZE_M = np.array([0.5, 0, -0.9]), np.array([4.7, 2.0, 1.8])

Scenario = list[list[Path]]  # each vehicle's scans


class _Stream(NamedTuple):
    is_val: bool
    vehicle: int  # its place in its scenario
    scans: list[Path]


def import_opv2v(source: Path, out: Path, vehicles: int | None) -> Iterator[tuple[int, int]]:
    """Vehicle k gets the k-th connected car of every scenario. Yields frames done and in all."""
    streams = list(_streams(source))
    most = min(max((s.vehicle + 1 for s in streams if s.is_val == v), default=0) for v in (0, 1))
    if not 0 < (vehicles := vehicles or most) <= most:
        raise UserError(
            f"{source} has both train and val frames for {most} vehicles, not {vehicles or 1}."
        )
    done, total = 0, sum(len(stream.scans) for stream in streams)
    for number in range(vehicles):
        writer = KittiWriter(out / f"vehicle_{number}", "opv2v", _LIDAR_HEIGHT_M, 360)
        writer.begin(0)
        own = sorted(
            (s.is_val, path) for s in streams if s.vehicle % vehicles == number for path in s.scans
        )
        for frame, (_, path) in enumerate(own):
            bodies, scan = _read_frame(path)
            labelled = label(bodies, scan, writer.camera)
            state = {
                "source": path.relative_to(source).as_posix(),
                "world_from_lidar": scan.world_from_lidar.matrix.tolist(),
                "object_ids": labelled.object_ids.tolist(),
            }
            writer.add(frame, labelled.points, labelled.labels, state)
            yield (done := done + 1), total
        writer.list_frames(sum(not is_val for is_val, _ in own))


def _streams(source: Path) -> Iterator[_Stream]:
    """Val is `validate`, or the last fifth of the scenarios, or of a lone one's frames."""
    train = _scenarios(source / "train") or _scenarios(source)
    val = _scenarios(source / "validate")
    if not train:
        raise UserError(
            f"data={source} must hold train/SCENARIO/AGENT/TIME.pcd, or be part of that path."
        )
    if not val and len(train) > 1:
        cut = len(train) - max(len(train) // 5, 1)
        train, val = train[:cut], train[cut:]
    elif not val:
        cut = len(train[0][0]) - max(len(train[0][0]) // 5, 1)
        train, val = [[s[:cut] for s in train[0]]], [[s[cut:] for s in train[0]]]
    if unread := sorted(path.name for path in source.glob("test*")):
        log.info("Left out, to keep them unseen: %s. Convert each on its own.", ", ".join(unread))
    for is_val, scenarios in ((False, train), (True, val)):
        for scenario in scenarios:
            yield from (_Stream(is_val, k, scans) for k, scans in enumerate(scenario) if scans)


def _scenarios(folder: Path) -> list[Scenario]:
    """The folder, or those in it. V2XSet's roadside sensors, of negative id, are left out."""

    def agents(scenario: Path) -> Scenario:
        cars = sorted(
            (p for p in scenario.glob("*") if p.name.isdecimal()), key=lambda p: int(p.name)
        )
        return [scans for car in cars if (scans := [car / f"{i}.pcd" for i in ids_in(car, ".pcd")])]

    if lone := agents(folder):
        return [lone]
    return [found for scenario in sorted(folder.glob("*")) if (found := agents(scenario))]


def _read_frame(scan_path: Path) -> tuple[Bodies, Scan]:
    path, own_id = scan_path.with_suffix(".yaml"), int(scan_path.parent.name)
    if not path.exists():
        raise UserError(f"{path} is missing. Each scan needs the YAML file of its name.")
    try:
        stored = yaml.load(read_text(path), _Loader)
        world_from_lidar = _pose(*_numbers(stored["lidar_pose"], 6).reshape(2, 3))
        poses = {own_id: world_from_lidar @ Pose(np.eye(3), _OWN_CENTRE_M)}
        sizes_m = {own_id: _OWN_SIZE_M}
        for key, car in (stored["vehicles"] or {}).items():
            if int(key) != own_id:
                # As OpenCOOD reads it: the offset is not turned with the car.
                centre_m = _numbers(car["location"], 3) + _numbers(car["center"], 3)
                poses[int(key)] = _pose(centre_m, _numbers(car["angle"], 3))
                sizes_m[int(key)] = 2 * _numbers(car["extent"], 3)
    except (yaml.YAMLError, LookupError, ValueError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path} is not an OPV2V frame ({type(error).__name__}: {error}). It needs lidar_pose, "
            "and vehicles with location, center, angle and extent."
        ) from None
    if np.min(list(sizes_m.values())) <= 0:
        raise UserError(f"{path} has a vehicle whose extent is 0 or less.")
    matrices = np.array([pose.matrix[:3] for pose in poses.values()])
    bodies = Bodies(
        np.array(list(poses)),
        np.full(len(poses), "Car"),
        matrices,
        np.array(list(sizes_m.values())),
    )
    return bodies, Scan(own_id, _read_points(scan_path), world_from_lidar, 0.0, False)


def _read_points(path: Path) -> FloatArray:
    """The intensity is stored as red."""
    o3d = require("open3d", "view")
    if path.stat().st_size > 100 * MOST_POINTS:
        raise UserError(f"{path} is too large for a scan of up to {MOST_POINTS:,} points.")
    with o3d.utility.VerbosityContextManager(o3d.utility.VerbosityLevel.Error):
        cloud = o3d.t.io.read_point_cloud(str(path)).point
    _, is_text, rows = path.read_bytes().partition(b"DATA ascii")  # Open3D would pad a cut one
    whole = "positions" in cloud and (
        not is_text or rows.rstrip().count(b"\n") >= len(cloud.positions)
    )
    if not whole or not ("colors" in cloud or "intensity" in cloud):
        raise UserError(
            f"{path} is cut off, or holds no points with an intensity. Unpack it again."
        )
    intensity = (
        cloud.intensity.numpy() if "intensity" in cloud else cloud.colors.numpy()[:, :1] / 255
    )
    points = np.hstack([cloud.positions.numpy() * _MIRROR, intensity]).astype(np.float32)
    return points[np.isfinite(points).all(axis=1)]


def _pose(location_m: FloatArray, angles_deg: FloatArray) -> Pose:
    roll, yaw, pitch = angles_deg
    return Pose(
        Rotation.from_euler("ZYX", [-yaw, -pitch, roll], True).as_matrix(), location_m * _MIRROR
    )


def _numbers(values: Any, count: int) -> FloatArray:
    return np.asarray_chkfinite(np.array(values, float)).reshape(count)


class _Loader(yaml.CSafeLoader):
    """Some files hold pickled NumPy scalars. Their bytes are read, and nothing is called."""


def _python_value(loader: Any, suffix: str, node: Any) -> Any:
    if suffix.endswith("multiarray.scalar"):
        raw = loader.construct_object(node.value[1])
        return np.frombuffer(raw, node.value[0].value[0][1].value[0].value).item()
    return loader.construct_sequence(node, deep=True) if suffix == "tuple" else None


_Loader.add_multi_constructor("tag:yaml.org,2002:python/", _python_value)
