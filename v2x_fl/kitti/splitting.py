"""Deal one KITTI dataset out among vehicles."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np

from v2x_fl.common.files import dump_record, write_whole
from v2x_fl.common.seeding import generator
from v2x_fl.errors import UserError
from v2x_fl.kitti.folder import KittiFolder
from v2x_fl.kitti.layout import VEHICLE_FILE, Split
from v2x_fl.kitti.writer import frame_files, write_frame, write_splits

_SPLITS: tuple[Split, ...] = ("train", "val")


def split_dataset(
    source: KittiFolder, out: Path, vehicles: int, skew: float, seed: int
) -> Iterator[tuple[int, int]]:
    """Copies each frame to one vehicle, in the split it had. Yields frames done and in all."""
    shares = _deal(source, vehicles, skew, generator(seed, "split"))
    done, total = 0, len(source.ids("all"))
    for number in range(vehicles):
        root, own = out / f"vehicle_{number}", {split: shares[split][number] for split in _SPLITS}
        record = {"simulator": source.simulator, **asdict(source.conventions)}
        record |= {"home_region": source.home_region} if source.home_region else {}
        if marked := source.model_labelled & (own["train"] | own["val"]):
            record["model_labelled"] = sorted(marked)
        write_whole(root / VEHICLE_FILE, dump_record(record))
        write_splits(root, {k: [i for i in source.ids("all") if i in own[k]] for k in own})
        for frame_id in own["train"] | own["val"]:
            write_frame(root, frame_id, frame_files(source, frame_id))
            yield (done := done + 1), total


def _deal(
    source: KittiFolder, vehicles: int, skew: float, rng: np.random.Generator
) -> dict[Split, list[set[str]]]:
    """Under skew each kind of frame is shared by a Dirichlet(1/skew) draw, in both splits alike."""
    if source.shared_ids("train", "val"):
        raise UserError(
            f"Train and val of {source.root} share frames. Part them in ImageSets before splitting."
        )
    odds = defaultdict[object, np.ndarray](lambda: rng.dirichlet(np.full(vehicles, 1 / skew)))
    shares = {}
    for split in _SPLITS:
        if len(ids := rng.permutation(source.ids(split)).tolist()) < vehicles:
            raise UserError(
                f"{source.root} has {len(ids)} {split} frames, too few for vehicles={vehicles}. "
                f"Lower that, or list more in ImageSets/{split}.txt."
            )
        shares[split] = own = [set[str]() for _ in range(vehicles)]
        for place, frame_id in enumerate(ids):
            if skew and place >= vehicles:  # everyone gets one first
                own[rng.choice(vehicles, p=odds[_kind(source, frame_id)])].add(frame_id)
            else:
                own[place % vehicles].add(frame_id)
    return shares


def _kind(source: KittiFolder, frame_id: str) -> tuple[bool, bool, bool]:
    names = source.annotations[frame_id].labels.names
    return "Pedestrian" in names, "Cyclist" in names, bool((names == "Car").sum() > 4)
