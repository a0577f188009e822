import numpy as np
import pytest

from v2x_fl.coding import modulo, quantiser
from v2x_fl.coding.source import Source
from v2x_fl.coding.sum_rate import least_sum_rate
from v2x_fl.coding.uplink import deliver_gradient, deliver_mean

VALUES = 100_000


def dithers(count, seed=0):
    return np.random.default_rng(seed).spawn(count)


def gaussian(signal_var, noise_var):
    rng = np.random.default_rng(1)
    gradient = rng.normal(0, signal_var**0.5, VALUES)
    noise = rng.normal(size=(len(noise_var), VALUES)) * np.sqrt(noise_var)[:, None]
    source = Source.of(signal_var, noise_var, dimensions=VALUES)
    return gradient, (gradient + noise).astype(np.float32), source


@pytest.mark.parametrize(
    ("signal_var", "noise_var", "use_modulo", "most_bits"),
    [
        (1000, [1] * 8, True, 20.2),
        (1000, [1] * 8, False, 41.9 * 1.003),
        (1, [1] * 8, True, 8.38 * 1.003),
        (50, [0.8, 1, 1.5, 50], True, 14),
    ],
)
def test_gaussian_sources_meet_the_distortion_in_few_bytes(
    signal_var, noise_var, use_modulo, most_bits
):
    gradient, views, source = gaussian(signal_var, noise_var)
    distortion = 2 * source.distortion_floor
    delivery = deliver_gradient(views, source, distortion, dithers(8), use_modulo)
    errors = delivery.estimate - gradient
    assert errors @ errors == pytest.approx(distortion, rel=0.02)
    assert abs(errors.mean()) < 0.01
    assert abs(np.corrcoef(errors, gradient)[0, 1]) < 0.01  # a shrunk estimate would show here
    bits = 8 * delivery.uplink_bytes.sum()
    assert least_sum_rate(source, distortion).sum_rate_bits < bits < most_bits * VALUES
    assert delivery.modulo_values.any() == (use_modulo and signal_var > 10)


def test_values_far_under_a_step_arrive_without_bias():
    values = np.full((1, VALUES), 0.03, np.float32)
    estimate = deliver_mean(values, np.ones(1), np.ones(1), dithers(1)).estimate
    assert (estimate.mean(), estimate.var()) == pytest.approx((0.03, 1 / 12), abs=0.003)


@pytest.mark.parametrize("size", [1, 7, 300, 5000])
def test_any_indices_come_back_from_their_bytes(size):
    rng = np.random.default_rng(size)
    dither = quantiser.draw_dither(size, rng)
    for values in (np.zeros(size), np.full(size, -77.0), rng.standard_cauchy(size).clip(-2e3, 2e3)):
        indices = quantiser.quantise(values, 0.5, dither)
        message = quantiser.encode(indices, dither)
        assert isinstance(message, bytes)
        np.testing.assert_array_equal(quantiser.decode(message, dither), indices)


def test_a_wrong_resolution_is_caught_and_sent_again():
    code, indices = modulo.Modulo(5, 128), np.arange(-300, 300, dtype=np.int32)
    guess = indices + 2.4 + 0.2 * (indices == 0)
    decoded, wrong = code.decode(code.encode(indices), guess)
    assert (np.flatnonzero(decoded != indices).tolist(), np.flatnonzero(wrong).tolist()) == (
        [300],
        [2],
    )

    _, views, _ = gaussian(1000, [1] * 3)
    spiked = views + np.float32(60) * np.outer([0, 0, 1], np.arange(VALUES) % 5000 == 77).astype(
        "f"
    )
    weights, steps = np.full(3, 1 / 3), np.full(3, 3.0)
    calm, resent, plain = (
        deliver_mean(values, weights, steps, dithers(3), use_modulo)
        for values, use_modulo in ((views, True), (spiked, True), (spiked, False))
    )
    np.testing.assert_array_equal(resent.estimate, plain.estimate)
    assert resent.uplink_bytes[2] > calm.uplink_bytes[2] + 20 * 128 * 5 / 8
