"""The default curve on real cohorts, with rare events, thin tails and small groups."""

import numpy as np
import pytest
from pytest import approx

from testing.curve_bias import CurveExperiment
from testing.r_cohorts import load_r_cohort

DRAWS = 150


def create_experiment(name, event, alpha, where="days >= 0"):
    rows = load_r_cohort(name).query(where)
    return CurveExperiment(rows["days"].to_numpy(float), rows[event].to_numpy(), alpha)


def get_warning_codes(result):
    return {warning["code"] for warning in result["warnings"]}


@pytest.mark.parametrize(
    ("name", "event", "where"),
    [
        ("nwtco", "relapsed", "days >= 0"),
        ("nwtco", "relapsed", "stage == 4"),
        ("colon", "died", "rx == 'Lev+5FU'"),
        ("rotterdam", "died", "nodes == 0"),
    ],
)
def test_bias_and_false_medians_are_within_limits(name, event, where):
    result = create_experiment(name, event, 1, where).measure_bias(DRAWS)
    assert result["bias ratio"] <= 1 and result["false medians"] <= 5
    assert result["most at risk unreported"] < 20


def test_decreasing_curve_is_not_truncated_before_its_median():
    lung = create_experiment("lung", "died", 1)
    assert all(curve["median"]["estimate"] for curve in lung.sample_curves(DRAWS, resampled=False))


@pytest.mark.parametrize("hormon", [0, 1])
def test_both_trial_arms_have_valid_five_year_survival(hormon):
    arm = create_experiment("gbsg", "recurred", 1, f"hormon == {hormon}")
    index = np.searchsorted(arm.times, 5 * 365)
    lower, upper = np.transpose(
        [
            (curve["survival_lower"][index], curve["survival_upper"][index])
            for curve in arm.sample_curves(DRAWS, resampled=True)
        ]
    )
    assert np.mean((lower <= arm.truth[index]) & (arm.truth[index] <= upper)) >= 0.92


def test_withheld_median_has_a_warning():
    curves = create_experiment("colon", "died", 2, "rx == 'Lev+5FU'").sample_curves(
        DRAWS, resampled=False
    )
    withheld = [
        c for c in curves if np.nanmin(c["survival"]) <= 0.5 and not c["median"]["estimate"]
    ]
    assert withheld and all(
        "quantile_within_noise" in get_warning_codes(curve) for curve in withheld
    )


@pytest.fixture(scope="module")
def stage_one():
    patients = create_experiment("nwtco", "relapsed", 1, "stage == 1")
    return patients, list(patients.sample_curves(DRAWS, resampled=False))


def test_late_noise_does_not_change_early_bounds(stage_one):
    patients, curves = stage_one
    two_years = np.searchsorted(patients.times, 730)
    parts = "cumulative_hazard", "cumulative_hazard_se", "cumulative_hazard_lower", "survival_upper"
    hazard, se, lower, upper = (np.array([c[part][two_years] for c in curves]) for part in parts)
    assert lower.min() > 0
    assert np.mean(hazard - 1.96 * se - lower) == approx(0, abs=0.003)
    assert upper == approx(np.exp(-lower), abs=0.002)


def test_the_warning_of_few_events_does_not_depend_on_the_draw(stage_one):
    small = create_experiment("colon", "died", 1, "extent == 4").sample_curves(
        DRAWS, resampled=False
    )
    assert {"few_events" in get_warning_codes(curve) for curve in small} == {True}
    assert {"few_events" in get_warning_codes(curve) for curve in stage_one[1]} == {False}


def test_intervals_cover_with_rare_events():
    result = create_experiment("nwtco", "relapsed", 1, "stage == 1").measure_coverage(DRAWS)
    assert min(result.values()) >= 92


@pytest.fixture(scope="module")
def lung(server):
    rows = load_r_cohort("lung")
    trial = server.create_study([{"name": "ecog"}, {"name": "age"}], alpha=30, min_at_risk=5)
    trial.put(rows["days"], rows["died"], 30, ecog=rows["ecog"], age=rows["age"])
    return trial


def test_few_valued_covariate_is_matched_exactly(lung):
    result = lung.get_curve(at={"ecog": 2}, times=[365])
    assert (result["survival"], result["bandwidth"]) == (approx([0.2147219]), {})  # From R.
    assert lung.get_curve(at={"ecog": 2}, bandwidth={"ecog": 1.5})["patients"] == 113 + 50 + 1
    assert list(lung.get_curve(at={"ecog": 1, "age": 60})["bandwidth"]) == ["age"]


def test_a_small_group_has_its_value_between_its_last_two_times(server):
    rows, trial = load_r_cohort("lung"), server.create_study([{"name": "ecog"}], alpha=30)
    trial.put(rows["days"], rows["died"], 30, ecog=rows["ecog"])
    assert trial.get_curve(at={"ecog": 2}, times=[365])["survival"] == approx(
        [0.2147219]
    )  # From R.


def test_a_number_with_few_values_can_be_grouped(lung):
    answer = lung.run_query("curves", by="ecog", times=[365])
    result = [(curve["at"]["ecog"], curve["patients"]) for curve in answer["curves"]]
    assert result == [(0, 63), (1, 113), (2, 50), (3, None)]
    assert answer["curves"][2]["survival"] == approx([0.2147219])
    assert answer["warnings"][-1]["message"].startswith("For ecog = 3: Too few patients")
    kept = lung.run_query("curves", by="ecog", where={"ecog": {"min": 0.5, "max": 2.5}})["curves"]
    assert [curve["at"]["ecog"] for curve in kept] == [1, 2]
