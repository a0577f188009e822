"""OPV2V's layout, which V2XSet and V2V4Real share: SPLIT/SCENARIO/AGENT/TIME.pcd and .yaml.

In OPV2V and V2XSet a pose is six numbers, and boxes lie in CARLA's left-handed world. In V2V4Real
it is a 4 × 4 matrix, and boxes lie in the frame of the agent's own LiDAR, as its points do.
"""

import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml
from scipy.spatial.transform import Rotation

from v2x_fl.common.arrays import FloatArray
from v2x_fl.errors import UserError
from v2x_fl.geometry.pose import Pose
from v2x_fl.kitti.split_lists import cut_last_fifth
from v2x_fl.kitti.world import Bodies
from v2x_fl.kitti.writer import KittiWriter

from ..labelling import label
from ..simulator import Scan
from .cloud_files import READERS
from .layouts import SPLIT_FOLDERS
from .listing import child, files_by_stem, subfolders
from .numpy_yaml import read_yaml
from .source import Source

log = logging.getLogger(__name__)

_OPV2V_LIDAR_HEIGHT_M = 1.9
_MIRROR = np.array([1, -1, 1])  # CARLA's y points right
_IDENTITY = Pose(np.eye(3), np.zeros(3))
_CLASSES = {"concretetruck": "Truck", "bicyclerider": "Cyclist"}  # of V2V4Real's obj_type
# The recording vehicle has no box in the files. This is the one that OpenCOOD masks.
_OWN_CENTRE_M, _OWN_SIZE_M = np.array([0.5, 0, -0.9]), np.array([4.7, 2.0, 1.8])
_OWN_ID = -(2**62)  # not the agent's, which one of V2V4Real's objects may have too
_LOOKS_FOR_OWN_BOX = 5  # at each other agent


class _Files(NamedTuple):
    scan: Path
    yaml: Path


Scenario = list[list[_Files]]  # each agent's frames


class _Stream(NamedTuple):
    is_val: bool
    is_roadside: bool
    place: int  # among the cars of its scenario, or among its roadside sensors
    frames: list[_Files]
    scenario: Scenario


class _Annotation(NamedTuple):
    has_matrix_pose: bool
    world_from_lidar: Pose
    bodies: Bodies  # in the LiDAR's frame


def is_opv2v(data: Path) -> bool:
    """Whether some numbered folder, up to three deep, has a scan and a YAML file of one name."""
    folders = (path for glob in ("*", "*/*", "*/*/*") for path in data.glob(f"{glob}/"))
    return any(
        files_by_stem(folder, READERS).keys() & files_by_stem(folder, [".yaml"]).keys()
        for folder in folders
        if folder.name.isdecimal()
    )


