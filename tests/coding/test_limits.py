import itertools

import cvxpy as cp
import numpy as np
import pytest

from v2x_fl.coding.accuracy import Convex, NonConvex, cheapest_plan, rounds_needed
from v2x_fl.coding.region import achieves, corner_bits, shortfall_bits
from v2x_fl.coding.source import Source
from v2x_fl.coding.statistics import fit
from v2x_fl.coding.sum_rate import least_sum_rate
from v2x_fl.errors import UserError


def equal_sum_rate_bits(signal_var, noise_var, devices, dimensions, distortion):
    """The paper's closed form [23], for equal devices and equal dimensions."""
    each = distortion / dimensions
    nats = -devices * np.log1p(-noise_var / (devices * each)) + np.log1p(signal_var / each)
    return dimensions * nats / np.log(4)


def unequal(groups, devices, seed):
    rng = np.random.default_rng(seed)
    variances = rng.lognormal(0, 1.5, groups), rng.lognormal(0, 1, (groups, devices))
    return Source.of(*variances, dimensions=rng.integers(1, 4, groups))


def every_constraint(source, rates_bits, distortion):
    """The region with each subset written out, for a general convex solver."""
    groups, devices = source.noise_var.shape
    r, log_d = cp.Variable((groups, devices), nonneg=True), cp.Variable(groups)
    q = cp.multiply(1 - cp.exp(-2 * r), 1 / source.noise_var)
    constraints = [
        source.dimensions @ cp.exp(log_d) <= distortion,
        cp.sum(q, axis=1) >= cp.exp(-log_d),
    ]
    whole = cp.logistic(np.log(source.signal_var) - log_d)  # ln(1 + σ_X²/D)
    for inside in np.array(list(itertools.product((0, 1), repeat=devices)))[1:]:
        known = cp.log(1 + cp.multiply(source.signal_var, q @ (1 - inside)))
        needed = source.dimensions @ (r @ inside + (whole - known) / 2)
        constraints.append(np.log(2) * (inside @ rates_bits) >= needed)
    return constraints


@pytest.mark.parametrize(("groups", "devices"), [(1, 1), (1, 4), (3, 3)])
@pytest.mark.parametrize("over_floor", [1.2, 8])
def test_the_limits_match_a_general_convex_solver(groups, devices, over_floor):
    source = unequal(groups, devices, seed=groups + devices)
    distortion, rates, extra = (
        over_floor * source.distortion_floor,
        cp.Variable(devices),
        cp.Variable(),
    )
    best = least_sum_rate(source, distortion)
    least = cp.Problem(cp.Minimize(cp.sum(rates)), every_constraint(source, rates, distortion))
    assert best.sum_rate_bits == pytest.approx(least.solve(cp.CLARABEL), rel=1e-5)

    def theirs(given):
        problem = cp.Problem(
            cp.Minimize(extra), every_constraint(source, given + extra, distortion)
        )
        return problem.solve(cp.CLARABEL)

    corner = corner_bits(source, best.r, list(range(devices))[::-1])
    for rates_bits in (best.device_rate_bits, corner):
        assert theirs(rates_bits) == pytest.approx(0, abs=1e-4)
        assert achieves(source, rates_bits, distortion)
        assert not achieves(source, 0.999 * rates_bits, distortion)
    given = 0.9 * np.roll(corner, 1)
    assert shortfall_bits(source, given, distortion) == pytest.approx(theirs(given), abs=1e-4)


@pytest.mark.parametrize(("ratio", "bits"), [(1000, 9.98), (1, 5.16), (0, 4)])
def test_equal_devices_meet_the_closed_form_and_share_equally(ratio, bits):
    assert equal_sum_rate_bits(ratio, 1, 8, 100, 25) == pytest.approx(100 * bits, abs=0.5)
    for scale, over_floor in itertools.product((1e-30, 1, 1e30), (1 + 1e-6, 2, 1e6)):
        distortion = 12.5 * scale * over_floor
        best = least_sum_rate(Source.of(ratio * scale, scale, 8, 100), distortion)
        closed = equal_sum_rate_bits(ratio * scale, scale, 8, 100, distortion)
        np.testing.assert_allclose(best.device_rate_bits, closed / 8, rtol=1e-7)


