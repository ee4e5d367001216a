"""The charts plot the API's values, and the controls adapt to the data."""

from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect

from testing.cohorts import create_cohort
from tests.web.clinic import MARKER
from tests.web.support import run_displayed_command, run_displayed_python, to_lines

BY_SEX_AT_60 = {"view": "curves", "by": "sex", "at.age": 60}


def fetch_curves(trial, **query):
    return trial.run_query("curves", max_times=300, **query)["curves"]


def sweep_slider(slider):
    """Move `slider` through all its positions, and return the value at each."""
    script = """(slider) => Array.from({length: Number(slider.max) + 1}, (_, position) => {
        slider.value = position;
        slider.dispatchEvent(new Event("input"));
        return Number(slider.ariaValueText);
    })"""
    return slider.evaluate(script)


def test_sliders_start_at_automatic_values_and_redraw(tab, trial):
    tab.open(trial.analyst_token, {"view": "curves"})
    tab.add_to_picker("At a value of", "age")
    age = trial.run_query("summary")["covariates"][0]["spread"]["median"]
    [automatic] = fetch_curves(trial, at={"age": age})
    assert tab.get_lines() == to_lines([automatic])
    bandwidth = tab.get_field("Bandwidth of age")
    expect(bandwidth).to_have_attribute("aria-valuetext", f"± {automatic['bandwidth']['age']:.3g}")

    tab.get_field("Value of age").press("ArrowRight")
    bandwidth.press("Home")
    tab.wait_until_idle()
    narrowest = automatic["bandwidth_search"]["bandwidth"]["age"][0]
    moved = fetch_curves(trial, at={"age": age + 1}, bandwidth={"age": narrowest})
    assert tab.get_lines() == to_lines(moved)

    tab.get_button("Choose automatically").click()
    tab.wait_until_idle()
    assert tab.get_lines() == to_lines(fetch_curves(trial, at={"age": age + 1}))


def test_dragging_slider_skips_superseded_queries(tab, trial):
    tab.open(trial.analyst_token, BY_SEX_AT_60)
    assert sweep_slider(tab.get_field("Value of age")) == list(range(40, 90))
    tab.wait_until_idle()
    assert [query["at"]["age"] for query in tab.get_queries("curves")] == [60, 40, 89]
    assert len(tab.get_queries("logrank")) == len(tab.get_queries("summary")) == 1
    assert tab.get_lines() == to_lines(fetch_curves(trial, at={"age": 89}, by="sex"))


def test_at_risk_table_and_logrank_match_api(tab, trial):
    tab.open(trial.analyst_token, {"view": "curves", "by": "sex"})
    ticks = tab.page.locator(".chart").evaluate("(chart) => chart.layout.xaxis.tickvals")
    rows = tab.page.locator(".at-risk dd").all()
    for row, curve in zip(rows, fetch_curves(trial, by="sex", times=ticks), strict=True):
        shown = row.locator("span").all_inner_texts()
        assert shown[:4] == [f"{count:,}" for count in curve["at_risk"][:4]]
    test = tab.page.locator(".result").last.inner_text()
    for group in trial.run_query("logrank", by="sex")["groups"]:
        assert f"{group['patients']:,}" in test


def test_url_and_displayed_code_reproduce_view(tab, trial, tmp_path):
    token = trial.analyst_token
    tab.open(token, {"view": "curves", "at.age": 60, "bandwidth.age": 12})
    tab.select_option("Split by", "site")
    tab.add_to_picker("Filter by", "sex")
    tab.get_field("M").check()
    tab.add_to_picker("Filter by", "age")
    tab.fill_field("From", "50")
    tab.page.get_by_text("More options").click()
    tab.get_field("Simultaneous band").check()
    tab.select_option("Confidence", "90%")
    where = {"sex": ["M"], "age": {"min": 50}}
    query = {"at": {"age": 60}, "bandwidth": {"age": 12}, "by": "_site", "where": where}
    query |= {"bands": True, "confidence": 0.9}

    drawn = fetch_curves(trial, **query)
    assert tab.get_lines() == to_lines(drawn)
    for band, curve in zip(tab.get_traces(), drawn, strict=False):
        assert set(band["y"]) == {1, *curve["survival_lower"], *curve["survival_upper"]}
    expected = trial.run_query("curves", **query)["curves"]
    assert run_displayed_python(tab, trial, tmp_path)["curves"] == expected
    (tmp_path / "survival.png").unlink()
    assert run_displayed_command(tab, trial, tmp_path)["curves"] == expected
    assert (tmp_path / "survival.png").exists()
    p_value = trial.run_query("logrank", by="_site", where=where)["p_value"]
    assert run_displayed_python(tab, trial, tmp_path, 1)["p_value"] == p_value
    assert run_displayed_command(tab, trial, tmp_path, 1)["p_value"] == p_value

    tab.page.wait_for_url("**confidence=0.9")
    assert token not in tab.page.url + tab.page.content()
    assert parse_qs(urlsplit(tab.page.url).fragment)["study"] == [trial.name]
    tab.page.reload()
    tab.page.locator(".chart .lines").first.wait_for(state="attached")
    assert tab.get_lines() == to_lines(drawn)
    expect(tab.get_field("M")).to_be_checked()


