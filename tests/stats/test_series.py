"""Lazily evaluated series match NumPy and the estimators' definitions."""

import numpy as np
import pytest
from pytest import approx

from privsurv_engine.stats import kernel
from privsurv_engine.stats.cells import group_records
from privsurv_engine.stats.quadrature import Neighborhood
from privsurv_engine.stats.series import LAZY_LENGTH_THRESHOLD, accumulate_series, sum_prefixes


@pytest.mark.parametrize("operation", [np.add, np.multiply])
def test_lazy_series_matches_numpy_at_any_indices(operation):
    terms = np.random.default_rng(0).normal(1, 0.001, LAZY_LENGTH_THRESHOLD + 5)
    series, expected = accumulate_series(terms, operation), operation.accumulate(terms)
    slices = slice(None), slice(7), slice(LAZY_LENGTH_THRESHOLD, None)
    for time_indices in (
        *slices,
        np.array([0]),
        np.array([3, 4, 900]),
        np.array([0, LAZY_LENGTH_THRESHOLD + 4]),
    ):
        np.testing.assert_allclose(series[time_indices], expected[time_indices], rtol=1e-12)


@pytest.mark.parametrize("smoothed", [False, True])
@pytest.mark.parametrize("steps", [40_000, 10**6, 10**12])  # Many ties, a few and none.
def test_lazy_curve_and_standard_errors_match_definitions(steps, smoothed):
    rng, n = np.random.default_rng(1), 16_000
    time = rng.integers(steps, size=n)
    cells, _, cell = group_records(time, time.astype(float), rng.integers(2, size=n), [1.0])
    x = rng.uniform(-1, 1, n)
    window = kernel.build_unweighted_window(cells, cells.sum_by_cell(cell), None, None)
    if smoothed:
        window = kernel.build_weighted_window(
            Neighborhood(cells, [x], cell), [0], [1], "epanechnikov"
        )
    path = kernel.estimate_curves(window, len(cells.times) - 20).path
    assert len(path.time) > LAZY_LENGTH_THRESHOLD

    w, z = 1 - x * x if smoothed else np.ones(n), cells.z[cell]
    time_index = np.unique(cells.time[cell], return_inverse=True)[1]
    risk = np.cumsum(np.bincount(time_index, w)[::-1])[::-1]
    increment = np.bincount(time_index, w * z) / risk

    def compute_se(gradient, last):
        expected = np.cumsum(gradient * increment)[np.minimum(time_index, last)]
        return np.linalg.norm(w * (z * gradient[time_index] * (time_index <= last) - expected))

    time_indices = np.array([0, 17, 5000, len(path.time) - 1])
    survival = np.cumprod(1 - increment)[time_indices]
    relative = [compute_se(1 / risk / (1 - increment), last) for last in time_indices]
    assert path.hazard[time_indices] == approx(np.cumsum(increment)[time_indices], abs=1e-11)
    assert path.survival[time_indices] == approx(survival, abs=1e-11)
    assert path.hazard_se[time_indices] == approx(
        [compute_se(1 / risk, last) for last in time_indices], abs=1e-11
    )
    assert path.survival_se[time_indices] == approx(survival * relative, abs=1e-11)


@pytest.mark.parametrize("length", [0, 5, LAZY_LENGTH_THRESHOLD + 7, 9 * LAZY_LENGTH_THRESHOLD])
def test_prefix_sums_are_exact_for_integers(length):
    terms = np.random.default_rng(0).integers(-9, 9, length)
    np.testing.assert_array_equal(sum_prefixes(terms.astype(float)), [0, *terms.cumsum()])
