from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import minimize
from support import build
from support import draw_problem as draw

from v2x_fl.errors import UserError
from v2x_fl.wireless.link import (
    Design,
    Link,
    RankOne,
    check_design,
    dense,
    predicted_mse,
    radiated_w,
    with_best_receivers,
)
from v2x_fl.wireless.solvers.fixed import Baseline
from v2x_fl.wireless.solvers.transmitters import best_transmitters
from v2x_fl.wireless.transmission import symbol_products, transmit

AGP, FIXED = build("solver"), build("solver", "solver=fixed")


def uneven_problem():
    problem = draw(6, 3, weights=[0.5, 0.3, 0.2], gamma=2e4, server_noise_dbm=-48)
    return replace(problem, vehicle_noise_w=np.array([1e-9, 4e-9, 1e-8]))


def design_for(problem, kind):
    if kind == "full":
        network = np.exp(2j * np.pi * np.random.default_rng(1).random((6, 6)))
        return with_best_receivers(problem, network, np.array([0.1, 0.15j, -0.05]))
    return {"agp": AGP, "fixed": FIXED}[kind](problem, None)


def antenna_by_antenna(problem, design, x, rng):
    """The paper's equations 3 to 10, with every antenna's noise drawn."""

    def noise(power_w, *shape):
        return np.sqrt(power_w / 2) * (rng.normal(size=shape) + 1j * rng.normal(size=shape))

    antennas, network = problem.h.shape[1], design.network
    if isinstance(network, RankOne):
        network = np.outer(network.v, network.w.conj())
    network = np.eye(antennas) if network is None else network
    scale = np.sqrt(2 * np.mean(x.astype(float) ** 2))
    symbols = design.t[:, None] * (x[:, 0::2] + 1j * x[:, 1::2]) / scale
    heard = sum(np.outer(h, s) for h, s in zip(problem.h, symbols, strict=True))
    sent = np.sqrt(problem.gamma) * network @ (heard + noise(problem.server_noise_w, *heard.shape))
    out = np.empty(x.shape)
    for k, g in enumerate(problem.g):
        y = (
            design.r[k]
            * scale
            * (g.conj() @ sent + noise(problem.vehicle_noise_w[k], sent.shape[1]))
        )
        out[k, 0::2], out[k, 1::2] = y.real, y.imag
    return out


@pytest.mark.parametrize("kind", ["agp", "fixed", "full"])
def test_the_noise_shortcut_matches_every_antenna_simulated(kind):
    problem, rng = uneven_problem(), np.random.default_rng(2)
    design = design_for(problem, kind)
    x = (rng.normal(size=(3, 200_000)) * [[1], [2], [3]] + rng.normal(size=200_000)).astype(
        np.float32
    )
    silent = replace(problem, server_noise_w=0.0, vehicle_noise_w=np.zeros(3))
    signal = antenna_by_antenna(silent, design, x, rng)
    np.testing.assert_allclose(transmit(silent, design, x, rng).parameters, signal, atol=1e-5)

    ours, theirs = (
        np.cov((received - signal).view(complex))
        for received in (
            transmit(problem, design, x, rng).parameters,
            antenna_by_antenna(problem, design, x, rng),
        )
    )
    scale = np.sqrt(np.outer(theirs.diagonal(), theirs.diagonal())).real
    assert np.abs(theirs / scale - np.eye(3)).max() > 0.1  # the vehicles do share noise
    np.testing.assert_allclose(ours / scale, theirs / scale, atol=0.02)


@pytest.mark.parametrize("kind", ["agp", "fixed", "full"])
def test_independent_senders_meet_the_predicted_error(kind):
    problem, rng = uneven_problem(), np.random.default_rng(3)
    design, x = design_for(problem, kind), 5 * rng.standard_normal((3, 200_001), np.float32)
    reception = transmit(problem, design, x, rng)
    measured = ((reception.parameters - problem.weights @ x) ** 2).mean(axis=1) / np.mean(x**2)
    np.testing.assert_allclose(reception.mse, measured, rtol=1e-4)
    np.testing.assert_allclose(reception.mse, predicted_mse(problem, design), rtol=0.02)


def test_real_power_follows_each_vehicles_share_of_the_energy():
    problem = draw(8, 2)
    design, x = AGP(problem, None), np.array([[1] * 10, [3] * 10], np.float32)
    power_w = transmit(problem, design, x, np.random.default_rng(0)).power_w
    np.testing.assert_allclose(power_w, np.abs(design.t) ** 2 * [1 / 5, 9 / 5])


def test_no_other_receiver_does_better():
    problem = uneven_problem()
    design = design_for(problem, "full")
    for change in (1.01, 0.99, 1 + 0.01j, 1 - 0.01j):
        worse = predicted_mse(problem, replace(design, r=design.r * change))
        assert (worse > predicted_mse(problem, design)).all()


def test_agp_for_one_vehicle_is_the_matched_beam():
    problem = draw(64, 1)
    uplink, downlink = np.abs(problem.h).sum() ** 2, np.abs(problem.g).sum() ** 2
    noise_w = 64 * problem.server_noise_w + problem.vehicle_noise_w[0] / downlink
    expected = noise_w / (problem.power_w * uplink + noise_w)
    assert predicted_mse(problem, AGP(problem, None))[0] == pytest.approx(expected, rel=1e-6)


