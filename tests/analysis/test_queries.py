"""What a query may ask, and the form of the answer."""

import numpy as np
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter
from pytest import approx
from sksurv.datasets import load_flchain

from testing.cohorts import AGE_AND_SEX, create_cohort
from tests.support import DATA

RELEASED = pd.read_csv(DATA / "released.csv")


def get_warning_codes(result):
    return {warning["code"] for warning in result["warnings"]}


@pytest.mark.parametrize("method", ["kernel", "adaptive"])
@pytest.mark.parametrize("at", [{}, {"age": 41}, {"age": 60, "marker": 0.5, "sex": "M"}])
@pytest.mark.parametrize("bands", [False, True])
def test_curves_are_valid_and_inside_their_bounds(reference, method, at, bands):
    curve = reference.get_curve(at=at, method=method, bands=bands)
    for name, direction in ("survival", -1), ("cumulative_hazard", 1):
        lower, value, upper = (np.array(curve[name + end]) for end in ("_lower", "", "_upper"))
        assert (lower >= 0).all() and (lower <= value).all() and (value <= upper).all()
        assert all((direction * np.diff(series) >= 0).all() for series in (lower, value, upper))
    assert max(curve["survival_upper"]) <= 1
    assert min(curve["at_risk"]) >= 10


def test_value_is_independent_of_other_requested_times(reference):
    full_curve = reference.get_curve(at={"age": 60})
    partial_curve = reference.get_curve(at={"age": 60}, times=[36, 12.5])
    for name in "survival", "survival_lower", "cumulative_hazard":
        by_time = pd.Series(full_curve[name], full_curve["time"])
        assert partial_curve[name] == [by_time.asof(36), by_time.asof(12.5)]


def test_curve_ends_below_min_at_risk(reference):
    end = RELEASED["time"].nlargest(10).iloc[-1]
    curve = reference.get_curve(times=[float(end), end + 0.01, 1e6])
    assert [value is None for value in curve["survival"]] == [False, True, True]
    assert curve["at_risk"][0] == (RELEASED["time"] >= end).sum()
    assert curve["at_risk"][2] == 0


def test_a_long_axis_becomes_a_round_grid(reference):
    curve = reference.get_curve(max_times=15)
    assert curve["time"][:4] == [0, 10, 20, 30]
    assert curve["survival"] == reference.get_curve(times=curve["time"])["survival"]


def test_grid_adapts_to_extreme_times_and_warns(server):
    trial, time = server.create_study(alpha=30), [*range(1, 2001), *[99_999] * 20]
    trial.put(time, np.ones(2020), 30)
    curve = trial.get_curve(max_times=101)
    assert np.count_nonzero(np.less_equal(curve["time"], 2000)) > 70
    assert len(curve["time"]) <= 101 and 50_000 in curve["time"]
    assert any("99999" in warning["message"] for warning in curve["warnings"])


@pytest.mark.parametrize("method", ["kernel", "adaptive"])
@pytest.mark.parametrize("bandwidth", [{}, {"age": 500}])
def test_no_curve_is_estimated_outside_the_filtered_range(reference, method, bandwidth):
    def list_estimated_ages(ages, **query):
        query |= {"method": method, "bandwidth": bandwidth}
        answer = reference.run_query("curves", at={"age": ages}, times=[12], **query)
        return [curve["at"]["age"] for curve in answer["curves"] if curve["patients"]]

    assert list_estimated_ages([38, 40, 85, 87, 120]) == [40, 85]
    assert list_estimated_ages([59.9, 60, 70, 70.1, 80], where={"age": {"min": 60, "max": 70}}) == [
        60,
        70,
    ]


def test_outlier_does_not_extend_the_valid_range(server):
    rows, trial = create_cohort(400), server.create_study([{"name": "age"}])
    trial.put(rows["days"], rows["died"], age=[999, *rows["age"][1:]])
    response = trial.post("curves", at={"age": 130}, bandwidth={"age": 200})
    assert "Choose a point inside the data" in response.json()["detail"]


