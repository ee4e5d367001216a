import numpy as np
import pytest
from pytest import approx

from privsurv._simulation import sample_noisy_status
from privsurv_engine.stats import logrank, subdistribution
from privsurv_engine.stats.cells import group_records
from privsurv_engine.stats.risk_set import EntryTimes, RiskSet
from tests.stats.hazards import COHORT, R, build_risk_set, compute_statistic, run_group_test


@pytest.mark.parametrize(("late_entry", "group_count"), [(False, 3), (True, 3), (True, 5)])
def test_blocked_log_rank_matches_per_record_formula(monkeypatch, late_entry, group_count):
    monkeypatch.setattr(logrank, "_BLOCK_SIZE", 12)
    rng = np.random.default_rng(0)
    time, arm, kind, site = (rng.integers(upper, size=200) for upper in (30, group_count, 4, 4))
    entry = np.floor(time * rng.random(200)) * late_entry
    alpha = np.array([0.8, 1.5])[kind // 2]
    q = 1 / (1 + np.exp(alpha))
    z, noise = (kind % 2 - q) / (1 - 2 * q), q * (1 - q) / (1 - 2 * q) ** 2

    indicators, score, variance = (
        np.eye(group_count)[arm],
        np.zeros(group_count),
        np.zeros((group_count, group_count)),
    )
    for u, stratum in set(zip(time, site, strict=True)):
        is_at_risk = (site == stratum) & (time >= u) & ((entry < u) | (entry == 0))
        is_exit, at_risk, p = (
            is_at_risk & (time == u),
            is_at_risk.sum(),
            indicators[is_at_risk].mean(axis=0),
        )
        d, deviation = z[is_exit].sum(), indicators[is_exit] - p
        score += z[is_exit] @ deviation
        variance += (deviation.T * noise[is_exit]) @ deviation
        if at_risk > 1:
            ties = (d * (at_risk - d) + noise[is_exit].sum()) / (at_risk - 1)
            variance += (np.diag(p) - np.outer(p, p)) * ties

    cells, order, cell = group_records(time, time.astype(float), kind, [0.8, 1.5])
    risk_set = RiskSet(cells, cell, EntryTimes.from_times(entry[order]) if late_entry else None)
    result = logrank.compare_groups(risk_set, arm[order], group_count, site[order])
    assert result.observed - result.expected == approx(score)
    assert result.variance == approx(variance)


def test_one_cause_in_strata_matches_r():
    result = run_group_test(logrank, build_risk_set(COHORT, cause=2), "site", "arm")
    for field, expected in R["logrank"].items():
        assert getattr(result, field) == approx(np.array(expected))


def test_late_entry_matches_r():
    result = run_group_test(logrank, build_risk_set(COHORT, late_entry=True), "site", "arm")
    assert compute_statistic(result) == approx(R["logrank_late_entry"])


def test_gray_test_matches_r_scores_and_approximates_its_variance():
    sorted_data = build_risk_set(COHORT, cause=1)
    result = run_group_test(subdistribution, sorted_data, "site")
    assert result.observed - result.expected == approx(R["gray"]["scores"])
    assert compute_statistic(result) == approx(R["gray"]["statistic"], rel=0.03)
    stratified = run_group_test(subdistribution, sorted_data, "site", "arm")
    assert compute_statistic(stratified) == approx(R["gray"]["stratified"], rel=0.03)


def test_gray_variance_is_calibrated_under_noise_and_unequal_censoring():
    rng, scores, variances = np.random.default_rng(0), [], []
    arm = np.arange(800) % 2
    for _ in range(1000):
        event_time, censoring_time = rng.exponential(30, 800), rng.uniform(0, 50 + 150 * arm)
        status = (event_time <= censoring_time) * rng.integers(1, 3, 800)
        time = np.ceil(np.minimum(event_time, censoring_time)).astype(int)
        cells, order, cell = group_records(
            time, 1.0 * time, sample_noisy_status(status, 1.5, rng, 2), [1.5], 2
        )
        result = subdistribution.compare_groups(
            RiskSet(cells, cell).with_status(1), arm[order], 2, None
        )
        scores.append(result.observed[0] - result.expected[0])
        variances.append(result.variance[0, 0])
    assert np.mean(scores) == approx(0, abs=0.1 * np.std(scores))
    assert np.mean(variances) == approx(np.var(scores), rel=0.1)
