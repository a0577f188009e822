"""The link of a moving fleet, against brute force and closed forms."""

import numpy as np
import pytest
from scipy.special import erfc

from v2x_fl.errors import UserError
from v2x_fl.wireless import Link, Multipath, Ofdm, Paths, Scene, Urban
from v2x_fl.wireless.channels import Places
from v2x_fl.wireless.link_round import MessageLostError
from v2x_fl.wireless.ofdm.antenna_array import PlanarArray
from v2x_fl.wireless.ofdm.grid import Grid
from v2x_fl.wireless.ofdm.medium import Budget, Medium
from v2x_fl.wireless.ofdm.moving_round import MovingRound
from v2x_fl.wireless.ofdm.pilots import delay_modes, track, windows
from v2x_fl.wireless.ofdm.spreading import Spreading
from v2x_fl.wireless.solvers import Agp, Fixed

RNG, GRID, SYMBOL_S = np.random.default_rng, Grid(288), 0.5e-3 / 14
FREQUENCIES_HZ = 30e3 * (np.arange(288) - 143.5)
PERFECT = {"frequency_offset_hz": 0, "timing_offset_ns": 0, "backoff_db": 40}
# The sweep's first beam points here, 2° under the horizon.
AHEAD = np.array([[np.cos(np.radians(2)), 0, -np.sin(np.radians(2))]])


def complex_normal(rng, *shape):
    return (rng.normal(size=(*shape, 2)) @ [1, 1j] / np.sqrt(2)).astype(np.complex64)


def street(speed_mps, seed=0):
    """Four vehicles behind buildings, at 60 m."""
    places_m = [[60, 0, -3], [0, 60, -3], [-40, 45, -3], [40, -45, -3]]
    places = Places(np.array(places_m, float), np.full(4, speed_mps), np.zeros(4, bool))
    return Urban()(Scene(1, 4, 500, lambda _: places, seed), RNG(seed))


def one_path_each(*snr_db, doppler_hz=0.0):
    """At 0 dBm, each has this SNR behind a full beam."""
    gains = np.sqrt(10 ** (np.array(snr_db) / 10) * 1e-9 / 500)
    paths = [Paths(np.array([gain]), np.zeros(1), np.array([doppler_hz]), AHEAD) for gain in gains]
    return Multipath(paths, np.full(len(paths), abs(doppler_hz)))


def open_round(multipath, waited=0, seed=0, **options):
    ofdm = Ofdm(**{key: options.pop(key) for key in list(options) if key in Ofdm.model_fields})
    link = Link(**{"receiver": "unbiased", "downlink": "digital"} | options, ofdm=ofdm)
    count = len(multipath.paths)
    everyone = np.ones(count), np.ones(count, bool), np.broadcast_to(waited, count)
    return MovingRound(link, multipath, *everyone, RNG(seed))


def error_of(link_round, size=40_000, solver=None):
    """Over the power of the mean, so that silence has 1."""
    values = RNG(5).standard_normal((link_round.sending.sum(), size), np.float32)
    mean = values.mean(axis=0)
    heard = link_round.superpose(values, solver or Agp(), (RNG(1), RNG(2))).parameters
    return float(np.mean((heard - mean) ** 2) / np.mean(mean**2))