def test_hazard_differences_and_adaptive_method_match_api(tab, trial):
    tab.open(trial.analyst_token, BY_SEX_AT_60 | {"bandwidth.age": 12, "show": "hazard"})
    query = {"at": {"age": 60}, "by": "sex"}
    expected = fetch_curves(trial, bandwidth={"age": 12}, **query)
    assert tab.get_lines() == to_lines(expected, "cumulative_hazard", 0)

    tab.select_option("Show", "Difference in survival")
    tab.page.get_by_text("More options").click()
    tab.select_option("Method", "Adaptive")
    expected = trial.run_query(
        "curves", max_times=300, method="adaptive", differences=True, **query
    )
    assert tab.get_lines() == to_lines(expected["differences"], initial_value=0)
    expect(tab.get_field("Bandwidth of age")).to_be_hidden()


def test_rising_curve_in_years(tab, trial):
    tab.open(trial.analyst_token, {"view": "curves", "show": "rising", "time_unit": "years"})
    [line], [curve] = tab.get_lines(), fetch_curves(trial)
    assert max(line) == pytest.approx(curve["time"][-1] / 365.25)
    assert line[max(line)] == pytest.approx(1 - curve["survival"][-1])
    days = np.concatenate([create_cohort(1200, 0).days, create_cohort(800, 1).days])
    ticks = tab.page.locator(".xtick text").all_text_contents()
    at_risk = tab.page.locator(".at-risk dd span").all_text_contents()
    assert at_risk[:3] == [f"{(days >= 365.25 * float(year)).sum():,}" for year in ticks[:3]]
    tab.fill_field("Figure ends at", "3")
    assert tab.page.locator(".xtick text").all_text_contents()[-1] == "3"


def test_incidence_plots_and_their_tests_match_api(tab, causes_trial, tmp_path):
    trial = causes_trial
    tab.open(trial.analyst_token, {"view": "curves"})
    tab.select_option("Show", "Stacked incidence")
    relapse, death = fetch_curves(trial, cause=["relapse", "death"])
    last = relapse["incidence"][-1], relapse["incidence"][-1] + death["incidence"][-1]
    assert [line[max(line)] for line in tab.get_lines()] == pytest.approx(last)

    tab.select_option("Show", "Cumulative incidence")
    tab.select_option("Cause", "death")
    tab.select_option("Split by", "sex")
    assert tab.get_lines() == to_lines(fetch_curves(trial, cause="death", by="sex"), "incidence", 0)
    expected = trial.run_query("logrank", by="sex", cause="death", hazard="subdistribution")
    assert run_displayed_command(tab, trial, tmp_path, 1)["statistic"] == expected["statistic"]
    tab.select_option("Show", "Cumulative hazard")
    assert tab.get_queries("logrank")[-1] == {"by": "sex", "cause": "death"}


def test_late_entry_and_from_time(tab, late_entry_trial):
    tab.open(late_entry_trial.analyst_token, {"view": "curves"})
    tab.page.get_by_text("More options").click()
    expect(tab.get_field("Dependent censoring (τ)")).to_be_hidden()
    tab.fill_field("Start at (days)", "200")
    [line], [curve] = tab.get_lines(), fetch_curves(late_entry_trial, from_time=200)
    assert (min(line), line[max(line)]) == (200, curve["survival"][-1])

    tab.set_fragment({"view": "curves", "time_unit": "years"})
    rows, ticks = create_cohort(1500), tab.page.locator(".xtick text").all_text_contents()
    day, entries = 365.25 * float(ticks[1]), rows.days * (rows.mrn % 3) // 5
    count = ((entries < day) & (rows.days >= day)).sum()
    assert tab.page.locator(".at-risk dd span").nth(1).inner_text() == f"{count:,}"


def test_dependence_range_includes_independent_curve(tab, trial, tmp_path):
    tab.open(trial.analyst_token, {"view": "curves", "dependence": "0.5, -0.25"})
    assert tab.get_lines() == to_lines(fetch_curves(trial, dependence=[-0.25, 0, 0.5]))
    command_curves = run_displayed_command(tab, trial, tmp_path)["curves"]
    assert [curve["dependence"] for curve in command_curves] == [-0.25, 0, 0.5]


def test_captions_describe_answered_query(tab, trial, tmp_path):
    tab.open(trial.analyst_token, BY_SEX_AT_60 | {"at.age": 70, "min.age": 60, "max.age": 80})
    caption = tab.page.locator(".caption").last.inner_text()
    assert "60" in caption
    assert "80" in caption
    assert "all values" not in tab.get_text()
    assert "The test compares whole groups" in tab.get_text()

    tab.open_view("Surface")
    assert run_displayed_python(tab, trial, tmp_path)["query"]["where"] == {
        "age": {"min": 60, "max": 80}
    }


