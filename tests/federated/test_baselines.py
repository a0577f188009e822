"""The published schemes and the masked ones, against closed forms, and on every kind of channel."""

import numpy as np
import pytest
from scipy.special import exp1
from support import build, draw_problem

from v2x_fl import UserError
from v2x_fl.federated import Round, Segment
from v2x_fl.federated.aggregators import AirComp, Baa, Cotaf, MaskedDigital, Obda, Qsgd, TopK
from v2x_fl.federated.masked import Masked
from v2x_fl.wireless import Channels, DigitalRate, Link, Multipath, Paths, Scene, Urban
from v2x_fl.wireless.channels import Places
from v2x_fl.wireless.flat_round import FlatRound
from v2x_fl.wireless.hardware import truncated
from v2x_fl.wireless.link import predicted_mse
from v2x_fl.wireless.ofdm.power import invert, plan_inversions
from v2x_fl.wireless.solvers import Agp, AgpRefined

RNG, SIZE = np.random.default_rng, 8000
LAYOUT = [
    Segment("body.weight", "parameter", slice(0, 5900)),
    Segment("body.norm.running_var", "variance", slice(5900, 5950)),
    Segment("head.frozen", "parameter", slice(5950, 6000)),
    Segment("head.weight", "parameter", slice(6000, SIZE)),
]
STATISTICS, FROZEN, HEAD = (segment.span for segment in LAYOUT[1:])
MOVING = np.r_[:5900, 6000:SIZE]
INITIAL = np.ones(SIZE, np.float32)
EQUAL, UNEQUAL = np.full(4, 0.25), np.array([0.1, 0.2, 0.3, 0.4])
SCHEMES = [f"aggregator={name}" for name in ("cotaf", "baa", "obda", "qsgd", "topk")]
SCHEMES += ["aggregator=masked_digital", "payload=masked"]


def changes_of(index, vehicles=4):
    changes = 0.01 * RNG(index).standard_normal((vehicles, SIZE), np.float32)
    changes[:, FROZEN] = 0
    return changes


def play(aggregator, rounds=1, weights=EQUAL, train=None):
    """Yields each round's result, and the state."""
    models, state, names = np.tile(INITIAL, (len(weights), 1)), {}, list(map(str, weights))
    for index in range(1, rounds + 1):
        models = train(models) if train else models + changes_of(index, len(weights))
        context = Round(index, 0, names, weights, LAYOUT, state, INITIAL, lambda _: None)
        models = (result := aggregator(models, context)).models
        yield result, state


def fixed(gains):
    h = np.array(gains, complex)[:, None]
    return lambda scene, rng: Channels(h, h, h, h)


def moving(scene, rng):
    """A path for each vehicle, but none for the first in every third round."""
    here = (np.arange(4) > 0) | (scene.round_index % 3 > 0)
    paths = [Paths(np.array([3e-6 * k]), np.zeros(1), np.array([50.0]), np.eye(1, 3)) for k in here]
    return Multipath(paths, np.full(4, 50.0))


@pytest.mark.parametrize("repeats", [1, 8])
def test_cotafs_error_is_the_noise_over_k_squared_times_the_received_power(repeats):
    link, gains = Link(antennas=1, power_dbm=-20, downlink="ideal"), [1e-3j, 2e-3, -3e-3, 5e-3]
    changes = changes_of(1) * np.float32([[1], [1], [2], [1]])
    cotaf = Cotaf(link=link, channel=fixed(gains), repeats=repeats)
    ((result, _),) = play(cotaf, train=changes.__add__)
    error = (result.models[0] - INITIAL - changes.mean(axis=0))[MOVING]
    # Each arrives as the weakest could at most, or as the loudest change allows.
    energies = np.mean(changes[:, MOVING] ** 2, axis=1)
    received_w = np.min(1e-5 * np.abs(gains) ** 2 / energies)
    assert np.mean(error**2) == pytest.approx(1e-12 / 16 / received_w / repeats, rel=0.05)
    assert abs(error @ changes.mean(axis=0)[MOVING]) < 0.01 * np.sum(changes.mean(axis=0) ** 2)
    assert result.costs["power_w"].max() == pytest.approx(1e-5, rel=1e-4)
    assert result.costs["analog_uses"][0] == repeats * len(MOVING) / 2
    assert result.costs["mse_realised"][0] == pytest.approx(result.costs["mse_predicted"][0], 0.05)