def test_the_fast_path_matches_an_antenna_by_antenna_simulation():
    rng, paths, symbols = RNG(0), street(20).paths[0], np.array([3, 4, 5, 9, 400])
    beam, sent = complex_normal(rng, 20), 0.5 * complex_normal(rng, 5, 288)
    array, budget = PlanarArray(20, facing_deg=30), Budget(1e20, np.array([4e20]))
    medium = Medium([paths], array, GRID, budget, Ofdm(**PERFECT), rng)

    # Five columns and four rows, placed in the world in wavelengths.
    left = np.array([-np.sin(np.pi / 6), np.cos(np.pi / 6), 0])
    antennas = [0.5 * (column * left + [0, 0, row]) for column in range(5) for row in range(4)]
    tap_powers = {d: (np.abs(paths.gain[paths.delay_s == d]) ** 2).sum() for d in paths.delay_s}
    delays_s, z = paths.delay_s - max(tap_powers, key=tap_powers.get), 0
    for weight, antenna in zip(beam, antennas, strict=True):
        cycles = (
            paths.direction @ antenna
            + paths.doppler_hz * SYMBOL_S * symbols[:, None, None]
            - delays_s * FREQUENCIES_HZ[:, None]
        )
        z = z + weight.conj() * (np.exp(2j * np.pi * cycles) @ paths.gain) / np.linalg.norm(beam)

    medium.add_uplink(up := np.zeros_like(sent), 0, beam, symbols, sent)
    (down,) = medium.downlink(np.array([0]), beam, symbols, sent)
    turn = np.vdot(1e10 * z * sent, up) / np.vdot(1e10 * z * sent, 1e10 * z * sent)
    assert abs(turn) == pytest.approx(
        1, rel=1e-4
    )  # the oscillator's phase, opposed on the way down
    np.testing.assert_allclose(up, 1e10 * z * sent * turn, atol=1e-4 * abs(up).max())
    np.testing.assert_allclose(down, 2e10 * z * sent / turn, atol=1e-3 * abs(down).max())


@pytest.mark.parametrize("backoff_db", [0, 3, 6])
def test_the_amplifier_keeps_the_power_limit_and_clips_as_bussgang_says(backoff_db):
    paths, beam = one_path_each(0).paths, np.ones(1)
    options = Ofdm(**PERFECT | {"backoff_db": backoff_db})
    medium = Medium(paths, PlanarArray(1), GRID, Budget(5e11, np.ones(1)), options, RNG(0))
    sent = complex_normal(RNG(1), 400, 288)
    medium.add_uplink(out := np.zeros_like(sent), 0, beam, np.arange(400), 3 * sent)
    peak = 10 ** (backoff_db / 20)
    power = 1 - np.exp(-(peak**2))
    gain = power + np.sqrt(np.pi) / 2 * peak * erfc(peak)
    assert abs(np.vdot(sent, out)) / sent.size == pytest.approx(gain, abs=0.005)
    assert np.mean(abs(out) ** 2) == pytest.approx(power, abs=0.005)
    assert medium.vehicle_energy[0] / 400 == pytest.approx(power, abs=0.005)


def test_prediction_uses_no_later_pilot_and_beats_holding_the_last():
    rng, pilots = RNG(0), np.arange(0, 280, 14)
    wanted = np.setdiff1d(np.arange(112, 280), pilots)
    shifts_hz, delays_s = 200 * np.cos(rng.uniform(0, 7, 30)), rng.exponential(50e-9, 30)
    cycles = (
        shifts_hz * SYMBOL_S * np.arange(280)[:, None, None] - delays_s * FREQUENCIES_HZ[:, None]
    )
    z = np.exp(2j * np.pi * cycles) @ complex_normal(rng, 30)
    heard = z[pilots] + complex_normal(rng, len(pilots), 288)

    def estimate(heard, before, doppler_hz):
        return (
            track(heard, windows(pilots, wanted, before), GRID, doppler_hz) @ delay_modes(GRID)[1]
        )

    predicted, held = estimate(heard, 8, 200), estimate(heard, 1, None)
    errors = [np.mean(abs(own - z[wanted]) ** 2) / 30 for own in (predicted, held)]
    assert errors[0] < 0.01 < 0.04 < errors[1]
    heard[12:] = 0
    np.testing.assert_array_equal(
        estimate(heard, 8, 200)[wanted < pilots[12]], predicted[wanted < pilots[12]]
    )


def test_spreading_is_a_rotation_that_takes_out_peaks():
    values = RNG(0).standard_normal(50_001, np.float32) * (np.arange(50_001) < 5)
    spreading, mean_square = Spreading(len(values), GRID, True, RNG(1)), np.mean(values**2)
    grid = spreading.to_grid(values, mean_square)
    assert np.sum(abs(grid) ** 2) == pytest.approx(288 + 50_001 / 2, rel=1e-4)
    assert (abs(np.fft.ifft(grid, norm="ortho")) ** 2).max() < 15  # a value alone has thousands
    back, _ = spreading.from_grid(grid * np.complex64(3j), mean_square, None)
    np.testing.assert_allclose(back, values, atol=1e-4)


