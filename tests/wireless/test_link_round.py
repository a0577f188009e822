"""One round's errors and costs."""

from dataclasses import replace

import numpy as np
import pytest
from support import build, draw_problem

from v2x_fl.errors import UserError
from v2x_fl.wireless.channels import Channels, Rayleigh, Rician, Scene
from v2x_fl.wireless.flat_round import FlatRound
from v2x_fl.wireless.hardware import realise
from v2x_fl.wireless.link import Link, RankOne, heard_w, summed_gains
from v2x_fl.wireless.rate import DigitalRate
from v2x_fl.wireless.solvers.agp import Agp

RNG, BOUND = np.random.default_rng, DigitalRate(bound=True)


def link_round_of(link, channels, weights=None):
    vehicles = len(channels.h)
    return FlatRound(link, channels, np.array(weights or [1.0] * vehicles), np.ones(vehicles, bool))


@pytest.mark.parametrize("kind", ["agp", "fixed", "pam"])
def test_the_estimates_error_adds_what_drawn_channels_add(kind):
    channel = Rician(k_factor_db=0, correlation=0.8, delay_s=1e-3, speed_mps=8)
    channels = channel(Scene(1, 3, 4), RNG(0))
    problem = Link(antennas=4, gamma=1e4, server_noise_dbm=-50).problem(channels.h, channels.g)
    design, error, rng = build("solver", f"solver={kind}")(problem, None), channels.error, RNG(1)
    heard = []
    for _ in range(8000):
        spread = np.sqrt(error.scattered / 2)[..., None] * rng.normal(size=(2, 3, 8)).view(complex)
        h, g = channels[:2] + spread + error.direct * np.exp(2j * np.pi * rng.random((2, 3, 1)))
        heard.append(heard_w(replace(problem, h=h, g=g), design))
    added = np.mean(heard, axis=0) - heard_w(problem, design)
    np.testing.assert_allclose(error.at_vehicles_w(problem, design), added, rtol=0.06)


@pytest.mark.parametrize("weights", [[1, 1, 1], [1, 1, 0]])
@pytest.mark.parametrize("shrink", [False, True])
def test_the_predicted_error_counts_the_estimates_error(shrink, weights):
    channel, rows = Rician(correlation=0.8, delay_s=1e-3, speed_mps=10), []
    for seed in range(400):
        link_round = link_round_of(
            Link(antennas=32), channel(Scene(1, 3, 32), rng := RNG(seed)), weights
        )
        values = rng.standard_normal((sum(weights), 200), np.float32)
        link_round.superpose(values, Agp(), (rng, rng), shrink_to_error=shrink)
        rows.append([np.mean(link_round.columns[key]) for key in ("mse_predicted", "mse_realised")])
    assert not link_round.overruled  # AGP's r is the paper's, shrunk or not
    predicted, realised = np.mean(rows, axis=0)
    assert realised == pytest.approx(predicted, rel=0.1)
    assert not shrink or realised < 1 / sum(weights)  # the error of silence


@pytest.mark.parametrize("server_power_dbm", [None, 20])
def test_changes_that_cancel_over_equal_channels_cost_the_closed_form(server_power_dbm):
    h = np.tile(Rayleigh()(Scene(1, 1, 500), RNG(0)).h, (10, 1))
    link = Link(
        power_dbm=30, server_noise_dbm=-110, server_power_dbm=server_power_dbm, digital=BOUND
    )
    gain, broadcast_w = np.linalg.norm(h[0]) ** 2, 0.1 if server_power_dbm else 1
    uses = 10 + 10 * 80 / np.log2(1 + gain / 1e-14) + 1280 / np.log2(1 + broadcast_w * gain / 1e-12)
    for rng in map(RNG, range(10)):
        link_round, values = link_round_of(link, Channels(h, h, h, h)), rng.normal(size=(10, 10))
        link_round.send_uplink_bits(80)
        link_round.superpose((values - values.mean(axis=0)).astype(np.float32), Agp(), (rng, rng))
        costs = link_round.costs()
        assert costs.airtime_s == pytest.approx(uses / 10e6)
        # Only the antennas' noise is left to relay: γ σ_b² N².
        relay_w = 0.1 if server_power_dbm else 1e-14 * 500**2
        assert link_round.powers_w()[1] == pytest.approx(relay_w, rel=1e-3)