@pytest.mark.parametrize("cutoff", [0.05, 0.3, 1.0])
def test_truncated_inversion_under_rayleigh_fading(cutoff):
    snr, weights = np.array([20.0, 80.0]), np.array([0.5, 0.5])
    fades = RNG(0).standard_normal((200, 2000), np.float32).view(np.complex64) / np.float32(2**0.5)
    for mean, plan, power in zip(
        snr, plan_inversions(snr, weights, cutoff), (1, 0.25), strict=True
    ):
        z = fades * np.float32(mean**0.5)
        sent = invert(np.ones_like(z), z.copy(), *plan)
        assert np.mean(sent == 0) == pytest.approx(1 - np.exp(-cutoff), rel=0.03)
        assert np.mean(abs(sent) ** 2) == pytest.approx(power, rel=0.03)
        np.testing.assert_allclose((sent * z)[sent != 0], np.sqrt(20 / exp1(cutoff)), rtol=1e-4)


def test_on_a_flat_channel_a_vehicle_in_a_fade_is_silent():
    problem = draw_problem(1, 2000)
    t = truncated(
        problem, Agp(outer_steps=1, inner_steps=1)(problem.among(np.arange(2000) < 2)), 0.3
    ).t
    assert np.mean(t == 0) == pytest.approx(1 - np.exp(-0.3), abs=0.03)
    assert abs(t).max() ** 2 == pytest.approx(problem.power_w)
    baa = Baa(
        link=Link(antennas=1, downlink="ideal"),
        cutoff=0.1,
        channel=fixed([1e-3, 1e-5, 2e-3j, 1e-3]),
    )
    ((result, _),) = play(baa)
    assert result.costs["took_part"].tolist() == [1, 0, 1, 1]
    others = changes_of(1)[[0, 2, 3]].mean(axis=0)
    np.testing.assert_allclose((result.models[1] - INITIAL)[MOVING], others[MOVING], atol=2e-4)


@pytest.mark.parametrize("samples", [[600, 600, 600, 2], [300, 1, 1, 1]])
def test_neither_many_samples_nor_few_pass_for_a_fade(samples):
    for result, _ in play(Baa(), rounds=3, weights=np.divide(samples, sum(samples))):
        assert result.costs["took_part"].all()


def test_repeats_do_not_average_out_wrong_gains():
    cotaf = build(
        "aggregator", "aggregator=cotaf", "aggregator.repeats=6", "channel.correlation=0.7"
    )
    costs = [result.costs for result, _ in play(cotaf, rounds=40)]
    predicted, realised = (
        np.mean([own[key][0] for own in costs]) for key in ("mse_predicted", "mse_realised")
    )
    assert predicted == pytest.approx(realised, rel=0.3)


def test_a_mask_that_grows_when_one_fails_to_send_does_not_overshoot():
    aggregator, state = AirComp(link=Link(downlink="ideal"), payload=Masked()), {}
    models = np.tile(INITIAL, (4, 1))
    for index, weights in enumerate([EQUAL] * 3 + [np.array([0.5, 0.25, 0.25, 0])], start=1):
        context = Round(index, 0, list("abcd"), weights, LAYOUT, state, INITIAL)
        models = aggregator(models + 1, context).models
    np.testing.assert_allclose(models[:, :5900], 5, atol=0.01)


def test_without_noise_obda_takes_the_exact_majority_and_broadcasts_a_bit_a_value():
    weights, changes = np.array([0.1, 0.1, 0.1, 0.1, 0.6]), changes_of(1, 5)
    ((result, _),) = play(Obda(link=Link(server_noise_dbm=-200), vote_size=2), weights=weights)
    size = 2 * abs(changes[:, MOVING]).mean()
    majority = np.sign(np.sign(changes).sum(axis=0))
    np.testing.assert_allclose((result.models - INITIAL - size * majority)[:, MOVING], 0, atol=1e-6)
    assert 0 < result.costs["downlink_bits"][0] - len(MOVING) < 500


