from uuid import uuid4

import numpy as np
import pytest

from testing.browser import find_chromium, launch_chromium
from testing.cohorts import AGE_AND_SEX, create_cohort
from tests.web.browser import ChromiumTab
from tests.web.clinic import COVARIATES, generate_clinic_columns


@pytest.fixture(scope="package")  # Playwright holds the thread's event loop while it runs.
def browser():
    if find_chromium() is None:
        pytest.skip("Chromium is not installed")
    with launch_chromium() as instance:
        yield instance


@pytest.fixture(scope="package")
def shared_tab(browser, server):
    """One tab for all tests, because Plotly is slow to load."""
    return ChromiumTab(
        browser.new_page(permissions=["clipboard-read", "clipboard-write"]), server.url
    )


@pytest.fixture
def tab(shared_tab):
    """A signed-out tab. The test fails if the page logs an error."""
    shared_tab.errors.clear()
    shared_tab.queries.clear()
    page = shared_tab.page
    page.set_viewport_size({"width": 1280, "height": 720})
    yield shared_tab
    page.unroute_all()
    if shared_tab.get_button("Sign out").count():
        shared_tab.get_button("Sign out").click()
        # A pending URL update would cancel the next test's navigation.
        page.evaluate("import('./static/address.js').then(({ address }) => address.go('#'))")
    assert shared_tab.errors == []


@pytest.fixture(scope="session")
def trial(server):
    """1,200 patients from north and 800 from south."""
    trial = server.create_study(AGE_AND_SEX, alpha=4)
    for seed, (site, size) in enumerate({"north": 1200, "south": 800}.items()):
        rows, token = create_cohort(size, seed), trial.admin.create_token("site", site)
        response = trial.put(rows.days, rows.died, alpha=4, token=token, age=rows.age, sex=rows.sex)
        response.raise_for_status()
    return trial


@pytest.fixture(scope="session")
def clinic(server):
    """Long names, a skewed marker, a count in the hundred thousands, and a rare level."""
    trial, rows = server.create_study(COVARIATES, alpha=4), create_cohort(3000)
    trial.put(rows.days, rows.died, alpha=4, **generate_clinic_columns(rows)).raise_for_status()
    return trial


def _upload(trial, rows, **fields):
    covariates = {"age": rows.age.tolist(), "sex": rows.sex.tolist()}
    body = {"alpha": 4, "time": rows.days.tolist(), "noisy_event": rows.died.tolist()}
    body |= {"covariates": covariates} | {name: np.array(v).tolist() for name, v in fields.items()}
    trial.call(trial.site_token, "PUT", f"/releases/{uuid4()}", json=body).raise_for_status()
    return trial


@pytest.fixture(scope="session")
def causes_trial(server):
    trial, rows = (
        server.create_study(AGE_AND_SEX, alpha=4, causes=["relapse", "death"]),
        create_cohort(1500),
    )
    return _upload(trial, rows, noisy_event=rows.died * (1 + rows.mrn % 2))


@pytest.fixture(scope="session")
def late_entry_trial(server):
    trial, rows = server.create_study(AGE_AND_SEX, alpha=4, late_entry=True), create_cohort(1500)
    return _upload(trial, rows, entry=rows.days * (rows.mrn % 3) // 5)
