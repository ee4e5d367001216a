"""Each standard error matches the delta method with numerical derivatives."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from privsurv_engine.stats.life_table.cox import LifeTableCoxFit
from privsurv_engine.stats.life_table.curve import LifeTableCurve
from privsurv_engine.stats.life_table.curve_estimate import LifeTableEstimate
from privsurv_engine.stats.life_table.logrank import compare_groups
from privsurv_engine.stats.life_table.table import LifeTable
from privsurv_engine.stats.regression import Predictors
from tests.tables.support import build_table_snapshot, simulate_cohort

ARM, STAGE = np.repeat([0, 1], 3), np.tile([0, 1, 2], 2)


@pytest.fixture(scope="module")
def table():
    """One row per cell. Every censoring is at the last edge, so it needs no correction."""
    time, status, _, codes = simulate_cohort(1500, causes=2)
    snapshot = build_table_snapshot(
        time + 9 * (status == 0), status, [1, 2.5, 4], codes, alpha=1, sites=2, causes=["a", "b"]
    )
    return snapshot.sum_rows(slice(None), np.tile(np.arange(6), 2))


def compute_numerical_covariance(table, estimate, sampling=True):
    steps = 1e-4 * np.eye(table.counts.size).reshape(-1, *table.counts.shape)
    perturbed = [estimate(replace(table, counts=table.counts + step)) for step in steps]
    gradients = (np.array(perturbed) - estimate(table)).T / 1e-4
    return gradients * (table.noise + sampling * table.counts).ravel() @ gradients.T


def compute_numerical_se(table, estimate):
    return np.sqrt(np.diag(compute_numerical_covariance(table, estimate)))


@pytest.mark.parametrize("series", ["survival", "hazard", "incidence"])
@pytest.mark.parametrize(("start", "is_exponential"), [(0, False), (1, False), (0, True)])
def test_curve_errors_match_numerical_delta_method(table, series, start, is_exponential):
    row = table.sum_rows(ARM - 1).drop_intervals(start)

    def fit_series(table):
        return getattr(LifeTableCurve(table, 2, is_exponential), series)

    def stack_ratio(table):
        return np.r_[fit_series(table).value, np.log(fit_series(table).denominator)]

    fit, count = fit_series(row), 3 - start
    assert fit.se == approx(compute_numerical_se(row, lambda t: fit_series(t).value), rel=1e-4)
    noise = compute_numerical_covariance(row, stack_ratio, sampling=False)
    assert fit.denominator_variance == approx(np.diag(noise)[count:], rel=1e-4)
    assert fit.denominator_covariance == approx(np.diag(noise, count), rel=1e-3)


def test_bounds_solve_fieller_and_wilson_equation():
    # 30 events and 70 survivors, each with a noise variance of 50. The bounds are where the
    # square of 70 − 100·S is z² times its variance.
    counts = np.array([[30.0, 0, 70]])
    table = LifeTable(np.array([0.0, 1]), counts, counts, np.full((1, 3), 50.0), True)
    s = np.polynomial.Polynomial([0, 1])
    variance = 50 * (s**2 + (1 - s) ** 2) + 100 * s * (1 - s)
    curve = LifeTableCurve(table)
    survival = LifeTableEstimate(curve, curve, 2, 2).evaluate("survival", np.ones(1))
    assert np.r_[survival.lower, survival.upper] == approx(
        ((70 - 100 * s) ** 2 - 4 * variance).roots()
    )


@pytest.mark.parametrize("is_exponential", [False, True])
def test_restricted_mean_se_matches_numerical_delta_method(table, is_exponential):
    def compute_mean(table):
        curve = LifeTableCurve(table, exponential=is_exponential)
        return LifeTableEstimate(curve, curve, 4, 2).compute_restricted_mean(3)

    row = table.sum_rows(0 * ARM)
    expected = compute_numerical_se(row, lambda t: compute_mean(t).value)
    assert compute_mean(row).se == approx(expected, rel=1e-3)


@pytest.mark.parametrize("cause", [None, 1])
def test_regression_prediction_and_concordance_se_match_delta_method(table, cause, monkeypatch):
    # The allowance for trends in the hazards is no part of the delta method.
    monkeypatch.setattr(LifeTable, "max_hazard_trends", np.zeros(3))
    x, stratum = np.array([ARM, STAGE == 1], float), (STAGE == 2).astype(int)
    times, treated = np.array([0.5, 2.5, 3.5]), Predictors(np.array([1 + 0 * ARM, x[1]]), stratum)

    def fit_model(table):
        return LifeTableCoxFit(
            table.sum_rows, Predictors(x, stratum), cause, np.array([0, 1, 1]), 1
        )

    def compute_results(table):
        model = fit_model(table)
        predicted = model.predict_survival(Predictors(np.ones((2, 1)), np.zeros(1, int)), times)
        mean, (c, c_se) = model.standardize_survival(treated, times), model.compute_concordance()
        errors = np.r_[np.sqrt(np.diag(model.covariance)), predicted.se, mean.se, c_se]
        return np.r_[model.coefficients, predicted.estimate, mean.estimate, c], errors

    assert compute_results(table)[1] == approx(
        compute_numerical_se(table, lambda t: compute_results(t)[0]), rel=2e-3
    )


def test_log_rank_variance_includes_noise_variance(table):
    def run_log_rank(table):
        return compare_groups(table, STAGE, 3, ARM, cause=1)

    exact = replace(table, noise=0 * table.noise)
    noise = compute_numerical_covariance(
        table, lambda t: run_log_rank(t).observed - run_log_rank(t).expected, False
    )
    assert run_log_rank(table).variance - run_log_rank(exact).variance == approx(noise, rel=1e-4)
