"""Recognise a dataset's layout, and write it as one KITTI folder or a fleet of them."""

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from v2x_fl.common.files import dump_record, write_whole
from v2x_fl.errors import UserError
from v2x_fl.kitti.conventions import DatasetOptions
from v2x_fl.kitti.folder import KittiFolder, log_conventions, open_fleet
from v2x_fl.kitti.layout import VEHICLE_FILE
from v2x_fl.kitti.splitting import split_dataset

from .frames import write_dataset
from .layouts import Part, find_vehicles, read_vehicle
from .listing import child
from .opv2v import import_opv2v, is_opv2v
from .source import Source

_KITTI_VEHICLES = 4
_OTHER_LAYOUTS = (
    "`convert` also takes velodyne/SEQUENCE/ID.bin, points/ID.npy beside labels/ID.txt, "
    "SCENARIO/AGENT/TIME.pcd with TIME.yaml, or a folder of .pcd, .ply, .npy or .bin scans."
)


def convert_dataset(
    data: Path,
    out: Path,
    vehicles: int | None,
    skew: float,
    seed: int,
    classes: Mapping[str, str],
    dataset: DatasetOptions,
) -> Iterator[tuple[int, int]]:
    """Yields frames done and in all.

    Recordings keep their cars, and KITTI's object layout is split among vehicles. Any other
    layout is split only if `vehicles` is given.
    """
    source = Source(data, classes)
    is_recording, found = is_opv2v(data), dict[Path, list[Part]]()
    if not is_recording:
        found = find_vehicles(data)
    is_kitti = not is_recording and all(part.is_kitti for own in found.values() for part in own)
    if dataset != DatasetOptions() and (is_recording or not (is_kitti or vehicles)):
        raise UserError("dataset.* would do nothing: it acts where a dataset is split.")
    if is_recording:
        if skew:
            raise UserError("skew is for splitting one dataset. Recordings keep their cars.")
        yield from import_opv2v(source, out, vehicles)
        return
    if is_kitti:
        kitti = _open_kitti(data, dataset, hint="" if found else f" {_OTHER_LAYOUTS}")
        if classes:
            raise UserError("classes would do nothing: a KITTI dataset is split as it is.")
        yield from split_dataset(kitti, out, vehicles or _KITTI_VEHICLES, skew, seed)
    elif vehicles is None:
        if skew:
            raise UserError("skew would do nothing: this layout is split only with vehicles=K.")
        yield from _import(source, found, out)
    else:
        _require_one(data, len(found))
        whole = out / "whole"
        for done, total in _import(source, found, whole):
            yield done // 2, total
        try:
            for done, total in split_dataset(
                open_fleet(whole, dataset)[0], out, vehicles, skew, seed
            ):
                yield (total + done) // 2, total
        except UserError as error:
            raise UserError(str(error).replace(str(whole), str(data))) from None
        shutil.rmtree(whole)


def _open_kitti(data: Path, dataset: DatasetOptions, hint: str) -> KittiFolder:
    try:
        fleet = open_fleet(data, dataset)
    except UserError as error:
        raise UserError(f"{error}{hint}") from None
    _require_one(data, len(fleet))
    log_conventions(fleet)
    return fleet[0]


def _require_one(data: Path, vehicles: int) -> None:
    if vehicles > 1:
        raise UserError(f"data={data} holds {vehicles} vehicles already. Name one of them.")


def _import(source: Source, found: dict[Path, list[Part]], out: Path) -> Iterator[tuple[int, int]]:
    """A lone vehicle is written as `out` itself, and several each under its folder's name."""
    datasets = {root: read_vehicle(source, parts) for root, parts in found.items()}
    done, total = 0, sum(len(dataset.frames) for dataset in datasets.values())
    for root, dataset in datasets.items():
        target = out / root.name if len(datasets) > 1 else out
        for _ in write_dataset(source, dataset, target):
            yield (done := done + 1), total
        if record := child(found[root][0].root, VEHICLE_FILE):
            shutil.copyfile(source.use(record), target / VEHICLE_FILE)
        elif not any(frame.labelled for frame in dataset.frames.values()):
            # Nothing was labelled in a camera's view alone, so detections are wanted all round.
            write_whole(target / VEHICLE_FILE, dump_record({"labelled_fov_deg": 360}))
    source.report()
