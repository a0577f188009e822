"""A training step of `model=pointpillars` beside the same network from stock torch layers.

Both have the published range, the same weights and scans, and our targets and loss. They take
turns on one thread, in float32, and the time is the process's CPU time. The plain form's pillars
are made before the clock starts, as a data loader would, and ours are made within it.
"""

import statistics
import time

import numpy as np
import torch
from detector.plain_pointpillars import PlainPointPillars
from support import REAL_DATA, build

from benchmarks.timing import COMMAND, heading, row, run
from v2x_fl.common.memory import reuse_freed_memory
from v2x_fl.detector import LossOptions
from v2x_fl.detector.anchors import PUBLISHED_SHAPES
from v2x_fl.detector.loss import Predictions, detection_loss
from v2x_fl.kitti.folder import open_fleet
from v2x_fl.tasks.detection.frames import GivenFrames, TrainingFrames

FRAMES = 4


def main(scratch):
    embedded = scratch / "embedded"
    run(COMMAND, "collect", "experiment=smoke", "scenario.vehicles=1", "seed=77", f"out={embedded}")
    reuse_freed_memory()
    torch.set_num_threads(1)
    heading("scans", "plain s", "plain, channels last s", "ours s", "×", "× channels last")
    for data in (REAL_DATA / "kitti", REAL_DATA / "carla_fleet", embedded):
        if data.exists():
            plain_s, last_s, ours_s = step_times_s(open_fleet(data)[:1])
            row(data.name, plain_s, last_s, ours_s, plain_s / ours_s, last_s / ours_s)


def step_times_s(folders):
    """The median of each form, over frames augmented by the published recipe."""
    published = "model=pointpillars", "model.x_m=[0,69.12]", "model.y_m=[-39.68,39.68]"
    ours = build("model", *published).build(PUBLISHED_SHAPES)
    models = PlainPointPillars(), PlainPointPillars().to(memory_format=torch.channels_last), ours
    for plain in models[:2]:
        plain.load_state_dict(ours.state_dict(), strict=False)
    optimisers = [torch.optim.AdamW(model.parameters(), 1e-4, fused=True) for model in models]
    frames = TrainingFrames(
        [GivenFrames(own, "all") for own in folders], ours.config.classes, ours.road_z_m
    )
    augment, rng = build("training", "training=paper").augmentation, np.random.default_rng(77)
    times_s = [[] for _ in models]
    for index in range(FRAMES + 1):
        scan, objects = augment(*frames[index % len(frames)], frames.cutouts, rng)
        pillars = models[0].pillars([scan])
        for model, optimiser, own_s in zip(models, optimisers, times_s, strict=True):
            start_s = time.process_time()
            if model is ours:
                loss = ours.loss([scan], [objects], LossOptions())
            else:
                loss = detection_loss(Predictions(*model(*pillars)), [ours.anchors.assign(objects)])
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            own_s.append(time.process_time() - start_s)
    return [statistics.median(own_s[1:]) for own_s in times_s]  # the first step may compile
