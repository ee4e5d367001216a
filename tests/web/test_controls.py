"""The controls agree with the result on screen, and advice names only controls that exist."""

import io

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from testing.cohorts import create_cohort
from tests.web.support import run_displayed_command

AGE_EDGES = [40, 50, 60, 70, 80, 90]


@pytest.fixture(scope="module")
def ranged_trial(server):
    covariates = [{"name": "age", "edges": AGE_EDGES}]
    trial = server.create_study(covariates, mechanism="table", intervals=[200, 400, 800])
    columns = {"id": "mrn", "time": "days", "event": "died"}
    trial.site.submit(create_cohort(5000), **columns, confirm=lambda _: True)
    return trial


def test_default_patient_is_within_filters(tab, trial):
    parameters = {"view": "cox", "extra": "predict", "covariate": "age", "min.age": 80}
    tab.open(trial.analyst_token, parameters)
    ages = np.concatenate([create_cohort(1200, 0).age, create_cohort(800, 1).age])
    patients = [query["predict"] for query in tab.get_queries("cox")]
    assert patients == [[{"age": np.median(ages[ages >= 80])}]] * 2  # The report, then its figure.
    expect(tab.page.locator("img.figure")).to_be_visible()


def test_regression_figure_and_tables_share_time_unit(tab, trial):
    tab.open(trial.analyst_token, {"view": "cox", "time_unit": "years", "split_at": 365})
    for text in tab.get_figure_text(), tab.page.locator(".result").inner_text():
        assert "days 0 to 365" in text
        assert "years" not in text

    tab.set_fragment({"view": "cox", "time_unit": "years", "extra": "predict"})
    assert "Time (years)" in tab.get_figure_text()
    assert tab.page.locator(".result thead th:first-child").last.inner_text() == "years"


def test_csv_is_table_of_selected_figure_under_distinct_name(tab, trial):
    tab.open(trial.analyst_token, {"view": "cox", "formula": "sex + ns(age, df = 3)"})
    forest_name, _ = tab.download("CSV")
    tab.select_option("Figure", "Hazard ratio by age")
    spline_name, content = tab.download("CSV")
    assert forest_name == f"{trial.name}-cox-terms.csv"
    assert spline_name == f"{trial.name}-cox-splines.csv"
    [spline] = trial.run_query("cox", formula="sex + ns(age, df = 3)")["splines"]
    saved = pd.read_csv(io.BytesIO(content))
    assert saved.hazard_ratio.tolist() == pytest.approx(spline["hazard_ratio"])


def test_unapplied_text_is_marked_and_download_error_ends_with_its_result(tab, trial):
    tab.open(trial.analyst_token, {"view": "curves", "filter.age": ""})
    tab.page.route("**/curves?*", lambda route: route.abort(), times=1)
    tab.get_button("CSV").click()
    expect(tab.page.get_by_role("alert")).to_contain_text("not answering")
    tab.expect_error("ERR_FAILED")

    marker = tab.page.get_by_text("Enter to apply").filter(visible=True)
    tab.get_field("From").fill("70")
    expect(marker).to_have_count(1)
    tab.page.keyboard.press("Enter")
    expect(marker).to_have_count(0)
    expect(tab.page.get_by_role("alert")).to_have_count(0)

    tab.get_field("From").fill("80")  # Navigation discards it.
    tab.set_fragment({"view": "overview"})
    assert tab.get_queries("summary")[-1] == {}


def test_advice_without_control_is_omitted(tab, trial):
    advice = [
        {"code": "set", "parameter": "monotone", "text": "Set `monotone: false`."},
        {"code": "decrease", "parameter": "from_time", "text": "Choose an earlier `from_time`."},
        {"code": "other", "parameter": None, "text": "Wait."},
    ]
    message = " ".join(["Too few.", *(item["text"] for item in advice)])
    expected = "Too few. Choose an earlier “Start at (days)”. Wait."

    def add_warning(route):
        body = (response := route.fetch()).json()
        body["report"]["warnings"], body["answer"]["warnings"] = [message], [{"advice": advice}]
        route.fulfill(response=response, json=body)

    tab.page.route("**/curves?*", add_warning, times=1)
    tab.open(trial.analyst_token, {"view": "curves"})
    expect(tab.page.locator(".caution")).to_have_text(f"Caution: {expected}")

    refusal = {"json": {"detail": message, "advice": advice}, "status": 422}
    tab.page.route(
        "**/curves?*",
        lambda route: route.fulfill(**refusal, content_type="application/problem+json"),
    )
    tab.select_option("Show", "Cumulative hazard")
    expect(tab.page.get_by_role("alert")).to_have_text(expected)
    tab.expect_error("422")


def test_noisy_tail_is_lighter(tab, server):
    trial, rows = server.create_study(), create_cohort(250)
    is_flipped = np.random.default_rng(0).random(len(rows)) < 1 / (1 + np.e)
    trial.put(rows.days, rows.died ^ is_flipped).raise_for_status()
    tab.open(trial.analyst_token, {"view": "curves"})
    noisy_from = trial.get_curve()["noisy_from"]
    whole, head = (trace for trace in tab.get_traces() if trace["mode"] == "lines")
    assert whole["opacity"] < head.get("opacity", 1)
    assert 0 < head["x"][-1] == noisy_from < whole["x"][-1]
    assert head["y"][:-1] == whole["y"][: len(head["y"]) - 1]


def test_derived_groups_from_formula_term(tab, trial, tmp_path):
    term = "cut(age, c(0, 60, 75, 99))"
    tab.open(trial.analyst_token, {"view": "curves"})
    tab.page.get_by_text("Derived groups").click()
    tab.fill_field("Formula term", term)
    assert len(tab.get_lines()) == 3
    expected = trial.run_query("logrank", by=term)["statistic"]
    assert run_displayed_command(tab, trial, tmp_path, 1)["statistic"] == expected
    tab.fill_field("Formula term", "I(weight > 70)")
    assert "weight" in tab.get_field_error("Formula term")
    tab.expect_error("422")
    tab.select_option("Split by", "sex")
    expect(tab.get_field("Formula term")).to_have_value("")


def test_first_table_fits_desktop_viewport(tab, trial):
    tab.open(trial.analyst_token, {"by": "cut(age, c(0, 50, 60, 70, 80, 99))"})
    container = tab.page.locator(".block .scrolling").first
    assert container.locator("thead th").count() == 2 + 5
    assert container.evaluate("(element) => element.scrollWidth - element.clientWidth") == 0


def test_ranged_number_has_bandwidth_slider_and_surface(tab, ranged_trial):
    def fetch_survival(age, bandwidth):
        curve = ranged_trial.get_curve(at={"age": age}, bandwidth={"age": bandwidth}, times=[400])
        return curve["survival"][0]

    tab.open(ranged_trial.analyst_token, {"view": "curves"})
    tab.add_to_picker("At a value of", "age")
    assert tab.get_lines()[0][400] == fetch_survival(65, 25)
    tab.get_field("Bandwidth of age").press("Home")
    tab.wait_until_idle()
    assert tab.get_lines()[0][400] == fetch_survival(65, 6) != fetch_survival(65, 25)

    tab.set_fragment({"view": "surface"})
    [surface] = tab.get_traces()
    assert (surface["y"][0], surface["y"][-1]) == ("45", "85")
    assert surface["z"][0][surface["x"].index(400)] == fetch_survival(45, 25)