def test_lists_and_groups_give_curves_in_order(reference):
    answer = reference.run_query("curves", at={"age": [70, 50]}, by="sex", bandwidth={"age": 10})
    points = [{"age": age, "sex": sex} for age in (70, 50) for sex in "FM"]
    assert [curve["at"] for curve in answer["curves"]] == points
    assert answer["curves"][3] == reference.get_curve(at=points[3], bandwidth={"age": 10})


def test_empty_curve_keeps_its_index(reference):
    found, empty = reference.run_query("curves", at={"age": [60, 300]}, times=[12])["curves"]
    assert found["survival"][0] > 0
    assert (empty["survival"], get_warning_codes(empty)) == ([None], {"no_patients"})


def test_bands_widen_only_the_bounds(reference):
    pointwise, band = (reference.get_curve(times=[24, 60], bands=bands) for bands in (False, True))
    assert all(np.less(band["survival_lower"], pointwise["survival_lower"]))
    assert all(np.greater(band["cumulative_hazard_upper"], pointwise["cumulative_hazard_upper"]))
    assert all(band[name] == pointwise[name] for name in ("survival", "survival_se", "median"))


def test_a_filter_is_the_same_as_a_study_of_those_patients(server, reference):
    kept = RELEASED.query("50 <= age <= 70 and marker <= 1")
    subset_study = server.create_study([*AGE_AND_SEX, {"name": "marker"}], time_unit="months")
    subset_study.put(**kept.to_dict("list"))
    where = {"age": {"min": 50, "max": 70}, "marker": {"max": 1}, "sex": ["F", "M"]}
    for route, query, pick in [
        ("curves", {"at": {"age": 60}}, lambda answer: answer["curves"][0]["survival"]),
        ("logrank", {"by": "sex"}, lambda answer: answer["statistic"]),
        ("cox", {"covariates": ["age", "sex"]}, lambda answer: answer["terms"][1]["se"]),
        ("summary", {}, lambda answer: answer["events"]),
    ]:
        filtered = reference.run_query(route, where=where, **query)
        assert pick(filtered) == approx(pick(subset_study.run_query(route, **query)))


def test_sites_are_a_category_and_missing_values_are_counted(server):
    trial = server.create_study(AGE_AND_SEX)
    south = trial.admin.create_token("site", "south")
    for token, size in (trial.site_token, 60), (south, 40):
        rows = create_cohort(size, seed=size)
        age = [None] * 5 + rows["age"].tolist()[5:]
        trial.put(rows["days"], rows["died"], token=token, age=age, sex=rows["sex"])
    answer = trial.run_query("curves", by="_site")
    assert [(c["at"]["_site"], c["patients"]) for c in answer["curves"]] == [
        ("north", 60),
        ("south", 40),
    ]
    assert answer["excluded"] == 0
    assert trial.run_query("curves", at={"age": 65})["excluded"] == 10
    assert trial.run_query("cox", covariates=["age"], where={"_site": "south"})["excluded"] == 5
    assert trial.run_query("logrank", by="_site")["df"] == 1


def test_the_summary(reference):
    answer = reference.run_query("summary")
    q = 1 / (1 + np.e)
    events = (RELEASED["noisy_event"].sum() - 800 * q) / (1 - 2 * q)
    age, sex, _ = answer["covariates"]
    assert (answer["patients"], answer["sites"]) == (800, {"north": 800})
    assert answer["events"]["estimate"] == approx(events)
    assert answer["variance_inflation"] == approx(1 + np.e / (np.e - 1) ** 2 / (events / 800))
    assert sex["levels"] == RELEASED["sex"].value_counts().to_dict()
    described = RELEASED["age"].describe()[["min", "25%", "50%", "75%", "max", "mean"]]
    assert list(age["spread"].values()) == approx(described.tolist())


def test_automatic_bandwidth_is_reported_and_reproducible(server, reference):
    curve = reference.get_curve(at={"age": 60})
    search = curve["bandwidth_search"]
    assert curve["bandwidth"]["age"] == search["bandwidth"]["age"][np.argmin(search["error"])]
    given = reference.get_curve(at={"age": 60}, bandwidth=curve["bandwidth"])
    assert given["survival"] == curve["survival"]

    shuffled = server.create_study([*AGE_AND_SEX, {"name": "marker"}], time_unit="months")
    rows = RELEASED.sample(frac=1, random_state=1)
    for part in rows[:300], rows[300:]:
        shuffled.put(**part.to_dict("list"))
    again = shuffled.get_curve(at={"age": 60})["bandwidth_search"]
    assert again["error"] == approx(search["error"], abs=1e-12)


