"""The new-study form's draft, its review, and a Create request that fails."""

from playwright.sync_api import expect

from testing.processes import ADMIN_TOKEN
from tests.web.forms import add_covariate, click_button, get_study, open_new_study_form


def test_review_lists_ranges_and_browser_back_keeps_draft(tab):
    open_new_study_form(tab, "ranged")
    tab.get_field("Hospitals send").select_option("table")
    tab.get_field("Intervals end at").fill("100, 200")
    add_covariate(tab, "age", "Number", Cut_at="40, 50, 70")
    click_button(tab, "Review")
    covariates = tab.page.get_by_role("table", name="Covariates")
    assert covariates.locator("li").all_inner_texts() == ["40 to <50", "50 to 70"]
    expect(covariates).to_contain_text("below 40 or above 70 is refused, as is one with no value")

    tab.page.go_back()
    expect(tab.get_field("Cut at")).to_have_value("40, 50, 70")
    tab.page.go_forward()
    expect(tab.get_button("Create study")).to_be_visible()


def test_draft_survives_creation_of_first_study_by_another_admin(tab, trial):
    identity = {"role": "admin", "name": "admin", "studies": []}
    tab.page.route("**/v1/me", lambda route: route.fulfill(json=identity))
    tab.open(ADMIN_TOKEN)
    tab.get_field("Study name").fill("second")
    tab.page.unroute("**/v1/me")
    tab.poll_now()
    expect(tab.get_field("Study")).to_be_visible()
    expect(tab.get_field("Study name")).to_have_value("second")


def test_create_succeeds_after_lost_response(tab, server):
    def drop_response(route):
        route.fetch()
        route.abort()

    open_new_study_form(tab, "lost-response")
    click_button(tab, "Review")
    tab.page.route("**/v1/studies", drop_response, times=1)
    tab.page.route("**/v1/studies/lost-response", lambda route: route.abort(), times=1)
    click_button(tab, "Create study")
    assert "not answering" in tab.get_text()
    assert get_study(server, "lost-response").status_code == 200
    for button in "Back to the form", "Review", "Create study":
        click_button(tab, button)
    assert tab.page.title().startswith("Manage: lost-response")
    tab.expect_error("ERR_FAILED")
    tab.expect_error("409")


def test_create_refuses_name_taken_by_different_definition(tab, server):
    open_new_study_form(tab, "contested")
    click_button(tab, "Review")
    server.create_study(name="contested", alpha=2)
    click_button(tab, "Create study")
    expect(tab.page.get_by_role("alert")).to_contain_text("another name")
    tab.expect_error("409")