def test_plots_are_limited_to_data_range(tab, trial):
    filtered = {"min.age": 60, "max.age": 70, "bandwidth.age": 30}
    tab.open(trial.analyst_token, {"view": "surface"} | filtered)
    [drawn] = tab.get_traces()
    assert drawn["y"] == [str(age) for age in range(60, 71)]
    query = {"where": {"age": {"min": 60, "max": 70}}, "bandwidth": {"age": 30}}
    for row, curve in zip(
        drawn["z"],
        fetch_curves(trial, at={"age": [*range(60, 71)]}, times=[500], **query),
        strict=True,
    ):
        assert row[drawn["x"].index(500)] == curve["survival"][0]

    tab.set_fragment({"view": "curves", "at.age": 65} | filtered)
    assert sweep_slider(tab.get_field("Value of age")) == list(range(60, 71))
    tab.set_fragment({"view": "curves", "at.age": 120, "bandwidth.age": 60})
    expect(tab.page.get_by_role("alert")).to_be_visible()
    expect(tab.page.locator(".chart")).to_be_hidden()
    tab.expect_error("422")


def test_slider_and_surface_use_percentiles_of_skewed_covariate(tab, clinic):
    tab.open(clinic.analyst_token, {"view": "curves"})
    tab.add_to_picker("At a value of", MARKER)
    assert 4.2 <= float(tab.get_field(f"Exact value of {MARKER}").input_value()) <= 4.8

    tab.set_fragment({"view": "surface", "over": MARKER})
    [drawn] = tab.get_traces()
    rows = np.array(drawn["y"], dtype=float)
    assert np.median(rows) == pytest.approx(4.5, abs=0.4)
    assert rows[0] < 0.6 < 30 < rows[-1] < 100  # The 1st and 99th percentiles are 0.44 and 46.


def test_bandwidth_sliders_show_queried_values(tab, clinic):
    address = {"view": "curves", "by": "sex", "at.age": 60, "at.platelets": 250_000}
    tab.open(clinic.analyst_token, address)
    tab.get_field("Bandwidth of age").press("End")
    tab.wait_until_idle()
    used = tab.get_queries("curves")[-1]["bandwidth"]
    for name in "age", "platelets":
        displayed = tab.get_field(f"Bandwidth of {name}").get_attribute("aria-valuetext")
        assert float(displayed.removeprefix("± ").replace(",", "")) == pytest.approx(
            used[name], 0.01
        )
    at = {"age": 60, "platelets": 250_000}
    assert tab.get_lines() == to_lines(fetch_curves(clinic, by="sex", at=at, bandwidth=used))


def test_invalid_filter_blocks_query(tab, trial):
    tab.open(trial.analyst_token, {"view": "curves"})
    tab.add_to_picker("Filter by", "age")
    tab.fill_field("From", "60-80")
    assert tab.get_field_error("From") == "“60-80” is not one number."
    expect(tab.page.locator(".chart")).to_be_hidden()
    tab.fill_field("From", "80")
    tab.fill_field("To", "60")
    assert "“From” is above “To”" in tab.get_field_error("To")
    expect(tab.page.locator(".chart")).to_be_hidden()
    assert [query.get("where") for query in tab.get_queries("curves")] == [
        None,
        {"age": {"min": 80}},
    ]


def test_server_errors_appear_at_their_field(tab, trial):
    tab.open(trial.analyst_token, {"view": "curves", "mean_to": "-5"})
    assert "greater than 0" in tab.get_field_error("Restricted mean up to (days)")
    assert "restricted_mean_to" not in tab.get_text()
    tab.set_fragment({"view": "cox", "split_at": "900, 300"})
    assert (
        tab.get_field_error("Split time at (days)")
        == "“Split time at (days)” must be strictly increasing."
    )
    assert "split_at" not in tab.get_text()
    tab.set_fragment({"view": "curves"})
    tab.set_fragment(
        {"view": "curves", "dependence": 0.3, "bands": "true"}
    )  # Expands More options.
    assert "with “Simultaneous band”" in tab.get_field_error("Dependent censoring (τ)")
    assert "`" not in tab.get_text()
    tab.set_fragment({"view": "cox", "formula": "log(age - 40)"})
    assert "with “Filter by”" in tab.get_field_error("Formula")
    tab.expect_error("422")


def test_pending_url_update_does_not_undo_navigation(tab, trial):
    tab.open(trial.analyst_token, {"view": "curves"})
    tab.page.evaluate(
        """async () => {
            const { address } = await import("./static/address.js");
            const later = window.setTimeout;
            let write;
            window.setTimeout = (act, ms) => (ms === 150 ? (write = act) && 0 : later(act, ms));
            address.set({ by: "sex" });
            window.setTimeout = later;
            location.hash = "view=cox";
            write();
        }"""
    )
    expect(tab.get_field("Formula")).to_be_visible()


def test_reset_removes_empty_filter(tab, trial):
    tab.open(trial.analyst_token, {"study": trial.name, "view": "curves"})
    tab.add_to_picker("Filter by", "sex")
    tab.page.get_by_role("link", name="Reset this view").click()
    expect(tab.get_button("Remove sex")).to_be_hidden()