def test_qsgds_mean_is_unbiased_and_its_turns_are_billed_at_the_capped_rate():
    ((result, _),) = play(Qsgd(link=Link(downlink="ideal")), weights=UNEQUAL)
    mean, heard = (UNEQUAL @ changes_of(1))[MOVING], (result.models[0] - INITIAL)[MOVING]
    assert heard @ mean / (mean @ mean) == pytest.approx(1, abs=0.02)
    assert result.costs["channel_uses"][0] == pytest.approx(result.costs["uplink_bits"].sum() / 7.4)


@pytest.mark.parametrize("downlink_error", [None, 0.1])
@pytest.mark.parametrize("miss_probability", [0, 0.3])
def test_top_k_loses_nothing(miss_probability, downlink_error):
    link = Link(miss_probability=miss_probability)
    topk = TopK(link=link, patience=None, downlink_error=downlink_error)
    *_, (result, state) = play(topk, 10, UNEQUAL)
    total = sum(UNEQUAL @ changes_of(index) for index in range(1, 11))
    held = np.insert(state["memory"], 5900, np.zeros((50, 1)), axis=1)
    held += result.models - state["reference"]  # by those who missed the last rounds
    arrived = state["server"] - INITIAL
    np.testing.assert_allclose((arrived + UNEQUAL @ held)[MOVING], total[MOVING], atol=1e-5)
    assert 0.1 < np.linalg.norm(UNEQUAL @ held) / np.linalg.norm(total) < 0.9


def test_a_returning_vehicle_is_billed_the_votes_that_it_missed():
    bits = [r.costs["downlink_bits"][0] for r, _ in play(Obda(channel=moving), 5)]
    assert np.round(np.array(bits) / len(MOVING)).tolist() == [1, 1, 1, 2, 1]


def test_refined_agp_is_the_optimal_power_control_of_cao_zhu_xu_and_huang():
    problem = draw_problem(1, 12, power_dbm=-25, gamma=1e14)
    sizes = np.sort(np.sqrt(problem.power_w) * abs(problem.h[:, 0]))
    eta = np.min((problem.server_noise_w + np.cumsum(sizes**2)) / np.cumsum(sizes)) ** 2
    powers_w = np.minimum(problem.power_w, eta / abs(problem.h[:, 0]) ** 2)
    design = AgpRefined()(problem)
    np.testing.assert_allclose(abs(design.t) ** 2, powers_w, rtol=1e-4)
    assert 1 < np.sum(powers_w == problem.power_w) < 12
    least = np.sum((np.minimum(sizes / eta**0.5, 1) - 1) ** 2) + problem.server_noise_w / eta
    np.testing.assert_allclose(predicted_mse(problem, design), least / 12**2, rtol=1e-4)


@pytest.mark.parametrize(("chains", "correlation"), [(1, 1), (2, 1), (1, 0.5)])
def test_bits_take_turns_behind_the_phase_shifters(chains, correlation):
    h, noise = draw_problem(64, 3).h, draw_problem(64, 3, seed=1).h
    true = correlation * h + np.sqrt(1 - correlation**2) * noise
    link = Link(antennas=64, power_dbm=-40, rf_chains=chains, digital=DigitalRate(gap_db=2))
    link_round = FlatRound(link, Channels(h, h, true, true), np.ones(3), np.ones(3, bool))
    link_round.send_uplink_bits(bits := np.array([100.0, 200, 0]))
    link_round.broadcast(74, np.arange(3) == 2)
    beams = h / abs(h) / 8 if chains == 1 else h / np.linalg.norm(h, axis=1, keepdims=True)
    snr = 1e-7 / 1e-12 * abs(np.sum(beams.conj() * true, axis=1)) ** 2
    own = bits / np.log2(1 + snr / 10**0.2)
    costs = link_round.costs()
    assert costs.channel_uses == pytest.approx(own.sum() + 10)
    np.testing.assert_allclose(costs.drawn_j * 1e7, own * (0.5 + 4e-7) + [0, 0, 5])


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("channel", ["flat", "moving"])
def test_it_reaches_an_optimum_with_missed_rounds_and_leaves_the_rest_alone(channel, scheme):
    best, own = INITIAL + 10 * changes_of(0)[0], np.float32([[1], [2], [3], [4]])

    def train(models):
        models = models + 0.3 * (best - models)
        models[:, STATISTICS] = own
        return models

    aggregator = build("aggregator", scheme, "link=street", "link.miss_probability=0.2")
    rounds = 60 if "obda" in scheme else 24  # it moves a far value no faster than a near one
    aggregator = aggregator.model_copy(update={"channel": moving} if channel == "moving" else {})
    for result, _ in play(aggregator, rounds, UNEQUAL, train):
        heard = result.models[result.received]
        assert (heard[:, HEAD] == heard[:1, HEAD]).all()
        assert (result.models[:, FROZEN] == 1).all()
        assert (result.models[:, STATISTICS] == own).all()
    assert np.std((result.models - best)[:, MOVING]) < 0.25 * np.std((INITIAL - best)[MOVING])


