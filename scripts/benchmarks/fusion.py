"""One ego's late fusion: decoding, correcting the poses and merging, beside plain suppression."""

import runpy
from pathlib import Path

import numpy as np

from benchmarks.timing import heading, median_s, row
from v2x_fl.cooperation import Late, Observation
from v2x_fl.detector import Detections
from v2x_fl.geometry import Pose

EXAMPLE = Path(__file__).parents[2] / "examples/my_fusion.py"


def fleet(rng, members, boxes):
    """Each sees a random half of the same parked rows, and reports a pose that is 0.6 m off."""
    rows, places = np.divmod(np.arange(2 * boxes), 10)
    sizes_m = rng.uniform([3.5, 1.6, 1.4], [5.2, 2.1, 1.8], (2 * boxes, 3))
    world = np.column_stack([6 * places, 8 * rows, 0 * rows - 0.9, sizes_m, 0 * rows])
    for _ in range(members):
        pose = Pose.upright(*rng.uniform(0, 50, 2), 0, rng.uniform(-3, 3))
        seen = pose.inverse().apply_to_boxes(rng.permutation(world)[:boxes])
        seen += rng.normal(0, [0.1, 0.1, 0.03, 0.1, 0.05, 0.05, 0.02], seen.shape)
        found = Detections(seen, np.full(boxes, "Car"), rng.uniform(0.5, 1, boxes))
        believed = pose @ Pose.upright(*rng.normal(0, 0.6, 2), 0, rng.normal(0, 0.01))
        yield Observation(0, believed, None, found, None)


def main(scratch):
    plain, late = runpy.run_path(EXAMPLE)["Plain"](), Late(pose_noise_m=0.6, pose_noise_deg=0.6)
    heading("members", "boxes each", "late (ms)", "without correction", "examples/my_fusion.py")
    for members, boxes in ((4, 13), (8, 13), (8, 40), (32, 13)):
        ego, *others = fleet(np.random.default_rng(0), members, boxes)
        cells = []
        for fusion in (late, late.model_copy(update={"correct_poses": False}), plain):
            messages = [fusion.send(own, b"") for own in others]
            cells.append(1000 * median_s(lambda f=fusion, e=ego, m=messages: f.fuse(e, m), 101))
        row(members, boxes, *cells)
