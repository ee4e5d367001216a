"""Queries on a table study: supported and unsupported options, and degenerate tables."""

import re

import numpy as np
import pytest
from pytest import approx

from privsurv_engine.stats.estimate import EstimationError
from privsurv_shared.life_table import TableLayout
from testing.snapshots import define_table_study, simulate_table_snapshot
from tests.tables.support import build_table_snapshot, query_route, simulate_cohort


@pytest.fixture(scope="module")
def noisy_snapshot():
    return build_table_snapshot(
        *simulate_cohort(6000, causes=2), alpha=1, sites=3, causes=["relapse", "death"]
    )


def test_curve_matches_manual_calculation():
    # Of 10 patients, 2 die by time 1. One is censored at that edge, and 3 of the other 7 die by 3.
    time, status = [0.5, 1, 1.5, 2, 2, 3, 4, 4, 4, 9], [1, 1, 0, 1, 1, 1, 0, 0, 1, 0]
    snapshot = build_table_snapshot(time, status, [1, 3], censoring_rule="nearest")
    [curve] = query_route(snapshot, "curves", times=[0, 1, 2, 3, 3.5], restricted_mean_to=1)[
        "curves"
    ]
    assert curve["survival"][:4] == approx([1, 0.8, 0.8 * (4 / 7) ** 0.5, 0.8 * 4 / 7])
    assert np.isnan(curve["survival"][4])
    assert curve["median"]["estimate"] == approx(1 + 2 * np.log(0.5 / 0.8) / np.log(4 / 7))
    assert curve["restricted_mean"]["estimate"] == approx(0.2 / -np.log(0.8))
    assert list(curve["at_risk"]) == [10, 8, 6, 4, None]
    [later] = query_route(snapshot, "curves", from_time=1)["curves"]
    assert (list(later["time"]), list(later["survival"])) == ([1, 3], approx([1, 4 / 7]))
    assert later["patients"] == 8


def test_all_routes_answer_over_http(server):
    covariates = [{"name": "age", "edges": [18, 60, 110], "missing": True}]
    trial = server.create_study(covariates, mechanism="table", intervals=[1, 2], alpha=50)
    counts = [10, 9, 0, 0, 81, 40, 24, 0, 0, 36, 0, 0, 0, 0, 0]
    assert trial.put_table(counts, 50).status_code == 201
    assert trial.get_curve(at={"age": 70})["survival"] == approx([1, 0.6, 0.36])
    assert trial.run_query("curves", by="age")["curves"][2]["patients"] is None
    older, missing = trial.run_query("cox", covariates=["age"])["terms"]
    assert older["hazard_ratio"] == approx(np.log(0.6) / np.log(0.9))
    assert missing["p_value"] > 0.99
    assert trial.run_query("logrank", by="age")["df"] == 1
    summary = trial.run_query("summary", by="age")
    assert (summary["patients"], summary["events"]["estimate"]) == (200, approx(83))


def test_noisy_estimates_recover_true_values(noisy_snapshot):
    [curve] = query_route(noisy_snapshot, "curves", at={"arm": "0"}, cause="death", times=[4])[
        "curves"
    ]
    assert curve["incidence_lower"] < (1 - np.exp(-0.8)) / 2 < curve["incidence_upper"]
    [arm] = query_route(noisy_snapshot, "cox", formula="arm + strata(_site)", cause="death")[
        "terms"
    ]
    assert abs(arm["coefficient"] - np.log(2)) < 2.5 * arm["se"] < 0.15
    assert query_route(noisy_snapshot, "logrank", by="arm", cause="relapse")["p_value"] < 1e-20
    summary = query_route(noisy_snapshot, "summary", by="arm")
    assert summary["patients"] == approx(6000, abs=150)
    assert summary["patients"] == approx(sum(g["patients"] for g in summary["groups"]), abs=1)
    assert [site["noise_share"] for site in summary["site_noise"]] == approx([1 / 3] * 3)


def test_median_follow_up_matches_censoring_median():
    rng = np.random.default_rng(0)
    event, censoring_time = rng.exponential(10, 50_000), rng.uniform(2, 10, 50_000)
    snapshot = build_table_snapshot(
        np.minimum(event, censoring_time), event < censoring_time, range(1, 10)
    )
    assert query_route(snapshot, "summary")["follow_up"]["estimate"] == approx(6, abs=0.08)


def test_follow_up_near_last_edge_has_lower_bound():
    follow_up = query_route(build_table_snapshot([4] * 50, [0] * 50, [2, 4]), "summary")[
        "follow_up"
    ]
    assert follow_up == {"estimate": None, "lower": 2, "upper": None}


def test_single_patient_level_has_large_se():
    time, status, intervals, _ = simulate_cohort(500)
    time[0], status[0] = 3.5, 1
    snapshot = build_table_snapshot(time, status, intervals, {"rare": np.arange(500) == 0})
    assert query_route(snapshot, "cox", formula="rare")["terms"][0]["se"] > 0.9