@pytest.mark.parametrize("power_dbm", [-20, 15])
def test_one_antenna_broadcasts_at_one_watt_whatever_it_relays(power_dbm):
    h = np.array([[1e-3], [2e-3j], [-5e-4]])
    link_round = link_round_of(
        Link(antennas=1, power_dbm=power_dbm, digital=BOUND), Channels(h, h, h, h)
    )
    link_round.superpose(RNG(0).standard_normal((3, 10), np.float32), Agp(), (RNG(0), RNG(0)))
    costs, down = link_round.costs(), 3 * 128 / np.log2(1 + 5e-4**2 / 1e-12)
    assert costs.channel_uses == pytest.approx(10 + down)
    assert link_round.powers_w()[1] < 1e-7
    assert costs.server_energy_j == pytest.approx(down / 10e6)


def test_noise_follows_the_bandwidth_unless_it_is_given():
    def noise_w(*options):
        problem = build("link", "link.antennas=1", *options).problem(*np.ones((2, 1, 1)))
        return problem.server_noise_w, problem.vehicle_noise_w[0]

    assert noise_w() == noise_w("link.server_noise_dbm=-90", "link.vehicle_noise_dbm=-90")
    np.testing.assert_allclose(noise_w("link.bandwidth_hz=4e7"), [4e-12, 4e-12])
    given = noise_w("link.bandwidth_hz=1e6", "link.server_noise_dbm=-80")
    np.testing.assert_allclose(given, [1e-11, 1e-13])


@pytest.mark.parametrize("hardware", [{"server_power_dbm": 10}, {"phase_bits": 2}])
def test_a_solvers_own_receiver_and_powers_survive_the_hardware(hardware):
    def doubling(problem, rng):
        design = Agp()(problem)
        full = np.sqrt(problem.power_w) * np.exp(1j * np.angle(design.t))
        return replace(design, t=full, r=2 / summed_gains(problem, replace(design, t=full)))

    channels = Rayleigh(spread_db=10)(Scene(1, 3, 64), RNG(0))
    link_round = link_round_of(Link(antennas=64, power_dbm=30, **hardware), channels)
    ones = np.ones((3, 1000), np.float32)
    reception = link_round.superpose(ones, doubling, (RNG(0), RNG(0)))
    np.testing.assert_allclose(reception.parameters.mean(axis=1), 2, rtol=1e-2)
    np.testing.assert_allclose(reception.power_w, 1)


@pytest.mark.parametrize("downlink", ["analog", "ideal"])
def test_the_unbiased_receiver_keeps_the_mean_that_the_papers_shrinks(downlink):
    """One antenna and 0 dB for each of four: the mean arrives at an SNR of 4, or 16 if common."""
    h, figures = np.full((4, 1), 1e-3 + 0j), {}
    for receiver in ("mmse", "unbiased"):
        link = Link(antennas=1, power_dbm=-30, gamma=1e12, receiver=receiver, downlink=downlink)
        link_round = link_round_of(link, Channels(h, h, h, h))
        heard = link_round.superpose(np.ones((4, 200_000)), Agp(), (RNG(0), RNG(0))).parameters
        figures[receiver] = heard.mean(), heard.var()
        assert link_round.costs().analog_uses == (2 if downlink == "analog" else 1) * 100_000
    np.testing.assert_allclose(figures["unbiased"], [1, 1 / 16], rtol=0.02)
    np.testing.assert_allclose(figures["mmse"], [0.8, 0.64 / 16], rtol=0.02)


def test_the_scale_of_a_hybrid_beam_is_no_free_amplifier():
    design = Agp()(problem := draw_problem(16, 2, rf_chains=2), None)
    louder = replace(design, network=RankOne(10 * design.network.v, design.network.w))
    with pytest.raises(UserError, match="v must have the norm √16"):
        realise(problem, lambda *_: louder, None, None)


def test_two_rf_chains_regain_what_unit_modulus_loses_and_more_make_up_for_coarse_phases():
    """Phases alone keep π/4 of a Rayleigh channel's gain, and one bit (2/π)² of that."""

    def gain(chains, bits):
        problem = draw_problem(4000, 1, rf_chains=chains)
        w = realise(problem, Agp(), bits, None).network.w
        return (
            abs(np.vdot(w, problem.h[0])) ** 2 / np.vdot(w, w).real / np.vdot(*[problem.h] * 2).real
        )

    np.testing.assert_allclose([gain(1, None), gain(2, None)], [np.pi / 4, 1], rtol=0.02)
    coarse = [gain(chains, 1) for chains in (1, 2, 4, 8)]
    assert coarse[0] == pytest.approx(1 / np.pi, rel=0.05)
    assert coarse == sorted(coarse)
    assert coarse[-1] > np.pi / 4