def test_the_max_min_beam_for_orthogonal_channels():
    channels = np.diag([1, 2j, -3, 0.7]).astype(complex)
    gains = np.abs(channels.conj() @ AGP.max_min_beam(channels)) ** 2
    np.testing.assert_allclose(gains, 1 / (1 + 1 / 4 + 1 / 9 + 1 / 0.49), rtol=1e-6)


def test_the_max_min_beam_matches_a_general_optimiser():
    channels = 1e3 * draw(16, 4).h

    def gains(z):
        return np.abs(channels.conj() @ z[:-1].view(complex)) ** 2 / (z[:-1] @ z[:-1])

    start = np.append(channels.sum(axis=0).view(float), 0)
    best = minimize(
        lambda z: -z[-1], start, constraints={"type": "ineq", "fun": lambda z: gains(z) - z[-1]}
    )
    ours = np.abs(channels.conj() @ AGP.max_min_beam(channels)) ** 2
    assert ours.min() == pytest.approx(-best.fun, rel=0.01)


@pytest.mark.parametrize(
    ("antennas", "vehicles", "power_dbm", "reference"),
    [(8, 10, 10, 3.4e-2), (16, 4, 10, 2.0e-3), (64, 4, 10, 8.7e-6), (500, 4, 14.77, 2.2e-8)],
)
def test_agp_meets_an_independent_prototypes_medians(antennas, vehicles, power_dbm, reference):
    problems = [draw(antennas, vehicles, seed, power_dbm=power_dbm) for seed in range(50)]
    errors = [predicted_mse(problem, AGP(problem, None)).max() for problem in problems]
    assert np.median(errors) == pytest.approx(reference, rel=0.25)


def test_the_transmit_step_matches_a_general_optimiser():
    problem = uneven_problem()
    design = design_for(problem, "full")
    limit = np.sqrt(problem.power_w)

    def slack(z):
        t = limit * z[:-1].view(complex)
        return np.append(
            z[-1] - predicted_mse(problem, replace(design, t=t)), 1 - np.abs(t / limit) ** 2
        )

    best = minimize(
        lambda z: z[-1], np.zeros(7), constraints={"type": "ineq", "fun": slack}, tol=1e-12
    )
    ours = predicted_mse(problem, replace(design, t=best_transmitters(problem, design))).max()
    assert ours == pytest.approx(best.fun, rel=1e-5)


@pytest.mark.parametrize("power_dbm", [-30, 15])
@pytest.mark.parametrize(("antennas", "vehicles"), [(1, 5), (8, 24), (100, 24)])
def test_the_transmit_step_matches_cvxpy_in_a_crowd(antennas, vehicles, power_dbm):
    problem = draw(antennas, vehicles, spread_db=30, power_dbm=power_dbm)
    design, t = Baseline()(problem), cp.Variable(vehicles, complex=True)
    gains = design.r[:, None] * (problem.g.conj() @ problem.h.T) * np.sqrt(problem.power_w)
    noise = predicted_mse(problem, replace(design, t=0 * design.t)) - 1 / vehicles
    errors = [cp.norm(cp.multiply(row, t) - problem.weights) ** 2 for row in gains]
    least = cp.Problem(cp.Minimize(cp.max(cp.hstack(errors) + noise)), [cp.abs(t) <= 1]).solve()
    ours = best_transmitters(problem, design)
    assert np.abs(ours).max() ** 2 <= problem.power_w * (1 + 1e-12)
    assert predicted_mse(problem, replace(design, t=ours)).max() == pytest.approx(least, rel=1e-5)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"t": np.array([1.0, 0.1])}, "over the limit"),
        ({"network": np.full((4, 4), 0.5)}, "modulus"),
        ({"network": RankOne(np.ones(4), np.full(4, 2.0))}, "modulus"),
    ],
)
def test_a_design_past_its_limits_must_say_so(change, cause):
    problem, design = draw(4, 2), Design(np.ones((4, 4)), np.full(2, 0.1), np.ones(2))
    with pytest.raises(UserError, match=cause):
        check_design(problem, replace(design, **change))
    check_design(problem, replace(design, **change, unconstrained=True))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda h: h.T, "transposed"),
        (lambda h: h * [[1], [0], [1]], "Row 1 .* is zero"),
        (lambda h: h * [[1], [1], [np.nan]], "Row 2 .* NaN"),
        (lambda h: h * 1e-40, "gain beyond"),
    ],
)
@pytest.mark.parametrize("weights", [None, [1, 2, 3]])
def test_a_bad_channel_is_named(spoil, cause, weights):
    problem = draw(8, 3)
    with pytest.raises(UserError, match=cause):
        Link(antennas=8).problem(spoil(problem.h), spoil(problem.g), weights)


@pytest.mark.parametrize("kind", ["agp", "fixed", "full"])
def test_the_servers_power_matches_its_antennas_simulated(kind):
    problem, rng = uneven_problem(), np.random.default_rng(4)
    design, normals = design_for(problem, kind), rng.normal(size=(9, 100_000)).view(complex)
    symbols = (normals[:3] + np.array([[1], [1j], [0.5]]) * normals[0]).astype(np.complex64)
    noise = np.sqrt(problem.server_noise_w / 2) * normals[3:]
    sent = dense(design.network, 6) @ (problem.h.T @ (design.t[:, None] * symbols) + noise)
    correlation = 2 * symbol_products(symbols.view(np.float32))
    assert radiated_w(problem, design, correlation) == pytest.approx(
        problem.gamma * (np.abs(sent) ** 2).sum(axis=0).mean(), rel=0.01
    )
