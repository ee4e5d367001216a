"""Estimates and intervals in designs that are sparse, coarse or unequally followed."""

import numpy as np
import pytest
from pytest import approx
from scipy.special import gamma
from scipy.stats import binom

from privsurv_engine.stats.estimate import EstimationError
from privsurv_shared.life_table import TableLayout
from privsurv_shared.mechanisms import GeometricNoise
from testing.r_cohorts import load_r_cohort
from testing.snapshots import define_table_study, simulate_table_snapshot
from testing.table_designs import (
    GridDesign,
    check_bounds,
    create_summed_snapshot,
    measure_design,
)
from tests.tables.support import build_table_snapshot, query_route

LONG_INTERVALS = 365.25 * np.array([0.5, 1, 2, 3, 5])


def assert_rate_at_least(outcomes, rate):
    """Fail if a binomial test at 1% rejects `rate` for any column of `outcomes`."""
    successes, count = np.nansum(outcomes, axis=0), np.isfinite(outcomes).sum(axis=0)
    assert np.all(count > 0)
    assert np.min(binom.cdf(successes, count, rate)) > 0.01 / np.size(count), successes / count


def count_cohort(study, time, status, covariates, rng):
    arrays = [np.asarray(values, float) for values in covariates]
    uniforms = rng.random(len(time))
    return TableLayout(study).count_patients(
        np.asarray(time, float), np.asarray(status), arrays, uniforms
    )


def draw_snapshots(study, counts, patient_count, site_count, draw_count):
    rng = np.random.default_rng(0)
    for _ in range(draw_count):
        sample = rng.multinomial(patient_count, counts / counts.sum())
        yield create_summed_snapshot(study, sample, site_count, rng)


def test_sparse_table_has_unbiased_totals_with_valid_intervals():
    data, rng = load_r_cohort("rotterdam").query("nodes > 0"), np.random.default_rng(0)
    codes = {
        "nodes": np.digitize(data.nodes, [4, 10]),
        "size": np.unique(data["size"], return_inverse=True)[1],
        "age": np.digitize(data.age, [50, 65]),
        "hormon": data.hormon,
        "chemo": data.chemo,
        "grade": data.grade - 2,
    }
    study = define_table_study({k: v.max() + 1 for k, v in codes.items()}, LONG_INTERVALS)
    counts = count_cohort(study, data.days, data.died, codes.values(), rng)
    event_count, totals, covered = (data.died * (data.days <= LONG_INTERVALS[-1])).sum(), [], []
    for _ in range(100):
        snapshot = create_summed_snapshot(study, counts, 5, rng)
        summary = query_route(snapshot, "summary")
        events, share = summary["events"], summary["covariates"][3]["share_intervals"]["1"]
        assert events["lower"] < events["upper"] and events["estimate"] <= summary["patients"]
        totals.append(events["estimate"])
        pairs = (events, event_count), (share, data.hormon.mean())
        covered.append([check_bounds(i["lower"], i["upper"], truth) for i, truth in pairs])
    assert np.mean(totals) == approx(event_count, abs=3 * (5 * 216 * 5 * 7.84 / 100) ** 0.5)
    assert_rate_at_least(covered, 0.95)


def test_model_with_many_sparse_rows_is_not_attenuated():
    design = GridDesign((2, 5, 10), 5, 6000, 5, 1, 0.3, 1, False)
    coefficients = [
        query_route(snapshot, "cox", formula="arm + cohort + stage")["terms"][0]["coefficient"]
        for snapshot in draw_snapshots(design.study, design.probabilities, 6000, 5, 30)
    ]
    assert np.mean(coefficients) == approx(np.log(2), abs=3 * np.std(coefficients) / 30**0.5)


@pytest.mark.parametrize(
    ("name", "status", "size"), [("nwtco", "relapsed", 4028), ("lung", "died", 5000)]
)
def test_bounds_between_edges_hold_for_real_cohorts(name, status, size):
    data, study = load_r_cohort(name), define_table_study({}, LONG_INTERVALS)
    times = np.arange(731)
    hazard = [((data.days == t) & data[status]).sum() / (data.days >= t).sum() for t in times]
    survival = np.cumprod(1 - np.array(hazard))
    median = times[survival <= 0.5].min(initial=times[-1])
    rows = np.tile(np.arange(len(data)), 50)
    counts = count_cohort(
        study, data.days.iloc[rows], data[status].iloc[rows], [], np.random.default_rng(0)
    )
    for snapshot in draw_snapshots(study, counts, size, 3, 10):
        [curve] = query_route(snapshot, "curves", times=[90], restricted_mean_to=730)["curves"]
        assert curve["survival_lower"] < survival[90] < curve["survival_upper"]
        mean = curve["restricted_mean"]
        assert mean["lower"] < survival[:730].sum() < mean["upper"]
        if name == "lung":
            assert curve["median"]["lower"] < median < curve["median"]["upper"]


