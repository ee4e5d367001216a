"""A record study's default estimates: where they end, and their bounds in hard cases."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from privsurv._simulation import SimulatedCohort, simulate_study
from privsurv_engine import EstimationError
from privsurv_engine.stats.adaptive.time_bins import bin_times
from privsurv_shared.analyses.cox import CoxQuery
from privsurv_shared.analyses.curves import CurveQuery
from testing.r_cohorts import load_r_cohort
from testing.snapshots import create_record_snapshot, define_study, query_snapshot

X = [{"name": "x"}]


def simulate_snapshot(rng, x, hazard, censoring_time, alpha=1):
    event_time = rng.exponential(1 / hazard, len(x))
    time = np.minimum(event_time, censoring_time)
    study = define_study(alpha, time_unit="years", time_step=1e-6, covariates=X)
    return simulate_study(study, SimulatedCohort(time, time == event_time, {"x": x}), rng)


def get_first_curve(snapshot, query):
    return query_snapshot(snapshot, query)["curves"][0]


@pytest.mark.parametrize(
    ("causes", "query"),
    [
        (None, CurveQuery()),
        (None, CurveQuery(at={"x": 0.5}, bandwidth={"x": 0.3})),
        (None, CoxQuery(formula="x", predict={"x": 0.5})),
        (None, CoxQuery(formula="x", predict={"x": 0.5}, times=[*range(1, 301)])),
        (["a", "b"], CurveQuery(cause="a")),
    ],
)
def test_end_time_is_independent_of_statuses(causes, query):
    rng, time = np.random.default_rng(0), np.arange(1.0, 301)
    study, x = define_study(1, covariates=X, causes=causes), rng.uniform(size=300).round(3)
    end_times = set()
    for event_fraction in 0.3, 0.5, 0.7:
        snapshot = create_record_snapshot(study, time, rng.random(300) < event_fraction, {"x": x})
        curve = get_first_curve(snapshot, query)
        end_times.add(curve["time"][~np.isnan(curve["survival"])][-1])
    [end_time] = end_times
    assert 250 < end_time < 290


def test_tied_last_time_is_reported_with_twenty_at_risk():
    time = np.minimum(np.arange(1.0, 1001), 981)
    snapshot = create_record_snapshot(define_study(1), time, np.arange(1000) % 2, {})
    assert get_first_curve(snapshot, CurveQuery())["time"][-1] == 981


@pytest.mark.parametrize("patient_count", [400, 30_000])
@pytest.mark.parametrize(
    "create_query",
    [CurveQuery, lambda times: CoxQuery(formula="x", predict={"x": 0.5}, times=times)],
)
def test_value_is_independent_of_other_requested_times(patient_count, create_query):
    rng = np.random.default_rng(1)
    snapshot = simulate_snapshot(
        rng, rng.random(patient_count), 0.3, rng.uniform(0, 3, patient_count)
    )
    times = np.linspace(1, 1.1, 999).tolist()
    dense, sparse = (
        get_first_curve(snapshot, create_query(times=t)) for t in (times, times[::250])
    )
    for name in "survival", "survival_lower", "survival_upper":
        assert dense[name][::250] == approx(sparse[name], abs=1e-12)
        assert (np.diff(dense[name]) <= 0).all()


def test_noisy_part_starts_where_noise_sd_exceeds_threshold():
    # The reported statuses average to no events, so S stays near 1 and the noise variance is
    # σ²·(1/R − 1/n). With σ² = 3/4 and n = 1,200, that is 0.05² at R = 240.
    time, reported = np.arange(1.0, 1201), np.arange(1200) % 4 == 0
    snapshot = create_record_snapshot(define_study(np.log(3)), time, reported, {})
    assert get_first_curve(snapshot, CurveQuery())["noisy_from"] == approx(1200 - 240, abs=5)


@pytest.mark.parametrize(("first_count", "expected"), [(25, [1, 1, None]), (5, [2, None, None])])
def test_quantile_bound_is_null_where_survival_is_zero(exact, first_count, expected):
    """The expected values are from R's `survfit`."""
    median = exact(", ".join("1" * first_count + "2" * (40 - first_count))).get_curve()["median"]
    assert [median["estimate"], median["lower"], median["upper"]] == expected