@pytest.mark.parametrize(("waves", "least", "most"), [(0, 0.2, 1.1), (3, 0.02, 0.1)])
def test_automatic_bandwidth_adapts_despite_outliers(server, waves, least, most):
    random = np.random.default_rng(3)
    x = random.random(20_000)
    death = random.exponential(300 * np.exp(np.sin(2 * np.pi * waves * x)))
    censoring_time = random.exponential(600, len(x))
    noisy = (death <= censoring_time) ^ (random.random(len(x)) < 1 / (1 + np.e))
    x[:300] = 9999
    trial = server.create_study([{"name": "x"}])
    trial.put(np.minimum(death, censoring_time), noisy, x=x)
    assert least < trial.get_curve(at={"x": 0.5})["bandwidth"]["x"] < most


def test_efficient_weighting_shrinks_errors_when_late_exits_are_mostly_censored(server):
    random = np.random.default_rng(4)
    x = random.normal(size=20_000)
    death, censoring_time = (
        random.exponential(3000 * np.exp(-0.5 * x)),
        random.uniform(1500, 2000, len(x)),
    )
    noisy = (death <= censoring_time) ^ (random.random(len(x)) < 1 / (1 + np.e))
    trial = server.create_study([{"name": "x"}])
    trial.put(np.minimum(death, censoring_time), noisy, x=x)
    [plain], [efficient] = (
        trial.run_query("cox", covariates=["x"], weighting=w)["terms"]
        for w in ("none", "efficient")
    )
    assert efficient["se"] < 0.9 * plain["se"]
    assert efficient["coefficient"] == approx(0.5, abs=3 * efficient["se"])


def test_warnings(server, reference):
    assert get_warning_codes(reference.get_curve(at={"age": 60}, bandwidth={"age": 10})) == set()
    assert "beyond_end" in get_warning_codes(reference.get_curve(restricted_mean_to=1000))
    assert "edge" in get_warning_codes(reference.get_curve(at={"age": 40}))
    assert "few_events" in get_warning_codes(
        reference.get_curve(at={"age": 60}, bandwidth={"age": 1})
    )
    same = create_cohort(
        100
    )  # The same patients at every age, so the covariate has no effect at all.
    trial = server.create_study([{"name": "age"}])
    trial.put(np.tile(same["days"], 30), np.tile(same["died"], 30), age=np.repeat(range(30), 100))
    assert "bandwidth_at_limit" in get_warning_codes(trial.get_curve(at={"age": 15}))


def test_an_answer_gathers_the_warnings_of_its_curves(reference):
    [warning] = reference.run_query("curves", at={"age": [40, 60]}, bandwidth={"age": 20})[
        "warnings"
    ]
    assert warning["message"].startswith("For age = 40: The point is at the edge")
    answer = reference.run_query(
        "curves", at={"age": [60, *range(100, 110)]}, bandwidth={"age": 20}
    )
    [warning] = answer["warnings"]
    assert warning["limitation"].endswith("9 more curves have such a warning.")


def test_a_warning_suggests_a_bandwidth_only_where_there_is_one(reference):
    warnings = reference.get_curve(where={"age": {"max": 42}})["warnings"]
    assert "few_events" in str(warnings) and "bandwidth" not in str(warnings)


