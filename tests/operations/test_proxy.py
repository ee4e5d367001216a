"""The deployment's Caddyfile and compose file."""

import json
import ssl
import time
from contextlib import contextmanager
from uuid import uuid4

import httpx
import pytest
import yaml

from privsurv_server.settings import Settings
from testing.caddy import MIN_CADDY_VERSION, run_caddy
from testing.processes import find_free_port, wait_until
from tests.support import ROOT

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
RELEASE_BODY = json.dumps({"alpha": 1, "time": [1] * 2000, "noisy_event": [1] * 2000}).encode()


@contextmanager
def connect_to_proxy(proxy, trial):
    with httpx.Client(
        base_url=f"{proxy.url}/v1/studies/{trial.name}",
        headers={"Authorization": f"Bearer {trial.site_token}"},
        verify=ssl.create_default_context(cafile=proxy.authority),
        timeout=60,
        trust_env=False,
    ) as client:
        wait_until(lambda: is_reachable(client))  # The certificate is saved before it is served.
        yield client


def is_reachable(client):
    try:
        return client.get("/releases").is_success
    except httpx.ConnectError:
        return False


@pytest.fixture
def proxy(server, tmp_path):
    """Caddy in front of one dead replica and one live replica."""
    with run_caddy(tmp_path, [f"http://127.0.0.1:{find_free_port()}", server.url]) as running:
        yield running


def test_requests_with_a_body_fail_over_from_a_dead_replica(server, proxy):
    trial = server.create_study()
    analyst_headers = {"Authorization": f"Bearer {trial.analyst_token}"}
    with connect_to_proxy(proxy, trial) as client:
        uploads = [client.put(f"/releases/{uuid4()}", content=RELEASE_BODY) for _ in range(2)]
        queries = [client.post("/summary", json={}, headers=analyst_headers) for _ in range(2)]
    assert [response.status_code for response in uploads + queries] == [201, 201, 200, 200]
    assert trial.records == 4000
    assert "alt-svc" not in queries[0].headers  # It would advertise HTTP/3.


def test_slow_upload_outlasts_the_retry_duration_and_the_proxys_shutdown(server, proxy):
    def iter_chunks():
        for start in range(0, len(RELEASE_BODY), 1000):  # 6.5 s, and `lb_try_duration` is 5 s.
            if start == 6000:
                proxy.process.terminate()
            yield RELEASE_BODY[start : start + 1000]
            time.sleep(0.5)

    trial, headers = server.create_study(), {"Content-Length": str(len(RELEASE_BODY))}
    with connect_to_proxy(proxy, trial) as client:
        response = client.put(f"/releases/{uuid4()}", content=iter_chunks(), headers=headers)
    assert (response.status_code, trial.records) == (201, 2000)
    assert proxy.process.wait(60) == 0


def test_compose_passes_every_setting_and_an_empty_one_keeps_its_default(monkeypatch):
    environment, defaults = SERVICES["server"]["environment"], Settings()
    for field in Settings.model_fields.keys() - {"database_url", "database_password_file"}:
        variable = f"PRIVSURV_{field.upper()}"
        assert environment[variable] == f"${{{variable}:-}}"
        monkeypatch.setenv(variable, "")
    assert Settings() == defaults


def test_compose_runs_the_tested_caddy_and_lets_requests_finish():
    proxy = SERVICES["proxy"]
    assert tuple(map(int, proxy["image"].removeprefix("caddy:").split("."))) >= MIN_CADDY_VERSION
    assert proxy["stop_grace_period"] == SERVICES["server"]["stop_grace_period"]