@pytest.mark.parametrize("scheme", SCHEMES)
def test_under_sampling_listeners_get_the_whole_model_and_its_statistics(scheme):
    weights, changes = (
        np.array([0.25, 0.75, 0, 0]),
        changes_of(1) * np.float32([[1], [1], [0], [0]]),
    )
    aggregator = build("aggregator", scheme, "link.downlink=ideal")
    ((result, _),) = play(aggregator, weights=weights, train=changes.__add__)
    assert (result.models == result.models[0]).all()
    heard = result.models[3] - INITIAL
    mean = changes[:2].mean(axis=0) if "obda" in scheme else weights @ changes  # one vote each
    np.testing.assert_allclose(heard[STATISTICS], mean[STATISTICS], atol=1e-6)
    assert np.corrcoef(heard[:5900], mean[:5900])[0, 1] > 0.5
    assert result.costs["uplink_bits"][0] > 32 * 50


@pytest.mark.parametrize(("schedule", "step"), [(None, 2), (3, 1.5), (2, 1)])
@pytest.mark.parametrize("kind", ["analog", "digital"])
def test_the_mask_is_the_last_modules_and_the_step_goes_to_one(kind, schedule, step):
    link, changes = Link(downlink="ideal"), changes_of(1)
    aggregator = (
        AirComp(link=link, payload=Masked(share=0.01, step=2))
        if kind == "analog"
        else MaskedDigital(link=link, share=0.01, step=2, relative_error=1e-4)
    )
    context = Round(2, 0, list("abcd"), UNEQUAL, LAYOUT, {}, INITIAL, rounds=schedule)
    result = aggregator(INITIAL + changes, context)
    np.testing.assert_array_equal(result.models[:, :6000], (INITIAL + changes)[:, :6000])
    expected = INITIAL + step * UNEQUAL @ changes
    np.testing.assert_allclose((result.models - expected)[:, HEAD], 0, atol=5e-4)
    assert result.costs["analog_uses"][0] == (1000 if kind == "analog" else 0)


def test_python_has_the_defaults_of_conf():
    for scheme in SCHEMES:
        aggregator = build("aggregator", scheme)
        part = getattr(aggregator, "payload", aggregator)
        assert part == type(part)()


def test_a_mask_of_frozen_modules_is_refused():
    with pytest.raises(UserError, match=r"from head\.frozen on, are frozen"):
        next(play(AirComp(payload=Masked()), train=lambda models: models + (np.arange(SIZE) < 9)))


def test_runs_of_few_rounds_and_of_many_follow_the_same_drive():
    def drive(time_s):
        times_s.append(time_s)
        return Places(np.array([[50.0, 0, -3]]), np.ones(1), np.ones(1, bool))

    times_s = []
    for channel, index, rounds in ((Urban(), 3, 4), (Urban(), 71, 140), (Urban(round_s=2), 3, 4)):
        channel(Scene(index, 1, 4, drive, rounds=rounds), RNG(0))
    assert times_s == [210, 210, 4]
