import os
from contextlib import contextmanager

import matplotlib
import pytest
from hypothesis import HealthCheck, settings

from privsurv_server.running import serve_in_background
from privsurv_server.settings import Settings
from testing.postgres import find_postgres_bin, run_postgres
from testing.processes import ADMIN_TOKEN
from testing.studies import RunningServer

matplotlib.use("Agg")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail a test that would be skipped.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"Skips are not allowed: {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def _isolate_environment(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("PRIVSURV_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PRIVSURV_HOME", str(tmp_path / "default-home"))


@pytest.fixture(scope="session")
def postgres():
    if find_postgres_bin() is None:
        pytest.skip("PostgreSQL is not installed")
    with run_postgres() as running:
        yield running


@contextmanager
def _run_server(directory, database_url):
    with serve_in_background(Settings(database_url=database_url, admin_token=ADMIN_TOKEN)) as url:
        yield RunningServer(url, directory)


def _create_database(request, directory):
    if request.param == "sqlite":
        return f"sqlite:///{directory}/server.db"
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A real server on SQLite. `server.create_study()` creates a study with its own ledger."""
    directory = tmp_path_factory.mktemp("server")
    with _run_server(directory, f"sqlite:///{directory}/server.db") as running:
        yield running


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def either_server(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    with _run_server(directory, _create_database(request, directory)) as running:
        yield running


@pytest.fixture(params=["sqlite", "postgresql"])
def empty_database(request, tmp_path):
    return _create_database(request, tmp_path)
