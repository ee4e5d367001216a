"""Pointwise confidence intervals and simultaneous bands."""

import numpy as np
import pytest
from pytest import approx
from scipy.stats import kstwobign

from privsurv._simulation import sample_noisy_status
from privsurv_engine import run_query
from privsurv_engine.stats import intervals, series
from privsurv_shared.analyses.curves import CurveQuery
from privsurv_shared.study import StudyDefinition
from testing.snapshots import create_record_snapshot

Z = 1.959963984540054


def build_snapshot(time, noisy_status, alpha, x=None, **options):
    columns = {} if x is None else {"x": x}
    covariates = [{"name": name} for name in columns]
    options = {"alpha": alpha, "time_step": 1e-9, "covariates": covariates} | options
    return create_record_snapshot(
        StudyDefinition(name="s", time_unit="years", **options), time, noisy_status, columns
    )


def simulate_snapshot(rng, patients, alpha, rate=1.0, x=None):
    event_time, censoring_time = rng.exponential(1 / rate, patients), rng.uniform(0, 3, patients)
    noisy_status = sample_noisy_status(event_time <= censoring_time, alpha, rng)
    return build_snapshot(np.minimum(event_time, censoring_time), noisy_status, alpha, x)


def query_curve(data, **query):
    return run_query(data, CurveQuery(**query), raw=True)["curves"][0]


def test_boundary_interval_corrects_smoothing_bias():
    rng = np.random.default_rng(0)
    x = rng.random(40_000)
    data = simulate_snapshot(rng, len(x), 2, 0.3 + 2 * x, x)
    actual = query_curve(data, at={"x": 0}, bandwidth={"x": 0.5}, times=[1])
    assert actual["survival"][0] < np.exp(-0.3) - 0.15
    assert actual["survival_upper"][0] == approx(np.exp(-0.3) + 0.03, abs=0.03)
    assert actual["cumulative_hazard_lower"][0] == approx(0.3 - 0.04, abs=0.04)


def test_smoothed_bounds_include_skewness_shift():
    # Every event is at time 1, so the hazard is a weighted mean, whose cumulants are plain sums.
    x = np.linspace(-0.99, 0.99, 201)
    died = np.arange(201) % 10 == 0
    data = build_snapshot(np.where(died, 1.0, 2.0), died, 30, x)
    actual = query_curve(data, at={"x": 0}, bandwidth={"x": 1}, times=[1], monotone=False)

    design, kernel = np.vander(x, 3, increasing=True), 1 - x**2
    w = kernel * (design @ np.linalg.inv(design.T * kernel @ design)[0])
    hazard = w @ died
    se = np.linalg.norm(w * (died - hazard))
    shift = (2 * Z**2 + 1) / 6 * (w**3).sum() / (w**2).sum()
    assert actual["cumulative_hazard_lower"] == approx([hazard + shift - Z * se], 1e-4)
    assert actual["cumulative_hazard_upper"] == approx([hazard + shift + Z * se], 1e-4)
    bounds = (1 - hazard) * np.exp(np.array([-Z, Z]) * se / (1 - hazard) - shift)
    assert [*actual["survival_lower"], *actual["survival_upper"]] == approx(bounds, 1e-5)


def test_band_without_censoring_has_kolmogorov_width():
    # With no censoring or noise, Hall and Wellner's band is Kolmogorov's: S ± 1.358/√n.
    data = build_snapshot(np.arange(1, 5001) / 1000, np.ones(5000), 30)
    actual = query_curve(data, bands=True)
    half_width = (actual["survival_upper"] - actual["survival_lower"])[[1500, 2500, 3500]] / 2
    assert half_width == approx(kstwobign.ppf(0.95) / np.sqrt(5000), rel=0.03)


@pytest.mark.parametrize(("bands", "times"), [(False, [0.7]), (True, np.arange(1, 16) / 10)])
def test_bounds_have_nominal_coverage(bands, times):
    rng, covered = np.random.default_rng(1), []
    for _ in range(300):
        actual = query_curve(
            simulate_snapshot(rng, 1500, 1), times=list(times), bands=bands, confidence=0.8
        )
        expected_survival = np.exp(-np.array(times))
        covered.append(
            not (
                (expected_survival < actual["survival_lower"])
                | (actual["survival_upper"] < expected_survival)
            ).any()
        )
    assert np.mean(covered) == approx(0.8, abs=0.06)


def test_bounds_account_for_masked_event():
    # The first of 40 patients died, and was reported as censored.
    time, reported = np.arange(1.0, 41), np.zeros(40)
    assert query_curve(build_snapshot(time, reported, 2), times=[1])["survival_lower"][0] < 39 / 40
    assert query_curve(build_snapshot(time, reported, 30), times=[1])["survival_lower"] == approx(
        [1]
    )


@pytest.mark.parametrize("alpha", [1, 30])
def test_lazy_curve_matches_full_evaluation(monkeypatch, alpha):
    query = {"times": np.linspace(0, 2.5, 300).tolist(), "quantiles": [0.1, 0.7]}
    query |= {"restricted_mean_to": 2}
    data = simulate_snapshot(np.random.default_rng(2), 30_000, alpha)
    lazy = query_curve(data, **query)
    for module in intervals, series:
        monkeypatch.setattr(module, "LAZY_LENGTH_THRESHOLD", 30_000)
    full, tolerance = query_curve(data, **query), 1e-9 if alpha == 30 else 5e-4
    for name in "survival", "survival_lower", "survival_upper", "median", "restricted_mean":
        assert lazy[name] == approx(full[name], abs=tolerance * (10 if name == "median" else 1))
    for actual, expected in zip(lazy["quantiles"], full["quantiles"], strict=True):
        assert actual == approx(expected, abs=10 * tolerance)
    assert (np.diff(lazy["survival"]) <= 0).all()


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_exponential_form_is_finite_at_minimum_alpha():
    data = build_snapshot(np.arange(1, 2001), np.zeros(2000, int), 0.01, min_at_risk=1)
    curve = query_curve(data, survival_form="exponential")
    assert np.isfinite([curve["survival"], curve["survival_lower"], curve["survival_upper"]]).all()
