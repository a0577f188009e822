"""`model=second` beside a stock SECOND on spconv, each in a process of its own."""

import json
import os
import statistics
import sys
from functools import partial
from pathlib import Path

from support import REAL_DATA, read_csv

from benchmarks.timing import COMMAND, heading, median_s, row, run
from v2x_fl.kitti.folder import open_fleet

STOCK = Path(os.environ.get("V2X_FL_STOCK_SECOND", REAL_DATA.parent / "yardsticks/stock_second.py"))
FRAMES = 4


def main(scratch):
    run(
        COMMAND,
        "collect",
        "experiment=smoke",
        "scenario.vehicles=1",
        "seed=77",
        f"out={scratch}/embedded",
    )
    heading("scans", "code", "train s", "×", "infer s", "×", "peak GB")
    for data in (REAL_DATA / "kitti", REAL_DATA / "carla_fleet", scratch / "embedded"):
        if not data.exists():
            continue
        folder = open_fleet(data)[0]
        ids = folder.ids("all")[-FRAMES:]
        stock = {"train_s": float("nan"), "infer_s": float("nan")}
        if STOCK.exists():
            # The stock code gets the points that ours reads: those in the labelled view.
            for frame_id in ids:
                scan = folder.scan(frame_id)
                scan[folder.labelled(frame_id, scan)].tofile(scratch / f"{frame_id}.bin")
            line, _, peak_gb = run(
                sys.executable, STOCK, "--repeats=2", *(scratch / f"{i}.bin" for i in ids)
            )
            stock = json.loads(line)
            row(data.name, "stock", stock["train_s"], "", stock["infer_s"], "", peak_gb)
        for precision in ("auto", "float32"):
            out = scratch / f"{data.name}-{precision}"
            options = [
                "rounds=4",
                "training.steps=4",
                "training.split=all",
                f"precision={precision}",
            ]
            *_, peak_gb = run(
                COMMAND, "train", "experiment=paper", *options, f"data={folder.root}", f"out={out}"
            )
            train_s = statistics.median(
                float(r["train_s"]) / int(r["frames"]) for r in read_csv(out / "rounds.csv")[1:]
            )
            infer_s = float(run(sys.executable, "-m", __name__, out, folder.root)[0])
            used = json.loads((out / "run.json").read_text())["precision"]
            row(
                data.name,
                used,
                train_s,
                stock["train_s"] / train_s,
                infer_s,
                stock["infer_s"] / infer_s,
                peak_gb,
            )


def inference_s(out, data):
    """Reading a scan, cropping it, the network, decoding and NMS, at the stock code's voxel cap."""
    from v2x_fl.common.compute import Compute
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
