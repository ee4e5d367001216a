"""Caddy on loopback, with the deployment's Caddyfile."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from testing.processes import find_free_port, wait_until

MIN_CADDY_VERSION = (2, 11)
_CADDYFILE = Path(__file__).parents[1] / "deploy" / "Caddyfile"


@dataclass
class RunningProxy:
    url: str
    authority: Path  # The root certificate.
    process: subprocess.Popen


def read_caddy_version():
    """Return the major and minor version of the Caddy on PATH, or () if there is none."""
    if not shutil.which("caddy"):
        return ()
    output = subprocess.check_output(["caddy", "version"], text=True)
    return tuple(map(int, re.findall(r"\d+", output)[:2]))


@contextmanager
def run_caddy(directory, upstream_urls, extra_sites=""):
    """Proxy to `upstream_urls`, in place of Docker's DNS. Skip the test if Caddy is too old."""
    if read_caddy_version() < MIN_CADDY_VERSION:
        pytest.skip("Caddy {}.{} or later is not installed".format(*MIN_CADDY_VERSION))
    upstreams = f"to {' '.join(upstream_urls)}"
    config = re.sub(r"dynamic a .*?\n\t\t}", upstreams, _CADDYFILE.read_text(), flags=re.DOTALL)
    options = "admin off\nauto_https disable_redirects\ndefault_bind 127.0.0.1"
    (directory / "Caddyfile").write_text(config.replace("admin off", options) + extra_sites)
    address = f"localhost:{find_free_port()}"
    environment = os.environ | dict.fromkeys(["XDG_DATA_HOME", "XDG_CONFIG_HOME"], str(directory))
    environment["PRIVSURV_DOMAIN"] = address
    log_file = directory / "caddy.log"
    with log_file.open("w") as log:
        process = subprocess.Popen(["caddy", "run"], cwd=directory, env=environment, stderr=log)
    try:
        wait_until(
            lambda: process.poll() is not None or list(directory.glob("caddy/cert*/*/*/*.crt"))
        )
        assert process.poll() is None, log_file.read_text()
        authority = directory / "caddy/pki/authorities/local/root.crt"
        yield RunningProxy(f"https://{address}", authority, process)
    finally:
        process.kill()
        process.wait()
