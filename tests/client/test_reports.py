"""Printed reports and tidy tables."""

import io
import json

import pandas as pd
import pytest
from pytest import approx

import privsurv
import privsurv_reports as reports
from tests.client.studies import SPECIAL_CHARACTER_LEVEL, create_patients

RESULTS = {
    "curves": lambda s: s.curves(by="sex", differences=True, restricted_mean_to=365),
    "logrank": lambda s: s.logrank("sex"),
    "cox": lambda s: s.cox(["age", "sex"], standardize="sex"),
    "summary": lambda s: s.summary(by="sex"),
}


def find_printed_rows(result, row_label):
    """Return the remaining cells of each printed row whose first cell is `row_label`."""
    rows = [[c.strip() for c in line.split("  ") if c.strip()] for line in str(result).splitlines()]
    return [row[1:] for row in rows if row[:1] == [row_label]]


@pytest.mark.parametrize("route", RESULTS)
@pytest.mark.parametrize("study", ["trial", "tabled"])
def test_dataframe_csv_and_rest_give_same_table_with_its_query(request, study, route):
    trial = request.getfixturevalue(study)
    result = RESULTS[route](trial.analyst)
    served = trial.call(
        trial.analyst_token, "POST", f"/{route}", json=result.query, headers={"Accept": "text/csv"}
    )
    assert served.text == result.to_csv()
    frame, saved = result.to_pandas(), pd.read_csv(io.StringIO(served.text))
    assert list(frame) == list(saved) and len(frame) == len(saved) > 1
    numbers = frame.select_dtypes("number")
    assert numbers.to_numpy() == approx(saved[numbers.columns].to_numpy(), nan_ok=True)
    [query] = map(json.loads, set(saved["query"]))
    assert query["study"] == trial.name and "sex" in json.dumps(query[route])
    assert f"α = {result.study.alpha:g}" in str(result)


def test_differences_name_their_reference(trial):
    curves = trial.analyst.curves(by="sex", times=[365, 730], differences=True)
    table = curves.to_pandas()
    women, men = (table[table["sex"] == sex] for sex in "FM")
    expected = men["survival"].to_numpy() - women["survival"].to_numpy()
    for rows in (men, curves.differences_to_pandas()):
        assert list(rows["survival_difference"]) == approx(expected)
        assert list(rows["reference"]) == ["sex = F"] * 2
    assert "survival" not in curves.differences_to_pandas()


def test_long_query_is_not_repeated_on_every_row(trial):
    table = trial.analyst.curves(where={"age": list(range(40, 200))}, times=[1, 2]).to_pandas()
    assert "199" in table["query"][0] and table["query"][1] == "as above"


def test_covariate_cannot_overwrite_column(server):
    trial, frame = server.create_study([{"name": "survival", "levels": ["yes"]}]), create_patients()
    trial.put(frame["days"], frame["died"], survival=["yes"] * len(frame))
    table = trial.analyst.curves(by="survival", times=[0]).to_pandas()
    assert table[["at_survival", "survival"]].to_numpy().tolist() == [["yes", 1.0]]


def test_regression_has_table_for_each_result(trial):
    fit = trial.analyst.cox(formula="sex + ns(age, df = 3)", concordance=True)
    assert list(fit.to_pandas()["term"])[:2] == ["sex=M", "ns(age, df = 3)1"]
    assert list(fit.to_pandas("tests")["df"]) == [1, 3]
    assert list(fit.to_pandas("proportional_hazards")["term"])[-1] == "GLOBAL"
    assert fit.to_pandas("covariance")["covariance"][0] == approx(fit.terms[0].se ** 2)
    assert list(fit.to_pandas("splines")["value"]) == fit.splines[0].values
    assert f"{fit.to_pandas('concordance')['estimate'][0]:.3f}" in str(fit)
    with pytest.raises(privsurv.InputError, match="Choose from: terms, tests"):
        fit.to_pandas("subgroups")


def test_periods_are_labelled(trial):
    fit = trial.analyst.cox("sex", split_at=365)
    assert list(fit.to_pandas()["period_start"]) == [0, 365]
    assert "days 0 to 365" in str(fit) and "after day 365" in str(fit)
    assert "days 100 to 365" in str(trial.analyst.cox("sex", split_at=365, from_time=100))


def test_ratio_near_one_is_rescaled(trial):
    fit = trial.analyst.cox("platelets")
    _, _, ratio, interval, *_ = find_printed_rows(fit, "platelets")[0]
    assert len({ratio, *interval.split(" to ")}) == 3
    assert find_printed_rows(fit, f"per {fit.terms[0].per:,.0f}")


