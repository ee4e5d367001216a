"""Curves at a number's value, smoothed over its ranges."""

import numpy as np
import pytest
from pytest import approx

from privsurv_engine.stats.estimate import EstimationError
from testing.table_designs import create_summed_snapshot
from testing.table_smoothing import define_age_study, measure_smoothed_curves
from tests.tables.support import query_route

# For each range: the events in one interval, and the censorings at its two edges.
COUNTS = np.array([[10, 0, 90], [40, 0, 160], [30, 0, 70], [90, 0, 10], [500, 0, 0]]).ravel()


@pytest.fixture(scope="module")
def snapshot():
    covariate = {"name": "age", "edges": [40, 50, 60, 70, 80], "missing": True}
    study = define_age_study(50, covariate, [1])
    return create_summed_snapshot(study, COUNTS, 1, np.random.default_rng(0))


def test_ranges_are_weighted_by_kernel_at_their_midpoints(snapshot):
    [curve] = query_route(snapshot, "curves", at={"age": 55}, bandwidth={"age": 20})["curves"]
    # The weights are 3/4, 1, 3/4 and 0, and the missing level has none.
    assert curve["survival"] == approx([1, (67.5 + 160 + 52.5) / 350])
    assert curve["survival_se"][1] ** 2 == approx(
        (0.8**2 * (40 + 40 * 0.75**2) + 0.2**2 * (160 + 160 * 0.75**2)) / 350**2
    )
    assert (curve["at"], curve["bandwidth"], curve["patients"]) == ({"age": 55}, {"age": 20}, 400)


def test_value_without_bandwidth_selects_one_range(snapshot):
    [curve] = query_route(snapshot, "curves", at={"age": 69})["curves"]
    assert curve["survival"] == approx([1, 0.7])


@pytest.mark.parametrize(
    ("age", "bandwidth", "where", "message"),
    [
        (50, 4, {}, "the nearest is 5 away"),
        (90, 20, {}, "runs from 40 to 80"),
        (65, 20, {"age": {"min": 60}}, "3 or more ranges"),
    ],
)
def test_unusable_window_is_refused(snapshot, age, bandwidth, where, message):
    with pytest.raises(EstimationError, match=message):
        query_route(snapshot, "curves", at={"age": age}, bandwidth={"age": bandwidth}, where=where)


def test_bounds_cover_true_conditional_survival_despite_smoothing_bias():
    errors, covered = measure_smoothed_curves(30_000, 12, [32, 60, 85], range(100))
    assert np.abs(errors.mean(axis=0)).max() > 2 * errors.std(axis=0).max()
    assert covered.mean(axis=0).min() >= 0.9
