"""The regression's warnings, refusals and limits, and its parts under privacy noise."""

import numpy as np
import pytest
from pytest import approx
from statsmodels.duration.hazard_regression import PHReg

from privsurv._simulation import sample_noisy_status
from privsurv_shared.analyses.cox import CoxQuery
from privsurv_shared.study import StudyDefinition
from testing.cohorts import AGE_AND_SEX, create_cohort
from testing.snapshots import create_record_snapshot, query_snapshot
from tests.support import NO_NOISE

ARM = {"name": "arm", "levels": ["a", "b", "c"]}


def get_messages(answer, code):
    return [warning["message"] for warning in answer["warnings"] if warning["code"] == code]


def upload_rows(server, rows, covariates, **definition):
    trial = server.create_study(covariates, **definition)
    alpha = definition.get("alpha", 1)
    noisy = sample_noisy_status(rows["died"].to_numpy(), alpha, np.random.default_rng(1))
    columns = {c["name"]: rows[c["name"]] for c in covariates}
    assert trial.put(rows["days"], noisy, alpha, **columns).status_code == 201
    return trial


@pytest.fixture(scope="module")
def trial(server):
    """At α = 1. No man is in arm c."""
    rows = create_cohort(3000).assign(arm=[*"abc"] * 1000, marker=np.arange(3000) % 101)
    rows.loc[rows["arm"] == "c", "sex"] = "F"
    return upload_rows(server, rows, [*AGE_AND_SEX, ARM, {"name": "marker"}])


@pytest.mark.parametrize("formula", ["age + sex", "ns(age, df = 3)", "log(age)"])
@pytest.mark.parametrize(("count", "expected_count"), [(1, "1 value"), (300, "300 values")])
def test_missing_value_code_gets_an_outlier_warning(server, formula, count, expected_count):
    rows = create_cohort(5000)
    rows.loc[: count - 1, "age"] = 999
    trial = upload_rows(server, rows, AGE_AND_SEX)
    [message] = get_messages(trial.run_query("cox", formula=formula), "outlier")
    assert (
        f"has {expected_count} far from the rest: {'6.9' if 'log' in formula else 999}" in message
    )
    assert not get_messages(
        trial.run_query("cox", formula=formula, where={"age": {"max": 110}}), "outlier"
    )


def test_a_long_tail_is_not_an_outlier(server):
    rows = create_cohort(5000).assign(marker=np.random.default_rng(0).lognormal(size=5000))
    trial = upload_rows(server, rows, [{"name": "marker"}])
    assert not get_messages(trial.run_query("cox", covariates="marker"), "outlier")


def test_term_variance_inflation_matches_the_ratio_of_variances(server):
    """With rare events and a strong predictor, that is far more than the summary's figure."""
    random = np.random.default_rng(0)
    x = random.normal(size=40_000)
    death, censoring_time = random.exponential(25_000 * np.exp(-x)), random.uniform(0, 3000, len(x))
    rows = create_cohort(len(x)).assign(
        x=x, days=np.minimum(death, censoring_time), died=death < censoring_time
    )
    noisy, exact = (upload_rows(server, rows, [{"name": "x"}], **kind) for kind in ({}, NO_NOISE))
    [term], [truth] = (study.run_query("cox", covariates="x")["terms"] for study in (noisy, exact))
    assert term["variance_inflation"] == approx((term["se"] / truth["se"]) ** 2, rel=0.25)
    assert term["variance_inflation"] > 1.4 * noisy.run_query("summary")["variance_inflation"]
    assert truth["variance_inflation"] == approx(1, abs=1e-6)


def test_empty_combination_is_dropped_as_aliased(trial):
    answer = trial.run_query("cox", formula="arm * sex", subgroups={"effect": "sex", "by": "arm"})
    assert [term["term"] for term in answer["terms"]] == ["arm=b", "arm=c", "sex=M", "arm=b:sex=M"]
    assert "arm=c:sex=M" in get_messages(answer, "aliased")[0]
    assert "arm=c is left out of the subgroups" in get_messages(answer, "empty_levels")[0]

    in_a, in_b = answer["subgroups"]
    *_, men, difference = answer["terms"]
    assert (in_a["level"], in_a["patients"], in_a["reference"]) == ("a", 1000, "F")
    assert in_a["coefficient"] == approx(men["coefficient"])
    assert in_b["coefficient"] == approx(men["coefficient"] + difference["coefficient"])
    assert in_b["interaction_p_value"] == approx(difference["p_value"])