def test_time_varying_effect_rejects_proportional_hazards():
    rng = np.random.default_rng(0)
    arm = rng.integers(2, size=4000)
    time = 5 * rng.weibull(1 + 0.5 * arm)
    snapshot = build_table_snapshot(time, 1 + 0 * arm, range(1, 7), {"arm": arm}, alpha=1, sites=3)
    assert query_route(snapshot, "cox", formula="arm")["proportional_hazards"][0]["p_value"] < 1e-6
    by_interval = query_route(snapshot, "cox", formula="arm", split_at=[1, 2, 3, 4, 5])
    assert by_interval["proportional_hazards"][0]["df"] == 0


def test_oversized_query_error_states_limit():
    study = define_table_study({"ward": 200}, range(1, 450))
    snapshot = simulate_table_snapshot(
        study, [np.ones(study.table_length, int)], np.random.default_rng(0)
    )
    with pytest.raises(EstimationError, match="limit"):
        query_route(snapshot, "logrank", by="ward")


def test_non_monotone_curve_uses_raw_counts():
    study = define_table_study({}, [1, 2], alpha=1, censoring_rule="nearest")
    snapshot = simulate_table_snapshot(
        study, [np.array([30, 0, 0, 20, 500])], np.random.default_rng(4)
    )
    noise = np.subtract(*np.random.default_rng(4).geometric(1 - np.exp(-0.5), (2, 5)))
    first, second, _, censored, last = np.array([30, 0, 0, 20, 500]) + noise
    expected = (1 - first / (first + second + censored + last)) * np.array(
        [1, last / (second + last)]
    )
    assert query_route(snapshot, "curves", monotone=False)["curves"][0]["survival"][1:] == approx(
        expected
    )


@pytest.mark.parametrize(
    ("route", "query", "expected_message"),
    [
        ("curves", {"method": "adaptive"}, "Leave out `method`"),
        ("curves", {"kernel": "uniform"}, "Leave out `kernel`"),
        ("curves", {"at": {"arm": "1"}, "bandwidth": {"arm": 1}}, "bandwidth"),
        ("curves", {"dependence": 0.3}, "`dependence` needs"),
        ("curves", {"from_time": 1.5}, "Choose from 1, 2, 3, 4, 5."),
        ("cox", {"formula": "arm", "split_at": [6]}, "`split_at` must be"),
        ("cox", {"formula": "arm", "weighting": "efficient"}, "`weighting`"),
        ("cox", {"formula": "arm", "cause": "death", "hazard": "subdistribution"}, "record stud"),
        ("logrank", {"by": "arm", "cause": "death", "hazard": "subdistribution"}, "cause-specific"),
    ],
)
def test_unsupported_option_raises_estimation_error(noisy_snapshot, route, query, expected_message):
    with pytest.raises(EstimationError, match=expected_message):
        query_route(noisy_snapshot, route, **query)


def test_level_without_events_is_weak_and_does_not_affect_other_terms():
    time, status, intervals, codes = simulate_cohort(3000)
    rare = np.arange(3000) < 6
    for alpha in (1, 50):
        snapshot = build_table_snapshot(
            time + 9 * rare, status * ~rare, intervals, codes | {"rare": rare}, alpha
        )
        arm, weak = query_route(snapshot, "cox", formula="arm + rare")["terms"]
        assert abs(arm["coefficient"] - np.log(2)) < 3 * arm["se"] < 0.25
        assert weak["p_value"] > 0.1


def test_small_and_empty_tables_give_answer_or_estimation_error():
    rng, answer_count = np.random.default_rng(0), 0
    queries = [
        ("curves", {"by": "arm", "bands": True, "differences": True, "restricted_mean_to": 1}),
        ("curves", {"by": "_site", "monotone": False}),
        ("logrank", {"by": "stage", "strata": ["_site"]}),
        ("cox", {"formula": "arm * stage", "standardize": "arm"}),
        ("cox", {"formula": "arm + strata(stage)", "concordance": True}),
        ("summary", {"by": "stage"}),
    ]
    for seed in range(24):
        time, status, _, codes = simulate_cohort([1, 20, 150][seed % 3], seed)
        intervals = np.arange(1, rng.choice([2, 3, 14]))
        study = define_table_study({"arm": 2, "stage": 3}, intervals, rng.choice([0.01, 1, 5, 50]))
        counts = TableLayout(study).count_patients(
            time, status, [x.astype(float) for x in codes.values()], rng.random(len(time))
        )
        snapshot = simulate_table_snapshot(study, [counts, 0 * counts], rng)
        for route, query in queries:
            try:
                answer = query_route(snapshot, route, **query)
            except EstimationError as error:
                assert re.search("Too few|nothing to estimate", str(error))
                continue
            answer_count += 1
            assert all(np.isfinite(term["se"]) for term in answer.get("terms", []))
    assert answer_count > 60