def test_summary_prints_baseline_characteristics(trial):
    summary, frame = trial.analyst.summary(by="sex"), create_patients()
    groups = [frame, frame[frame["sex"] == "F"], frame[frame["sex"] == "M"]]
    assert find_printed_rows(summary, "Patients") == [[f"{len(group):,}" for group in groups]]
    in_arm = [(group["arm"] == "a").sum() for group in groups]
    shares = [f"{n:,} ({n / len(group):.0%})" for n, group in zip(in_arm, groups, strict=True)]
    assert find_printed_rows(summary, "a") == [shares]
    means = [f"{group['age'].mean():.4g} ({group['age'].std():.4g})" for group in groups]
    assert find_printed_rows(summary, "mean (sd)")[0] == means
    assert "Median follow-up" in str(summary)


def test_number_with_few_values_is_counted_by_value(server):
    trial, frame = server.create_study([{"name": "grade"}]), create_patients()
    trial.put(frame["days"], frame["died"], grade=[2, 3, 3, 3] * 500)
    summary = trial.analyst.summary()
    assert find_printed_rows(summary, "2") + find_printed_rows(summary, "3") == [
        ["500 (25%)"],
        ["1,500 (75%)"],
    ]
    assert summary.to_pandas().set_index("level")["patients"]["3"] == 1500


def test_long_curve_is_printed_at_round_times(trial):
    exact = trial.get_curve(times=[1000])
    [row] = find_printed_rows(trial.analyst.curves(), "1000")
    assert row[:2] == [f"{exact['at_risk'][0]:,}", f"{exact['survival'][0]:.3f}"]


def test_many_curves_are_printed_one_per_row(trial):
    [row] = find_printed_rows(trial.analyst.curves(by="ward", times=[100, 365]), "ward = w7")
    exact = trial.get_curve(at={"ward": "w7"}, times=[100, 365])
    assert row[:3] == [*(f"{value:.3f}" for value in exact["survival"]), str(exact["patients"])]


def test_cause_is_printed_as_incidence(causes):
    [curve] = curves = causes.analyst.curves(cause="relapse", times=[730])
    [row] = find_printed_rows(curves, "730")
    assert row[1] == f"{curve.incidence[0]:.3f}"
    assert list(curves.to_pandas()[["cause", "incidence"]].iloc[0]) == [
        "relapse",
        curve.incidence[0],
    ]


@pytest.mark.parametrize(
    "query",
    [
        {"times": [0]},
        {"times": [1e6], "by": "sex", "differences": True, "restricted_mean_to": 1e6},
        {"times": [50, 50, 900], "from_time": 100},
        {"at": {"age": [10, 60, 60, 200]}, "by": "sex", "max_times": 10},
    ],
)
def test_edge_case_answer_builds_every_listed_table_and_figure(trial, query):
    curves = trial.analyst.curves(**query)
    report = reports.build_report(curves)
    assert len(curves.to_pandas()) == sum(len(curve.time) for curve in curves)
    for table in report.tables:
        assert curves.to_csv(table).partition("\n")[0].endswith(",query")
    for figure in report.figures:
        assert figure.table in report.tables
        assert curves.plot(figure.kind).axes


def test_levels_are_escaped_in_csv_and_html(trial):
    study = trial.analyst
    curves = study.curves(by="arm")
    assert set(curves.to_pandas()["arm"]) == {"a", SPECIAL_CHARACTER_LEVEL}
    assert set(pd.read_csv(io.StringIO(curves.to_csv()))["arm"]) == {
        "a",
        f"'{SPECIAL_CHARACTER_LEVEL}",
    }
    filtered = study.summary(where={"arm": SPECIAL_CHARACTER_LEVEL})
    for result in (curves, study.logrank("arm"), study.cox("arm"), filtered):
        assert "<b>" not in result._repr_html_() and "&lt;b&gt;" in result._repr_html_()


def test_level_starting_with_operator_is_unambiguous(server):
    trial, rows = (
        server.create_study([{"name": "size", "levels": ["<=50", ">50"]}], alpha=3),
        create_patients(),
    )
    size = ["<=50", ">50"] * (len(rows) // 2)
    trial.put(rows["days"], rows["died"], 3, size=size).raise_for_status()
    assert "size >50 (against <=50)" in str(trial.analyst.cox("size"))