def test_subgroups_work_without_a_formula_and_by_period(trial):
    answer = trial.run_query("cox", subgroups={"effect": "age", "by": "sex"}, split_at=300)
    assert answer["formula"] == "age"
    added = trial.run_query("cox", covariates="marker", subgroups={"effect": "age", "by": "sex"})
    assert added["formula"] == "marker + age"
    assert [(row["level"], row["period"]["end"], row["per"]) for row in answer["subgroups"]] == [
        *(("F", 300, 10), ("M", 300, 10), ("F", None, 10), ("M", None, 10))
    ]


def test_predicted_curves_are_valid_and_end_with_the_data(trial):
    query = {"formula": "age + sex", "predict": {"age": 85, "sex": "m"}, "standardize": "sex"}
    curves = trial.run_query("cox", **query)["curves"]
    assert [curve["at"] for curve in curves] == [
        {"age": 85, "sex": "M"},
        {"sex": "F"},
        {"sex": "M"},
    ]
    for curve in curves:
        lower, survival, upper = (np.array(curve[f"survival{s}"]) for s in ("_lower", "", "_upper"))
        assert (np.diff(survival) <= 0).all() and 50 < len(survival) <= 500
        assert ((lower >= 0) & (lower <= survival) & (survival <= upper) & (upper <= 1)).all()

    [curve, *_] = trial.run_query("cox", **query, times=[1e6, 365, 0])["curves"]
    assert curve["time"] == [1e6, 365, 0]
    assert curve["survival"] == [None, approx(np.exp(-0.365 * np.exp(0.8)), abs=0.1), 1]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({}, "Give a formula"),
        ({"formula": "age", "covariates": "sex"}, "not both"),
        ({"formula": "age", "split_at": [9, 3]}, "strictly increasing"),
        ({"formula": "age", "times": 3}, "Times are for predict and standardize"),
        ({"formula": "age", "cause": "relapse"}, "no causes"),
        ({"formula": "age", "hazard": "subdistribution"}, "with competing causes"),
        ({"formula": "age + sex", "predict": {"age": 60}}, "needs a value of sex"),
        ({"formula": "age", "predict": {"age": 60, "sex": "F"}}, "sex is not in the model"),
        ({"formula": "age", "predict": {"age": 120}}, "runs from 40 to 89"),
        ({"formula": "age", "standardize": "sex"}, "sex is not in the model"),
        ({"formula": "age", "standardize": "age"}, "no groups"),
        ({"formula": "age + strata(arm, sex)", "standardize": "sex"}, "none of these patients"),
        (
            {"formula": "arm", "where": {"arm": ["a", "b"]}, "predict": {"arm": "c"}},
            "none of these patients",
        ),
        ({"subgroups": {"effect": "sex", "by": "sex"}}, "both the effect and its subgroups"),
        ({"formula": "age", "subgroups": {"effect": "I(1)", "by": "sex"}}, "not one variable"),
        ({"subgroups": {"effect": "sex", "by": "marker"}}, "cut("),
        ({"subgroups": {"effect": "sex", "by": "arm + age"}}, "not one variable"),
        ({"formula": "ns(age, 2)", "subgroups": {"effect": "age", "by": "sex"}}, "no single"),
        ({"formula": "ns(age, 20)", "split_at": [1, 2, 3, 4, 5]}, "limit is 100 coefficients"),
    ],
)
def test_invalid_model_option_is_refused(trial, query, message):
    response = trial.post("cox", **query)
    assert response.status_code == 422
    assert message in response.json()["detail"]


def test_small_group_gets_a_wide_interval_and_no_p_value(server):
    rows = create_cohort(500).assign(arm=["c"] + ["a", "b"] * 249 + ["a"], died=1)
    answer = upload_rows(server, rows, [ARM], alpha=30).run_query("cox", covariates="arm")
    common, rare = answer["terms"]
    assert rare["se"] < 0.2 and rare["hazard_ratio_upper"] > 50 * rare["hazard_ratio"]
    assert (rare["p_value"], rare["patients"]) == (None, None)
    assert (answer["tests"][0]["df"], answer["tests"][0]["p_value"]) == (
        1,
        approx(common["p_value"]),
    )


