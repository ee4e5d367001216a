"""The calibration of standard errors under noise, with seeded draws."""

from contextlib import suppress

import numpy as np
import pytest

from privsurv_engine.stats.estimate import EstimationError
from testing.snapshots import define_table_study, simulate_table_snapshot
from testing.table_precision import measure_table_precision
from tests.tables.support import build_table_snapshot, query_route, simulate_cohort


def test_patient_count_equals_sum_of_raw_counts():
    snapshot = build_table_snapshot(*simulate_cohort(150), alpha=1, sites=3)
    raw_total = snapshot.sum_rows(slice(None)).counts.sum()
    [curve] = query_route(snapshot, "curves")["curves"]
    assert (
        query_route(snapshot, "summary")["patients"]
        == curve["patients"]
        == curve["at_risk"][0]
        == raw_total
    )


def test_small_table_curve_has_low_bias_and_valid_coverage():
    # No one is censored, so half of the counts are noise alone.
    rng, edges, results = np.random.default_rng(0), np.arange(1, 9), []
    truth = np.exp(-0.2 * edges)
    for seed in range(400):
        codes = {name: rng.integers(2, size=140) for name in ("arm", "sex")}
        snapshot = build_table_snapshot(
            rng.exponential(5, 140), [1] * 140, edges, codes, 1, 3, seed
        )
        with suppress(EstimationError):
            [curve] = query_route(snapshot, "curves", times=edges.tolist())["curves"]
            results.append([curve[f"survival{part}"] for part in ("", "_lower", "_upper")])
    value, lower, upper = np.array(results, float).transpose(1, 0, 2)
    reported_count = np.isfinite(lower).sum(0)
    assert np.abs(np.nanmean(value, axis=0) - truth).max() < 0.035
    assert (((lower < truth) & (truth < upper)).sum(0) / reported_count).min() >= 0.92
    assert reported_count.min() > 250 and np.isfinite(value).sum(0).min() > 100


def test_level_with_negative_event_count_is_shrunk_toward_zero():
    counts = np.array([40, 30, 0, 0, 300, -9, -8, 0, 0, 60])
    snapshot = simulate_table_snapshot(
        define_table_study({"arm": 2}, [1, 2]), [counts], np.random.default_rng(0)
    )
    [term] = query_route(snapshot, "cox", formula="arm")["terms"]
    assert -3 < term["coefficient"] < 0 and term["se"] > 5


def test_noise_dominated_events_give_wide_intervals_without_error():
    # 8 events in 800 patients, with no effects. The noise in their total is nearly 40.
    counts, zero_event_count = np.tile(np.r_[1, [0] * 15, 99], 8), 0
    study = define_table_study({"arm": 2, "stage": 4}, range(1, 9))
    for seed in range(30):
        snapshot = simulate_table_snapshot(
            study, [counts, 0 * counts, 0 * counts], np.random.default_rng(seed)
        )
        answer = query_route(snapshot, "cox", formula="arm + stage", concordance=True)
        zero_event_count += answer["events"] == 0
        for term in answer["terms"]:
            assert 0 < term["hazard_ratio_lower"] < 1 < term["hazard_ratio_upper"] < np.inf
        assert query_route(snapshot, "logrank", by="arm")["p_value"] > 0.001
    assert zero_event_count > 5


def test_weak_term_gives_wide_predictions():
    counts = np.array([40, 30, 0, 0, 300, -9, -8, 0, 0, 60])
    snapshot = simulate_table_snapshot(
        define_table_study({"arm": 2}, [1, 2]), [counts], np.random.default_rng(0)
    )
    answer = query_route(snapshot, "cox", formula="arm", predict={"arm": "1"}, times=[1, 1.5, 2])
    [term], [curve] = answer["terms"], answer["curves"]
    assert term["variance_inflation"] is None or np.isnan(term["variance_inflation"])
    assert np.all(curve["survival_upper"] - curve["survival_lower"] > 0.5)
    assert curve["survival_lower"][1] == curve["survival_lower"][2]
    assert curve["survival_upper"][1] == curve["survival_upper"][0]


def test_prediction_ends_where_noise_masks_survivors():
    counts = np.array([100, 100, 0, 0, -20] * 2)
    snapshot = simulate_table_snapshot(
        define_table_study({"arm": 2}, [1, 2]), [counts], np.random.default_rng(0)
    )
    [curve] = query_route(snapshot, "cox", formula="arm", predict={"arm": "0"}, times=[1, 2])[
        "curves"
    ]
    assert curve["survival"] == pytest.approx([80 / 180, np.nan], abs=0.1, nan_ok=True)


def test_noise_dominated_rare_level_has_valid_coverage():
    # Arm 1 has 2 events in 300 patients, and arm 0 has 100 in 1,000.
    counts = np.r_[[25] * 4, [0] * 4, 900, 1, 0, 1, 0, [0] * 4, 298]
    truth, study, covered_count = (
        np.log(np.log(298 / 300) / np.log(0.9)),
        define_table_study({"arm": 2}, range(1, 5)),
        0,
    )
    for seed in range(100):
        snapshot = simulate_table_snapshot(
            study, [counts, 0 * counts, 0 * counts], np.random.default_rng(seed)
        )
        [term] = query_route(snapshot, "cox", formula="arm")["terms"]
        covered_count += abs(term["coefficient"] - truth) < 1.96 * term["se"]
    assert covered_count >= 92


def test_standard_errors_match_empirical_standard_deviations():
    # Arm 1's hazard is 0.2, and arm 0's is 0.1. A mean square of 150 has a standard error of 0.12.
    scores = []
    for seed in range(150):
        snapshot = build_table_snapshot(*simulate_cohort(900, seed), alpha=1, sites=3, seed=seed)
        answer = query_route(snapshot, "curves", by="arm", times=[3], differences=True)
        curve, [difference] = answer["curves"][1], answer["differences"]
        model = query_route(snapshot, "cox", formula="arm")
        [term], [_, global_test] = model["terms"], model["proportional_hazards"]
        scores.append(
            [
                ((curve["survival"][0] - np.exp(-0.6)) / curve["survival_se"][0]) ** 2,
                (
                    (difference["survival"][0] - np.exp(-0.6) + np.exp(-0.3))
                    / difference["survival_se"][0]
                )
                ** 2,
                ((term["coefficient"] - np.log(2)) / term["se"]) ** 2,
                global_test["statistic"],
                query_route(snapshot, "logrank", by="stage")["statistic"] / 2,
            ]
        )
    assert np.mean(scores, axis=0) == pytest.approx(1, abs=0.3)


def test_planner_predicts_table_precision():
    results = measure_table_precision(
        (2000, 1, 3, 4, 6, 1, 0.2, False), 120, np.random.default_rng(0)
    )
    assert results["measured inflation"] == pytest.approx(results["planned inflation"], rel=0.3)
    assert results["measured survival RMSE"] == pytest.approx(
        results["planned survival SE"], rel=0.2
    )
