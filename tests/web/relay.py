"""A loopback TCP relay that can stall a response."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


class Relay(socketserver.ThreadingTCPServer):
    """Forwards only `bytes_allowed` of the response to a request that contains `stall_on`."""

    daemon_threads = True
    stall_on, bytes_allowed = None, 0

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), None)
        self.target = "127.0.0.1", urlsplit(target).port
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.stalled, self.client_disconnected = threading.Event(), threading.Event()

    def stall(self, marker, bytes_allowed=0):
        self.stall_on, self.bytes_allowed = marker, bytes_allowed
        self.stalled.clear()
        self.client_disconnected.clear()

    def finish_request(self, browser, _):
        remaining_bytes = None
        with socket.create_connection(self.target) as server, suppress(ConnectionError):
            while chunk := (source := select.select([browser, server], [], [])[0][0]).recv(2**16):
                if source is browser:
                    if self.stall_on and self.stall_on in chunk:
                        remaining_bytes = self.bytes_allowed
                    server.sendall(chunk)
                    continue
                browser.sendall(chunk[:remaining_bytes])
                if remaining_bytes is not None:
                    remaining_bytes = max(remaining_bytes - len(chunk), 0)
                    if not remaining_bytes:
                        self.stalled.set()
        if remaining_bytes is not None:
            self.client_disconnected.set()


@contextmanager
def start_relay(url):
    with Relay(url) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()
