"""Time and peak memory of the commands that read a dataset, on the demo's and on ten times that.

The larger one repeats the demo's frames as hard links. $V2X_FL_DEMO_DATA names a collected demo,
which skips collecting, and $V2X_FL_DEMO_RUN a trained run whose models are scored.
"""

import os
from pathlib import Path

from benchmarks.timing import COMMAND, heading, row, run
from v2x_fl.kitti.folder import open_fleet


def repeated(demo, out, times):
    for folder in open_fleet(demo):
        root = out / folder.name
        for kind in ("velodyne", "label_2", "calib"):
            (root / "training" / kind).mkdir(parents=True)
            for frame_id in folder.ids("all"):
                for copy in range(times):
                    path = folder.path(kind, frame_id)
                    (root / "training" / kind / f"{copy}{path.name}").hardlink_to(path)
        (root / "ImageSets").mkdir()
        val = (f"{copy}{frame_id}\n" for copy in range(times) for frame_id in folder.ids("val"))
        (root / "ImageSets/val.txt").write_text("".join(val))
    return out


def main(scratch):
    if not (demo := Path(os.environ.get("V2X_FL_DEMO_DATA", scratch / "demo"))).exists():
        run(COMMAND, "collect", f"out={demo}")
    heading("frames", "command", "s", "peak (GB)")
    for times in (1, 10):
        data, out = repeated(demo, scratch / f"data-{times}", times), scratch / f"run-{times}"
        for command, *options in (
            ("inspect",),
            ("train", "rounds=2", f"out={out}"),
            ("evaluate", f"run={os.environ.get('V2X_FL_DEMO_RUN', out)}", f"out={out}-ap"),
        ):
            _, wall_s, peak_gb = run(COMMAND, command, f"data={data}", *options)
            row(2400 * times, command, wall_s, peak_gb)
