import itertools
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from support import draw_problem as draw

from v2x_fl.wireless.bound import gain_bound, mse_lower_bound
from v2x_fl.wireless.hardware import realise
from v2x_fl.wireless.link import (
    Link,
    RankOne,
    check_design,
    dense,
    predicted_mse,
    with_best_receivers,
    worst_mse,
)
from v2x_fl.wireless.solvers.agp import Agp
from v2x_fl.wireless.solvers.fixed import Baseline, Fixed
from v2x_fl.wireless.solvers.joint import Joint, soft_worst
from v2x_fl.wireless.solvers.pam import Pam
from v2x_fl.wireless.solvers.refined import AgpRefined
from v2x_fl.wireless.solvers.sdr import Sdr, quadratic_forms
from v2x_fl.wireless.solvers.transmitters import best_transmitters
from v2x_fl.wireless.transmission import transmit

SOLVERS = {
    "baseline": Baseline(),
    "fixed": Fixed(),
    "agp": Agp(),
    "agp_refined": AgpRefined(),
    "pam": Pam(outer_steps=5),
    "joint": Joint(steps=15, starts=2),
    "sdr": Sdr(outer_steps=1),
}


def uneven(antennas=3, vehicles=3, seed=0, **link):
    rng = np.random.default_rng(seed)
    noise_dbm = tuple(rng.uniform(-95, -85, vehicles).tolist())
    link = {"gamma": 30.0, "vehicle_noise_dbm": noise_dbm, "server_noise_dbm": -70} | link
    return draw(antennas, vehicles, seed, rng.uniform(1, 5, vehicles), **link)


def scaled(problem, h=1, g=1):
    return replace(problem, h=problem.h * h, g=problem.g * g)


CASES = {
    "uneven": uneven(),
    "one vehicle": uneven(vehicles=1),
    "one antenna": uneven(antennas=1),
    "more vehicles than antennas": uneven(vehicles=7),
    "equal channels": replace(uneven(), h=uneven().h[[0, 0, 0]], g=uneven().g[[1, 1, 1]]),
    "opposed real channels": replace(
        draw(2, 2), h=np.array([[1, 1], [-1, -1]]) * 1e-3j, g=np.array([[1, 0], [0, 1]]) * 1e-3j
    ),
    "orthogonal real channels": Link(antennas=2).problem(*[[[1e-3, 1e-3], [1e-3, -1e-3]]] * 2),
    "one 60 dB weaker": scaled(uneven(), *[np.array([[1], [1e-3], [1]])] * 2),
    "tiny": scaled(uneven(), 1e-12, 1e-12),
    "huge": scaled(uneven(), 1e6, 1e6),
    "limited server": uneven(server_power_dbm=-40),
}


@pytest.mark.parametrize("case", CASES)
def test_every_design_keeps_its_limits_and_its_place(case):
    problem, errors = CASES[case], {}
    for name, solver in SOLVERS.items():
        design = solver(problem, np.random.default_rng(0))
        check_design(problem, design)
        errors[name] = worst_mse(problem, design)
        assert errors[name] <= (problem.weights**2).sum() * (1 + 1e-9)  # that of silence
        if name.startswith("agp"):
            assert np.linalg.matrix_rank(dense(design.network, problem.h.shape[1])) == 1
    assert 0 < mse_lower_bound(problem) <= errors["agp_refined"]
    for better, worse in [
        ("agp_refined", "agp"),
        ("joint", "agp_refined"),
        ("pam", "agp"),
        ("sdr", "agp"),
        ("fixed", "baseline"),
    ][: 4 if problem.server_power_w else 5]:
        assert errors[better] <= errors[worse] * (1 + 1e-6)


@pytest.mark.parametrize("name", SOLVERS)
def test_the_reported_error_is_that_of_a_monte_carlo(name):
    problem, rng = uneven(), np.random.default_rng(1)
    design, x = SOLVERS[name](problem, rng), rng.standard_normal((3, 100_000), np.float32)
    errors = transmit(problem, design, x, rng).parameters - problem.weights @ x
    np.testing.assert_allclose((errors**2).mean(axis=1), predicted_mse(problem, design), rtol=0.03)


@pytest.mark.parametrize("vehicles", [2, 4, 7])
def test_the_gain_bound_and_the_refined_beam_enclose_a_full_search(vehicles):
    phases = np.exp(2j * np.pi * np.arange(180) / 180)
    beams = np.array(list(itertools.product([1], phases, phases)))
    for seed in range(5):
        a = draw(3, vehicles, seed, spread_db=10).h
        searched = (np.abs(beams @ a.conj().T) ** 2).min(axis=1).max()
        rng = np.random.default_rng(0)
        refined = AgpRefined().beam(a, np.ones(vehicles), 0.0, np.ones(3, complex), rng)
        found = (np.abs(a.conj() @ refined) ** 2).min()
        assert 0.99 * searched <= found <= gain_bound(a) <= 1.5 * searched


def test_no_transmitters_beat_the_refined_ones():
    problem = uneven(8, 5, power_dbm=-10)
    design = other = AgpRefined()(problem)
    assert np.isclose(np.abs(design.t) ** 2, problem.power_w).sum() > 1  # some fall short
    for _ in range(20):
        other = with_best_receivers(problem, design.network, best_transmitters(problem, other))
    assert worst_mse(problem, other) == pytest.approx(worst_mse(problem, design), rel=1e-6)


