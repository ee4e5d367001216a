"""Fills in the admin's forms."""

from testing.processes import ADMIN_TOKEN
from testing.studies import send_request


def get_study(server, name):
    return send_request(server.url, ADMIN_TOKEN, "GET", f"/v1/studies/{name}")


def open_new_study_form(tab, name):
    tab.open(ADMIN_TOKEN, {"view": "new"})
    tab.get_field("Study name").fill(name)


def add_covariate(tab, name, kind, **fields):
    tab.get_button("Add a covariate").click()
    tab.page.keyboard.type(name)
    tab.get_field("Kind").last.select_option(label=kind)
    for label, value in fields.items():
        tab.get_field(label.replace("_", " ")).last.fill(value)


def click_button(tab, button):
    tab.get_button(button).click()
    tab.wait_until_idle()
