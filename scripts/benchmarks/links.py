"""One aggregation of the full SECOND, coding it, and the rate limit beside a convex solver."""

import time

import cvxpy as cp
import numpy as np
from support import build

from benchmarks.timing import heading, median_s, row
from v2x_fl.coding.source import Source
from v2x_fl.coding.sum_rate import least_sum_rate
from v2x_fl.detector.anchors import PUBLISHED_SHAPES
from v2x_fl.detector.second.network import Second
from v2x_fl.federated.parameters import layout_of, to_vector
from v2x_fl.federated.server import Server
from v2x_fl.wireless.channels import Places


def main(scratch):
    rng, model = np.random.default_rng(0), Second(build("model", "model=second"), PUBLISHED_SHAPES)
    layout = layout_of(model)
    initial = to_vector(model, layout)
    models = initial + 1e-3 * rng.standard_normal((4, len(initial)), np.float32)
    heading(f"4 vehicles, {len(initial):,} values", "s")
    row("drawing as many normals", median_s(lambda: rng.standard_normal(models.shape, np.float32)))
    # Behind buildings, so that each has all 19 clusters, and near enough that none waits.
    places_m = np.array([[50.0, 0, -3], [0, 50, -3], [-35, 35, -3], [35, -35, -3]])
    places = Places(places_m, np.full(4, 10.0), np.zeros(4, bool))
    flat = "aggregator=ideal", "payload=model", "payload=update", "aggregator=digital"
    street = "link=street channel=urban"
    for option in (*flat, street, f"{street} link.downlink=analog"):
        aggregator = build("aggregator", *option.split())
        server = Server(
            aggregator, initial, layout, "abcd", [1] * 4, seed=0, drive=lambda _: places
        )

        def aggregate(server=server):  # with the server's checks, and a copy for each vehicle
            server.models, server.rounds_done = models, 0
            assert all(row.get("took_part", 1) for row in server.aggregate())

        row(option, median_s(aggregate, 3))

    print()
    heading("dimensions", "devices", "least_sum_rate (s)", "cvxpy (s)")
    for dimensions in (100, 1000, 1_000_000):
        source = Source.of(rng.lognormal(size=dimensions), rng.lognormal(size=(dimensions, 16)))
        ours_s = median_s(lambda s=source: least_sum_rate(s, 2 * s.distortion_floor), 3)
        row(dimensions, 16, ours_s, general_s(source) if dimensions <= 1000 else "-")


def general_s(source):
    start_s, distortion = time.perf_counter(), 2 * source.distortion_floor
    r, log_d = cp.Variable(source.noise_var.shape, nonneg=True), cp.Variable(len(source.floors))
    q = cp.multiply(1 - cp.exp(-2 * r), 1 / source.noise_var)
    nats = cp.Problem(
        cp.Minimize(cp.sum(r) + cp.sum(cp.logistic(np.log(source.signal_var) - log_d)) / 2),
        [cp.sum(cp.exp(log_d)) <= distortion, cp.sum(q, axis=1) >= cp.exp(-log_d)],
    ).solve(cp.CLARABEL)
    elapsed_s = time.perf_counter() - start_s
    np.testing.assert_allclose(
        nats / np.log(2), least_sum_rate(source, distortion).sum_rate_bits, 1e-4
    )
    return elapsed_s
