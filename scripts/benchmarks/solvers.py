"""The solvers' times, beside AGP written plainly in NumPy."""

import numpy as np
from support import draw_problem

from benchmarks.timing import heading, median_s, row
from v2x_fl.wireless.bound import mse_lower_bound
from v2x_fl.wireless.link import worst_mse
from v2x_fl.wireless.solvers.agp import Agp, downlink_rows, uplink_rows
from v2x_fl.wireless.solvers.joint import Joint
from v2x_fl.wireless.solvers.pam import Pam
from v2x_fl.wireless.solvers.refined import AgpRefined


def plain_beam(channels):
    """Equations 35 to 48, a NumPy call for each operation."""
    a = channels.T / np.linalg.norm(channels, axis=1).min()
    count = a.shape[1]
    x, b = (a / np.linalg.norm(a, axis=0) ** 2).sum(axis=1), np.full(count, 1 / count)
    for _ in range(20):
        p = a.conj().T @ x / np.linalg.norm(x)
        c, q = a * p, np.abs(p) ** 2
        inner = c.conj().T @ c
        step = (
            np.sqrt(np.linalg.eigvalsh(inner)[0] / count) / 2 / np.linalg.eigvalsh(inner.real)[-1]
        )
        ahead, momentum = b, 1.0
        for _ in range(100):
            product = inner.real @ ahead
            moved = ahead - step * (2 * product / np.sqrt(ahead @ product) - q)
            level = ((np.sort(moved)[::-1].cumsum() - 1) / np.arange(1, count + 1)).max()
            previous, momentum = momentum, (1 + np.sqrt(1 + 4 * momentum**2)) / 2
            last, b = b, np.maximum(moved - level, 0)
            ahead = b + (previous - 1) / momentum * (b - last)
        x = c @ b
    return x / np.linalg.norm(x)


def main(scratch):
    heading("N", "K", "plain NumPy (ms)", "agp", "agp_refined", "bound", "pam", "joint")
    for antennas, vehicles in [(8, 10), (64, 4), (500, 4), (500, 32), (500, 256), (4096, 4)]:
        row(antennas, vehicles, *times_ms(draw_problem(antennas, vehicles)))


def times_ms(problem):
    (vehicles, antennas), rng = problem.h.shape, np.random.default_rng(0)

    def plain():
        return [plain_beam(rows(problem)) for rows in (uplink_rows, downlink_rows)]

    if vehicles < antennas:
        np.testing.assert_allclose(plain()[0], Agp().max_min_beam(uplink_rows(problem)), atol=1e-3)
    yield 1e3 * median_s(plain) if vehicles < antennas else "-"
    for work in (Agp(), AgpRefined(), mse_lower_bound):
        yield 1e3 * median_s(lambda work=work: work(problem), 21 if vehicles < 30 else 3)
    for solver in (Pam(), Joint()):
        small = antennas * vehicles <= 2000
        yield (
            1e3 * median_s(lambda s=solver: worst_mse(problem, s(problem, rng)), 1)
            if small
            else "-"
        )