@pytest.mark.parametrize(
    ("rule", "shape", "patient_count", "max_size"),
    [
        ("proportional", 1, 5000, 0.07),
        ("proportional", 1, 30_000, 0.1),
        ("proportional", 0.7, 5000, 0.1),
        ("proportional", 2, 5000, 0.1),
        ("nearest", 1, 30_000, 0.1),
    ],
)
def test_log_rank_keeps_its_size_under_unequal_follow_up(rule, shape, patient_count, max_size):
    rng, scale = np.random.default_rng(0), 900 / gamma(1 + 1 / shape)
    study = define_table_study({"arm": 2}, LONG_INTERVALS, censoring_rule=rule)
    quantiles = np.repeat((np.arange(200_000) + 0.5) / 200_000, 2)
    time, arm = scale * (-np.log(quantiles)) ** (1 / shape), np.arange(len(quantiles)) % 2
    end = np.where(arm, 2000, rng.uniform(1096, 1400, len(arm)))
    counts = count_cohort(study, np.minimum(time, end), time <= end, [arm], rng)
    accepted, covered, truth = [], [], np.exp(-((LONG_INTERVALS[-1] / scale) ** shape))
    for snapshot in draw_snapshots(study, counts, patient_count, 3, 100):
        accepted.append(query_route(snapshot, "logrank", by="arm")["p_value"] >= 0.05)
        [curve] = query_route(snapshot, "curves")["curves"]
        covered.append(
            check_bounds(curve["survival_lower"][-1], curve["survival_upper"][-1], truth)
        )
    assert np.mean(accepted) >= 1 - max_size
    assert_rate_at_least(covered, 0.92)


@pytest.mark.parametrize("site_count", [1, 12])
def test_small_group_has_bounds_and_no_estimate_selected_by_noise(site_count):
    design, errors, covered = GridDesign((), site_count, 36, 5, 1, 0.6, 1, False), [], []
    truth = design.compute_survival(0.6)
    for snapshot in draw_snapshots(design.study, design.probabilities, 36, site_count, 150):
        try:
            [curve] = query_route(snapshot, "curves", times=[0.6])["curves"]
        except EstimationError:
            continue
        assert curve["survival_lower"] != curve["survival_upper"]
        covered.append(check_bounds(curve["survival_lower"], curve["survival_upper"], truth))
        errors += [value - truth for value in curve["survival"] if np.isfinite(value)]
    assert np.isfinite(covered).sum() > 125
    assert_rate_at_least(covered, 0.92)
    if site_count == 1:
        assert len(errors) > 40 and abs(np.mean(errors)) < 0.04
    else:
        assert len(errors) < 8


def test_identical_sites_differ_equally_often_in_each_direction():
    design, rng, scores = (
        GridDesign((2, 2), 1, 300, 5, 1, 0.4, 1, False),
        np.random.default_rng(0),
        [],
    )
    for _ in range(60):
        tables = rng.multinomial(design.patient_count, design.probabilities, 20)
        snapshot = simulate_table_snapshot(design.study, tables, rng)
        terms = query_route(snapshot, "cox", formula="_site")["terms"]
        scores.append([term["coefficient"] / term["se"] for term in terms])
    assert 0.005 < np.mean(np.array(scores) > 1.96) < 0.045
    assert 0.005 < np.mean(np.array(scores) < -1.96) < 0.045


@pytest.mark.parametrize(
    "design",
    [
        GridDesign((2, 2), 3, 10_000, 3, 1, 0.6, 0.5, True),
        GridDesign((2, 2), 20, 1000, 3, 0.5, 0.03, 2, False),
    ],
    ids=["coarse", "hopeless"],
)
def test_every_interval_has_valid_coverage(design):
    outcomes = measure_design(design, range(30))
    assert len(outcomes) == 9
    for values in outcomes.values():
        assert_rate_at_least(values[:, np.isfinite(values).any(axis=0)], 0.92)


def test_median_has_no_upper_bound_where_survival_reaches_zero():
    snapshot = build_table_snapshot([1] * 25 + [2] * 15, [1] * 40, [1, 2])
    assert query_route(snapshot, "curves")["curves"][0]["median"]["upper"] is None


def test_impossible_table_is_refused_and_study_still_answers(server):
    trial = server.create_study([], mechanism="table", intervals=[1, 2], alpha=1)
    assert trial.put_table([10_000, -10_000, 10_000, -10_000, 0], 1).status_code == 422
    assert trial.put_table([40, -9, 3, -12, 300], 1).status_code == 201
    assert trial.run_query("summary")["patients"] == 322


@pytest.mark.parametrize(("alpha", "vector_count"), [(0.01, 1), (1, 1), (1, 5), (50, 2)])
def test_plausibility_check_accepts_noise_and_refuses_a_shift(alpha, vector_count):
    noise, rng = GeometricNoise(alpha), np.random.default_rng(0)
    runs = rng.geometric(-np.expm1(-alpha / 2), (2, vector_count, 5000)).sum(1)
    counts, shift = runs[0] - runs[1], 1 + int((vector_count * noise.noise_variance) ** 0.5)
    assert noise.is_plausible(counts, vector_count)
    assert not noise.is_plausible(counts - shift, vector_count)
    assert not noise.is_plausible(np.full(5000, 2**63 - 1), vector_count)
