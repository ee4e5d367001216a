"""Creating and administering a study."""

import csv
from datetime import UTC, datetime, timedelta
from uuid import uuid4

from playwright.sync_api import expect

from testing.cohorts import create_cohort
from testing.processes import ADMIN_TOKEN
from testing.studies import send_request
from tests.web.browser import ChromiumTab
from tests.web.forms import add_covariate, click_button, get_study, open_new_study_form
from tests.web.support import run_in_shell


def submit_with_displayed_command(tab, rows, directory, **extra_fields):
    """Issue a site token, and run the displayed submit command in a real shell."""
    tab.get_field("Name").fill("st-mary")
    click_button(tab, "Issue token")
    rows.to_csv(directory / "our export.csv", index=False)
    columns = {"File name": "our export.csv", "Id column": "mrn", "Time column": "days"}
    for label, value in (columns | {"Status column": "died"} | extra_fields).items():
        tab.get_field(label).fill(value)
    command_block = tab.page.get_by_role("group", name="Submit command", exact=True)
    command_block.get_by_role("button").click()
    expect(tab.get_button("Copied")).to_be_visible()
    run_in_shell(tab.page.evaluate("navigator.clipboard.readText()") + " --yes", directory)


def test_create_study_with_causes_and_late_entry_then_submit(tab, server, tmp_path):
    open_new_study_form(tab, "from-the-page")
    tab.get_field("Privacy level α").fill("1.5")
    tab.get_field("Competing causes").fill("relapse\nnon-relapse death")
    tab.page.get_by_label("Patients enter late").check()
    add_covariate(tab, "age", "Number", Highest="110")
    add_covariate(tab, "sex", "Category", Levels="F\n M \n")
    click_button(tab, "Review")
    click_button(tab, "Create study")
    study = get_study(server, "from-the-page").json()
    assert (study["alpha"], study["time_unit"], study["late_entry"]) == (1.5, "days", True)
    assert study["causes"] == ["relapse", "non-relapse death"]
    covariates = [(c["name"], c["max"], c["levels"]) for c in study["covariates"]]
    assert covariates == [("age", 110, None), ("sex", None, ["F", "M"])]

    rows = create_cohort(200)
    rows = rows.assign(died=rows.died * (1 + 2 * (rows.mrn % 2)), entry=rows.days // 3)
    submit_with_displayed_command(tab, rows, tmp_path, **{"Code for non-relapse death": "3"})
    assert tab.page.locator("input[type=file]").count() == 0
    token = tab.get_code("New token")
    tab.page.reload()
    [[site, _, *rest]] = tab.get_table("Releases")[1:]
    assert [site, *rest] == ["st-mary", "In use", "1.5", "200", "Withdraw"]
    assert token not in tab.page.content()
    tab.click_and_confirm("Revoke st-mary")
    assert "Revoked" in tab.get_table("Tokens")[1][3]
    assert send_request(server.url, token, "GET", "/v1/me").status_code == 401


def test_create_table_study_then_plot_curves(tab, server, tmp_path):
    open_new_study_form(tab, "tabled")
    tab.get_field("Hospitals send").select_option("table")
    tab.get_field("Intervals end at").fill("100, 200, 400, 800")
    add_covariate(tab, "age", "Number", Cut_at="65")
    click_button(tab, "Review")
    assert tab.get_field_error("Cut at") == "Give at least 2 range limits."
    tab.expect_error("422")
    tab.get_field("Cut at").fill("18 65 110")
    tab.get_field("Allow missing values").check()
    click_button(tab, "Review")
    body = tab.get_queries("previews")[-1]
    notes = send_request(server.url, ADMIN_TOKEN, "POST", "/v1/previews", json=body).json()["notes"]
    assert notes
    assert all(note.replace("`", "") in tab.get_text() for note in notes)
    click_button(tab, "Create study")
    study = get_study(server, "tabled").json()
    assert (study["mechanism"], study["intervals"]) == ("table", [100, 200, 400, 800])
    assert (study["covariates"][0]["edges"], study["covariates"][0]["missing"]) == (
        [18, 65, 110],
        True,
    )

    rows = create_cohort(2000).rename(columns={"died": "status"})  # A name that implies no coding.
    submit_with_displayed_command(tab, rows, tmp_path, **{"Status column": "status"})
    assert "Add --update" in tab.get_text()
    tab.open_view("Curves")
    tab.select_option("Split by", "age")
    path = "/v1/studies/tabled/curves"
    curves = send_request(server.url, ADMIN_TOKEN, "POST", path, json={"by": "age"}).json()[
        "curves"
    ]
    for line, curve in zip(tab.get_lines(), curves[:2], strict=False):
        assert line[400] == curve["survival"][curve["time"].index(400)]
    assert len(tab.get_lines()) >= 2
    assert tab.page.locator("nav a").all_inner_texts() == [
        "Overview",
        "Curves",
        "Regression",
        "Manage",
    ]
    assert "At a value of" not in tab.get_text()  # Smoothing needs three ranges.
    tab.page.get_by_text("More options").click()
    tab.select_option("Start at (days)", "100")  # A table's model has no such setting.
    tab.open_view("Regression")
    assert "65 to 110" in tab.get_figure_text()
    assert tab.page.get_by_label("Weighting").count() == 0
    tab.open_view("Manage")
    assert tab.get_table("Releases")[1][4].startswith("about ")


def test_enter_key_stops_at_review_and_empty_study_can_be_deleted(tab, server):
    open_new_study_form(tab, "hasty")
    for _ in range(3):
        tab.page.keyboard.press("Enter")
        tab.wait_until_idle()
    assert "Check the definition" in tab.get_text()
    assert get_study(server, "hasty").status_code == 404

    click_button(tab, "Back to the form")
    expect(tab.get_field("Study name")).to_have_value("hasty")
    click_button(tab, "Review")
    click_button(tab, "Create study")
    assert get_study(server, "hasty").status_code == 200
    tab.click_and_confirm("Delete study")
    assert get_study(server, "hasty").status_code == 404
    assert "does not open" not in tab.get_text()


def test_form_rejects_ambiguous_commas_and_warns_of_large_alpha(tab):
    open_new_study_form(tab, "commas")
    tab.get_field("Privacy level α").fill("0,5")
    add_covariate(tab, "sex", "Category", Levels="F, M")
    click_button(tab, "Review")
    assert "Use a point for decimals" in tab.get_field_error("Privacy level α")
    assert "Put each on its own line" in tab.get_field_error("Levels")
    assert tab.get_queries("previews") == []

    tab.get_field("Privacy level α").fill("5")
    tab.get_field("Levels").fill("F, M\nother")
    click_button(tab, "Review")
    assert tab.page.locator(".items li").all_inner_texts() == ["F, M", "other"]
    assert "raises its cap" in tab.page.get_by_role("region", name="Review").inner_text()


def test_form_errors_appear_at_their_field_with_its_label(tab, trial):
    open_new_study_form(tab, trial.name)
    click_button(tab, "Review")
    assert "name" in tab.get_field_error("Study name")
    tab.expect_error("409")
    tab.get_field("Study name").fill("mistakes")
    add_covariate(tab, "age", "Number", Lowest="80", Highest="60")
    click_button(tab, "Review")
    assert tab.get_field_error("Lowest") == "“Lowest” must be below “Highest”."
    expect(tab.get_field("Lowest")).to_be_focused()

    tab.get_field("Lowest").fill("60-80")  # Hidden next, so it must be ignored.
    tab.get_field("Kind").select_option(label="Category")
    tab.get_field("Levels").fill("young\nold")
    more_settings = tab.page.get_by_text("More settings")
    more_settings.click()
    tab.get_field("Smallest α for a site").fill("3")
    more_settings.click()
    click_button(tab, "Review")
    assert "cannot be above “Privacy level α”" in tab.get_field_error("Smallest α for a site")
    tab.expect_error("422")
    tab.get_field("Smallest α for a site").clear()
    click_button(tab, "Review")
    assert "Check the definition" in tab.get_text()


def test_issued_token_shows_role_and_expiry_and_form_resets(tab, server):
    trial = server.create_study()
    tab.open(ADMIN_TOKEN, {"study": trial.name, "view": "manage"})
    issued = tab.page.locator(".issued")
    tab.get_field("Name").fill("Dr Reader")
    tab.select_option("Role", "Analyst")
    tab.get_field("Expires in (days)").fill("30")
    click_button(tab, "Issue token")
    expect(issued).to_contain_text("an analyst’s token")
    expect(issued).to_contain_text("It expires")

    tab.get_field("Name").fill("St Mary's")
    tab.page.keyboard.press("Enter")
    expect(issued).to_contain_text("a hospital’s token")
    expect(issued).to_contain_text("never expires")
    [token] = [token for token in trial.admin.tokens() if token.name == "St Mary's"]
    assert (token.role, token.expires_at) == ("site", None)

    tab.get_field("File name").fill("St Mary’s $HOME, it's.csv")
    url, secret, line = tab.get_code("Submit command in PowerShell").splitlines()
    assert url == f"$env:PRIVSURV_URL = '{server.url}'"
    assert secret == f"$env:PRIVSURV_TOKEN = '{tab.get_code('New token')}'"
    assert line.startswith("privsurv submit 'St Mary’’s $HOME, it''s.csv' --study")


def test_close_export_withdraw_and_audit_log(tab, server):
    trial, rows = server.create_study(), create_cohort(50)
    trial.put(rows.days, rows.died).raise_for_status()
    tab.open(ADMIN_TOKEN, {"study": trial.name, "view": "manage"})
    expect(tab.get_button("Delete study")).to_be_hidden()
    tab.get_button("Close study").hover()
    for click_count in 1, 2:  # A double click whose first request finishes between the clicks.
        tab.page.mouse.down(click_count=click_count)
        tab.page.mouse.up(click_count=click_count)
        tab.wait_until_idle()
    assert "This study is closed" in tab.get_text()
    assert trial.put(rows.days, rows.died).status_code == 409
    click_button(tab, "Reopen study")
    assert not trial.admin.info().closed

    name, content = tab.download("Export all that is stored")
    exported = csv.DictReader(content.decode("utf-8-sig").splitlines())
    assert name == f"{trial.name}-export.csv"
    assert sorted(float(row["time"]) for row in exported) == sorted(rows.days)

    tab.click_and_confirm("Withdraw the release of north")
    expect(tab.page.locator(":focus > table")).to_have_accessible_name("Releases")
    tab.click_and_confirm("Revoke analyst")
    expect(tab.page.locator(":focus > table")).to_have_accessible_name("Tokens")
    assert trial.records == 0
    assert tab.get_table("Releases")[1][2].startswith("Withdrawn")
    expect(tab.get_button("Delete study")).to_be_hidden()
    tab.page.get_by_text("Show it, newest first").click()
    log = trial.call(ADMIN_TOKEN, "GET", "/audit").json()["entries"]
    assert [row[2] for row in tab.get_table("Audit log")[1:]] == [e["action"] for e in log[::-1]]
    revocation, withdrawal = tab.get_table("Audit log")[1:3]
    assert "analyst" in revocation[3]
    assert "north" in withdrawal[3]


def test_remote_changes_appear_without_reload(tab, server):
    trial, rows, first = server.create_study(), create_cohort(200), uuid4()
    trial.put(rows.days, rows.died, release=first).raise_for_status()
    tab.open(ADMIN_TOKEN, {"study": trial.name})
    assert "north" in tab.get_text()

    trial.call(ADMIN_TOKEN, "DELETE", f"/releases/{first}").raise_for_status()
    south = trial.admin.create_token("site", "south")
    trial.put(rows.days, rows.died, token=south).raise_for_status()
    tab.poll_now()
    expect(tab.page.locator(".result")).to_contain_text("south")

    tab.open_view("Manage")
    trial.put(rows.days[:30], rows.died[:30]).raise_for_status()
    releases = tab.page.get_by_role("table", name="Releases").get_by_role("row")
    expect(releases).to_have_count(1 + 3, timeout=30_000)  # The next poll finds it.


def test_study_menu_navigates_only_on_selection(tab, trial, clinic):
    tab.open(ADMIN_TOKEN, {"study": trial.name, "view": "manage"})
    tab.get_field("Study").focus()
    for key in "ArrowDown", "Enter", "Tab", "ArrowDown":
        tab.page.keyboard.press(key)
    assert tab.page.title().startswith(f"Manage: {trial.name}")
    tab.page.get_by_role("link", name=clinic.name).press("Enter")
    assert tab.page.title().startswith(f"Manage: {clinic.name}")


def test_updated_table_is_listed_as_replaced(tab, server):
    trial, first = server.create_study(mechanism="table", intervals=[10]), uuid4()
    trial.put_table([40, 0, 60], release=first).raise_for_status()
    trial.put_table([50, 0, 50], replaces=[first]).raise_for_status()
    tab.open(trial.site_token)
    statuses = [row[2].split()[0] for row in tab.get_table("Releases")[1:]]
    assert sorted(statuses) == ["In", "Replaced"]


def test_token_status_changes_at_expiry_without_reload(browser, server):
    trial = server.create_study()
    body = {"role": "analyst", "name": "brief", "expires_in_days": 1}
    trial.call(ADMIN_TOKEN, "POST", "/tokens", json=body).raise_for_status()
    with browser.new_context() as context:
        tab = ChromiumTab(context.new_page(), server.url)
        tab.open(ADMIN_TOKEN, {"study": trial.name, "view": "manage"})
        row = tab.page.get_by_role("row").filter(has_text="brief")
        expect(row).to_contain_text("Active until")
        tab.page.clock.set_fixed_time(datetime.now(UTC) + timedelta(days=2))
        tab.poll_now()
        expect(row).to_contain_text("Expired")
