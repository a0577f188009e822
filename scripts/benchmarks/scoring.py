"""`v2x-fl score`, whole process, on as many frames as KITTI's val has."""

import itertools
import shutil

from support import REAL_DATA

from benchmarks.timing import COMMAND, heading, median_s, row, run


def main(scratch):
    source = REAL_DATA / "kitti_scoring"
    if not source.exists():
        return print(f"Skipped: no {source}")
    heading("frames", "s")
    for frames in (500, 3769):
        for kind in ("label_2", "detections"):
            (scratch / kind).mkdir(exist_ok=True)
            for index, path in zip(
                range(frames), itertools.cycle(sorted((source / kind).iterdir()))
            ):
                shutil.copyfile(path, scratch / kind / f"{index:06d}.txt")
        words = [
            f"labels={scratch}/label_2",
            f"detections={scratch}/detections",
            f"out={scratch}/out",
        ]
        row(frames, median_s(lambda words=words: run(COMMAND, "score", *words), 3))
