"""A proxy on loopback that records what a client sends, and can inject faults."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from testing.processes import http


class RecordingProxy(ThreadingHTTPServer):
    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target, self.url = target, f"http://127.0.0.1:{self.server_port}"
        self.requests = []  # (method, path, headers, body)
        # Given the method, the path and a function that forwards the request, this returns
        # (status, headers, body), or None to drop the connection.
        self.behaviour = lambda method, path, forward: forward()

    @property
    def releases(self):
        return [body for method, _, _, body in self.requests if method == "PUT"]


class _Handler(BaseHTTPRequestHandler):
    def relay_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path, dict(self.headers), body))

        def forward():
            url = self.server.target + self.path
            response = http.request(self.command, url, headers=dict(self.headers), content=body)
            return response.status_code, {}, response.content

        if response := self.server.behaviour(self.command, self.path, forward):
            status, headers, content = response
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_PUT = do_POST = do_DELETE = relay_request

    def log_message(self, *_):
        pass


@contextmanager
def proxy_requests(trial):
    """Route the trial's site through a RecordingProxy."""
    with RecordingProxy(trial.url) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        trial.url = proxy.url
        try:
            yield proxy
        finally:
            trial.url = proxy.target
            proxy.shutdown()