def import_opv2v(source: Source, out: Path, vehicles: int | None) -> Iterator[tuple[int, int]]:
    """Vehicle k gets the k-th connected car of every scenario. Yields frames done and in all."""
    streams = list(_streams(source.root))
    cars = [stream for stream in streams if not stream.is_roadside]
    most = min(max((s.place + 1 for s in cars if s.is_val == v), default=0) for v in (0, 1))
    if not 0 < (vehicles or most) <= most:
        raise UserError(
            f"{source.root} has both train and val frames for {most} vehicles, not {vehicles or 1}."
        )
    folders = defaultdict[str, list[_Stream]](list)
    for stream in streams:
        place = stream.place % vehicles if vehicles and not stream.is_roadside else stream.place
        folders[f"{'roadside' if stream.is_roadside else 'vehicle'}_{place}"].append(stream)
    first = streams[0].frames[0]
    is_real = _read_annotation(first, Source(source.root, {})).has_matrix_pose
    log.info(
        "%s is read as %s.",
        source.root,
        "V2V4Real, by its 4 × 4 poses: boxes in each LiDAR's frame, not mirrored"
        if is_real
        else "OPV2V or V2XSet, by its poses of six numbers: mirrored out of CARLA's frame",
    )
    done, total, unseen = 0, sum(len(stream.frames) for stream in streams), 0
    for name, own in folders.items():
        height_m = None if is_real or own[0].is_roadside else _OPV2V_LIDAR_HEIGHT_M
        writer = KittiWriter(out / name, "v2v4real" if is_real else "opv2v", height_m, 360)
        if len({stream.is_val for stream in own}) == 2:
            writer.begin(0)
        else:
            log.warning("%s lacks train or val frames, so only `evaluate fusion=…` uses it.", name)
            writer.begin(0, only_shares=True)
        numbers = itertools.count()
        for stream in own:
            own_box = None if is_real or stream.is_roadside else _own_box(stream, source.root)
            for files in stream.frames:
                has_matrix_pose, world_from_lidar, bodies = _read_annotation(files, source)
                if has_matrix_pose != is_real:
                    raise UserError(
                        f"One of {files.yaml} and {first.yaml} has a matrix as its lidar_pose, and "
                        "the other six numbers. Convert each dataset on its own."
                    )
                points = source.clouds.read(source.use(files.scan))
                points[:, 1] *= 1 if is_real else -1
                labelled = label(
                    bodies, Scan(_OWN_ID, points, _IDENTITY, 0.0, False), writer.camera
                )
                unseen += len(bodies.ids) - 1 - len(labelled.object_ids)
                state = {
                    "source": source.name(files.scan),
                    "world_from_lidar": world_from_lidar.matrix.tolist(),
                    "object_ids": labelled.object_ids.tolist(),
                    "own_box": own_box,
                    "is_roadside": stream.is_roadside,
                }
                writer.add(next(numbers), labelled.points, labelled.labels, state)
                yield (done := done + 1), total
        writer.list_frames(sum(len(stream.frames) for stream in own if not stream.is_val))
    if unseen:
        log.info("Boxes left out, as no point of their frame's scan lies in them: %d.", unseen)
    source.report()


