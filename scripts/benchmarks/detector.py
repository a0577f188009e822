"""`model=second` beside a stock SECOND on spconv, each in a process of its own."""

import json
import os
import shutil
import statistics
import sys
from functools import partial
from pathlib import Path

import numpy as np
from support import REAL_DATA, read_csv

from benchmarks.timing import COMMAND, heading, median_s, row, run
from v2x_fl.common.compute import Compute
from v2x_fl.kitti.folder import open_fleet

STOCK = Path(os.environ.get("V2X_FL_STOCK_SECOND", REAL_DATA.parent / "yardsticks/stock_second.py"))
FRAMES, TURNS = 4, 3


def main(scratch):
    embedded = scratch / "embedded"
    run(COMMAND, "collect", "experiment=smoke", "scenario.vehicles=1", "seed=77", f"out={embedded}")
    heading("scans", "code", "train s", "×", "infer s", "×", "peak GB")
    for data in filter(Path.exists, (REAL_DATA / "kitti", REAL_DATA / "carla_fleet", embedded)):
        folder = open_fleet(data)[0]
        codes = {"stock": partial(stock, folder, scratch)} if STOCK.exists() else {}
        for precision in {"float32", Compute.choose("cpu", "auto").precision}:
            codes[precision] = partial(ours, folder, scratch / "run", precision)
        # In turns, since a shared machine's speed drifts.
        turns = np.array([[timed() for timed in codes.values()] for _ in range(TURNS)])
        for name, own in zip(codes, turns.swapaxes(0, 1), strict=True):
            ratios = [
                "{1:.1f} ({0:.1f} to {2:.1f})".format(*np.quantile(column, [0, 0.5, 1]))
                if STOCK.exists() and name != "stock"
                else ""
                for column in (turns[:, 0] / own).T
            ]
            train_s, infer_s, peak_gb = np.median(own, axis=0)
            row(data.name, name, train_s, ratios[0], infer_s, ratios[1], peak_gb)


def stock(folder, scratch):
    """It gets the points that ours reads: those in the labelled view."""
    paths = []
    for frame_id in folder.ids("all")[-FRAMES:]:
        scan = folder.scan(frame_id)
        paths.append(scratch / f"{frame_id}.bin")
        scan[folder.labelled(frame_id, scan)].tofile(paths[-1])
    line, _, peak_gb = run(sys.executable, STOCK, "--repeats=1", *paths)
    return json.loads(line)["train_s"], json.loads(line)["infer_s"], peak_gb


def ours(folder, out, precision):
    shutil.rmtree(out, ignore_errors=True)
    options = "rounds=4", "training.steps=4", "training.split=all", f"precision={precision}"
    *_, peak_gb = run(
        COMMAND, "train", "experiment=paper", *options, f"data={folder.root}", f"out={out}"
    )
    train_s = statistics.median(
        float(r["train_s"]) / int(r["frames"]) for r in read_csv(out / "rounds.csv")[1:]
    )
    return train_s, float(run(sys.executable, "-m", __name__, out, folder.root)[0]), peak_gb


def inference_s(out, data):
    """Reading a scan, cropping it, the network, decoding and NMS, at the stock code's voxel cap."""
    from v2x_fl.common.memory import reuse_freed_memory
    from v2x_fl.detector.storage import load_detector
    from v2x_fl.federated.executors import LocalExecutor

    reuse_freed_memory()
    (folder,), record = open_fleet(data), json.loads((out / "run.json").read_text())
    compute = Compute(record["device"], record["precision"])
    model = load_detector(out / f"models/{folder.name}.safetensors").to(compute.device)
    # A barely trained model scores little, so NMS is given all 4,096 candidates instead.
    model.config = model.config.model_copy(update={"max_voxels_test": 16_000, "min_score": 0.0})

    def detect(frame_id):
        model.detect(folder.labelled_points(frame_id, folder.scan(frame_id)), compute.dtype)

    executor = LocalExecutor()
    with executor.pool(executor.threads(vehicles=1)):  # as `evaluate` runs it
        return statistics.median(
            median_s(partial(detect, i), 2) for i in folder.ids("all")[-FRAMES:]
        )


if __name__ == "__main__":
    print(inference_s(*map(Path, sys.argv[1:])))
