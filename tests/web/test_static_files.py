"""Static files and their response headers. These tests need no browser."""

import pytest

from testing.processes import http

PLOTLY_PATH = "/static/vendor/plotly.min.js"


@pytest.mark.parametrize("path", ["/", "/docs"])
def test_csp_forbids_other_hosts_and_inline_scripts(server, path):
    header = http.get(server.url + path).headers["content-security-policy"]
    policy = {name: sources for name, *sources in map(str.split, header.split(";"))}
    assert policy["default-src"] == policy["frame-ancestors"] == ["'none'"]
    assert policy["script-src"] == policy["connect-src"] == ["'self'"]
    allowed = {source for sources in policy.values() for source in sources}
    assert allowed <= {"'none'", "'self'", "'unsafe-inline'", "data:", "blob:"}


def test_plotly_is_compressed_and_cached(server):
    compressed = http.get(server.url + PLOTLY_PATH)
    plain = http.get(server.url + PLOTLY_PATH, headers={"Accept-Encoding": "identity"})
    assert compressed.content == plain.content
    assert compressed.num_bytes_downloaded < plain.num_bytes_downloaded / 2
    revalidated = http.get(
        server.url + PLOTLY_PATH, headers={"If-None-Match": compressed.headers["etag"]}
    )
    assert (revalidated.status_code, revalidated.content) == (304, b"")
    other = http.get(
        f"{server.url}/static/main.js", headers={"If-None-Match": compressed.headers["etag"]}
    )
    assert other.status_code == 200


def test_answers_are_not_compressed(trial):
    response = trial.post("curves")
    assert len(response.content) > 10_000
    assert "content-encoding" not in response.headers


@pytest.mark.parametrize(
    "name", ["absent.js", "%2e%2e/__init__.py", "vendor/%2e%2e/__init__.py", ""]
)
def test_files_outside_static_directories_are_not_served(server, name):
    assert http.get(f"{server.url}/static/{name}").status_code == 404
