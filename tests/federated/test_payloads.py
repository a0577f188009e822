"""Aggregators on made-up changes, whose exact sum is known."""

import numpy as np
import pytest
from support import build

from v2x_fl.federated.aggregators import AirComp
from v2x_fl.federated.interface import Round
from v2x_fl.federated.parameters import Segment
from v2x_fl.wireless.link import with_best_receivers
from v2x_fl.wireless.solvers.agp import Agp

LAYOUT = [
    Segment("large", "parameter", slice(0, 8001)),
    Segment("small", "parameter", slice(8001, 8101)),
    Segment("frozen", "parameter", slice(8101, 8111)),
]
SCALES = np.repeat([0.1, 1e-3, 0], [8001, 100, 10])
WEIGHTS = np.array([0.1, 0.2, 0.3, 0.4])


def walk(*overrides, rounds=1, shared=0.0, scales=lambda index: SCALES):
    """The models' errors from the sum of the mean changes, and each round's costs."""
    aggregator, rng, state, costs = (
        build("aggregator", *overrides),
        np.random.default_rng(0),
        {},
        [],
    )
    initial = exact = rng.standard_normal(8111, np.float32)
    models = np.tile(initial, (4, 1))
    for index in range(1, rounds + 1):
        changes = scales(index) * (rng.normal(size=(4, 8111)) + shared * rng.normal(size=8111))
        context = Round(index, 0, list("abcd"), WEIGHTS, LAYOUT, state, initial)
        result = aggregator((models + changes).astype(np.float32), context)
        models, exact = result.models, exact + WEIGHTS @ changes
        costs.append({key: np.array(cost, float) for key, cost in result.costs.items()})
    return models - exact, {key: np.array([row[key] for row in costs]) for key in costs[-1]}


def rms(values):
    return np.sqrt(np.mean(values**2))


def test_each_tensors_error_follows_its_own_change_and_size():
    errors, costs = walk("link.power_dbm=-30")
    large, small, frozen = (errors[:, segment.span] for segment in LAYOUT)
    assert rms(large) / 0.1 == pytest.approx(rms(costs["mse_realised"]) ** 0.5, rel=0.1)
    assert rms(small) / 1e-3 == pytest.approx(rms(large) / 0.1 / 80**0.25, rel=0.2)
    assert not frozen.any()


def test_feedback_cancels_all_but_its_share_of_the_noise():
    options, rounds = ("link.power_dbm=-35", "payload.max_drift=null", "link.gamma=1e4"), 60
    plain, fed = (
        rms(walk(*options, f"payload.feedback={beta}", rounds=rounds)[0]) for beta in (0, 0.8)
    )
    # Errors add as 1 + (1 − β)² (T − 1) rounds' worth, each louder for the residue sent with it.
    # The lightest vehicle's change lies furthest from the mean: 1 − 2α_k + Σα² = 1.1.
    expected = (1 + 0.04 * (rounds - 1)) / rounds * (1 + 1.1 * 0.64 / 0.36)
    assert (fed / plain) ** 2 == pytest.approx(expected, rel=0.2)


def test_updates_take_the_models_channel_uses_and_never_exceed_the_power():
    (_, update), (_, model) = (walk(f"payload={name}", rounds=8) for name in ("update", "model"))
    assert set(update["analog_uses"].flat) == set(model["analog_uses"].flat) == {8112}
    np.testing.assert_allclose(update["power_w"].max(axis=1), 0.03, rtol=1e-4)
    assert (update["uplink_bits"] == 3 * 16 + 32 + 32).all()  # energies, η_k and the drift
    assert (update["channel_uses"] > model["channel_uses"]).all()
    np.testing.assert_allclose(update["airtime_s"], update["channel_uses"] / 10e6)
    np.testing.assert_allclose(update["energy_j"], update["power_w"] * 4056 / 10e6, rtol=0.01)


@pytest.mark.parametrize("scheme", ["payload=model", "solver=fixed", "aggregator=digital"])
def test_the_server_meets_its_power_limit_whatever_is_sent(scheme):
    _, costs = walk(scheme, "link.server_power_dbm=20", "channel.correlation=0.9", shared=3)
    np.testing.assert_allclose(costs["server_power_w"], 0.1)


def test_an_estimates_error_does_not_shrink_a_whole_model():
    """A gain of ρ² a round would leave a tenth of these models, whose rms is 1."""
    errors, _ = walk("payload=model", "channel.correlation=0.95", rounds=20, scales=lambda _: 0)
    assert rms(errors) < 0.25


@pytest.mark.parametrize("delay_s", [1e-3, 1.95e-3])
def test_updates_over_a_stale_channel_are_lost_and_not_amplified(delay_s):
    stale = "channel=rician", f"channel.delay_s={delay_s}", "channel.speed_mps=10"
    silence, _ = walk("link.power_dbm=-300", rounds=20)
    assert rms(walk(*stale, rounds=20)[0]) < 1.2 * rms(silence)