@pytest.mark.parametrize("doppler_hz", [0, 250])
def test_equal_single_paths_err_by_noise_alone_whatever_the_oscillators_do(doppler_hz):
    """K senders that arrive at the SNR s give 1/(K s). Each holds back a little, for fades."""
    link_round = open_round(one_path_each(15, 15, 15, 15, doppler_hz=doppler_hz), power_dbm=0)
    error = error_of(link_round)
    snr = 10**1.5 * link_round.powers_w()[0].mean() / 1e-3
    assert 1 / (4 * snr) < error < 1.5 / (4 * snr)
    assert 4 * link_round.columns["mse_predicted"] == pytest.approx(error, rel=0.3)


@pytest.mark.parametrize("downlink", ["analog", "digital", "ideal"])
def test_ours_holds_at_speed_where_one_design_a_round_is_no_better_than_silence(downlink):
    radios = {"power_dbm": 23, "phase_bits": 3, "downlink": downlink}
    paper = radios | PERFECT | {"sweep": "full", "pilot_spacing": "once"}
    assert error_of(open_round(street(0), **paper), 100_000) < 0.03
    assert error_of(open_round(street(15), **paper), 100_000) > 0.8
    assert error_of(open_round(street(15), **radios), 100_000) < 0.12


def test_large_offsets_are_measured_and_taken_out():
    large = {"frequency_offset_hz": 100, "timing_offset_ns": 60}
    assert error_of(open_round(one_path_each(30, 30, 30), power_dbm=0, **large), 200_000) < 0.02


def test_the_error_grows_with_the_pilots_spacing_while_their_share_falls():
    rounds = [open_round(street(15), power_dbm=40, pilot_spacing=n) for n in (7, 28, 56)]
    errors = [error_of(link_round, 200_000) for link_round in rounds]
    assert 3 * errors[0] < errors[1] < errors[2] / 3
    # A pilot and a guard for every five symbols of data.
    costs = rounds[0].costs()
    assert costs.guard_uses / costs.analog_uses == pytest.approx(1 / 5, rel=0.1)
    assert costs.pilot_uses / costs.analog_uses == pytest.approx(1 / 5, rel=0.2)


def test_every_symbol_is_billed_once_and_circuits_draw_for_all_of_them():
    link_round = open_round(street(10), power_dbm=23, downlink="analog")
    link_round.send_uplink_bits(500, control=True)
    error_of(link_round, 2 * 288 * 49)
    costs = link_round.costs()
    overheads = costs.sweep_uses + costs.pilot_uses + costs.guard_uses + costs.control_uses
    assert (costs.analog_uses, costs.sweep_uses) == (2 * 288 * 49, 26 * 288)
    assert costs.channel_uses == pytest.approx(costs.analog_uses + overheads)
    assert costs.airtime_s == pytest.approx(costs.channel_uses / 288 * SYMBOL_S)
    assert (costs.uplink_bits > 500).all()
    assert (costs.energy_j > 49 * SYMBOL_S * link_round.powers_w()[0]).all()
    assert (costs.energy_j < 0.2 * costs.airtime_s).all()
    assert costs.server_drawn_j == pytest.approx(4 * costs.server_energy_j + 5.5 * costs.airtime_s)
    np.testing.assert_allclose(costs.drawn_j, 4 * costs.energy_j + costs.airtime_s / 2, rtol=0.05)


@pytest.mark.parametrize(("snr_db", "rate"), [(13, np.log2(11)), (60, 7.4)])
def test_bits_go_one_vehicle_after_another_at_the_capped_rate(snr_db, rate):
    link_round = open_round(one_path_each(snr_db, snr_db), power_dbm=0, **PERFECT)
    link_round.send_uplink_bits(1e6)
    link_round.finish()
    assert 2e6 / rate * 24 / 23 < link_round.costs().channel_uses < 2e6 / rate * 1.15


def test_a_message_fails_when_the_channel_is_worse_than_the_sweep_said():
    """Two equal paths add during the sweep, and cancel 3 ms later."""
    gain = one_path_each(10).paths[0].gain[0]
    paths = Paths(np.full(2, gain), np.zeros(2), np.array([-83.0, 83]), np.tile(AHEAD, (2, 1)))
    for attempts in (4, 1):
        multipath = Multipath([paths], np.array([83.0]))
        link_round = open_round(multipath, power_dbm=0, max_attempts=attempts)
        link_round.send_uplink_bits(100_000)
        if attempts > 1:
            link_round.finish()
    with pytest.raises(MessageLostError):
        link_round.finish()


