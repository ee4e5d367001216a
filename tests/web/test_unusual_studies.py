"""Unusual study definitions, and names that look like markup or code."""

import csv

import numpy as np
from playwright.sync_api import expect

from testing.cohorts import create_cohort
from testing.processes import ADMIN_TOKEN
from tests.web.support import run_displayed_command, run_displayed_python, to_lines

IMAGE = "<img src=x onerror=alert(1)>"
LEVELS = [IMAGE, "<b>bold</b> &amp;", "=1+1", 'it\'s "a,b"', "1..2", "$(exit 1) %{y} \\"]
CATEGORY, NUMBER = "<i>arm</i> 'x'", "constructor"


def create_populated_study(server, covariates, size=300, **columns):
    trial, rows = server.create_study(covariates, alpha=4), create_cohort(size)
    trial.put(rows.days, rows.died, alpha=4, **columns).raise_for_status()
    return trial


def test_names_and_levels_render_as_text(tab, server, tmp_path):
    covariates = [{"name": CATEGORY, "levels": LEVELS}, {"name": NUMBER}]
    columns = {CATEGORY: LEVELS * 100, NUMBER: np.linspace(-1, 0, 600)}
    trial = create_populated_study(server, covariates, 600, **columns)
    trial.admin.create_token("site", IMAGE)
    address = {"view": "curves", "by": CATEGORY, f"at.{NUMBER}": -0.5, f"where.{CATEGORY}": LEVELS}
    tab.open(ADMIN_TOKEN, address | {"study": trial.name})
    page = tab.page

    page.locator(".nsewdrag").first.hover(position={"x": 60, "y": 60}, force=True)
    page.locator(".hoverlayer .legendtext").first.wait_for()
    for selector in ".key li", ".hoverlayer .legendtext":
        texts = "".join(page.locator(selector).all_text_contents()).replace(" ", "")
        assert all(level.replace(" ", "") in texts for level in LEVELS)

    saved = csv.DictReader(tab.download("CSV")[1].decode("utf-8-sig").splitlines())
    cells = {(row[CATEGORY], row[NUMBER]) for row in saved}
    assert cells == {("'=1+1" if level == "=1+1" else level, "-0.5") for level in LEVELS}

    expected = trial.run_query("curves", by=CATEGORY, at={NUMBER: -0.5}, where={CATEGORY: LEVELS})
    assert run_displayed_python(tab, trial, tmp_path)["curves"] == expected["curves"]
    assert run_displayed_command(tab, trial, tmp_path)["curves"] == expected["curves"]

    for view in "Overview", "Regression", "Manage":
        tab.open_view(view)
        assert IMAGE in tab.get_text()
        assert page.locator("main img:not(.figure), main b, main i").count() == 0


def test_filter_on_level_that_looks_like_a_range(tab, server, tmp_path):
    trial = create_populated_study(
        server, [{"name": "dose", "levels": ["1..2", "3"]}], dose=["1..2", "3"] * 150
    )
    tab.open(trial.analyst_token, {"view": "curves", "where.dose": "1..2"})
    expected = trial.run_query("curves", where={"dose": ["1..2"]})
    assert run_displayed_command(tab, trial, tmp_path)["curves"] == expected["curves"]
    expect(tab.page.get_by_role("link", name="Surface")).to_be_hidden()
    tab.open_view("Regression")
    assert "No model yet" in tab.get_text()  # The filter leaves dose with one level.


def test_study_without_patients_then_without_covariates(tab, server):
    trial, rows = server.create_study(), create_cohort()
    tab.open(trial.analyst_token)
    assert "No patients yet" in tab.get_text()
    trial.put(rows.days, rows.died).raise_for_status()
    tab.open_view("Curves")
    assert tab.get_lines() == to_lines([trial.get_curve(max_times=300)])
    tab.open_view("Regression")
    assert "No model yet" in tab.get_text()


def test_fifty_long_names_fit_narrow_viewport(tab, server):
    rng = np.random.default_rng(0)
    columns = {f"{k:02}{'n' * 198}": rng.normal(size=300) for k in range(50)}
    trial = create_populated_study(server, [{"name": name} for name in columns], **columns)
    tab.page.set_viewport_size({"width": 360, "height": 700})
    tab.open(ADMIN_TOKEN, {"study": trial.name, f"at.{next(iter(columns))}": 0})
    for view in "Curves", "Surface", "Regression", "Overview", "Manage":
        tab.open_view(view)
        assert tab.page.get_by_role("alert").count() == 0
        assert tab.page.evaluate("document.documentElement.scrollWidth") <= 360, view
    assert len(tab.get_table("Covariates")) == 1 + 50
    for name in "Revoke north", "Withdraw the release of north":
        box = tab.get_button(name).bounding_box()
        assert 0 < box["x"] < box["x"] + box["width"] < 360


def test_empty_group_shows_warning(tab, server):
    trial = create_populated_study(
        server, [{"name": "arm", "levels": ["A", "B", "C"]}], arm=["A", "C"] * 150
    )
    tab.open(trial.analyst_token, {"view": "curves", "by": "arm"})
    assert len(tab.get_lines()) == 2
    for card in tab.page.locator(".result").all():
        assert any("B" in text for text in card.locator(".caution").all_inner_texts())
