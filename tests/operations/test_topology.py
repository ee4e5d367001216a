"""The compose file's topology as plain processes: Caddy, two replicas and PostgreSQL."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import httpx
import pytest

import privsurv
from testing.caddy import run_caddy
from testing.cohorts import AGE_AND_SEX, create_cohort
from testing.postgres import run_postgres
from testing.processes import ADMIN_TOKEN, find_free_port, is_healthy, start_server, wait_until
from tests.support import COLUMNS

SITE_COUNT, FILE_COUNT, PATIENTS_PER_FILE = 20, 3, 15


@pytest.fixture
def deployment(postgres, tmp_path):
    ports = [find_free_port(), find_free_port()]
    replicas = [f"http://127.0.0.1:{port}" for port in ports]
    # A separate PostgreSQL instance, since the test crashes it.
    with run_caddy(tmp_path, replicas) as proxy, run_postgres() as database:
        url, processes = database.create_database(), {}

        def start_replica(index):
            processes[index] = start_server(url, ports[index], tmp_path / "log")

        try:
            start_replica(0)
            start_replica(1)
            wait_until(lambda: all(map(is_healthy, replicas)))
            yield SimpleNamespace(
                url=proxy.url,
                replicas=replicas,
                authority=proxy.authority,
                database=database,
                processes=processes,
                start_replica=start_replica,
            )
        finally:
            for process in processes.values():
                process.kill()
                process.wait()


def retry_on_server_error(action):
    """Repeat `action` after a failure, as a user would."""
    for _ in range(20):
        with suppress(privsurv.ServerError):
            return action()
    return action()


def test_crashes_neither_lose_nor_duplicate_releases(deployment, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "localhost")
    with pytest.raises(privsurv.ServerError, match="SSL_CERT_FILE"):
        privsurv.Client(deployment.url, ADMIN_TOKEN).studies()
    monkeypatch.setenv("SSL_CERT_FILE", str(deployment.authority))
    assert httpx.get(f"{deployment.url}/metrics").status_code == 404
    admin = privsurv.Client(deployment.url, ADMIN_TOKEN)
    study = admin.create_study("load", alpha=1, time_unit="days", covariates=AGE_AND_SEX)
    tokens = {f"site-{n}": study.create_token("site", f"site-{n}") for n in range(SITE_COUNT)}
    analyst = privsurv.Client(deployment.url, study.create_token("analyst", "a")).study("load")
    acknowledged, phases = [], [threading.Event() for _ in range(FILE_COUNT)]

    def run_hospital(name):
        site = privsurv.Client(deployment.url, tokens[name], home=tmp_path / name).study("load")
        for file, phase in enumerate(phases):
            assert phase.wait(120)
            patients = create_cohort(
                PATIENTS_PER_FILE, seed=file, first_id=file * PATIENTS_PER_FILE
            )
            retry_on_server_error(lambda patients=patients: site.submit(patients, **COLUMNS))
            acknowledged.append(name)
            counts = retry_on_server_error(analyst.summary).sites
            assert counts[name] == (file + 1) * PATIENTS_PER_FILE
            assert all(count % PATIENTS_PER_FILE == 0 for count in counts.values())

    def start_phase(file):
        phases[file].set()
        wait_until(lambda: len(acknowledged) >= file * SITE_COUNT + 3, 120)

    with ThreadPoolExecutor(SITE_COUNT) as pool:
        hospitals = pool.map(run_hospital, tokens)
        start_phase(0)
        deployment.processes[0].kill()
        deployment.processes[0].wait()
        deployment.start_replica(0)
        start_phase(1)
        wait_until(lambda: is_healthy(deployment.replicas[0]))
        start_phase(2)
        deployment.database.crash()
        assert not is_healthy(deployment.replicas[1])
        deployment.database.start()
        list(hospitals)

    assert len(study.releases()) == SITE_COUNT * FILE_COUNT
    for url in deployment.replicas:
        site_counts = privsurv.Client(url, ADMIN_TOKEN).study("load").summary().sites
        assert site_counts == dict.fromkeys(tokens, FILE_COUNT * PATIENTS_PER_FILE)
