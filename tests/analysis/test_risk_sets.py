"""Curves with several causes, late entry and dependent censoring."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from privsurv._simulation import sample_noisy_status
from privsurv_engine.stats.estimate import EstimationError
from privsurv_shared.analyses.curves import CurveQuery
from privsurv_shared.study import StudyDefinition
from testing.cohorts import AGE_AND_SEX
from testing.r_cohorts import load_r_cohort
from testing.scenarios import sample_frank_pairs
from testing.snapshots import create_record_snapshot, query_snapshot
from tests.support import DATA

CAUSES = ["progression", "death"]


def create_definition(alpha=30, covariates=AGE_AND_SEX, **options):
    return StudyDefinition(
        name="s", alpha=alpha, time_unit="days", covariates=covariates, **options
    )


def run_curves(data, **query):
    return query_snapshot(data, CurveQuery(**query))


def get_curve(data, **query):
    [only] = run_curves(data, **query)["curves"]
    return only


def create_mgus2_snapshot(causes, late_entry):
    """Without noise. With late entry, time is the age in months."""
    rows = load_r_cohort("mgus2")
    status = rows["first_event"].map(["none", *CAUSES].index) if causes else rows["died"]
    time, entry = rows["first_months" if causes else "months"], 12 * rows["age"] * late_entry
    columns = {"age": rows["age"], "sex": rows["sex"] == "M"}
    definition = create_definition(
        causes=CAUSES if causes else None, late_entry=late_entry, min_at_risk=1
    )
    return create_record_snapshot(definition, entry + time, status, columns, entry)


QUERIES = {
    "all": {},
    "women": {"where": {"sex": "F"}},
    "at age 70": {"at": {"age": 70}, "bandwidth": {"age": 10}},
    "from 6": {"from_time": 6},
    "late entry": {"from_time": 720},
}


def test_without_noise_incidence_matches_r():
    for (name, cause), rows in pd.read_csv(DATA / "incidence.csv").groupby(["query", "cause"]):
        data = create_mgus2_snapshot(causes=True, late_entry=name == "late entry")
        actual = get_curve(data, cause=cause, times=rows["time"].tolist(), **QUERIES[name])
        for column in rows.columns[3:]:
            assert actual[column] == approx(rows[column], abs=1e-8), (name, cause, column)
        assert actual["distribution"] == approx(1 - rows["survival"], abs=1e-8)


def test_without_noise_late_entry_matches_r():
    data = create_mgus2_snapshot(causes=False, late_entry=True)
    for name, rows in pd.read_csv(DATA / "late_entry.csv").groupby("query"):
        query = {"from_time": 720, "times": rows["time"].tolist(), "restricted_mean_to": 1080}
        actual = get_curve(data, **query, **QUERIES[name])
        for column in rows.columns[2:-2]:
            assert actual[column] == approx(rows[column], abs=1e-8), (name, column)
        summaries = actual["median"]["estimate"], actual["restricted_mean"]["estimate"]
        assert summaries == approx(tuple(rows[["median", "mean"]].iloc[0]))


@pytest.mark.parametrize("entry", [None, [0, 0, 1, 0, 2]])
def test_the_mean_over_every_noise_pattern_is_the_true_incidence(entry):
    time, status, alpha = np.array([1.0, 2, 2, 3, 4]), np.array([2, 1, 0, 1, 2]), 0.7
    # With everyone there from the start, 5, 4, 2 and 1 are at risk, and S = 4/5, 3/5, 3/10, 0.
    # With these entries, 3, 3, 2 and 1 are, and S = 2/3, 4/9, 2/9, 0.
    first = [0, 2 / 9, 4 / 9, 4 / 9] if entry else [0, 1 / 5, 1 / 2, 1 / 2]
    second = [1 / 3, 1 / 3, 1 / 3, 5 / 9] if entry else [1 / 5, 1 / 5, 1 / 5, 1 / 2]
    definition = create_definition(alpha, [], causes=CAUSES, late_entry=bool(entry), min_at_risk=1)
    mean = 0
    for reported in itertools.product(range(3), repeat=5):
        probability = math.exp(alpha * (status == reported).sum()) / (math.exp(alpha) + 2) ** 5
        data = create_record_snapshot(definition, time, reported, {}, np.array(entry or 0.0))
        actual = run_curves(data, cause=CAUSES, monotone=False)["curves"]
        mean += probability * np.array([each["incidence"] for each in actual])
    assert mean == approx(np.array([first, second]), abs=1e-12)


def estimate_by_definition(weights, time, entry, z_cause, z_any, theta):
    """Each estimate at time 6, one time after another, and then the area under survival to 6."""
    survival, incidence, hazard, total, area = 1, 0, 0, 0, 1

    def evaluate_generator(s):
        return -np.log(np.expm1(-theta * s) / np.expm1(-theta))

    for u in range(1, 7):
        area += survival * (u > 1)
        risk = weights @ ((entry < u) & (u <= time))
        cause_increment, total_increment = (
            weights @ (z * (time == u)) / risk for z in (z_cause, z_any)
        )
        incidence, hazard = incidence + survival * cause_increment, hazard + cause_increment
        survival *= 1 - total_increment
        if theta:
            followed = risk / weights.sum()
            total += evaluate_generator(followed * (1 - total_increment)) - evaluate_generator(
                followed
            )
            survival = -np.log1p(np.exp(-total) * np.expm1(-theta)) / theta
    return np.array([survival, area, incidence, hazard])


@pytest.mark.parametrize("smoothed", [False, True])
@pytest.mark.parametrize(
    ("late", "tau", "theta"),
    [(False, 0, 0), (True, 0, 0), (False, 0.5, 5.736283), (False, -0.2, -1.860884)],
)
def test_errors_are_the_root_sum_of_each_patients_squared_influence(smoothed, late, tau, theta):
    random = np.random.default_rng(5)
    time, age = random.integers(1, 12, 150).astype(float), random.uniform(50, 70, 150)
    entry = np.floor(time * random.random(150) * 0.7) * late
    reported = random.choice(3, 150, p=[0.3, 0.4, 0.3])
    definition = create_definition(2, [{"name": "age"}], causes=CAUSES, late_entry=late)
    query = {"at": {"age": 60}, "bandwidth": {"age": 11}} if smoothed else {}
    query |= {"dependence": tau} if tau else {"cause": "progression"}
    actual = get_curve(
        create_record_snapshot(definition, time, reported, {"age": age}, entry),
        **{"times": [6], "restricted_mean_to": 6, "monotone": False} | query,
    )

    p, q = np.array([math.exp(2), 1]) / (math.exp(2) + 2)
    z = [((reported == status) - q) / (p - q) for status in range(3)]
    weights = 1 - smoothed * ((age - 60) / 11) ** 2
    value, *perturbed = (
        estimate_by_definition(weights * (1 + perturbation), time, entry, z[1], z[1] + z[2], theta)
        for perturbation in [0, *np.eye(150) * 1e-6]
    )
    se = np.linalg.norm((perturbed - value) / 1e-6, axis=0)
    mean = actual["restricted_mean"]
    assert [actual["survival"][0], mean["estimate"]] == approx(value[:2], rel=1e-6)
    assert [actual["survival_se"][0], mean["se"]] == approx(se[:2], rel=1e-4)
    for index, name in [] if tau else [(2, "incidence"), (3, "cumulative_hazard")]:
        assert (actual[name][0], actual[f"{name}_se"][0]) == approx((value[index], se[index]), 1e-4)


@pytest.mark.parametrize("tau", [-0.4, 0.3, 0.7])
def test_true_dependence_recovers_the_true_curve(tau):
    random = np.random.default_rng(6)
    death, censoring_time = (-np.log(u) * 1000 for u in sample_frank_pairs(random, tau, 50_000))
    noisy = sample_noisy_status(death <= censoring_time, 2, random)
    data = create_record_snapshot(
        create_definition(2, []), np.minimum(death, censoring_time), noisy, {}
    )
    ordinary, assumed = run_curves(data, dependence=[0, tau], times=[700])["curves"]
    assert assumed["survival"] == approx([math.exp(-0.7)], abs=0.015)
    assert abs(ordinary["survival"][0] - math.exp(-0.7)) > 0.05
    assert (ordinary["dependence"], assumed["dependence"]) == (0, tau)


def test_no_dependence_is_the_ordinary_curve(reference):
    ordinary = reference.get_curve(times=[12, 60])
    assert reference.get_curve(times=[12, 60], dependence=0) == ordinary
    nearly = reference.get_curve(times=[12, 60], dependence=1e-7)
    for name in "survival", "survival_se", "cumulative_hazard":
        assert nearly[name] == approx(ordinary[name], abs=1e-5)


def test_causes_share_their_times_and_have_differences(server):
    trial, rows = server.create_study(AGE_AND_SEX, alpha=2, causes=CAUSES), load_r_cohort("mgus2")
    status = rows["first_event"].map(["none", *CAUSES].index).to_numpy()
    noisy = sample_noisy_status(status, 2, np.random.default_rng(0), cause_count=2)
    trial.put(rows["first_months"], noisy, 2, age=rows["age"], sex=rows["sex"])
    answer = trial.run_query("curves", cause=CAUSES, by="sex", differences=True, bands=True)
    labels = [(each["cause"], each["at"]["sex"]) for each in answer["curves"]]
    assert labels == list(itertools.product(CAUSES, "FM"))
    women, men, dead_women, _ = answer["curves"]
    assert women["time"] == dead_women["time"]
    for each in answer["curves"]:
        series = np.array([each[f"incidence{part}"] for part in ("_lower", "", "_upper")])
        assert (np.diff(series) >= 0).all() and (np.diff(series, axis=0) >= 0).all()
        assert series.min() >= 0 and series.max() <= 1

    def get_value_at_60(each, name):
        return each[name][each["time"].index(60)]

    difference = answer["differences"][0]
    assert get_value_at_60(difference, "incidence") == approx(
        get_value_at_60(men, "incidence") - get_value_at_60(women, "incidence")
    )
    errors = (get_value_at_60(each, "incidence_se") for each in (men, women))
    assert get_value_at_60(difference, "incidence_se") == approx(math.hypot(*errors))
    assert trial.get_curve()["incidence"] is None


def create_sparse_start_snapshot(alpha):
    """One patient dies at 2, with only two others there. Two groups of 400 enter at 10 and 20."""
    entry = np.r_[0, 0, 0, np.full(400, 10), np.full(400, 20)].astype(float)
    time = np.r_[2, 50, 50, np.linspace(11, 99, 400), np.linspace(21, 99, 400)]
    columns = {"age": np.full(803, 60), "sex": entry == 20}
    return create_record_snapshot(
        create_definition(alpha, late_entry=True), time, np.ones(803), columns, entry
    )


@pytest.mark.parametrize("monotone", [True, False])
def test_curve_starts_at_min_at_risk(monotone):
    answer = run_curves(create_sparse_start_snapshot(30), times=[5, 11], monotone=monotone)
    [actual] = answer["curves"]
    assert (actual["from_time"], actual["at_risk"]) == (11, [None, 402])
    assert actual["survival"] == approx([np.nan, 401 / 402], nan_ok=True)
    assert [warning["code"] for warning in answer["warnings"]] == ["late_start"]
    assert [
        each["from_time"]
        for each in run_curves(create_sparse_start_snapshot(30), by="sex")["curves"]
    ] == [21, 21]


def test_noise_delays_the_start_past_small_risk_sets():
    random = np.random.default_rng(7)
    entry = np.r_[random.uniform(0, 100, 150), random.uniform(100, 110, 3000)]
    time = entry + random.exponential(30, len(entry))
    data = create_record_snapshot(
        create_definition(1, [], late_entry=True),
        time,
        sample_noisy_status(time > 0, 1, random),
        {},
        entry,
    )
    actual = get_curve(data)
    assert actual["from_time"] > 95 and actual["time"][-1] > 150
    assert get_curve(data, monotone=False)["from_time"] < 20


def test_a_curve_ends_at_a_gap_in_the_risk_set():
    entry = np.repeat([0.0, 50], 20)
    time = np.r_[np.arange(1, 21), np.arange(51, 71)]
    data = create_record_snapshot(
        create_definition(30, [], late_entry=True), time, np.ones(40), {}, entry
    )
    assert get_curve(data)["time"][-1] == 11
    assert get_curve(data, from_time=51)["survival"][0] == approx(19 / 20)


def test_an_entry_of_zero_includes_time_zero():
    definition = create_definition(30, [], late_entry=True, min_at_risk=1)
    data = create_record_snapshot(
        definition, np.array([0.0, 1, 2]), np.ones(3), {}, np.array([0.0, 0, 1])
    )
    actual = get_curve(data)
    assert (actual["from_time"], actual["at_risk"].tolist()) == (None, [2, 1, 1])


@pytest.mark.parametrize(
    ("causes", "late_entry", "query", "message"),
    [
        (False, False, {"cause": "death"}, "no causes"),
        (True, False, {"cause": "deaht"}, "Did you mean 'death'"),
        (True, False, {"cause": "death", "dependence": 0.3}, "not supported with `cause`"),
        (True, False, {"cause": "death", "survival_form": "exponential"}, "product form"),
        (True, False, {"at": {"age": 70}, "method": "adaptive"}, "with several causes"),
        (False, True, {"at": {"age": 70}, "method": "adaptive"}, "with late entry"),
        (False, True, {"dependence": 0.3}, "needs a record study without late entry"),
        (False, False, {"dependence": 0.3, "from_time": 5}, "not supported with `from_time`"),
        (False, False, {"dependence": [0, 0.3], "bands": True}, "not supported with `bands`"),
        (False, False, {"from_time": 9999}, "Choose an earlier `from_time`"),
        (False, False, {"from_time": 50, "restricted_mean_to": 20}, "must come after"),
    ],
)
def test_unsupported_combination_is_refused(causes, late_entry, query, message):
    with pytest.raises(EstimationError, match=message):
        run_curves(create_mgus2_snapshot(causes, late_entry), **query)


def test_a_chosen_start_with_too_few_at_risk_is_refused():
    data = create_sparse_start_snapshot(1)
    with pytest.raises(EstimationError, match="Leave out `from_time` or make it 11 or later"):
        run_curves(data, from_time=1)
    assert get_curve(data, from_time=11)["from_time"] == 11
    with pytest.raises(EstimationError, match="No patient is followed as far as 9999"):
        run_curves(data, from_time=9999)


def test_the_default_curve_holds_its_last_value_until_the_next_exit():
    time = np.r_[1, 2, 3, np.arange(10, 19.0)]  # Ten are at risk at 3, and nine after it.
    data = create_record_snapshot(create_definition(30, []), time, np.ones(12), {})
    actual = get_curve(data, times=[3, 9.9, 10], restricted_mean_to=5)
    assert actual["survival"] == approx([9 / 12, 9 / 12, np.nan], nan_ok=True)
    assert actual["at_risk"] == [10, None, None]
    assert actual["restricted_mean"]["estimate"] == approx(1 + 11 / 12 + 10 / 12 + 2 * 9 / 12)
    assert np.isnan(get_curve(data, times=[4], monotone=False)["survival"]).all()

    entry, time = np.repeat([0.0, 50], [20, 5]), np.repeat([5.0, 60], [20, 5])
    data = create_record_snapshot(
        create_definition(30, [], late_entry=True), time, np.zeros(25), {}, entry
    )
    assert np.isnan(get_curve(data, times=[30])["survival"]).all()  # Nobody is at risk then.


def test_warning_names_its_dependence():
    random = np.random.default_rng(0)
    time = random.exponential(100, 400)
    data = create_record_snapshot(
        create_definition(1, []), time, sample_noisy_status(random.random(400) < 0.3, 1, random), {}
    )
    warnings = run_curves(data, dependence=[-0.3, 0.8], times=[200])["warnings"]
    [message] = [each["message"] for each in warnings if "For τ = 0.8" in each["message"]]
    assert "The curve ends at" in message and "all patients" not in str(warnings)
