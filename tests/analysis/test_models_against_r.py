"""Without noise, regressions and summaries through REST equal those of R's survival package."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from pytest import approx

from tests.support import DATA, NO_NOISE

R = json.loads((DATA / "models.json").read_text())
pytestmark = pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")


def approximate(expected):
    return approx(np.array(expected, dtype=float), rel=1e-6, abs=1e-9)


def parametrize_cases(kind):
    return pytest.mark.parametrize("case", R[kind], ids=lambda case: case["query"]["formula"])


def get_column(rows, field):
    return np.array([row[field] for row in rows], dtype=float)


@pytest.fixture(scope="module")
def studies(server):
    script = ["Rscript", DATA / "models.R", "cohorts"]
    studies = {}
    for name, cohort in json.loads(subprocess.check_output(script)).items():
        columns = cohort["columns"]
        time, status, entry = (columns.pop(field, None) for field in ("time", "status", "entry"))
        causes = ["progression", "death"] if name == "causes" else None
        covariates = [{"name": name, "levels": cohort["levels"].get(name)} for name in columns]
        studies[name] = server.create_study(
            covariates, **NO_NOISE, causes=causes, late_entry=bool(entry)
        )
        response = studies[name].put(time, status, 30, entry=entry, **columns)
        assert response.status_code == 201, response.text
    return studies


def assert_same_estimates(answer, case):
    assert get_column(answer["terms"], "coefficient") == approximate(case["coefficients"])
    expected = np.array(case["covariance"])
    scale = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    assert answer["covariance"] / scale == approx(expected / scale, abs=1e-6)
    assert get_column(answer["terms"], "se") == approximate(np.sqrt(np.diag(expected)))


@parametrize_cases("models")
def test_a_formula_with_its_tests_and_concordance(studies, case):
    answer = studies[case["cohort"]].run_query("cox", **case["query"])
    assert answer["patients"] == case["patients"]
    assert_same_estimates(answer, case)
    assert [test["term"] for test in answer["tests"]] == list(case["tests"])
    for field in ("statistic", "df"):
        assert get_column(answer["tests"], field) == approximate(
            get_column(case["tests"].values(), field)
        )
    assert list(answer["concordance"].values()) == approximate(case["concordance"])


@parametrize_cases("drift")
@pytest.mark.parametrize("weighting", ["none", "efficient"])
def test_proportional_hazards_decision(studies, case, weighting):
    answer = studies[case["cohort"]].run_query("cox", **case["query"], weighting=weighting)
    tests = answer["proportional_hazards"]
    assert {test["term"]: test["df"] for test in tests} == case["df"]
    assert [test["p_value"] < 0.05 for test in tests] == [p < 0.05 for p in case["p"].values()]
    warned = [w["message"] for w in answer["warnings"] if w["code"] == "proportional_hazards"]
    assert len(warned) == (case["p"]["GLOBAL"] < 0.05)
    assert all(("Efficient weighting" in text) == (weighting == "efficient") for text in warned)


@parametrize_cases("periods")
def test_ratios_by_period(studies, case):
    answer = studies[case["cohort"]].run_query("cox", **case["query"])
    assert_same_estimates(answer, case)
    ends = np.atleast_1d(case["query"]["split_at"]).tolist()
    assert answer["terms"][0]["period"] == {"start": 0, "end": ends[0]}
    assert answer["terms"][-1]["period"] == {"start": ends[-1], "end": None}


@parametrize_cases("predicted")
def test_predicted_survival(studies, case):
    [curve] = studies[case["cohort"]].run_query("cox", **case["query"])["curves"]
    assert (curve["kind"], curve["at"]) == ("predicted", case["query"]["predict"])
    assert curve["survival"] == approximate(case["survival"])
    for field in ("se", "lower", "upper"):
        assert curve[f"survival_{field}"] == approximate(case[field])


@parametrize_cases("standardized")
def test_standardized_survival(studies, case):
    curves = studies[case["cohort"]].run_query("cox", **case["query"])["curves"]
    assert get_column(curves, "survival") == approximate(case["survival"])


@parametrize_cases("subgroups")
def test_subgroups(studies, case):
    rows = studies[case["cohort"]].run_query("cox", **case["query"])["subgroups"]
    for by, expected in zip(case["query"]["subgroups"]["by"], case["by"], strict=True):
        subgroup_rows = [row for row in rows if row["by"] == by]
        assert get_column(subgroup_rows, "coefficient") == approximate(expected["coefficients"])
        assert get_column(subgroup_rows, "se") == approximate(expected["se"])
        assert subgroup_rows[0]["interaction_statistic"] == approximate(
            expected["interaction"]["statistic"]
        )
        assert subgroup_rows[0]["interaction_df"] == expected["interaction"]["df"]


def test_spline_curve(studies):
    case = R["spline"]
    [curve] = studies["rotterdam"].run_query("cox", **case["query"])["splines"]
    assert (curve["covariate"], curve["reference"]) == ("age", case["reference"])
    indices = [curve["values"].index(value) for value in case["values"]]
    for actual, reference in ("", "hazard_ratio"), ("_lower", "lower"), ("_upper", "upper"):
        assert np.take(curve["hazard_ratio" + actual], indices) == approximate(case[reference])


def test_follow_up_and_baseline_table(studies):
    groups = studies["colon"].run_query("summary", by="rx")["groups"]
    assert [group["level"] for group in groups] == list(R["summary"]["colon"])
    expected = [R["summary"]["lung"], *R["summary"]["colon"].values()]
    for actual, reference in zip(
        [studies["lung"].run_query("summary"), *groups], expected, strict=True
    ):
        age = next(each for each in actual["covariates"] if each["name"] == "age")
        assert (actual["patients"], age["sd"]) == (
            reference["patients"],
            approximate(reference["age_sd"]),
        )
        assert actual["events"]["estimate"] == approximate(reference["events"])
        bounds = [None if bound == "NA" else bound for bound in reference["follow_up"]]
        assert list(actual["follow_up"].values()) == bounds


def test_follow_up_counts_from_entry(studies):
    assert (
        list(studies["mgus2"].run_query("summary")["follow_up"].values()) == R["summary"]["mgus2"]
    )


def test_causes(studies):
    study, case = studies["causes"], R["causes"]
    by_cause = study.run_query("summary")["events_by_cause"]
    assert {name: each["estimate"] for name, each in by_cause.items()} == approx(case["events"])
    query = {"formula": "age + sex", "cause": "progression"}
    assert_same_estimates(study.run_query("cox", **query), case["cause_specific"])

    patient = {"predict": {"age": 70, "sex": "F"}, "times": [120, 240]}
    assert "no probabilities" in study.post("cox", **query, **patient).json()["detail"]
    answer = study.run_query("cox", **query, **patient, hazard="subdistribution")
    [curve] = answer["curves"]
    # R's finegray() and cmprsk's crr() weigh tied times a little differently.
    assert get_column(answer["terms"], "coefficient") == approx(case["fine_gray"], rel=1e-3)
    assert curve["incidence"] == approx(case["incidence"], rel=1e-3)
    assert curve["incidence_lower"] < curve["incidence"] < curve["incidence_upper"]
    assert curve["survival"] is None
