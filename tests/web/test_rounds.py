"""A pooled study, from its definition to its results, as each role sees it."""

import json

from playwright.sync_api import expect

from testing.cohorts import create_cohort
from testing.processes import ADMIN_TOKEN
from testing.rounds import PooledDriver, create_trustees
from testing.studies import send_request
from tests.web.forms import click_button, get_study, open_new_study_form
from tests.web.support import run_in_shell

COUNTS = [400, 0, 600]
FINGERPRINT = "0123-4567-89ab-cdef-0123-4567-89ab-cdef"
_DISPLAYED_VALUES_SCRIPT = "(fields) => fields.map((field) => field.value).join()"


def get_round_panel(tab, name):
    return tab.page.get_by_role("group", name=f"Round {name}", exact=True)


def switch_role(tab, token):
    tab.get_button("Sign out").click()
    tab.sign_in(token)


def test_trustees_from_files_and_pasted_text_never_show_fingerprint(tab, server, tmp_path):
    trustees = create_trustees(["east", "west", "south"])
    east, west = (json.dumps(one | {"fingerprint": FINGERPRINT}) for one in trustees[:2])
    (tmp_path / "east.json").write_text(east, encoding="utf-16")
    (tmp_path / "other.json").write_text("[]")
    open_new_study_form(tab, "pooled-on-page")
    tab.get_field("Hospitals send").select_option("pooled")
    tab.get_field("Intervals end at").fill("100, 200")
    tab.get_field("Expected hospitals").fill("20")
    with tab.page.expect_file_chooser() as chooser:
        tab.get_button("Choose trustees’ files").click()
    chooser.value.set_files([tmp_path / "east.json", tmp_path / "other.json"])
    expect(tab.page.get_by_role("alert")).to_contain_text("other.json")
    for text in west, FINGERPRINT:
        tab.get_button("Add a trustee").click()
        tab.get_field("Public key").last.fill(text)
    assert "Paste the whole public key" in tab.get_text()
    assert FINGERPRINT not in tab.page.locator("input").evaluate_all(_DISPLAYED_VALUES_SCRIPT)
    tab.get_field("Trustee name").last.fill("south")
    tab.get_field("Public key").last.fill(trustees[2]["public_key"])

    click_button(tab, "Review")
    body = tab.get_queries("previews")[-1]
    assert body["trustees"] == trustees
    preview = send_request(server.url, ADMIN_TOKEN, "POST", "/v1/previews?sites=20", json=body)
    assert preview.json()["comparison"]
    assert all(sentence in tab.get_text() for sentence in preview.json()["comparison"])
    assert FINGERPRINT not in tab.page.content()
    click_button(tab, "Create study")
    assert get_study(server, "pooled-on-page").json()["trustees"] == trustees

    tab.select_option("Role", "Trustee")
    tab.select_option("Name", "west")
    click_button(tab, "Issue token")
    identity = send_request(server.url, tab.get_code("New token"), "GET", "/v1/me").json()
    assert (identity["role"], identity["name"]) == ("trustee", "west")


def test_admin_creates_closes_and_withdraws_rounds(tab, server):
    trial = PooledDriver(server)
    trial.run_round("2025", {"north": COUNTS, "south": COUNTS})
    tab.open(ADMIN_TOKEN, {"study": trial.name, "view": "rounds"})
    expect(get_round_panel(tab, "2025")).to_contain_text("about 2,000 patients")
    tab.get_field("Round name").fill("2026")
    tab.get_field("Follow-up ends on").fill("2026-02-30")
    click_button(tab, "Create round")
    assert "YYYY-MM-DD" in tab.get_field_error("Follow-up ends on")
    tab.get_field("Follow-up ends on").fill("2026-12-31")
    tab.get_field("Privacy level α").fill("0.5")
    tab.get_field("2025").check()
    click_button(tab, "Create round")
    created = trial.get_round("2026")
    assert [created[key] for key in ("alpha", "cutoff", "replaces")] == [
        0.5,
        "2026-12-31",
        ["2025"],
    ]
    panel = get_round_panel(tab, "2026")
    expect(panel).to_contain_text("Waiting for uploads from north and south.")

    for site in "north", "south":
        trial.upload("2026", site, COUNTS)
    tab.poll_now()
    tab.click_and_confirm("Withdraw the upload of south to 2026")
    assert "without an upload from south" in tab.click_and_confirm("Close round 2026")
    expect(panel).to_contain_text("Waiting for a share from east and west.")
    assert trial.get_round("2026")["sites"] == ["north"]
    tab.click_and_confirm("Withdraw round 2026")
    expect(panel.locator(".state")).to_have_text("withdrawn")
    assert trial.get_round("2025")["state"] == "complete"


def test_each_role_sees_pending_trustee_then_results_by_round(tab, server):
    trial = PooledDriver(server)
    trial.create_round("2025")
    trial.upload("2025", "north", COUNTS)
    trial.close_round("2025")
    trial.answer_round("2025", "east")
    tab.open(trial.analyst_token)
    assert "No complete round yet" in tab.get_text()
    tab.page.get_by_role("link", name="See the rounds").click()
    tokens = [trial.get_token("trustee", name) for name in ("east", "west")]
    for token in trial.site_token, *tokens, trial.analyst_token:
        switch_role(tab, token)
        expect(get_round_panel(tab, "2025")).to_contain_text("Waiting for a share from west.")
        assert get_round_panel(tab, "2025").get_by_role("button").count() == 0
        assert ("waiting for your share" in tab.get_text()) == (token == tokens[1])

    trial.answer_round("2025", "west")
    trial.run_round("2026", {"north": [100, 0, 900]})
    tab.open_view("Curves")
    assert "site" not in tab.get_field("Split by").inner_text()
    tab.select_option("Split by", "round")
    expected = trial.run_query("curves", by="_round", times=[10])["curves"]
    assert [line[10] for line in tab.get_lines()] == [c["survival"][0] for c in expected]


def test_displayed_submit_and_trustee_commands_complete_round(tab, server, tmp_path):
    def run_command(script, token=""):
        return run_in_shell(f"export PRIVSURV_HOME=$PWD PRIVSURV_TOKEN={token}\n{script}", tmp_path)

    trustee = json.loads(run_command("privsurv trustee init --name east --json"))
    trial = PooledDriver(server, trustees=[trustee], intervals=[500, 1000])
    for name in "2025", "2026":
        trial.create_round(name)
    rows = create_cohort().rename(columns={"mrn": "id", "days": "time", "died": "event"})
    rows.to_csv(tmp_path / "patients.csv", index=False)
    tab.open(trial.site_token)
    assert trustee["fingerprint"] not in tab.page.content()
    tab.select_option("Round", "2025")
    command = tab.get_code("Submit command").replace("FINGERPRINT", trustee["fingerprint"])
    run_command(f"{command} --yes", trial.site_token)
    trial.close_round("2025").raise_for_status()

    token = trial.get_token("trustee", "east")
    switch_role(tab, token)
    run_command(f"{tab.get_code('Trustee command')} --yes", token)
    tab.poll_now()
    expect(get_round_panel(tab, "2025").locator(".state")).to_have_text("complete")