def test_bounds_cover_at_edge_of_covariate_range():
    rng, pointwise, simultaneous = np.random.default_rng(2), [], []
    for _ in range(100):
        x = rng.random(400)
        snapshot = simulate_snapshot(rng, x, 0.15 * np.exp(2 * x), rng.uniform(0, 4, 400))
        options = {"at": {"x": 0}, "bandwidth": {"x": 0.4}, "times": [0.2, 0.5, 1, 2]}
        truth = np.exp(-0.15 * np.array(options["times"]))
        for bands, outcomes in (False, pointwise), (True, simultaneous):
            curve = get_first_curve(snapshot, CurveQuery(**options, bands=bands))
            outcomes.append((curve["survival_lower"] <= truth) & (truth <= curve["survival_upper"]))
    assert np.mean(pointwise, axis=0).min() >= 0.92
    assert np.all(simultaneous, axis=1).mean() >= 0.92


@pytest.mark.parametrize("jitter", [0, 0.02])
def test_adaptive_method_refuses_scheduled_visits(jitter):
    rng = np.random.default_rng(3)
    visit_time = np.ceil(rng.exponential(8, 2000)) / 2 + rng.normal(0, jitter, 2000)
    snapshot = simulate_snapshot(rng, rng.random(2000), 0.3, visit_time)
    with pytest.raises(EstimationError, match=r"scheduled visits.*method: kernel"):
        query_snapshot(snapshot, CurveQuery(at={"x": 0.5}, method="adaptive"))


def test_long_tail_covers_as_without_noise_and_names_influential_values():
    rows = load_r_cohort("flchain")
    columns = {"kappa": rows["kappa"], "age": rows["age"], "male": rows["sex"] == "M"}
    columns = {name: values.to_numpy(float) for name, values in columns.items()}
    cohort = SimulatedCohort(rows["days"].to_numpy(float), rows["died"].to_numpy(), columns)

    def fit_kappa(alpha, seed=None):
        rng = np.random.default_rng(seed or 0)
        sample = cohort.resample_rows(rng) if seed else cohort
        study = define_study(alpha, covariates=[{"name": name} for name in columns])
        answer = query_snapshot(simulate_study(study, sample, rng), CoxQuery(covariates=[*columns]))
        messages = [w["message"] for w in answer["warnings"] if w["code"] == "influential_values"]
        return answer["terms"][0] | {"warning": " ".join(messages)}

    truth = fit_kappa(30)
    assert "kappa" in truth["warning"] and f"{rows['kappa'].max():g}" in truth["warning"]
    noisy, exact = (pd.DataFrame(fit_kappa(alpha, s) for s in range(1, 31)) for alpha in (1, 30))
    covers = f"hazard_ratio_lower <= {truth['hazard_ratio']} <= hazard_ratio_upper"
    assert len(noisy.query(covers)) >= len(exact.query(covers))
    assert noisy.query(f"not ({covers})")["warning"].str.contains("kappa").mean() > 0.8


def simulate_rare_level(seed, level_size):
    rng = np.random.default_rng(seed)
    return simulate_snapshot(rng, np.arange(900) < level_size, 0.5, rng.uniform(0.5, 3, 900))


def test_weak_term_has_null_inflation_and_wide_curve():
    query, weak_count = CoxQuery(formula="x", predict={"x": 1}, times=[0.5, 1]), 0
    for seed in range(20):
        answer = query_snapshot(simulate_rare_level(seed, 8), query)
        [term], [curve] = answer["terms"], answer["curves"]
        if term["se"] > 3:
            weak_count += 1
            assert term["variance_inflation"] is None
            assert (curve["survival_upper"] - curve["survival_lower"] > 0.9).all()
    assert weak_count >= 5


def test_widening_follows_confidence():
    """A rare level's score flattens, so its interval grows faster than the normal quantile."""
    snapshot = simulate_rare_level(0, 50)
    terms = [
        query_snapshot(snapshot, CoxQuery(formula="x", confidence=level))["terms"][0]
        for level in (0.5, 0.95, 0.999)
    ]
    half_widths = [np.log(term["hazard_ratio_upper"] / term["hazard_ratio"]) for term in terms]
    low, default, high = np.divide(half_widths, [0.6745, 1.96, 3.2905])
    assert low <= default * 1.001 and high > 1.1 * default
    assert len({(term["se"], term["p_value"]) for term in terms}) == 1


@pytest.mark.parametrize("days_per_unit", [1, 365.25])
def test_recruitment_waves_are_not_scheduled_visits(days_per_unit):
    time = load_r_cohort("flchain")["days"].to_numpy(float) / days_per_unit
    snapshot = create_record_snapshot(define_study(1, time_step=0.001), time, time > 0, {})
    timeline, _ = bin_times(*snapshot.select_all().count_by_cell())
    assert timeline.cluster_count <= 2
