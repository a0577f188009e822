"""Collecting: ticks a second, with labelling and writing, for four 64-line sensors."""

import logging
import time

import carla
from stand_in.client import ClientWithoutManager, Host
from stand_in.server import Quirks
from support import build

from benchmarks.timing import heading, row

EVERY_TICK = [
    "recording.interval_s=0.1",
    "recording.warm_up_s=1",
    "recording.train_s=15",
    "recording.val_s=0.1",
]


def main(scratch):
    logging.disable()
    carla.Client = ClientWithoutManager
    heading("simulator", "field of view", "ticks a second")
    with Host() as host:
        for fov_deg in (90, 360):
            scene = [*EVERY_TICK, f"scenario.lidar.horizontal_fov_deg={fov_deg}"]
            row(
                "embedded",
                fov_deg,
                _rate(build("collector", *scene), scratch / f"embedded-{fov_deg}"),
            )
            # The stand-in repeats one sweep, but still shares the cores with the client.
            episodes = build("recording", *scene).episodes
            server = host.StandIn(build("scenario", *scene), episodes, 0.3, Quirks(canned=True))
            collector = build(
                "collector", *scene, "simulator=carla", f"simulator.port={server.port()}"
            )
            row(
                "CARLA client, with the stand-in",
                fov_deg,
                _rate(collector, scratch / f"carla-{fov_deg}"),
            )
            server.close()


def _rate(collector, out):
    """Over ticks 30 to 150. The last of them waits until every frame is on disk."""
    times_s = []
    collector(out, lambda done, total: times_s.append(time.perf_counter()))
    return 120 / (times_s[149] - times_s[29])