@pytest.mark.parametrize(
    ("antennas", "vehicles", "spread_db", "draws", "gain"),
    [(500, 4, 0, 20, 1.08), (500, 32, 0, 7, 1.5), (500, 32, 20, 7, 3), (8, 10, 0, 20, 3)],
)
def test_refining_lowers_the_error(antennas, vehicles, spread_db, draws, gain):
    problems = [draw(antennas, vehicles, seed, spread_db=spread_db) for seed in range(draws)]
    ratios = [worst_mse(p, Agp()(p)) / worst_mse(p, AgpRefined()(p)) for p in problems]
    assert np.median(ratios) >= gain


def test_the_refined_design_is_within_3_percent_of_its_bound():
    for problem in (draw(500, 4, seed) for seed in range(4)):
        assert 1 <= worst_mse(problem, AgpRefined()(problem)) / mse_lower_bound(problem) < 1.03


def test_agp_never_falls_below_its_start_when_path_losses_differ_by_45_db():
    for g in (draw(500, 4, seed, spread_db=45).g for seed in range(10)):
        start = (g / np.linalg.norm(g, axis=1, keepdims=True) ** 2).sum(axis=0)
        gains = np.abs(
            g.conj() @ np.transpose([start / np.linalg.norm(start), Agp().max_min_beam(g)])
        )
        assert gains[:, 1].min() >= gains[:, 0].min() * (1 - 1e-9)


def test_pam_meets_an_independent_prototypes_median():
    problems = [draw(8, 10, seed, power_dbm=10) for seed in range(30)]
    assert np.median([worst_mse(p, Pam()(p)) for p in problems]) == pytest.approx(1.4e-2, rel=0.25)


@pytest.mark.parametrize("vehicles", [2, 5])
def test_pams_phase_step_is_the_papers_with_its_matrices_formed(vehicles):
    problem, rho = uneven(3, vehicles), 0.1
    design = Agp()(problem)
    forms = quadratic_forms(problem, design)
    f = z = dense(design.network, 3).ravel()
    for _ in range(5):
        u = [
            np.linalg.solve(
                q[:-1, :-1] + rho / vehicles * np.eye(9), rho / vehicles * f - q[:-1, -1]
            )
            for q in forms
        ]
        f = (np.mean(u, axis=0) + z) / 2
        z = np.exp(1j * np.angle(f))
    np.testing.assert_allclose(Pam().phase_step(problem, design, 5).ravel(), z, atol=1e-9)
    x = np.append(z, 1)
    errors = predicted_mse(problem, replace(design, network=z.reshape(3, 3)))
    np.testing.assert_allclose(np.einsum("i,kij,j->k", x.conj(), forms, x), errors)


def test_sdrs_phase_step_matches_a_full_search():
    problem, phases = uneven(2, 2), np.exp(2j * np.pi * np.arange(24) / 24)
    design = Agp()(problem)
    x = np.array(list(itertools.product(*[phases] * 4, [1])))
    forms = quadratic_forms(problem, design)
    searched = np.array([np.vecdot(x, x @ q.T).real for q in forms]).max(axis=0).min()
    found = worst_mse(problem, replace(design, network=Sdr().relaxation(problem)(design)))
    assert found <= 1.01 * searched < worst_mse(problem, design)


@pytest.mark.parametrize("case", ["uneven", "limited server"])
def test_joints_objective_is_the_worst_error_and_its_gradient_is_right(case):
    problem, x = CASES[case], np.random.default_rng(0).normal(size=15)
    numeric = approx_fprime(x, lambda x: soft_worst(x, problem, 10)[0], 1e-7)
    np.testing.assert_allclose(soft_worst(x, problem, 10)[1], numeric, atol=1e-5)
    t = np.sqrt(problem.power_w) * np.sin(x[:3]) * np.exp(1j * x[3:6])
    design = with_best_receivers(problem, np.exp(1j * x[6:]).reshape(3, 3), t)
    assert np.exp(soft_worst(x, problem, 1e7)[0]) == pytest.approx(worst_mse(problem, design))


def test_rank_one_solvers_hold_no_square_matrix_and_take_256_vehicles():
    wide, crowded = draw(4096, 4), draw(64, 256)
    assert worst_mse(crowded, AgpRefined()(crowded)) < worst_mse(crowded, Agp()(crowded))
    mse_lower_bound(CASES["uneven"])  # compiles
    tracemalloc.start()
    assert mse_lower_bound(wide) < worst_mse(wide, AgpRefined()(wide))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 4096**2


@pytest.mark.parametrize("name", ["agp_refined", "pam"])
def test_three_bit_phases_lie_on_their_grid_and_t_and_r_are_fitted_to_them(name):
    problem, rng = draw(64, 3), np.random.default_rng(0)
    exact, rounded = (realise(problem, SOLVERS[name], bits, rng) for bits in (None, 3))
    check_design(problem, rounded)
    assert isinstance(rounded.network, RankOne) == (name != "pam")
    np.testing.assert_allclose(dense(rounded.network, 64) ** 8, 1, atol=1e-9)
    unfitted = worst_mse(problem, replace(exact, network=rounded.network))
    assert worst_mse(problem, rounded) < unfitted / 10
    if name != "pam":  # a full F's entries round one by one, and no t can undo that
        assert worst_mse(problem, rounded) < 1.5 * worst_mse(problem, exact)


def test_rounded_phases_still_let_weak_vehicles_fall_short():
    problem = draw(8, 10, power_dbm=10)
    rounded = realise(problem, AgpRefined(), 3, None)
    other = with_best_receivers(problem, rounded.network, best_transmitters(problem, rounded))
    assert worst_mse(problem, other) == pytest.approx(worst_mse(problem, rounded), rel=1e-6)


def test_solvers_and_rates_need_no_torch():
    modules = "v2x_fl.pipeline.beamform, v2x_fl.pipeline.rate, v2x_fl.wireless.solvers.joint"
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; sys.exit('torch' in sys.modules)"],
        check=True,
    )
