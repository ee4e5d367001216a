"""Formula syntax, term names, and the errors for invalid formulas."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from privsurv_engine.analysis.formula.syntax import parse
from privsurv_engine.stats.estimate import EstimationError
from testing.cohorts import AGE_AND_SEX, create_cohort
from tests.support import NO_NOISE

ROWS = create_cohort(400).assign(
    size=np.arange(400) % 7, arm=["a", "b", "c", "a", "b"] * 80, platelets=np.arange(400) * 997
)


@pytest.fixture(scope="module")
def trial(server):
    arm = {"name": "arm", "levels": ["none", "a", "b", "c"]}
    covariates = [*AGE_AND_SEX, {"name": "größe (mm)"}, arm, {"name": "platelets"}]
    trial = server.create_study(covariates, **NO_NOISE)
    columns = {name: ROWS[name] for name in ("age", "sex", "arm", "platelets")}
    trial.put(ROWS["days"], ROWS["died"], 30, **columns, **{"größe (mm)": ROWS["size"]})
    return trial


def list_term_names(answer):
    return [term["term"] for term in answer["terms"]]


def test_covariates_list_equals_additive_formula(trial):
    short = trial.run_query("cox", covariates=["sex", "größe (mm)", "arm"])
    assert list_term_names(short) == ["sex=M", "größe (mm)", "arm=b", "arm=c"]
    assert short["formula"] == "sex + `größe (mm)` + arm"
    assert trial.run_query("cox", formula="~ " + short["formula"])["terms"] == short["terms"]
    assert list_term_names(trial.run_query("cox", covariates="age")) == ["age"]


@pytest.mark.parametrize("name", ["TRUE", "2nd line", ".5", "a`b\\", "x-1", "log(x)", "²"])
def test_covariates_list_accepts_non_syntactic_names(server, name):
    trial = server.create_study([{"name": name}])
    trial.put(ROWS["days"], ROWS["died"], **{name: ROWS["age"]})
    assert list_term_names(trial.run_query("cox", covariates=name)) == [name]


def test_terms_have_structured_metadata(trial):
    answer = trial.run_query("cox", formula="relevel(arm,ref='b')*ns(age,2)+platelets+strata(sex)")
    terms = dict(zip(list_term_names(answer), answer["terms"], strict=True))
    assert list(terms)[:6] == [
        *("arm=a", "arm=c", "ns(age, 2)1", "ns(age, 2)2", "platelets", "arm=a:ns(age, 2)1")
    ]
    assert (terms["arm=c"]["reference"], terms["arm=c"]["patients"]) == ("b", 80)
    product = terms["arm=c:ns(age, 2)2"]
    assert product["formula_term"] == 'relevel(arm, ref = "b"):ns(age, 2)'
    assert [tuple(part.values()) for part in product["parts"]] == [
        ("arm", ["arm"], "c", "b", None),
        ("ns(age, 2)", ["age"], None, None, 2),
    ]
    assert answer["strata"] == ["sex"]
    assert [curve["at"] for curve in answer["splines"]] == [{"arm": level} for level in "abc"]


def test_numeric_term_is_scaled_by_power_of_ten(trial):
    terms = trial.run_query("cox", formula="age + platelets + sex + log(age) + `größe (mm)`")[
        "terms"
    ]
    assert [term["per"] for term in terms] == [10, 100_000, 1, 1, 1]
    for term in terms:
        assert term["scaled"]["upper"] == approx(term["hazard_ratio_upper"] ** term["per"])


def test_rows_outside_cut_breaks_are_reported_as_excluded(trial):
    answer = trial.run_query("cox", formula="cut(age, c(40, 60, 80))")
    excluded_count = int(((ROWS["age"] <= 40) | (ROWS["age"] > 80)).sum())
    assert (answer["excluded"], answer["patients"]) == (excluded_count, 400 - excluded_count)
    assert (list_term_names(answer), answer["terms"][0]["reference"]) == (
        ["age=(60,80]"],
        "(40,60]",
    )
    assert "outside_levels" in [warning["code"] for warning in answer["warnings"]]


def test_alternative_r_syntax_gives_same_model(trial):
    alternative = (
        "(age > 60) + splines::ns(platelets, 2) + cut(age, c(0, 70, 99), c('young', 'old'))"
    )
    answer = trial.run_query("cox", formula=alternative)
    plain = trial.run_query(
        "cox", formula="I(age > 60) + ns(platelets, 2) + cut(age, c(0, 70, 99))"
    )
    assert answer["covariance"] == plain["covariance"]
    assert list_term_names(answer)[::3] == ["age > 60=TRUE", "age=old"]


def test_spline_accepts_zero_inflated_covariate(trial):
    answer = trial.run_query("cox", formula="ns(pmax(age - 60, 0), df = 3)")
    assert answer["tests"][0]["df"] == 3


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("Surv(days, died) ~ age", "only what comes after the ~"),
        ("age +", "ends where it needs a covariate"),
        ("age sex", "'sex' at character 5"),
        ("log(age", "needs ')'"),
        ("age; sex", "';' at character 4"),
        ("agee", "Did you mean 'age'?"),
        ("poly(age, 2)", "cannot use poly()"),
        ("age + system('date')", "names no covariate"),
        ("__import__(age)", "cannot use __import__()"),
        ("age/10", "inside I()"),
        ("age > 60", "inside I()"),
        ("'age'", "is not a term"),
        ("I(age:platelets)", "is an interaction"),
        ("log(sex)", "sex is a category"),
        ("I(sex > 'F')", "compare it with one level"),
        ("I(age == 'old')", "is text"),
        ("I(sex == 'X')", "Its levels are: F, M"),
        ("relevel(sex)", "missing the required argument ref"),
        ("log(platelets)", "log1p()"),
        ("sqrt(50 - age)", "infinite or undefined"),
        ("sqrt(age, 2)", "takes 1 argument"),
        ("factor(platelets)", "Group them with cut()"),
        ("cut(age, 3)", "distinct breaks"),
        ("cut(age, c(0, 60, 99), dig.lab = 1)", "does not match the parameters"),
        ("cut(age, c(0, 60, 99), labels = 1)", "2 distinct labels"),
        ("cut(age, c(0, age))", "must be a literal"),
        ("cut(age, c(0, 1, 2))", "Too few patients"),
        ("ns(age, df = 2.5)", "whole number from 1 to 20"),
        ("ns(age, knots = 20)", "boundary knots, 40 and 89"),
        ("ns(age, df = 2, knots = 60)", "not both"),
        ("log(ns(age, 2))", "cannot be inside a function"),
        ("age + strata(strata(sex))", "cannot be inside a function"),
        ("age + strata(" + "sex, " * 10 + "sex)", "at most 10 variables"),
        ("strata(sex)", "nothing to estimate"),
        ("sex + strata(sex)", "collinear with what comes before it (the strata)"),
        ("age + I(age / 10)", "I(age/10) is collinear"),
        ("I(age > 200)", "is constant"),
        ("_site", "_site=north is constant"),
        ("(" * 21 + "age" + ")" * 21, "nests at most 20"),
        ("-" * 30 + "age", "nests at most 20"),
        ("+".join(["age"] * 202), "at most 200 operators"),
        ("age" + " " * 2000, "at most 2000 characters"),
        ("*".join(f"I(age > {40 + k})" for k in range(30)), "limit of 100 terms"),
        ("ns(age, 20):ns(platelets, 20)", "limit is 100 coefficients"),
    ],
    ids=lambda text: text[:30],
)
def test_invalid_formula_error_states_cause(trial, formula, message):
    response = trial.post("cox", formula=formula)
    assert response.status_code == 422
    assert message in response.json()["detail"]


TOKENS = [*"+-*/:^(),=!<&|~`'\" ", "%in%", "a", "`b c`", "f(", "1", "2.5e3", "TRUE", '"x\\""']


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(TOKENS), max_size=8).map("".join))
def test_any_text_is_rejected_or_round_trips(text):
    try:
        tree = parse(text)
    except EstimationError as error:
        assert "formula" in str(error) or "outcome" in str(error)
    else:
        assert parse(str(tree)) == tree


def test_table_ranges_merge_only_at_edges(server):
    age = {"name": "age", "edges": [40, 55, 70, 90], "missing": True}
    trial = server.create_study([age], mechanism="table", intervals=[300, 600, 1200], alpha=50)
    rows = ROWS.assign(age=ROWS["age"].mask(ROWS.index < 30))
    trial.site.submit(rows, id="mrn", time="days", event="died", max_alpha=50)
    merged = trial.run_query("cox", formula='I(age == "70 to 90")', where={"age": {"min": 40}})
    [expected] = merged["terms"]
    assert expected["patients"] == (rows["age"] >= 70).sum()
    for formula in "I(age >= 70)", "cut(age, c(0, 70, Inf), right = FALSE)":
        answer = trial.run_query("cox", formula=formula)
        assert (answer["patients"], answer["excluded"]) == (370, 30)
        assert answer["terms"][0]["coefficient"] == approx(expected["coefficient"])
    for formula in "I(age >= 65)", "I(age > 70)", "cut(age, c(40, 70, 90))":
        assert "Split it at their edges" in trial.post("cox", formula=formula).json()["detail"]
    assert "is a category" in trial.post("cox", formula="ns(age, 2)").json()["detail"]
