"""The summary: baseline table, noise by site, percentiles and outliers."""

import numpy as np
import pytest
from pytest import approx

from testing.cohorts import AGE_AND_SEX, create_cohort

ROWS = create_cohort(600).assign(grade=[1] * 395 + [2] * 200 + [3] * 5)


@pytest.fixture(scope="module")
def trial(server):
    """Five sixths of the patients at α = 1, and the rest at α = 0.5."""
    trial = server.create_study([*AGE_AND_SEX, {"name": "grade"}])
    south = trial.admin.create_token("site", "south")
    for token, alpha, rows in (trial.site_token, 1, ROWS[:500]), (south, 0.5, ROWS[500:]):
        columns = {name: rows[name] for name in ("age", "sex", "grade")}
        trial.put(rows["days"], rows["died"], alpha, token=token, **columns)
    return trial


def test_each_group_is_the_summary_of_its_patients(trial):
    answer = trial.run_query("summary", by="sex")
    assert [group["level"] for group in answer["groups"]] == ["F", "M"]
    for group in answer["groups"]:
        filtered = trial.run_query("summary", where=group["at"])
        for field in ("patients", "sites", "time", "follow_up", "events"):
            assert group[field] == filtered[field]
        ages = ROWS["age"][ROWS["sex"] == group["level"]]
        age = group["covariates"][0]
        assert (age["spread"]["median"], age["sd"]) == approx((ages.median(), ages.std()))


def test_few_valued_covariate_has_groups_and_small_cells_are_omitted(trial):
    answer = trial.run_query("summary", by="grade")
    assert [(g["level"], g["patients"]) for g in answer["groups"]] == [("1", 395), ("2", 200)]
    assert "grade = 3" in answer["warnings"][0]["message"]
    assert [covariate["values"] for covariate in answer["covariates"]] == [None, None, [1, 2, 3]]
    assert answer["covariates"][2]["counts"] == [395, 200, 5]
    assert answer["groups"][1]["covariates"][2]["counts"] == [0, 200, 0]
    assert "no groups" in trial.post("summary", by="age").json()["detail"]


def test_percentiles_follow_the_filter(trial):
    age, *_ = trial.run_query("summary", where={"sex": "M", "age": {"min": 60}})["covariates"]
    ages = ROWS.query("sex == 'M' and age >= 60")["age"]
    assert age["percentiles"] == np.percentile(ages, range(101), method="inverted_cdf").tolist()


def test_noise_share_by_site(trial):
    north, south = (n * np.exp(a) / np.expm1(a) ** 2 for n, a in [(500, 1), (100, 0.5)])
    assert [tuple(site.values()) for site in trial.run_query("summary")["site_noise"]] == [
        ("north", 1, approx(5 / 6), approx(north / (north + south))),
        ("south", 0.5, approx(1 / 6), approx(south / (north + south))),
    ]


def test_outliers_get_warnings(server):
    rows = create_cohort(1000)
    rows.loc[:19, "days"], rows.loc[0, "age"] = 99_999, -99
    trial = server.create_study([{"name": "age"}])
    trial.put(rows["days"], rows["died"], age=rows["age"])
    time, age = (warning["message"] for warning in trial.run_query("summary")["warnings"])
    assert "20 values far from the rest: 99999" in time
    assert "age has 1 value far from the rest: -99, where the others run from 40 to 89" in age


def test_median_follow_up_is_the_midpoint_of_a_plateau(exact):
    """The reverse curve is 3/4 at 1, and 1/2 from 2 until the next censoring, at 10."""
    assert exact("1+, 2+, 5, 10+").run_query("summary")["follow_up"]["estimate"] == 6