@pytest.mark.parametrize(
    ("route", "query", "message"),
    [
        ("curves", {"at": {"agee": 60}}, "Did you mean 'age'"),
        ("curves", {"at": {"sex": "X"}}, "Its levels are: F, M"),
        ("curves", {"at": {"age": "old"}}, "age is numeric"),
        ("curves", {"at": {"age": 200}}, "Choose a point inside the data"),
        ("curves", {"at": {"age": 300}, "bandwidth": {"age": 5}}, "No patients are near"),
        ("curves", {"by": "age"}, "age is numeric"),
        ("curves", {"by": "sex", "at": {"sex": "F"}}, "both"),
        ("curves", {"bandwidth": {"age": 5}}, "Add its value"),
        ("curves", {"at": {"age": 60}, "bandwidth": {"age": 0}}, "bandwidth.age"),
        ("curves", {"differences": True}, "Name the category"),
        ("curves", {"times": [-1]}, "times[0]"),
        ("curves", {"times": [1] * 10_001}, "at most 10000"),
        ("curves", {"at": {"age": [60] * 101}, "by": "sex"}, "200 curves"),
        ("curves", {"where": {"sex": {"min": 1}}}, "by its levels"),
        ("curves", {"colour": "red"}, "colour: this field is unknown"),
        ("logrank", {"by": "sex", "where": {"sex": "F"}}, "nothing to compare"),
        ("cox", {"covariates": ["age", "age"]}, "collinear"),
        ("summary", {"where": {"age": {"min": 200}}}, "Too few patients"),
    ],
)
def test_invalid_query_is_refused_with_its_cause(reference, route, query, message):
    response = reference.post(route, **query)
    assert (response.status_code, response.headers["content-type"]) == (
        422,
        "application/problem+json",
    )
    assert message in response.json()["detail"]


@pytest.mark.parametrize(
    ("route", "query"),
    [("curves", {}), ("logrank", {"by": "sex"}), ("cox", {"covariates": ["age"]}), ("summary", {})],
)
def test_empty_study_is_refused(server, route, query):
    assert (
        "no records yet" in server.create_study(AGE_AND_SEX).post(route, **query).json()["detail"]
    )


def test_isolated_values_do_not_determine_the_bandwidth(server):
    features, outcome = load_flchain()
    known = features["creatinine"].notna().to_numpy()
    creatinine, outcome = features["creatinine"][known].to_numpy(), outcome[known]
    trial = server.create_study([{"name": "creatinine"}], alpha=30)
    trial.put(outcome["futime"], outcome["death"], 30, creatinine=creatinine)
    exact = outcome[creatinine == 1.5]
    survival = KaplanMeierFitter().fit(exact["futime"], exact["death"]).predict(3000)
    assert trial.get_curve(at={"creatinine": 1.5}, times=[3000])["survival"] == approx(
        [survival], abs=0.06
    )


@pytest.mark.parametrize("kernel", ["epanechnikov", "uniform"])
def test_a_binary_number_with_a_strong_effect_is_not_pooled(server, kernel):
    rows = create_cohort(2000)
    trial, x = server.create_study([{"name": "x"}]), (rows["days"] > 400).astype(int)
    trial.put(rows["days"], rows["died"], x=x)
    assert trial.get_curve(at={"x": 1}, kernel=kernel)["patients"] == x.sum()


def test_cox_with_a_rare_level_and_with_an_extreme_value(server):
    rows = create_cohort(500).assign(arm=["c"] * 3 + ["a", "b"] * 248 + ["a"])
    rows.loc[:2, "died"] = 1
    covariates = [{"name": "age"}, {"name": "arm", "levels": ["a", "b", "c"]}]
    trial = server.create_study(covariates, alpha=30, min_release=1)
    trial.put(rows["days"], rows["died"], 30, age=rows["age"], arm=rows["arm"])
    answer = trial.run_query("cox", covariates=["arm"])
    assert [term["p_value"] is None for term in answer["terms"]] == [False, True]
    assert "arm=c" in answer["warnings"][0]["message"]

    # A first event with an extreme risk score adds nothing to the partial likelihood.
    [before] = trial.run_query("cox", covariates=["age"])["terms"]
    trial.put([0], [1], 30, age=[99_999], arm=["a"])
    [after] = trial.run_query("cox", covariates=["age"])["terms"]
    assert after["coefficient"] == approx(before["coefficient"])


def test_summary_reports_the_flip_probability(server):
    trial = server.create_study(alpha=2)
    trial.put(range(10), [1] * 10, alpha=1)
    assert trial.run_query("summary")["privacy"].startswith("27 of every 100")
