"""Proxies, certificates, timeouts and retries, against servers that the tests start on loopback."""

import http.server
import os
import shutil
import socket
import ssl
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from email.utils import formatdate

import pytest

import privsurv
from privsurv import InputError, ServerError, _http
from privsurv._http import Connection
from privsurv_shared.limits import PROTOCOL_VERSION
from testing.processes import find_free_port

SERVER_DATE = "Sun, 06 Nov 1994 08:49:37 GMT"


class EmptyStudyListHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        type(self).protocol_header = self.headers["Privsurv-Protocol"]
        body = b'{"role": "analyst", "name": "a", "studies": []}'
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def tls_context(tmp_path_factory):
    """A server's context with a self-signed certificate, and the certificate's path."""
    if not shutil.which("openssl"):
        pytest.skip("OpenSSL is not installed")
    certificate_directory = tmp_path_factory.mktemp("tls")
    openssl_command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        " -keyout key.pem -out cert.pem -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(
        openssl_command.split(), cwd=certificate_directory, check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate_directory / "cert.pem", certificate_directory / "key.pem")
    return context, str(certificate_directory / "cert.pem")


@pytest.fixture(scope="module")
def tls_server(tls_context):
    context, certificate_path = tls_context
    with http.server.HTTPServer(("127.0.0.1", 0), EmptyStudyListHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"https://127.0.0.1:{server.server_port}", certificate_path
        server.shutdown()


@pytest.fixture
def url(tls_server, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SSL_CERT_FILE", tls_server[1])
    return tls_server[0]


def test_requests_state_protocol_version(url):
    EmptyStudyListHandler.protocol_header = None
    privsurv.Client(url, "token").studies()
    assert EmptyStudyListHandler.protocol_header == str(PROTOCOL_VERSION)


def test_private_ca_is_trusted_only_with_ssl_cert_file(url, monkeypatch):
    assert privsurv.Client(url, "token").studies() == []
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(ServerError, match=r"not trusted .* set SSL_CERT_FILE"):
        privsurv.Client(url, "token").studies()


def test_no_proxy_accepts_bracketed_ipv6_address(url, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{find_free_port()}")
    monkeypatch.setenv("NO_PROXY", "localhost,[::1],127.0.0.1")
    assert privsurv.Client(url, "token").studies() == []


def test_unreachable_proxy_error_omits_password(url, monkeypatch):
    proxy = f"127.0.0.1:{find_free_port()}"
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:hunter2@{proxy}")
    with pytest.raises(ServerError, match=f"through the proxy at {proxy}") as caught:
        privsurv.Client(url, "token").studies()
    assert "hunter2" not in str(caught.value)


def test_invalid_proxy_url_error_names_variable(url, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "ftp://127.0.0.1:many")
    with pytest.raises(InputError, match="HTTPS_PROXY"):
        privsurv.Client(url, "token")


def test_plain_http_bypasses_proxy(trial, monkeypatch):
    for name in ("HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{find_free_port()}")
    monkeypatch.setenv("NO_PROXY", "")
    assert trial.site.info().name == trial.name


class ScriptedHandler(http.server.BaseHTTPRequestHandler):
    """Sends the server's next (status, headers). A status of None sends nothing."""

    def do_PUT(self):
        body, length = bytearray(), int(self.headers.get("Content-Length", 0))
        while len(body) < length and (chunk := self.rfile.read(min(2**16, length - len(body)))):
            body += chunk
            self.server.stopped.wait(self.server.chunk_delay)
        self.server.requests.append((self.headers, bytes(body)))
        status, headers = self.server.responses.pop(0)
        if status is None:
            self.server.stopped.wait()
            return
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": "0"}).items():
            self.send_header(name, value)
        self.end_headers()

    def do_CONNECT(self):
        self.do_PUT()


@contextmanager
def serve_responses(*responses, context=None, chunk_delay=0):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), ScriptedHandler) as server:
        server.responses, server.requests = list(responses), []
        server.chunk_delay, server.stopped = chunk_delay, threading.Event()
        server.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if context else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.stopped.set()
            server.shutdown()


def send_request(server_url, content=None):
    with closing(Connection(server_url, "token")) as connection:
        return connection.send("PUT", "/", content)


@pytest.fixture
def delays(monkeypatch):
    """The whole seconds of each delay before a retry, which is skipped."""
    recorded = []
    monkeypatch.setattr(time, "sleep", lambda seconds: recorded.append(int(seconds)))
    return recorded


@pytest.mark.usefixtures("url")
def test_upload_may_take_longer_than_the_idle_timeout(tls_context, monkeypatch):
    monkeypatch.setattr(_http, "_IDLE_TIMEOUT_SECONDS", 1.5)
    content = bytes(range(256)) * 2**17  # 512 chunks, which take over 2.5 s.
    with serve_responses((200, {}), context=tls_context[0], chunk_delay=0.005) as server:
        send_request(server.url, content)
    [(headers, body)] = server.requests
    assert body == content
    assert "Transfer-Encoding" not in headers


def test_retry_sends_the_whole_body_again(delays):
    content = bytes(range(256)) * 1000
    with serve_responses((503, {}), (200, {})) as server:
        send_request(server.url, content)
    assert [body for _, body in server.requests] == [content, content]


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(
    ("retry_after", "expected_delay"),
    [
        ("90", 90),
        ("Sun, 06 Nov 1994 08:50:07 GMT", 30),
        ("Sunday, 06-Nov-94 08:50:07 GMT", 30),
        ("Sun Nov  6 08:50:07 1994", 30),
        ("Sun, 06 Nov 1994 08:00:00 GMT", 0),
        ("soon", 0),
        ("-5", 0),
    ],
)
def test_retry_after_is_seconds_or_a_date_on_the_servers_clock(
    delays, status, retry_after, expected_delay
):
    headers = {"Retry-After": retry_after, "Date": SERVER_DATE}
    with serve_responses((status, headers), (200, {})) as server:
        send_request(server.url)
    assert delays == [expected_delay]


def test_long_retry_after_is_reported_and_not_retried_early(delays):
    headers = {"Retry-After": formatdate(time.time() + 3650, usegmt=True)}
    with (
        serve_responses((503, headers)) as server,
        pytest.raises(ServerError, match=r"retry in 3,6\d\d seconds"),
    ):
        send_request(server.url)
    assert delays == []


def test_read_timeout_is_not_retried(delays, monkeypatch):
    monkeypatch.setattr(_http, "_IDLE_TIMEOUT_SECONDS", 0.2)
    with (
        serve_responses((None, {}), (200, {})) as server,
        pytest.raises(ServerError, match=r"idle for 0\.2 seconds"),
    ):
        send_request(server.url)
    assert delays == []


@pytest.mark.parametrize(
    ("statuses", "message"),
    [([407], "requires valid credentials"), ([403], "403 Forbidden"), ([503, 407], "credentials")],
)
def test_only_transient_proxy_errors_are_retried(url, delays, monkeypatch, statuses, message):
    with serve_responses(*((status, {}) for status in statuses)) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        with pytest.raises(ServerError, match=message):
            send_request(url)
    assert len(proxy.requests) == len(delays) + 1 == len(statuses)


@pytest.mark.parametrize("port", [0, -1, 65536, 73906])
def test_port_out_of_range_is_refused(url, monkeypatch, port):
    with pytest.raises(InputError, match="server URL must be from 1 to 65535"):
        Connection(f"https://127.0.0.1:{port}", "token")
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{port}")
    with pytest.raises(InputError, match="ALL_PROXY must be from 1 to 65535"):
        Connection(url, "token")
