"""Drives the page in Chromium through its visible controls."""

from pathlib import Path
from urllib.parse import urlencode, urlsplit

from playwright.sync_api import expect

from tests.web.support import extract_svg_text

_LOG_CSP_VIOLATIONS_SCRIPT = """
addEventListener("securitypolicyviolation", (event) =>
  console.error(`Policy violation: ${event.violatedDirective} ${event.blockedURI}`))
"""
_IS_IDLE_SCRIPT = "() => !document.querySelector('[aria-busy=true]')"
_SET_FRAGMENT_SCRIPT = """(hash) => new Promise((resolve) => {
    addEventListener("hashchange", resolve, {once: true});
    location.hash = hash;
})"""


class ChromiumTab:
    """One tab, which records console errors and requests to any other host."""

    def __init__(self, page, url):
        self.page, self.url = page, url
        self.errors, self.queries, self.figure_responses = [], [], []
        page.add_init_script(_LOG_CSP_VIOLATIONS_SCRIPT)
        page.on("console", lambda line: line.type == "error" and self.errors.append(line.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("request", self._record_request)
        page.on("response", self._record_figure)

    def _record_figure(self, response):
        if response.request.method == "POST" and "svg" in response.headers.get("content-type", ""):
            self.figure_responses.append(response)

    def _record_request(self, request):
        if not request.url.removeprefix("blob:").startswith((f"{self.url}/", "data:")):
            self.errors.append(f"A request to {request.url}")
        if request.method == "POST":
            route = urlsplit(request.url).path.rpartition("/")[2]
            self.queries.append((route, request.post_data_json))

    def get_queries(self, route):
        return [query for name, query in self.queries if name == route]

    def expect_error(self, text):
        """Assert that a logged error contains `text`, and discard every such error."""
        self.wait_until_idle()
        assert any(text in error for error in self.errors)
        self.errors[:] = [error for error in self.errors if text not in error]

    def open(self, token, parameters=()):
        self.page.goto(f"{self.url}/#{urlencode(parameters, doseq=True)}")
        self.sign_in(token)

    def sign_in(self, token):
        self.enter_token(token)
        self.get_button("Sign out").wait_for()
        self.wait_until_idle()

    def set_fragment(self, parameters):
        """Change the URL fragment without signing in again."""
        self.page.evaluate(_SET_FRAGMENT_SCRIPT, urlencode(parameters, doseq=True))
        self.wait_until_idle()

    def enter_token(self, token):
        self.get_field("Token").fill(token)
        self.page.keyboard.press("Enter")

    def wait_until_idle(self):
        self.page.wait_for_function(_IS_IDLE_SCRIPT)

    def poll_now(self):
        self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    def open_view(self, view):
        self.page.get_by_role("link", name=view, exact=True).click()
        self.page.locator("nav [aria-current]", has_text=view).wait_for()
        self.wait_until_idle()

    def get_field(self, label):
        return self.page.get_by_label(label, exact=True).filter(visible=True)

    def get_button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def select_option(self, label, option):
        self.get_field(label).select_option(label=option)
        self.wait_until_idle()

    def fill_field(self, label, text):
        self.get_field(label).fill(text)
        self.get_field(label).blur()
        self.wait_until_idle()

    def get_field_error(self, label):
        """Return the validation message of the field with `label`."""
        field = self.get_field(label)
        expect(field).to_have_attribute("aria-invalid", "true")
        return self.page.locator(
            f"#{field.get_attribute('aria-describedby')} .problem"
        ).inner_text()

    def click_and_confirm(self, button):
        """Return the text of the confirmation."""
        dialogs = []
        self.page.once("dialog", lambda dialog: (dialogs.append(dialog), dialog.accept()))
        self.get_button(button).click()
        self.wait_until_idle()
        return dialogs[0].message

    def add_to_picker(self, label, covariate):
        picker = self.page.get_by_role("group", name=label)
        picker.get_by_role("combobox").select_option(label=covariate)
        picker.get_by_role("button", name="Add").click()
        self.wait_until_idle()

    def get_text(self):
        return self.page.locator("main").inner_text()

    def get_table(self, name):
        """Return the text of each cell, by row, with the header first."""
        script = "(table) => [...table.rows].map((row) => [...row.cells].map((c) => c.textContent))"
        return self.page.get_by_role("table", name=name, exact=True).evaluate(script)

    def get_traces(self):
        script = "(charts) => charts.flatMap((chart) => chart.data)"
        return self.page.locator(".chart").evaluate_all(script)

    def get_figure_text(self):
        """Return the text of the server-rendered figure, once the browser has decoded it."""
        self.page.locator("img.figure").evaluate("(image) => image.decode()")
        return extract_svg_text(self.figure_responses[-1].body())

    def get_lines(self):
        """Return each plotted curve as a mapping from time to value."""
        line_traces = [trace for trace in self.get_traces() if "hovertemplate" in trace]
        return [dict(zip(trace["x"], trace["y"], strict=True)) for trace in line_traces]

    def get_code(self, name, index=0):
        return self.page.locator(f".copyable[aria-label='{name}'] code").nth(index).text_content()

    def download(self, kind):
        with self.page.expect_download() as download_info:
            self.get_button(kind).first.click()
        return download_info.value.suggested_filename, Path(download_info.value.path()).read_bytes()