def _own_box(stream: _Stream, root: Path) -> list[float] | None:
    """In its LiDAR's frame. Only the other agents' files have a car's box."""
    unmarked, own = Source(root, {}), {files.scan.stem: files for files in stream.frames}
    for frames in stream.scenario:
        for files in frames[:: 1 + len(frames) // _LOOKS_FOR_OWN_BOX]:
            if frames is not stream.frames and (mine := own.get(files.scan.stem)):
                _, world_from_other, bodies = _read_annotation(files, unmarked)
                if (is_own := bodies.ids == int(mine.scan.parent.name)).any():
                    lidar_from_world = _read_annotation(mine, unmarked).world_from_lidar.inverse()
                    return bodies.upright_boxes(lidar_from_world @ world_from_other)[is_own][
                        0
                    ].tolist()
    return None


def _streams(root: Path) -> Iterator[_Stream]:
    """Val is `validate`, or the last fifth of the scenarios, or of a lone one's frames."""
    train = _scenarios(child(root, *SPLIT_FOLDERS["train"])) or _scenarios(root)
    val = _scenarios(child(root, *SPLIT_FOLDERS["val"]))
    if not train:
        raise UserError(
            f"data={root} must hold train/SCENARIO/AGENT/TIME.pcd, or be part of that path."
        )
    if not val and len(train) > 1:
        train, val = cut_last_fifth(train)
    elif not val:
        cut = len(cut_last_fifth(max(train[0], key=len))[0])
        train, val = [[s[:cut] for s in train[0]]], [[s[cut:] for s in train[0]]]
    for is_val, scenarios in ((False, train), (True, val)):
        for scenario in scenarios:
            places = Counter[bool]()
            for frames in filter(None, scenario):
                is_roadside = frames[0].scan.parent.name.startswith("-")
                yield _Stream(is_val, is_roadside, places[is_roadside], frames, scenario)
                places[is_roadside] += 1


def _scenarios(folder: Path | None) -> list[Scenario]:
    """The folder, or those in it. V2XSet's roadside sensors have negative ids."""

    def agents(scenario: Path | None) -> Scenario:
        numbered = (p for p in subfolders(scenario) if p.name.removeprefix("-").isdecimal())
        return [frames for agent in numbered if (frames := _frames(agent))]

    if lone := agents(folder):
        return [lone]
    return [found for scenario in sorted(subfolders(folder)) if (found := agents(scenario))]


def _frames(agent: Path) -> list[_Files]:
    scans, yamls = files_by_stem(agent, READERS), files_by_stem(agent, [".yaml"])
    if lacking := next((scan for time, scan in scans.items() if time not in yamls), None):
        raise UserError(
            f"{lacking.with_suffix('.yaml')} is missing. Each scan needs the YAML file of its name."
        )
    return [_Files(scan, yamls[time]) for time, scan in scans.items()]


def _read_annotation(files: _Files, source: Source) -> _Annotation:
    path, agent = source.use(files.yaml), int(files.scan.parent.name)
    ids, names, poses, sizes_m = [_OWN_ID], ["Car"], [Pose(np.eye(3), _OWN_CENTRE_M)], [_OWN_SIZE_M]
    try:
        stored = read_yaml(path)
        if has_matrix_pose := np.ndim(stored["lidar_pose"]) == 2:
            world_from_lidar = _matrix_pose(_numbers(stored["lidar_pose"], 4, 4))
        else:
            world_from_lidar = _mirrored(_carla_pose(*_numbers(stored["lidar_pose"], 2, 3)))
        for key, car in (stored["vehicles"] or {}).items():
            # As OpenCOOD reads it: the offset is not turned with the car.
            centre_m = _numbers(car["location"], 3) + _numbers(car["center"], 3)
            pose = _carla_pose(centre_m, _numbers(car["angle"], 3))
            if has_matrix_pose:
                # Each agent numbers its own objects, and ass_id is their id in the whole fleet.
                shared_id = int(car.get("ass_id", key))
                ids.append(int(key) + 100 * agent if shared_id == -1 else shared_id)
                poses.append(pose)
            elif int(key) != agent:
                ids.append(int(key))
                poses.append(world_from_lidar.inverse() @ _mirrored(pose))
            else:
                continue
            name = "_".join(car.get("obj_type", "Car").split()) or "Misc"
            names.append(source.classes.rename(name, _CLASSES))
            sizes_m.append(2 * _numbers(car["extent"], 3))
    except (yaml.YAMLError, LookupError, ValueError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path} is not an OPV2V or V2V4Real frame ({type(error).__name__}: {error}). It needs "
            "lidar_pose, as six numbers or a 4 × 4 matrix, and vehicles with location, center, "
            "angle and extent."
        ) from None
    if np.min(sizes_m) <= 0:
        raise UserError(f"{path} has a vehicle whose extent is 0 or less.")
    matrices = np.array([pose.matrix[:3] for pose in poses])
    bodies = Bodies(np.array(ids), np.array(names), matrices, np.array(sizes_m))
    return _Annotation(has_matrix_pose, world_from_lidar, bodies)


def _carla_pose(location_m: FloatArray, angles_deg: FloatArray) -> Pose:
    """OpenCOOD's x_to_world, which V2V4Real's boxes use too: Rz(yaw) Ry(−pitch) Rx(−roll)."""
    roll, yaw, pitch = angles_deg
    return Pose(Rotation.from_euler("ZYX", [yaw, -pitch, -roll], True).as_matrix(), location_m)


def _mirrored(pose: Pose) -> Pose:
    """With y negated in both of its frames."""
    return Pose(pose.rotation * np.outer(_MIRROR, _MIRROR), pose.translation_m * _MIRROR)


def _matrix_pose(matrix: FloatArray) -> Pose:
    pose = Pose.from_matrix(matrix)
    undone = pose.rotation.T @ pose.rotation
    is_rigid = np.allclose(undone, np.eye(3), atol=0.01) and np.allclose(matrix[3], [0, 0, 0, 1])
    if not is_rigid or np.linalg.det(pose.rotation) < 0:
        raise ValueError("lidar_pose is no rotation and translation above a row of 0 0 0 1")
    return pose


def _numbers(values: Any, *shape: int) -> FloatArray:
    return np.asarray_chkfinite(np.array(values, float)).reshape(shape)
