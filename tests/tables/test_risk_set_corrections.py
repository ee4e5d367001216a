"""Censorings and competing events within long intervals do not bias the estimates."""

import numpy as np
import pytest
from pytest import approx
from scipy.stats import qmc

from privsurv_engine import Aggregate, create_snapshot
from privsurv_engine.stats.life_table.rounding_excess import compute_rounding_excess
from privsurv_shared.life_table import TableLayout
from testing.snapshots import define_table_study
from tests.tables.support import query_route

EDGES = 365.25 * np.array([0.5, 1, 2, 3, 5])
UNIFORMS = qmc.Sobol(4, rng=0).random(2**17).T


def create_expected_snapshot(study, exit_times_by_arm, patient_count):
    """Return the expected counts, declared as noisy. Each arm lists its times in status order."""
    arms = [
        TableLayout(study).count_patients(
            np.min(times, 0), np.argmin(times, 0), [np.full(2**17, float(arm))], UNIFORMS[3]
        )
        for arm, times in enumerate(exit_times_by_arm)
    ]
    counts = np.rint(sum(arms) * patient_count / 2**18)
    return create_snapshot(study, [Aggregate("site", counts, study.alpha)])


def create_unequal_follow_up(hazard_ratio, cutoff=(1096, 1400)):
    time, end = -900 * np.log1p(-UNIFORMS[0]), np.interp(UNIFORMS[1], [0, 1], cutoff)
    arms = [end, time], [2000 + 0 * end, time / hazard_ratio]
    return create_expected_snapshot(define_table_study({"arm": 2}, EDGES), arms, 30_000)


@pytest.mark.parametrize(("fraction", "hazard"), [(0.2, 0.8), (0.5, 0.01), (0.9, 3), (0.05, 2)])
def test_excess_is_exact_for_one_censoring_time(fraction, hazard):
    censored, others = 1000 * np.exp(-hazard * fraction), 300 * np.exp(-hazard)
    events, last = 1300 - censored - others, fraction * censored
    counts = np.array([[censored - last], [last], [events], [last + others]])
    at_risk = events + last + others - compute_rounding_excess(*counts, 0)
    assert events / at_risk == approx(-np.expm1(-hazard))


@pytest.mark.parametrize("cutoff", [(1096, 1400), (1600, 1800), (0, 2500)])
def test_survival_is_unbiased_under_unequal_follow_up(cutoff):
    [curve] = query_route(create_unequal_follow_up(1, cutoff), "curves")["curves"]
    assert curve["survival"][1:] == approx(np.exp(-EDGES / 900), abs=0.002)


def test_comparison_under_unequal_follow_up_is_unbiased_and_detects_a_small_effect():
    [term] = query_route(create_unequal_follow_up(1), "cox", formula="arm")["terms"]
    assert term["coefficient"] == approx(0, abs=0.007)
    for hazard_ratio in (1.07, 1 / 1.07):
        test = query_route(create_unequal_follow_up(hazard_ratio), "logrank", by="arm")
        assert test["p_value"] < 0.02


def test_cause_is_unaffected_by_unequal_competing_hazards():
    study = define_table_study({"arm": 2}, [1 / 3, 2 / 3, 1], causes=["own", "competing"])
    own, competing = -np.log1p(-UNIFORMS[:2])
    arms = [[2 + 0 * own, own / 3, competing / hazard] for hazard in (0.6, 1.8)]
    snapshot = create_expected_snapshot(study, arms, 20_000)
    [term] = query_route(snapshot, "cox", formula="arm", cause="own")["terms"]
    assert term["coefficient"] == approx(0, abs=0.003)
    assert query_route(snapshot, "logrank", by="arm", cause="own")["statistic"] < 0.01


def test_weak_term_has_null_inflation_and_widening_follows_confidence():
    study = define_table_study({"arm": 3}, [1])
    counts = np.array([[200.0, 0, 800], [8, 0, 92], [0, 0, 30]]).ravel()
    snapshot = create_snapshot(study, [Aggregate("site", counts, study.alpha)])
    standard_errors = []
    for confidence, z in ((0.8, 1.281552), (0.99, 2.575829)):
        rare, weak = query_route(snapshot, "cox", formula="arm", confidence=confidence)["terms"]
        assert weak["variance_inflation"] is None and rare["variance_inflation"] > 1
        standard_errors.append(np.log(rare["hazard_ratio_upper"] / rare["hazard_ratio"]) / z)
    assert standard_errors[1] > 1.2 * standard_errors[0]