def test_wildly_unequal_dimensions_spend_just_the_distortion():
    rng = np.random.default_rng(0)
    source = Source.of(rng.lognormal(0, 8, 5000), rng.lognormal(0, 6, (5000, 16)))
    for distortion in source.distortion_floor * np.array([1.0001, 3, 1e4]):
        assert least_sum_rate(source, distortion).distortions.sum() == pytest.approx(distortion)


def test_the_floor_is_refused_and_named():
    with pytest.raises(UserError, match=r"floor of 7\.5"):  # 10/(1 + 1/3)
        least_sum_rate(Source.of(1, [1, 3], dimensions=10), 7.5)


def test_rounds_are_the_fewest_at_which_each_guarantee_holds():
    rounds = rounds_needed(Convex(accuracy=0.1, smoothness=3, radius=2), 5)
    gaps = [2 * np.sqrt(10 / t) + 12 / t for t in (rounds, rounds - 1)]
    assert gaps[0] <= 0.1 < gaps[1]
    goal = NonConvex(accuracy=6, smoothness=3, loss_gap=7)
    assert rounds_needed(goal, 5) == 42
    with pytest.raises(UserError, match="above the distortion"):
        rounds_needed(goal, 6)


@pytest.mark.parametrize("signal_var", [0.01, 1, 300])
@pytest.mark.parametrize(
    "goal",
    [
        Convex(accuracy=0.5, smoothness=3, radius=2),
        NonConvex(accuracy=9, smoothness=30, loss_gap=7),
    ],
)
def test_the_cheapest_plan_matches_trying_every_number_of_rounds(signal_var, goal):
    source = Source.of(signal_var, 1, 4, 10)
    totals = {
        rounds: rounds * equal_sum_rate_bits(signal_var, 1, 4, 10, goal.distortion(rounds))
        for rounds in range(1, 601)
        if goal.distortion(rounds) > 2.5
    }
    plan = cheapest_plan(source, goal, 600)
    assert plan.total_bits == pytest.approx(min(totals.values()))
    assert rounds_needed(goal, plan.distortion) == plan.rounds
    with pytest.raises(UserError, match=f"takes {min(totals)} rounds"):
        cheapest_plan(source, goal, min(totals) - 1)


@pytest.mark.parametrize("devices", [2, 4])
def test_variances_are_estimated_without_bias_from_three_values(devices):
    rng, noise_var = np.random.default_rng(0), np.array([[1], [4], [0.5], [2]])[:devices]
    draws = rng.normal(0, noise_var**0.5, (4000, devices, 3)) + rng.normal(0, 0.7, (4000, 1, 3))
    fits = [fit(updates) for updates in draws]
    assert np.mean([f.signal_var for f in fits]) == pytest.approx(0.49, abs=0.05)
    np.testing.assert_allclose(np.mean([f.noise_var for f in fits], 0), noise_var[:, 0], rtol=0.08)


def test_the_diagnostics_see_each_broken_assumption():
    rng = np.random.default_rng(0)
    gaussian = rng.normal(size=(4, 50_000)) + rng.normal(size=50_000)
    np.testing.assert_allclose(fit(gaussian)[2:], 0, atol=0.05)
    assert fit(rng.laplace(size=(4, 50_000))).excess_kurtosis == pytest.approx(3, abs=0.3)
    assert fit(gaussian + np.outer([1, 1, 0, 0], rng.normal(size=50_000))).noise_correlation > 0.1
    assert fit(gaussian * rng.uniform(0, 1, 50_000)).size_correlation > 0.2
