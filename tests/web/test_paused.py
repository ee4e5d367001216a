"""A study that a restore has paused, as each role sees it."""

import pytest
import sqlalchemy as sa
from playwright.sync_api import expect

from privsurv_server.running import serve_in_background
from privsurv_server.settings import Settings
from privsurv_server.storage import backup
from testing.cohorts import create_cohort
from testing.processes import ADMIN_TOKEN
from testing.studies import RunningServer
from tests.web.browser import ChromiumTab


@pytest.fixture
def restored_trial(tmp_path):
    source_url, restored_url = (f"sqlite:///{tmp_path}/{name}.db" for name in ("source", "new"))
    with serve_in_background(Settings(database_url=source_url, admin_token=ADMIN_TOKEN)) as url:
        trial, rows = RunningServer(url, tmp_path).create_study(), create_cohort(200)
        trial.put(rows.days, rows.died).raise_for_status()
        backup.create_backup(sa.make_url(source_url), tmp_path / "backup.db")
    backup.restore_backup(tmp_path / "backup.db", sa.make_url(restored_url))
    with serve_in_background(
        Settings(database_url=restored_url, admin_token=ADMIN_TOKEN)
    ) as trial.url:
        yield trial


def test_each_role_sees_pause_until_admin_resumes(browser, restored_trial):
    trial = restored_trial
    with browser.new_context() as context:
        admin, analyst, site = (ChromiumTab(context.new_page(), trial.url) for _ in range(3))
        for tab, token in (analyst, trial.analyst_token), (site, trial.site_token):
            tab.open(token)
            assert "This study is paused" in tab.get_text()
            assert tab.page.get_by_role("alert").count() == 0
            assert tab.get_button("Resume study").count() == 0

        admin.open(ADMIN_TOKEN)
        assert "This study is paused" in admin.get_text()
        assert admin.queries == []
        admin.page.get_by_role("link", name="Review and resume").click()
        admin.click_and_confirm("Revoke north")
        expect(admin.get_button("Export all that is stored")).to_be_hidden()
        admin.get_button("Resume study").click()  # Playwright dismisses the confirmation.
        admin.wait_until_idle()
        assert trial.call(ADMIN_TOKEN, "GET").json()["paused"]
        admin.click_and_confirm("Resume study")
        assert not trial.call(ADMIN_TOKEN, "GET").json()["paused"]
        assert "paused" not in admin.get_text()

        for tab in analyst, site:
            tab.poll_now()
        expect(analyst.page.locator(".result")).to_contain_text("200 patients", timeout=30_000)
        expect(site.page.get_by_role("alert")).to_contain_text("revoked", timeout=30_000)
        analyst.expect_error("423")
        site.expect_error("423")
        site.expect_error("401")
        assert admin.errors + analyst.errors + site.errors == []


def test_pause_hides_results_already_on_screen(tab, trial):
    tab.open(trial.analyst_token)
    expect(tab.page.locator(".result")).to_be_visible()
    tab.page.route("**/v1/me", lambda route: route.fulfill(status=423))
    tab.poll_now()
    expect(tab.page.locator("main")).to_contain_text("This study is paused")
    assert tab.page.locator(".result").count() == 0

    tab.page.unroute("**/v1/me")
    tab.poll_now()
    expect(tab.page.locator(".result")).to_be_visible()
    tab.expect_error("423")
