"""The moving link's error and overhead against the spacing of its pilots, on the demo's drive."""

import numpy as np
from support import build

import v2x_fl
from benchmarks.timing import heading, row
from v2x_fl.federated import Segment
from v2x_fl.federated.server import Server
from v2x_fl.wireless import RecordedTrajectory

VALUES, ROUNDS = 216_461, 30  # second_small's; the rounds are spread over the drive
OVERHEADS = ("sweep_uses", "pilot_uses", "guard_uses", "control_uses")


def measure(data, *options):
    """Of independent updates: the median error over their mean's power, and the overhead in %."""
    aggregator = build("aggregator", "link=street", "channel=urban", "channel.round_s=14", *options)
    layout, rng = [Segment("all", "parameter", slice(0, VALUES))], np.random.default_rng(0)
    drive, initial = RecordedTrajectory(data, "abcd"), np.zeros(VALUES, np.float32)
    server = Server(aggregator, initial, layout, "abcd", [1] * 4, seed=1, drive=drive)
    errors, overhead, total = [], 0, 0
    for _ in range(ROUNDS):
        server.models += rng.standard_normal(server.models.shape, np.float32)
        rows = server.aggregate()
        if senders := [own for own in rows if own["took_part"]]:
            errors.append(sum(own["mse_realised"] for own in senders))
        overhead += sum(rows[0][key] for key in OVERHEADS)
        total += rows[0]["channel_uses"]
    return float(np.median(errors)), 100 * overhead / total


def main(scratch):
    # The drive does not depend on the LiDAR, so a coarse one saves time.
    data = v2x_fl.collect("seed=1", "scenario.lidar.azimuth_step_deg=5", out=scratch / "data").path
    heading(
        "pilot spacing", "10 m/s: error", "held", "overhead", "30 m/s: error", "held", "overhead"
    )
    for spacing in (4, 7, 14, 28, 56, "auto"):
        cells = []
        for speed_mps in (10, 30):
            options = f"link.ofdm.pilot_spacing={spacing}", f"channel.speed_mps={speed_mps}"
            error, overhead = measure(data, *options)
            cells += [error, measure(data, *options, "link.ofdm.predict=false")[0], overhead]
        row(spacing, *cells)

    print()
    heading("at the recorded speeds", "error", "overhead")
    for option in (
        "link=street",
        "link.ofdm.wait_below_db=null",
        "link.rf_chains=2",
        "link.ofdm.frequency_offset_hz=100",
        "channel.scatterer_speed_mps=16.7",
        "link=one_design",
    ):
        row(option, *measure(data, option))
