"""Every Python entry in the docs, in a process of its own, on a small input and on ten times that.

Each case imports what it needs, makes its input for n = 1 or 10, and returns the call to time.
Those that read data or a run also get a stored run of that size, which another process has made.
"""

import copy
import io
import json
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import COMMAND, heading, median_s, row, run

RNG = np.random.default_rng(77)


def _scene(n):
    return ["scenario=intersection", "seed=77", f"recording.train_s={n}0", f"recording.val_s={n}0"]


def _use_case(name, stored, *overrides):
    """Each call gets a new folder, or it would find its work done."""
    import v2x_fl

    return lambda: getattr(v2x_fl, name)(*overrides, out=tempfile.mkdtemp(dir=stored.parent))


def whole_run(n, stored):
    return _use_case("run", stored, *_scene(n), f"rounds={3 * n}")


def train(n, stored):
    return _use_case("train", stored, f"data={stored}/data", f"rounds={3 * n}")


def evaluate(n, stored):
    return _use_case("evaluate", stored, f"run={stored}")


def open_run(n, stored):
    import v2x_fl

    def tables():
        opened = v2x_fl.open_run(stored)
        return opened.rounds, opened.ap, opened.headline

    return tables


def ticks(n, stored):
    import v2x_fl

    return lambda: sum(
        len(frame.points) + len(frame.boxes)
        for tick in v2x_fl.open_dataset(stored / "data").ticks()
        for frame in tick.values()
    )


def draw_frame(n, stored):
    from matplotlib.figure import Figure

    import v2x_fl

    frames = v2x_fl.open_dataset(stored / "data").frames("vehicle_0")[:n]

    def draw():
        for frame in frames:
            v2x_fl.draw_frame(frame, axes=Figure().subplots()).figure.savefig(io.BytesIO())

    return draw


def detect(n):
    from hydra import compose, initialize_config_module
    from hydra.utils import instantiate

    from v2x_fl.detector.anchors import PUBLISHED_SHAPES
    from v2x_fl.detector.second.network import Second

    with initialize_config_module("v2x_fl.conf", version_base="1.3"):
        model = Second(instantiate(compose("pipeline").model, _convert_="all"), PUBLISHED_SHAPES)
    clumps = RNG.uniform([0, -40, -2, 0], [70, 40, 0, 1], (100 * n, 1, 4))
    return partial(model.detect, (clumps + RNG.normal(0, 0.3, (100 * n, 120, 4))).reshape(-1, 4))


def load_detector(n):
    from support import build

    import v2x_fl
    from v2x_fl.detector import storage
    from v2x_fl.detector.anchors import PUBLISHED_SHAPES
    from v2x_fl.detector.second.network import Second

    folder, config = tempfile.TemporaryDirectory(), f"model=second{'_small' * (n == 1)}"
    storage.save_detector(Second(build("model", config), PUBLISHED_SHAPES), Path(folder.name, "m"))
    return lambda: v2x_fl.load_detector(Path(folder.name, "m"))


def exchange(n):
    import torch

    from v2x_fl.federated.aggregators import AirComp
    from v2x_fl.federated.exchange import Exchange

    model = torch.nn.Sequential(*(torch.nn.Linear(100, 100) for _ in range(10 * n)))
    models = [copy.deepcopy(model) for _ in range(6)]
    aggregate = Exchange(models, AirComp())
    for parameter in (parameter for own in models for parameter in own.parameters()):
        parameter.data += 1e-3 * torch.randn_like(parameter)
    return aggregate


def _problem(antennas, vehicles=6):
    from v2x_fl.wireless.link import Link

    h, g = 1e-3 * RNG.normal(size=(2, vehicles, 2 * antennas)).view(complex)
    return Link(antennas=antennas).problem(h, g)


def solver(module, name, antennas, n):
    solvers = __import__(f"v2x_fl.wireless.solvers.{module}", fromlist=[name])
    return partial(getattr(solvers, name)(), _problem(antennas * n), RNG)


def sdr(n):
    from v2x_fl.wireless.solvers.sdr import Sdr

    return partial(Sdr(), _problem(4, 2 * n), RNG)


def lower_bound(n):
    from v2x_fl.wireless.bound import mse_lower_bound

    return partial(mse_lower_bound, _problem(300 * n))


def worst_mse(n):
    from v2x_fl.wireless import link

    problem = _problem(300 * n)
    return lambda: link.worst_mse(problem, link.with_best_receivers(problem, None, np.ones(6) / 9))


