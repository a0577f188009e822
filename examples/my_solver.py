"""A solver of your own: point each beam at the sum of the vehicles' channels."""

import numpy as np

import v2x_fl
from v2x_fl.wireless import RankOne, with_best_receivers


def matched(problem, rng):
    """F = v wᴴ with entries of modulus 1, and t within the power limit."""
    v, w = (np.exp(1j * np.angle(rows.sum(axis=0))) for rows in (problem.g, problem.h))
    t = problem.weights / (problem.h @ w.conj())  # so that vehicle k arrives in proportion to α_k
    t *= np.sqrt(problem.power_w) / np.abs(t).max()
    return with_best_receivers(problem, RankOne(v, w), t)


if __name__ == "__main__":
    beams = v2x_fl.beamform(solvers=["agp", matched], draws=10, bound=True, out="solver/beams")
    print({row["solver"]: row["mse"] for row in beams.rows})
    options = "task=regression", "rounds=20", "link.power_dbm=-50"
    agp = v2x_fl.train(*options, out="solver/agp")
    mine = v2x_fl.train(*options, solver=matched, out="solver/mine")
    report = v2x_fl.write_report(runs=[agp, mine], out="solver/report")
    print(report.summary[["settings", "mean"]].to_string())
