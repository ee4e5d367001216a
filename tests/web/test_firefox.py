"""The main workflow in Firefox, with real key presses and clicks."""

import pytest

from testing.cohorts import create_cohort
from testing.processes import ADMIN_TOKEN, wait_until
from testing.studies import StudyDriver
from tests.web.firefox import find_firefox, launch_firefox
from tests.web.support import to_lines

ENTER, TAB, END = "\ue007", "\ue004", "\ue010"
LINES = "document.querySelector('.chart').data.filter((trace) => trace.hovertemplate)"


def test_create_study_then_download_figure(server, tmp_path):
    if find_firefox() is None:
        pytest.skip("Firefox is not installed")
    with launch_firefox(tmp_path) as tab:
        tab.open(f"{server.url}/#view=new")
        tab.type_keys(ADMIN_TOKEN + ENTER)
        tab.type_keys(f"in-firefox{TAB}4")
        tab.click("Add a covariate")
        tab.type_keys("age" + ENTER)
        tab.click("Create study")

        trial, rows = StudyDriver(server.url, "in-firefox", tmp_path), create_cohort(1000)
        trial.put(rows.days, rows.died, alpha=4, age=rows.age).raise_for_status()
        tab.click("Curves")
        tab.click("Split by")
        tab.type_keys(f"{TAB}{TAB}a{TAB}{ENTER}")  # Adds age, and focuses its text field.
        tab.type_keys(TAB + END)
        drawn = [dict(zip(line["x"], line["y"], strict=True)) for line in tab.evaluate_json(LINES)]
        assert drawn == to_lines([trial.get_curve(at={"age": 89}, max_times=300)])

        tab.click("Regression")
        wait_until(lambda: tab.evaluate_json("document.querySelector('img.figure').naturalWidth"))
        tab.click("PNG")
        saved = tmp_path / "in-firefox-cox-forest.png"
        wait_until(lambda: saved.exists() and saved.read_bytes().startswith(b"\x89PNG"))
        assert tab.errors == []