def _source(dimensions, devices):
    from v2x_fl.coding.source import Source

    return Source.of(RNG.lognormal(size=dimensions), RNG.lognormal(size=(dimensions, devices)))


def sum_rate(n):
    from v2x_fl.coding.sum_rate import least_sum_rate

    source = _source(30_000 * n, 12)
    return partial(least_sum_rate, source, 3 * source.distortion_floor)


def corner(n):
    from v2x_fl.coding.region import corner_bits

    source = _source(30_000 * n, 12)
    return partial(corner_bits, source, RNG.random(source.noise_var.shape), list(range(12)))


def achieves(n):
    from v2x_fl.coding import region

    source = _source(1, 3 * n)
    return partial(region.achieves, source, RNG.uniform(0, 2, 3 * n), 3 * source.distortion_floor)


def plan(n):
    from v2x_fl.coding.accuracy import Convex, cheapest_plan

    goal = Convex(accuracy=0.5, smoothness=1.0, radius=1.0)
    return partial(cheapest_plan, _source(3000 * n, 12), goal, 10**7)


def deliver(n):
    from v2x_fl.coding.source import Source
    from v2x_fl.coding.uplink import deliver_gradient

    source, size = Source.of(100.0, 1.0, 6, 50_000 * n), 50_000 * n
    views = (10 * RNG.normal(size=size) + RNG.normal(size=(6, size))).astype(np.float32)
    return partial(deliver_gradient, views, source, 2 * source.distortion_floor, RNG.spawn(6))


def loss_bound(n):
    from v2x_fl.federated.loss_bound import excess_loss_bound

    constants = {"convexity": 0.1, "smoothness": 40, "samples": 1000, "vehicles": 10}
    return partial(excess_loss_bound, RNG.random(1000 * n), initial_excess=1, **constants)


STORED_CASES = {
    "run": ("80 frames, 3 rounds", whole_run),
    "train": ("80 frames, 3 rounds", train),
    "evaluate": ("40 frames", evaluate),
    "open_run": ("its tables, of 3 rounds", open_run),
    "open_dataset, ticks": ("80 frames' points and boxes", ticks),
    "draw_frame": ("1 frame, to PNG", draw_frame),
}
CASES = STORED_CASES | {
    "load_detector": ("`second_small`, then `second`", load_detector),
    "detect": ("12,000 points", detect),
    "Exchange": ("6 × 100,000 values", exchange),
    "Baseline": ("300 antennas", partial(solver, "fixed", "Baseline", 300)),
    "Fixed": ("300 antennas", partial(solver, "fixed", "Fixed", 300)),
    "Agp": ("300 antennas", partial(solver, "agp", "Agp", 300)),
    "AgpRefined": ("300 antennas", partial(solver, "refined", "AgpRefined", 300)),
    "Pam": ("20 antennas", partial(solver, "pam", "Pam", 20)),
    "Joint": ("20 antennas", partial(solver, "joint", "Joint", 20)),
    "Sdr": ("2 vehicles, 4 antennas", sdr),
    "mse_lower_bound": ("300 antennas", lower_bound),
    "with_best_receivers, worst_mse": ("300 antennas", worst_mse),
    "least_sum_rate": ("30,000 dimensions", sum_rate),
    "corner_bits": ("30,000 dimensions", corner),
    "achieves": ("3 devices", achieves),
    "cheapest_plan": ("3,000 dimensions", plan),
    "deliver_gradient": ("6 × 50,000 values", deliver),
    "excess_loss_bound": ("1,000 rounds", loss_bound),
}


def main(scratch):
    for n in (1, 10):
        run(COMMAND, "run", *_scene(n), f"rounds={3 * n}", f"out={scratch}/run-{n}")
    heading("entry", "small input", *["cold (s)", "warm (ms)", "peak (GB)"] * 2)
    for name, (small, _) in CASES.items():
        cells = []
        for n in (1, 10):
            stored = [scratch / f"run-{n}"] if name in STORED_CASES else []
            child = run(
                sys.executable, "-m", __name__, name, n, *stored, kernels=scratch / f"{name} {n}"
            )
            cells += [*json.loads(child.last_line), child.peak_gb]
        row(f"`{name}`", small, *cells)


if __name__ == "__main__":
    start_s = time.perf_counter()
    (call := CASES[sys.argv[1]][1](int(sys.argv[2]), *map(Path, sys.argv[3:])))()
    cold_s = time.perf_counter() - start_s
    warm_s = timeit.timeit(call, number=1) if cold_s > 20 else median_s(call, 3)
    print(json.dumps([cold_s, 1e3 * warm_s]))