def test_a_weak_vehicle_waits_but_not_for_ever_and_one_without_paths_is_out_of_reach():
    multipath = one_path_each(30, 5, -10)
    nothing = Paths(np.zeros(0, complex), np.zeros(0), np.zeros(0), np.zeros((0, 3)))
    multipath = Multipath([*multipath.paths, nothing], np.zeros(4))
    connected = [open_round(multipath, waited, power_dbm=0).connected for waited in (0, 2, 3, 99)]
    assert np.array(connected).T.tolist() == [[1, 1, 1, 1], [0, 0, 1, 1], [0] * 4, [0] * 4]


def test_a_near_vehicles_leakage_is_simulated_and_not_taken_for_a_far_one():
    near, far = one_path_each(60, 8, doppler_hz=300).paths
    far = far._replace(direction=np.array([[np.sqrt(0.84 - AHEAD[0, 2] ** 2), 0.4, AHEAD[0, 2]]]))
    link_round = open_round(Multipath([near, far], np.full(2, 300.0)), power_dbm=0)
    assert 10 * np.log10(link_round.best_snr[1]) == pytest.approx(8, abs=1)
    budget, combs = Budget(1e9, np.ones(2)), {k: GRID.comb(k, 2)[1] for k in range(2)}
    medium = Medium([near, far], PlanarArray(500), GRID, budget, Ofdm(**PERFECT), RNG(0))
    heard = medium.sound(
        combs, np.ones(2), PlanarArray(500).responses(*AHEAD.T[1:]).repeat(20, 0), np.arange(20)
    )
    leaked = (300 / 30e3) ** 2 * np.pi**2 / 4  # Σ 1/m² over odd m
    assert np.mean(abs(heard[1]) ** 2) == pytest.approx(1 + 2e6 * leaked, rel=0.1)


def test_more_chains_shorten_the_sweep_and_many_vehicles_lengthen_it():
    many = one_path_each(*[20] * 30)
    rounds = open_round(street(5), rf_chains=5), open_round(many, power_dbm=0)
    assert [link_round.costs().sweep_uses / 288 for link_round in rounds] == [6, 51]
    assert error_of(rounds[1], 4000) < 0.01


def test_a_solver_sees_only_estimates_and_must_give_beams():
    def best_snr_db(seed):
        def spy(problem, rng):
            seen.append(problem)
            return Agp()(problem)

        error_of(open_round(one_path_each(12), seed=seed, power_dbm=0), 10, spy)
        return 10 * np.log10(np.linalg.norm(seen[-1].h) ** 2 * 1e9)

    seen = []
    estimates_db = [best_snr_db(seed) for seed in range(5)]
    assert len(set(estimates_db)) == 5
    np.testing.assert_allclose(estimates_db, 12, atol=0.3)
    with pytest.raises(UserError, match="RankOne"):
        error_of(open_round(street(5)), 10, Fixed())


def test_the_covariance_beam_shares_its_gain_as_the_linear_programme_would():
    """Orthogonal beams of gains λ_k allow min_k xᴴR_k x = N / Σ 1/λ_k at most."""
    rng, array = RNG(0), PlanarArray(500)
    beams = array.responses(2 * np.arange(25) / 25, np.zeros(25)) / np.sqrt(500)
    powers = 0.1 * rng.random((4, 25))
    powers[range(4), [2, 7, 13, 21]] = [1, 2, 4, 8]
    factors, most = np.sqrt(powers)[..., None] * beams, 500 / (1 + 1 / 2 + 1 / 4 + 1 / 8)
    free, unit = (Agp().covariance_beam(factors, is_unit) for is_unit in (False, True))
    gains = [(abs(factors @ x.conj()) ** 2).sum(axis=1).min() for x in (free, unit)]
    assert 0.98 * most < gains[0] < 1.1 * most
    assert gains[1] > 0.7 * most  # phases alone lose about a decibel
    np.testing.assert_allclose(abs(unit), 1)
