"""The plot and the table of docs/digital.md.

.venv/bin/python scripts/draw_airtime.py OUT_STEM IDEAL_RUN AIRCOMP_RUN DIGITAL_RUN [DIGITAL_RUN …]

Float32 gives the exact average, so it takes the ideal run's AP, and is billed on the digital run's
channels. Larger fleets are billed for the bits that one vehicle of the given runs really sent.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from v2x_fl.files import read_csv, read_run
from v2x_fl.report.bits import report_run
from v2x_fl.report.outcomes import read_outcome
from v2x_fl.report.plots import COLOURS, plot
from v2x_fl.seeding import generator
from v2x_fl.wireless.air import Air
from v2x_fl.wireless.channels import Rayleigh, Scene
from v2x_fl.wireless.link import Link

TABLE_DRAWS = 10
KNEE_DBM = -63  # for the table's last row


def mean(run, column):
    return np.mean([float(row[column]) for row in read_csv(run / "rounds.csv")])


def airtime_s(settings, vehicles, uplink_bits, downlink_bits, analog_uses=0, draws=None):
    """Of a whole run."""
    link, channel = (
        kind(**{key: value for key, value in settings[name].items() if key != "_target_"})
        for kind, name in ((Link, "link"), (Rayleigh, "channel"))
    )
    uses = []
    for index in range(1, (draws or settings["rounds"]) + 1):
        rng = generator(settings["seed"], "channel", index)
        channels = channel(Scene(index, vehicles, link.antennas), rng)
        air = Air(link, channels, np.ones(vehicles), np.ones(vehicles, bool))
        air.report(uplink_bits)
        air.broadcast(downlink_bits)
        uses.append(air.bill()["channel_uses"] + analog_uses)
    return settings["rounds"] * np.mean(uses) / link.bandwidth_hz


def limit_s(run, settings):
    """The uplink at the limit, and the one broadcast at that of a lone Gaussian source."""
    with tempfile.TemporaryDirectory() as scratch:
        rate = report_run(run, None, None, Path(scratch))
        rounds = read_csv(Path(scratch, "rate_by_round.csv"))
    signal, noise = np.array([[row["signal_var"], row["noise_var"]] for row in rounds], float).T
    error = rate["relative_error"] * (signal + noise) / rate["devices"] / 4
    bits = np.mean(np.log2(1 + (signal + noise / rate["devices"]) / error)) / 2
    return airtime_s(settings, 4, rate["sum_rate_bits"] / 4, bits * rate["dimensions"])


def main(stem, ideal, aircomp, *digital):
    settings, values = read_run(digital[0])["settings"], mean(aircomp, "analog_uses")
    schemes = {
        "float32": (32 * values, 32 * values),
        "digital": (mean(digital[0], "uplink_bits"), mean(digital[0], "downlink_bits")),
        "aircomp": (mean(aircomp, "uplink_bits"), mean(aircomp, "downlink_bits"), values),
    }
    weak = settings | {"link": settings["link"] | {"power_dbm": KNEE_DBM}}
    for vehicles, used in [*((count, settings) for count in (4, 8, 16, 32, 64)), (4, weak)]:
        times_s = (airtime_s(used, vehicles, *s, draws=TABLE_DRAWS) for s in schemes.values())
        print(f"| {vehicles} | " + " | ".join(f"{time_s:.2f}" for time_s in times_s) + " |")

    def point(run):
        return settings["rounds"] * mean(run, "airtime_s"), read_outcome(run).mean

    points = {
        "float32": [(airtime_s(settings, 4, *schemes["float32"]), read_outcome(ideal).mean)],
        "UM-AirComp": [point(aircomp)],
        "Our digital code": [point(run) for run in digital],
    }
    limits = [(limit_s(run, settings), read_outcome(run).mean) for run in digital]
    print(points, limits)
    with plot(stem, 5.5, 3.2) as figure:
        axes = figure.subplots()
        for name, own in points.items():
            axes.plot(*np.transpose(own), label=name, markersize=7, linestyle="")
        style = {"color": COLOURS[2], "fillstyle": "none", "markersize": 7}
        axes.plot(*np.transpose(limits), "D", label="The limit at that code's error", **style)
        axes.set(xscale="log", xlim=(1, 100), ylim=(80, 92), ylabel="Car AP (%, 3d, IoU 0.5)")
        axes.set_xlabel("Total airtime, both directions (s)")
        axes.set_xticks([1, 2, 5, 10, 20, 50, 100], ["1", "2", "5", "10", "20", "50", "100"])
        figure.legend(loc="outside upper center", ncols=2)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