def test_feedback_adds_nothing_on_a_clean_link_that_misses_rounds():
    """The vehicles' changes differ as steadily as their data does."""
    steady = np.tile(SCALES, (4, 1)) * [[3], [-1], [1], [-1]]
    plain, fed = (
        walk(
            "link.miss_probability=0.2",
            "payload.max_drift=null",
            f"payload.feedback={beta}",
            rounds=12,
            shared=1,
            scales=lambda _: steady,
        )[0]
        for beta in (0, 0.8)
    )
    assert rms(fed - plain) < 1e-3 * rms(plain)


def test_feedback_still_cancels_noise_when_rounds_are_missed():
    weak = "link.miss_probability=0.1", "link.power_dbm=-42", "link.gamma=1e4"
    plain, fed = (
        walk(*weak, f"payload.feedback={beta}", rounds=60, scales=lambda i: SCALES * (i <= 45))[0]
        for beta in (0, 0.8)
    )
    assert rms(fed) ** 2 < 0.6 * rms(plain) ** 2


def test_the_senders_share_is_billed_where_rounds_can_be_missed():
    always, mostly = (walk(f"link.miss_probability={p}")[1]["downlink_bits"] for p in (0, 1e-9))
    assert (mostly - always == 32).all()


def test_a_vehicle_that_the_solver_silences_did_not_take_part():
    def without_the_second(problem, rng):
        design = Agp()(problem)
        return with_best_receivers(problem, design.network, design.t * [1, 0, 1, 1])

    models = np.random.default_rng(0).standard_normal((4, 8111), np.float32)
    context = Round(1, 0, list("abcd"), WEIGHTS, LAYOUT, {}, 0 * models[0])
    costs = AirComp(solver=without_the_second)(models, context).costs
    assert [str(flag) for flag in costs["took_part"].tolist()] == list("1011")
    assert costs["power_w"][1] == 0


def test_drift_is_measured_and_bounded_and_the_resyncs_are_paid_for():
    link = ("link.server_power_dbm=-30",)
    errors, free = walk(*link, "payload.max_drift=null", rounds=40)
    _, bounded = walk(*link, "payload.max_drift=0.02", rounds=40)
    assert rms(free["drift"][-1]) == pytest.approx(rms(errors - errors.mean(axis=0)), rel=0.3)
    assert bounded["drift"].max() < 0.023 < 0.03 < free["drift"].max()
    resynced = bounded["resynced"][:, 0] > 0
    assert (bounded["downlink_bits"][resynced] > 16 * 8111).all()
    assert bounded["airtime_s"][resynced].min() > 2 * bounded["airtime_s"][~resynced].max()


def test_the_drift_bound_tightens_as_the_changes_shrink():
    _, costs = walk(
        "link.server_power_dbm=-26", rounds=60, scales=lambda i: SCALES * 0.9 ** max(i - 20, 0)
    )
    assert costs["drift"][-1].max() < 0.005 < 0.01 < costs["drift"].max() < 0.05


@pytest.mark.parametrize(
    "scheme", ["payload=update", "aggregator=digital aggregator.relative_error=1e-4"]
)
def test_a_missed_rounds_change_arrives_later(scheme):
    options = (*scheme.split(), "link.miss_probability=0.3")
    errors, costs = walk(*options, rounds=30, scales=lambda index: SCALES * (index <= 5))
    assert 0 < costs["took_part"][:5].mean() < 0.8
    assert not costs["energy_j"][costs["took_part"] == 0].any()
    assert rms(errors) < 0.006  # the drift bound; one lost change would leave 0.01 or more


def test_digital_meets_its_error_in_a_tenth_of_float32s_bits():
    (errors, coded), (_, plain) = (walk(f"aggregator={name}") for name in ("digital", "float32"))
    assert rms(errors[:, :8001]) ** 2 / 0.01 == pytest.approx(0.04 * 0.3 * 1.25, rel=0.06)
    np.testing.assert_allclose(coded["mse_realised"], coded["mse_predicted"], rtol=0.06)
    assert (plain["uplink_bits"] == 32 * 8111).all()
    assert 10 < plain["uplink_bits"].sum() / coded["uplink_bits"].sum() < 32 / 2.35
    assert not coded["modulo_share"].any()


def test_digital_uses_the_modulo_code_where_vehicles_agree():
    options = ("aggregator=digital", "aggregator.relative_error=1e-3")
    (errors, on), (same, off) = (
        walk(*options, f"aggregator.modulo={m}", shared=30) for m in (True, False)
    )
    np.testing.assert_array_equal(errors, same)
    assert on["uplink_bits"].sum() < 0.7 * off["uplink_bits"].sum()


def test_feedback_stays_stable_under_an_unbiased_receiver_deep_in_noise():
    weak = (
        "link.receiver=unbiased",
        "link.power_dbm=-75",
        "link.gamma=1e12",
        "payload.max_drift=null",
    )
    plain, fed = (walk(*weak, f"payload.feedback={beta}", rounds=40) for beta in (0, 0.8))
    assert np.median(plain[1]["mse_predicted"]) > 1
    assert rms(fed[0]) < 1.1 * rms(plain[0])
