"""At α = 30 a simulation equals R, as do derived groups, midpoints and three-valued logic."""

import json
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from pytest import approx

import privsurv

EDGES = [365, 730, 1095, 1825]
RISK_GROUPS = "cut(nodes, c(-1, 1, 3, 99))"
RX = {"name": "rx", "levels": ["Obs", "Lev", "Lev+5FU"]}
SEX = {"name": "sex", "levels": ["0", "1"]}


@pytest.fixture(scope="module")
def r_results():
    script = Path(__file__).with_name("reference.R")
    return json.loads(subprocess.check_output(["Rscript", script]))


def simulate_cohort(columns, **study):
    study = {"alpha": 30, "time_unit": "days"} | study
    return privsurv.simulate(pd.DataFrame(columns), study=study, time="days", event="died", seed=1)


@pytest.fixture(scope="module")
def records(r_results):
    return simulate_cohort(r_results["colon"], covariates=[RX, "sex", "age", "nodes"])


def list_survival(study, by):
    return [value for curve in study.curves(by=by, times=EDGES) for value in curve.survival]


def list_coefficients(fit):
    return [term.coefficient for term in fit.terms]


def test_record_study_and_any_reference_equal_r(r_results, records):
    noisy = simulate_cohort(
        r_results["colon"], alpha=0.5, covariates=[RX, SEX, "age"], time_step=30
    )
    for study in (records, noisy.reference):
        fit = study.cox(formula="rx + age")
        assert list_survival(study, "sex") == approx(r_results["survival"], abs=1e-9)
        assert list_coefficients(fit) == approx(r_results["cox"]["coefficients"], rel=1e-6)
        assert [term.se for term in fit.terms] == approx(r_results["cox"]["se"], rel=1e-6)


@pytest.mark.parametrize("mechanism", ["table", "pooled"])
def test_tables_equal_r_on_the_same_grouped_counts(r_results, mechanism):
    age = {"name": "age", "edges": [18, 50, 65, 90]}
    study = {"mechanism": mechanism, "intervals": EDGES, "covariates": [RX, SEX, age]}
    simulation, formula = simulate_cohort(r_results["grouped"], **study), "rx + midpoint(age)"
    assert list_survival(simulation, "sex") == approx(r_results["grouped_survival"], abs=1e-6)
    assert list_survival(simulation, "I(age >= 65)") == approx(
        r_results["grouped_by_age"], abs=1e-6
    )
    assert list_coefficients(simulation.cox(formula=formula)) == approx(
        r_results["cloglog"], rel=1e-4
    )
    assert list_coefficients(simulation.reference.cox(formula=formula)) == approx(
        r_results["midpoint"], rel=1e-6
    )


def test_derived_groups_equal_r(r_results, records):
    test, summary = records.logrank(RISK_GROUPS), records.summary(by=RISK_GROUPS)
    assert list_survival(records, RISK_GROUPS) == approx(r_results["risk_survival"], abs=1e-9)
    assert test.statistic == approx(r_results["risk_test"]["chisq"])
    assert [group.level for group in summary.groups] == ["(-1,1]", "(1,3]", "(3,99]"]
    assert [group.patients for group in summary.groups] == r_results["risk_test"]["n"]
    assert test.excluded == summary.excluded == 929 - sum(r_results["risk_test"]["n"])


def test_logic_on_missing_values_keeps_the_rows_that_r_keeps(r_results, records):
    assert len({case["patients"] for case in r_results["logic"]}) == 4
    for case in r_results["logic"]:
        fit = records.cox(formula=case["formula"])
        assert (fit.patients, fit.excluded) == (case["patients"], 929 - case["patients"])
        assert list_coefficients(fit) == approx(pd.Series(case["coefficients"]).tolist(), rel=1e-6)
        assert "outside_levels" not in [warning.code for warning in fit.warnings]


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("rx + sex", "takes one term"),
        ("log(age)", "more than 12 values"),
        ("I(ages > 3)", "Unknown covariate 'ages'"),
        ("risk group", "Unknown covariate 'risk group'"),
        ("ns(age, df = 2)", "cannot be inside"),
        ("midpoint(age)", "needs a covariate that has `edges`"),
    ],
)
def test_invalid_group_term_is_refused(records, by, message):
    with pytest.raises(privsurv.InputError, match=message):
        records.curves(by=by)