def test_tail_noise_does_not_bias_a_predicted_curve():
    """All events are early, so survival stays at 0.85 while the risk set shrinks."""
    study = StudyDefinition(name="tail", alpha=1, time_unit="days", covariates=AGE_AND_SEX[1:])
    random, ends = np.random.default_rng(0), []
    died = np.arange(4000) < 600
    time = np.where(died, random.uniform(0, 100, 4000), random.uniform(100, 6000, 4000))
    for _ in range(60):
        noisy, sex = sample_noisy_status(died, 1, random), random.integers(2, size=4000)
        records = create_record_snapshot(study, time, noisy, {"sex": sex})
        curves = query_snapshot(records, CoxQuery(formula="sex", predict={"sex": "F"}))["curves"]
        ends.append(
            (curves[0]["survival"][-1], curves[0]["survival_se"][-1], curves[0]["time"][-1])
        )
    survival, se, end_time = np.transpose(ends)
    assert survival.mean() == approx(0.85, abs=se.mean() / 2)
    assert len(set(end_time)) == 1 and 10 < (time >= end_time[0]).sum() < 20


def test_predicted_interval_covers_despite_weak_terms():
    """Noise often leaves a level without events. By day 50, 8% of any group have died."""
    study = StudyDefinition(name="s", alpha=1, time_unit="days", covariates=[AGE_AND_SEX[1], ARM])
    query = CoxQuery(formula="sex + arm", predict={"sex": "M", "arm": "b"}, times=50)
    random, covered_count = np.random.default_rng(0), 0
    for _ in range(100):
        death = random.exponential(-50 / np.log(0.92), 400)
        time = np.minimum(death, random.uniform(0, 60, 400))
        columns = {"sex": random.random(400) < 0.2, "arm": random.choice([0, 0, 1, 2, 2], 400)}
        records = create_record_snapshot(
            study, time, sample_noisy_status(time == death, 1, random), columns
        )
        [curve] = query_snapshot(records, query)["curves"]
        covered_count += curve["survival_lower"][0] <= 0.92 <= curve["survival_upper"][0]
    assert covered_count >= 92


def test_late_entry_prediction_starts_at_from_time(server):
    rows = create_cohort(600)
    rows["entry"] = np.random.default_rng(2).integers(1, 2000, len(rows))
    rows["days"] += rows["entry"]
    trial = server.create_study(AGE_AND_SEX[:1], late_entry=True, alpha=30)
    trial.put(
        [1, *rows["days"]],
        [1, *rows["died"]],
        30,
        entry=[0, *rows["entry"]],
        age=[60, *rows["age"]],
    )
    query = {"formula": "age", "predict": {"age": 60}, "times": [100, 1500]}
    assert "from_time" in trial.post("cox", **query).json()["detail"]

    later = rows[rows["days"] >= 500]
    expected_fit = PHReg(
        later["days"], later[["age"]], later["died"], entry=later["entry"] + 0.5
    ).fit()
    [beta], hazard = expected_fit.params, 0
    for day in later["days"][(later["died"] == 1) & (later["days"] <= 1500)]:
        at_risk = later[(later["entry"] < day) & (day <= later["days"])]
        hazard += 1 / np.exp(beta * (at_risk["age"] - 60)).sum()
    answer = trial.run_query("cox", **query, from_time=500)
    assert answer["terms"][0]["coefficient"] == approx(beta, rel=1e-6)
    assert answer["curves"][0]["survival"] == [None, approx(np.exp(-hazard), rel=1e-6)]


def test_late_entry_prediction_is_refused_when_early_risk_sets_are_noisy(server):
    rows = create_cohort(600)
    entry = np.where(np.arange(len(rows)) < 20, 0.0, 3000.0)
    rows["days"] = np.where(entry, rows["days"] + entry, np.arange(len(rows)) + 1)
    rows.loc[8:19, "days"] += 4000  # Twelve remain, so the first exits have enough at risk.
    answers = []
    for alpha in 30, 1:
        trial = server.create_study(AGE_AND_SEX[:1], late_entry=True, alpha=alpha)
        trial.put(rows["days"], rows["died"], alpha, entry=entry, age=rows["age"])
        answers.append(trial.post("cox", formula="age", predict={"age": 60}))
    assert [answer.status_code for answer in answers] == [200, 422]
    assert "from_time" in answers[1].text
