"""QSGD's and top-k's codes, against their papers' bounds and the entropy."""

import numpy as np
import pytest
from scipy.special import gammaln
from scipy.stats import entropy

from v2x_fl.coding.compressors import qsgd, top_k
from v2x_fl.coding.symbols import decode_symbols, encode_symbols

RNG = np.random.default_rng


@pytest.mark.parametrize(
    "symbols",
    [[7], [0] * 50, RNG(0).poisson(2, 20_000) - 3, np.r_[np.zeros(10**6), -300]],
    ids=["one", "equal", "Poisson", "rare"],
)
def test_symbols_come_back_in_about_their_entropy(symbols):
    symbols = np.array(symbols, np.int16)
    message = encode_symbols(symbols)
    np.testing.assert_array_equal(decode_symbols(message, len(symbols)), symbols)
    least = len(symbols) * entropy(np.unique(symbols, return_counts=True)[1], base=2) / 8
    assert least < len(message) < 1.005 * least + 24 + 2 * np.ptp(symbols)


@pytest.mark.parametrize(("levels", "bucket"), [(1, 64), (4, 64), (16, 64), (3, 10**9)])
def test_qsgd_is_unbiased_and_within_its_variance_bound(levels, bucket):
    values, rng = RNG(0).standard_t(3, 150).astype(np.float32), RNG(1)
    values[64:128] = 0
    errors = np.array([qsgd(values, levels, bucket, rng).values - values for _ in range(1500)])
    size = min(bucket, 150)
    norms = np.array([np.linalg.norm(values[i - i % size :][:size]) for i in range(150)])
    fraction = np.nan_to_num(levels * abs(values) / (norms + 1e-30)) % 1
    variances = (norms / levels) ** 2 * fraction * (1 - fraction)
    assert np.sum(errors.mean(axis=0) ** 2) < 2 * variances.sum() / 1500
    assert errors.var(axis=0).sum() == pytest.approx(variances.sum(), rel=0.05)
    assert variances.sum() < min(size / levels**2, size**0.5 / levels) * values @ values


def test_qsgd_at_root_d_levels_takes_under_the_papers_2_8_bits_a_value():
    values = RNG(0).standard_normal(2**16, np.float32)
    assert 2 < qsgd(values, 32, 1024, RNG(1)).bits / len(values) < 2.8


@pytest.mark.parametrize("value_bits", [1, 2, 4, 8])
def test_top_k_sends_the_largest_in_about_the_fewest_bits(value_bits):
    values = RNG(0).standard_normal(50_000, np.float32)
    decoded, bits = top_k(values, 1000, value_bits)
    largest = np.sort(np.argsort(abs(values))[-1000:])
    np.testing.assert_array_equal(np.flatnonzero(decoded), largest)
    places = (gammaln(50_001) - gammaln(1001) - gammaln(49_001)) / np.log(2)
    values_bits = 1000 * entropy(np.unique(decoded[largest], return_counts=True)[1], base=2)
    assert 0 < bits - places - values_bits < 300 + 16 * 2**value_bits
    if value_bits == 1:
        expected = np.sign(values[largest]) * abs(values[largest]).mean()
        np.testing.assert_allclose(decoded[largest], expected, rtol=1e-5)
    else:
        np.testing.assert_allclose(decoded[largest], values[largest], rtol=2**-value_bits + 1e-6)


def test_top_k_sends_no_zeros():
    assert not top_k(np.zeros(9, np.float32), 3, 2).values.any()
    assert top_k(np.float32([0, 0, -2, 0]), 3, 1).values.tolist() == [0, 0, -2, 0]
