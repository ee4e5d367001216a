"""Sign-in, and the display of failures."""

from playwright.sync_api import expect

from privsurv_shared import limits
from tests.web.support import to_lines


def test_sign_in_with_invalid_site_and_other_study_tokens(tab, trial):
    page = tab.page
    page.goto(tab.url)
    tab.enter_token("wrong")
    expect(page.get_by_role("alert")).to_contain_text("missing, wrong, expired or revoked")
    tab.expect_error("401")
    tab.enter_token("“pasted”")
    expect(page.get_by_role("alert")).to_contain_text("That is not a token")

    tab.sign_in(trial.site_token)
    assert "ask the study’s admin for an analyst’s token" in tab.get_text()
    assert f"--study {trial.name}" in tab.get_code("Submit command")
    assert [row[0] for row in tab.get_table("Releases")[1:]] == ["north"]
    tab.get_button("Sign out").click()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0

    tab.open(trial.analyst_token, {"study": "another"})
    assert "This token does not open that study" in tab.get_text()


def test_requests_state_current_protocol_version(tab, trial):
    with tab.page.expect_request("**/releases") as request_info:
        tab.open(trial.site_token)
    assert request_info.value.header_value("Privsurv-Protocol") == str(limits.PROTOCOL_VERSION)
    assert "--update" not in tab.get_text()


def test_revoked_token_prompts_sign_in_and_restores_view(tab, trial):
    tab.open(trial.admin.create_token("analyst", "leaver"), {"view": "curves", "at.age": 60})
    tab.page.route("**/v1/me", lambda route: None)  # A poll must not detect the revocation first.
    trial.admin.revoke_token(next(t.id for t in trial.admin.tokens() if t.name == "leaver"))
    tab.fill_field("Exact value of age", "70")
    expect(tab.page.get_by_role("alert")).to_contain_text("revoked")
    tab.expect_error("401")
    assert tab.page.locator(".chart").count() == 0
    tab.page.wait_for_url("**at.age=70**")
    tab.page.unroute("**/v1/me")
    tab.sign_in(trial.analyst_token)
    assert tab.get_lines() == to_lines([trial.get_curve(at={"age": 70}, max_times=300)])


def test_connection_failure_rate_limit_and_rejected_query(tab, trial):
    page = tab.page
    tab.open(trial.analyst_token, {"view": "curves", "at.age": 60})
    page.route("**/curves?*", lambda route: route.abort("connectionrefused"))
    tab.fill_field("Exact value of age", "70")
    expect(page.get_by_role("alert")).to_contain_text("The server is not answering")
    expect(page.locator(".chart")).to_be_hidden()  # The stale chart is for another age.
    tab.expect_error("ERR_CONNECTION_REFUSED")

    page.unroute("**/curves?*")
    busy = {"status": 429, "headers": {"Retry-After": "1"}}
    page.route("**/curves?*", lambda route: route.fulfill(**busy), times=1)
    tab.get_button("Try again").click()
    tab.expect_error("429")
    assert page.get_by_role("alert").count() == 0
    assert tab.get_lines() == to_lines([trial.get_curve(at={"age": 70}, max_times=300)])

    tab.fill_field("Exact value of age", "300")
    expect(page.get_by_role("alert")).to_have_text(
        trial.post("curves", at={"age": 300}).json()["detail"]
    )
    tab.expect_error("422")


def test_slider_is_reachable_by_keyboard(tab, trial):
    tab.open(trial.analyst_token, {"view": "curves"})
    for key in "Tab", "Tab", "Tab", "Tab", "ArrowDown", "Tab", "Enter", "Tab", "End":
        tab.page.keyboard.press(key)
    tab.wait_until_idle()
    assert tab.get_lines() == to_lines([trial.get_curve(at={"age": 89}, max_times=300)])


def test_api_reference_needs_no_other_host(tab):
    tab.page.goto(f"{tab.url}/docs")
    tab.page.get_by_text("Estimate Curves").click()
    tab.get_button("Try it out").wait_for()
