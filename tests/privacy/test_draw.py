"""The two samplers, against the formulas in their proofs."""

import copy
import inspect
import math
import pickle
import random
from annotationlib import Format
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import stats

import privsurv
from privsurv._mechanisms import noisy_table, randomized_response
from privsurv._status import TrueStatus

SIZE = 200_000
ALPHAS = st.floats(0.01, 50)


def draw_statuses(status, alpha=1.0, causes=1, size=SIZE):
    true = TrueStatus(np.full(size, status, np.uint8))
    return randomized_response.draw(true, np.ones(size, bool), alpha, causes)


def compute_exp_lower_bound(x):
    """Each partial sum of the series lies below e^x, and 250 terms leave a negligible remainder."""
    term = total = Fraction(1)
    for k in range(1, 250):
        term = Fraction(math.floor(term * Fraction(x) / k * 10**80), 10**80)
        total += term
    return total


def mock_urandom(monkeypatch, numbers):
    """Make the operating system give these 64-bit numbers, in turn."""
    numbers = list(numbers)

    def urandom(size):
        return np.array([numbers.pop(0) for _ in range(size // 8)], "<u8").tobytes()

    monkeypatch.setattr("os.urandom", urandom)
    return numbers


@pytest.mark.parametrize(("status", "causes"), [(0, 1), (1, 1), (0, 3), (2, 3), (8, 8)])
def test_randomized_response_matches_expected_frequencies(status, causes):
    expected = np.where(np.arange(causes + 1) == status, math.e, 1) / (math.e + causes)
    observed = np.bincount(draw_statuses(status, causes=causes))
    assert stats.chisquare(observed, expected * SIZE).pvalue > 1e-9


@pytest.mark.parametrize("alpha", [0.2, 1, 4])
def test_tables_noise_is_two_sided_geometric(alpha):
    noise, a = noisy_table.sample_noise(SIZE, alpha), math.exp(-alpha / 2)
    end = int(math.log(100 / SIZE) / math.log(a))  # From here on, each tail is one class.
    expected = (1 - a) / (1 + a) * a ** np.abs(np.arange(-end, end + 1))
    expected[[0, -1]] = a**end / (1 + a)
    observed = np.bincount(noise.clip(-end, end) + end)
    assert stats.chisquare(observed, expected * SIZE).pvalue > 1e-9
    assert noise.var() == pytest.approx(2 * a / (1 - a) ** 2, rel=0.05)
    assert abs(np.corrcoef(noise[1:], noise[:-1])[0, 1]) < 6 / SIZE**0.5


@given(ALPHAS, st.integers(1, 8))
@example(0.01, 8)
@example(50.0, 1)
def test_randomized_response_threshold_rounds_toward_more_noise(alpha, causes):
    threshold = randomized_response.compute_threshold(alpha, causes)
    assert 1 < Fraction(2**64 - causes * threshold, threshold) < compute_exp_lower_bound(alpha)
    assert threshold - 2**64 / (causes + compute_exp_lower_bound(alpha)) < 3


@given(ALPHAS)
@example(0.01)
@example(50.0)
def test_table_threshold_rounds_toward_more_noise(alpha):
    threshold = noisy_table.compute_threshold(alpha)
    assert 1 < Fraction(2**64, threshold) ** 2 < compute_exp_lower_bound(alpha)
    assert threshold - 2**64 / compute_exp_lower_bound(alpha / 2) < 3


@pytest.mark.parametrize("alpha", [0, -1, math.nan, math.inf, 1000])
def test_samplers_reject_invalid_alpha(alpha):
    with pytest.raises(ValueError, match="α must be"):
        draw_statuses(1, alpha)
    with pytest.raises(ValueError, match="α must be"):
        noisy_table.sample_noise(1, alpha)


def test_randomized_response_uses_urandom(monkeypatch):
    edge = randomized_response.compute_threshold(1.0, 2)
    mock_urandom(monkeypatch, [0, edge - 1, edge, 2 * edge - 1, 2 * edge, 2**64 - 1])
    assert draw_statuses(1, causes=2, size=6).tolist() == [2, 2, 0, 0, 1, 1]


def test_table_noise_uses_urandom_without_truncation(monkeypatch):
    failure = noisy_table.compute_threshold(1.0)
    success = failure - 1
    # Two runs take turns. The second fails after 2 successes, and the first after 500.
    unused = mock_urandom(monkeypatch, [success] * 5 + [failure] + [success] * 497 + [failure])
    assert (noisy_table.sample_noise(1, 1.0).tolist(), unused) == ([498], [])


@pytest.mark.parametrize(
    "draw", [lambda: draw_statuses(1), lambda: noisy_table.sample_noise(1000, 1.0)]
)
def test_nothing_can_seed_a_draw(draw):
    def draw_after_seeding():
        random.seed(1)
        np.random.seed(1)
        return draw()

    assert (draw_after_seeding() != draw_after_seeding()).any()
    for function in privsurv.Study.submit, privsurv.Client:
        signature = inspect.signature(function, annotation_format=Format.STRING)
        assert not {"seed", "rng", "random_state"} & set(signature.parameters)


@pytest.mark.parametrize("serialise", [pickle.dumps, copy.copy, copy.deepcopy])
def test_true_status_cannot_be_serialised(serialise):
    with pytest.raises(TypeError, match="True statuses cannot be serialised"):
        serialise(TrueStatus(np.array([1], np.uint8)))


def test_true_status_has_no_public_attribute_or_repr():
    status = TrueStatus(np.array([7], np.uint8))
    assert (repr(status), f"{status}") == ("TrueStatus(hidden)",) * 2
    assert [name for name in dir(status) if not name.startswith("_")] == []
