"""The page behind Caddy with TLS, under a path prefix, and over a connection that stalls."""

import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from testing.caddy import run_caddy
from testing.processes import find_free_port, wait_until
from tests.support import ROOT
from tests.web.browser import ChromiumTab
from tests.web.relay import start_relay
from tests.web.support import extract_svg_text, to_lines

AT_60 = {"view": "curves", "at.age": 60}


def fetch_lines_at_age(trial, age):
    return to_lines([trial.get_curve(at={"age": age}, max_times=300)])


@pytest.fixture(scope="module")
def proxy_urls(server, tmp_path_factory):
    """Caddy with the deployment's Caddyfile, plus the path-prefix example from docs/web.md."""
    prefix_address = f"localhost:{find_free_port()}"
    [prefixed] = re.findall(r"```caddy\n(.*?)```", (ROOT / "docs/web.md").read_text(), re.DOTALL)
    prefixed = prefixed.replace("hospital.example", prefix_address)
    prefixed = prefixed.replace("127.0.0.1:8000", urlsplit(server.url).netloc)
    with run_caddy(tmp_path_factory.mktemp("caddy"), [server.url], prefixed) as proxy:
        yield {"root": proxy.url, "prefix": f"https://{prefix_address}/privsurv"}


@pytest.mark.parametrize("mount", ["root", "prefix"])
def test_page_works_behind_caddy(browser, proxy_urls, trial, mount):
    url = proxy_urls[mount]
    with browser.new_context(ignore_https_errors=True) as context:
        tab = ChromiumTab(context.new_page(), url)
        tab.open(trial.analyst_token, AT_60)
        assert tab.get_lines() == fetch_lines_at_age(trial, 60)
        assert trial.name in extract_svg_text(tab.download("SVG")[1])
        assert f'Client("{url}")' in tab.get_code("Python")
        tab.page.get_by_role("link", name="API").click()
        tab.page.get_by_text("Estimate Curves").wait_for()
        assert tab.errors == []

        tab.page.goto(f"{url}#view=cox")  # No trailing slash.
        expect(tab.page.locator("img.figure")).to_be_visible(timeout=30_000)


def test_stalled_query_is_cancelled_by_next_query_or_times_out(browser, server, trial):
    with start_relay(server.url) as relay, browser.new_context() as context:
        tab = ChromiumTab(page := context.new_page(), relay.url)
        page.clock.install()
        tab.open(trial.analyst_token, AT_60)

        def enter_age(age):
            tab.get_field("Exact value of age").fill(str(age))
            page.keyboard.press("Enter")

        relay.stall(b'"age":61')
        enter_age(61)
        assert relay.stalled.wait(30)
        expect(page.locator(".result .answer").first).to_have_css("opacity", "0.4")
        with page.expect_download() as download_info:
            tab.get_button("CSV").first.click()  # The download waits for the latest answer.
            enter_age(62)
        assert relay.client_disconnected.wait(30)
        tab.wait_until_idle()
        assert tab.get_lines() == fetch_lines_at_age(trial, 62)
        assert download_info.value.path().read_text().splitlines()[1].startswith("62")

        relay.stall(b'"age":63', bytes_allowed=2000)  # Stalls mid-response.
        with page.expect_response("**/curves?*"):
            enter_age(63)
        assert relay.stalled.wait(30)
        alert = page.locator(".result").get_by_role("alert")
        wait_until(lambda: page.clock.fast_forward("01:01") or alert.count())
        expect(alert).to_contain_text("sent nothing for 60 seconds")
        expect(page.locator(".chart")).to_be_hidden()

        relay.stall(None)
        alert.get_by_role("button", name="Try again").click()
        tab.wait_until_idle()
        assert tab.get_lines() == fetch_lines_at_age(trial, 63)
        assert tab.errors == []


def test_proxy_html_response_is_rejected(tab, trial):
    tab.open(trial.analyst_token, AT_60)
    portal = {"content_type": "text/html", "body": "<h1>Sign in to the network</h1>"}
    tab.page.route("**/curves?*", lambda route: route.fulfill(**portal))
    tab.get_button("CSV").first.click()
    expect(tab.page.get_by_role("alert")).to_contain_text("other than the server answered")
    tab.fill_field("Exact value of age", "70")
    expect(tab.page.get_by_role("alert")).to_contain_text("other than the server answered")
    expect(tab.page.locator(".chart")).to_be_hidden()
