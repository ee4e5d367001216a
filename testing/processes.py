"""Server subprocesses on loopback."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

ADMIN_TOKEN = "admin-token-for-tests"
BIN = Path(sys.executable).parent

http = httpx.Client(timeout=60, trust_env=False)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"The condition was not met in {timeout_seconds} s."
        time.sleep(0.05)


def is_healthy(url):
    try:
        return http.get(f"{url}/healthz").status_code == 200
    except httpx.TransportError:
        return False


def start_server(database_url, port, log_path, *arguments, **environment):
    """Start `privsurv-server serve` in a subprocess, without waiting for it to listen."""
    settings = {"PRIVSURV_DATABASE_URL": database_url, "PRIVSURV_ADMIN_TOKEN": ADMIN_TOKEN}
    with Path(log_path).open("a") as file:
        return subprocess.Popen(
            [BIN / "privsurv-server", "serve", "--port", str(port), *arguments],
            env=os.environ | settings | environment,
            stdout=file,
            stderr=file,
        )


def run_server_command(database_url, *arguments, cwd=None, text=True, **environment):
    environment = os.environ | {"PRIVSURV_DATABASE_URL": database_url} | environment
    command = [BIN / "privsurv-server", *arguments]
    return subprocess.run(
        command, env=environment, cwd=cwd, capture_output=True, text=text, timeout=120
    )


@contextmanager
def run_server_process(database_url, log_path, *arguments, **environment):
    port = find_free_port()
    process = start_server(database_url, port, log_path, *arguments, **environment)
    try:
        wait_until(lambda: process.poll() is not None or is_healthy(f"http://127.0.0.1:{port}"))
        assert process.poll() is None, Path(log_path).read_text()
        yield f"http://127.0.0.1:{port}", process
    finally:
        process.terminate()
        process.wait()
