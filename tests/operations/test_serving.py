"""The `privsurv-server` command, as processes on both databases."""

import json
import os
import re
import signal
import socket
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from uuid import uuid4

import psutil
import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from privsurv_server.running import serve_in_background
from privsurv_server.settings import Settings
from privsurv_server.storage import schema, tables
from privsurv_server.storage.database import Database
from testing.processes import (
    ADMIN_TOKEN,
    BIN,
    find_free_port,
    http,
    is_healthy,
    run_server_command,
    run_server_process,
    start_server,
    wait_until,
)
from testing.studies import RunningServer, send_request, serve_database

RELEASE_BODY = b'{"alpha": 1, "time": [1], "noisy_event": [1]}'


def test_migrations_match_table_metadata(empty_database):
    with closing(Database(empty_database)) as database:
        schema.migrate_database(database)
        with database.begin_consistent_read() as connection:
            assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_concurrent_replicas_migrate_once_and_generate_one_admin_token(empty_database, tmp_path):
    ports, log = [find_free_port() for _ in range(3)], tmp_path / "log"
    replicas = [start_server(empty_database, port, log, PRIVSURV_ADMIN_TOKEN="") for port in ports]
    urls = [f"http://127.0.0.1:{port}" for port in ports]
    try:
        wait_until(lambda: all(map(is_healthy, urls)))
        [token] = re.findall(r"psv_\S+", log.read_text())
        assert [send_request(url, token, "GET", "/v1/me").status_code for url in urls] == [200] * 3
    finally:
        for replica in replicas:
            replica.terminate()
            replica.wait()
    with serve_in_background(Settings(database_url=empty_database, admin_token=ADMIN_TOKEN)) as url:
        assert send_request(url, token, "GET", "/v1/me").status_code == 401


def test_logs_are_json_with_no_value_or_token_and_metrics_count_every_live_worker(
    tmp_path, temporary_directory
):
    log = tmp_path / "log"
    with run_server_process(f"sqlite:///{tmp_path}/server.db", log, "--workers", "2") as (
        url,
        process,
    ):
        trial = RunningServer(url, tmp_path).create_study([{"name": "x"}])
        trial.put([1] * 10, [1] * 10, x=["CANARY"] * 10)
        send_request(url, "psv_CANARY", "GET", "/v1/studies/CANARY?token=CANARY")
        with closing(sqlite3.connect(tmp_path / "server.db")) as database:
            database.execute(
                "CREATE TRIGGER fault BEFORE INSERT ON releases"
                " BEGIN SELECT RAISE(ABORT, 'CANARY'); END"
            )
        failure = trial.put([1] * 10, [1] * 10, x=[1] * 10)
        trial.call(ADMIN_TOKEN, "DELETE", "/releases/CANARY")
        trial.call(ADMIN_TOKEN, "DELETE", f"/releases/{(release_id := uuid4())}")
        for _ in range(8):
            trial.call(trial.analyst_token, "GET", headers={"Connection": "close"})
        expected_metric = 'privsurv_requests_total{route="describe_study",status="200"} 8.0'
        wait_until(lambda: expected_metric in http.get(f"{url}/metrics").text, 5)
        assert_gauge_excludes_killed_worker(url, process, tmp_path)
    assert list(temporary_directory.iterdir()) == []
    assert (failure.status_code, failure.headers["content-type"]) == (
        500,
        "application/problem+json",
    )
    assert not re.search(f"CANARY|psv_|{ADMIN_TOKEN}", log.read_text() + failure.text)
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert any(line.get("release_id") == str(release_id) for line in lines)
    assert any("stack" in line for line in lines)
    assert any(line.get("name") == "north" and line["status"] == 422 for line in lines)
    assert (tmp_path / "server.db").stat().st_mode & 0o077 == 0


@contextmanager
def start_upload(url, directory):
    """Yield a socket on which the server is waiting for RELEASE_BODY."""
    trial = RunningServer(url, directory).create_study(min_release=1)
    with socket.create_connection(("127.0.0.1", int(url.rsplit(":")[2]))) as connection:
        connection.sendall(
            f"PUT /v1/studies/{trial.name}/releases/{uuid4()} HTTP/1.1\r\nHost: localhost\r\n"
            f"Authorization: Bearer {trial.site_token}\r\nExpect: 100-continue\r\n"
            f"Content-Length: {len(RELEASE_BODY)}\r\n\r\n".encode()
        )
        assert b"100 Continue" in connection.recv(4096)
        yield connection


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    """The directory in which subprocesses create their temporary files."""
    (directory := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(directory))
    return directory


def test_sigterm_completes_upload_and_leaves_no_temporary_file(tmp_path, temporary_directory):
    with (
        run_server_process(f"sqlite:///{tmp_path}/server.db", tmp_path / "log") as (url, process),
        start_upload(url, tmp_path) as connection,
    ):
        process.send_signal(signal.SIGTERM)
        wait_until(lambda: not is_healthy(url))
        connection.sendall(RELEASE_BODY)
        assert connection.recv(4096).startswith(b"HTTP/1.1 201")
    assert list(temporary_directory.iterdir()) == []


def test_sigterm_removes_the_temporary_copy_of_a_piped_backup(tmp_path, temporary_directory):
    database_url = f"sqlite:///{tmp_path}/server.db"
    with serve_database(database_url) as url:  # The backup must exceed the pipe's buffer.
        RunningServer(url, tmp_path).create_study().put(range(20_000), [1] * 20_000)
    command, environment = (
        [BIN / "privsurv-server", "backup", "-"],
        {"PRIVSURV_DATABASE_URL": database_url},
    )
    with subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE) as process:
        assert process.stdout.read(6) == b"SQLite"
        assert list(temporary_directory.glob("*/backup.db"))
        process.terminate()
        process.communicate()
    assert (process.returncode, list(temporary_directory.iterdir())) == (143, [])


def assert_gauge_excludes_killed_worker(url, process, directory):
    def has_requests_in_flight(count):
        metrics = http.get(f"{url}/metrics", headers={"Connection": "close"}).text
        return f"privsurv_requests_in_flight {count + 1}.0" in metrics  # With this request.

    with start_upload(url, directory) as upload:
        wait_until(lambda: has_requests_in_flight(1))
        [worker] = [
            child
            for child in psutil.Process(process.pid).children()
            if upload.getsockname() in [connection.raddr for connection in child.net_connections()]
        ]
        worker.kill()
        worker.wait(60)
        wait_until(lambda: has_requests_in_flight(0), 10)


@pytest.mark.parametrize("arguments", [["serve"], ["backup", "never.db"]])
def test_invalid_database_url_is_reported_without_echo(arguments):
    run = run_server_command("not a url, with a SECRET", *arguments)
    assert (run.returncode, run.stderr.count("\n")) == (1, 1)
    assert "PRIVSURV_DATABASE_URL" in run.stderr and "SECRET" not in run.stderr


def test_database_at_newer_revision_is_rejected(tmp_path):
    with closing(sqlite3.connect(tmp_path / "server.db")) as database, database:
        database.execute("CREATE TABLE alembic_version AS SELECT '999' AS version_num")
    assert "newer privsurv" in run_server_command(f"sqlite:///{tmp_path}/server.db", "serve").stderr


@pytest.mark.parametrize("token", ["ab", "fifteen-letters", "a long phrase with some spaces"])
def test_weak_admin_token_prevents_startup(tmp_path, token):
    run = run_server_command(f"sqlite:///{tmp_path}/server.db", "serve", PRIVSURV_ADMIN_TOKEN=token)
    assert (run.returncode, "openssl rand" in run.stderr) == (1, True)
    assert token not in run.stderr.split()


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_non_utf8_database_prevents_startup(postgres, encoding):
    url = postgres.create_database(f"ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0")
    run = run_server_command(url, "serve")
    assert (run.returncode, run.stderr.count("\n")) == (1, 1)
    assert encoding in run.stderr and "--encoding UTF8" in run.stderr


def test_health_check_fails_while_database_is_suspended_or_read_only(postgres, tmp_path):
    database = postgres.create_database()
    name = database.rsplit("/")[-1]
    settings = Settings(database_url=database, admin_token=ADMIN_TOKEN)
    with (
        serve_in_background(settings) as url,
        psycopg.connect(database, autocommit=True) as operator,
    ):
        trial = RunningServer(url, tmp_path).create_study()
        other_backends = "FROM pg_stat_activity WHERE datname = %s AND pid <> pg_backend_pid()"
        backends = [
            psutil.Process(pid)
            for [pid] in operator.execute(f"SELECT pid {other_backends}", [name])
        ]
        try:
            for backend in backends:
                backend.suspend()
            assert http.get(f"{url}/healthz").status_code == 503
        finally:
            for backend in backends:
                backend.resume()
        wait_until(lambda: is_healthy(url))

        for read_only, health, upload in ("on", 503, 507), ("off", 200, 201):
            operator.execute(
                f"ALTER DATABASE {name} SET default_transaction_read_only = {read_only}"
            )
            operator.execute(f"SELECT pg_terminate_backend(pid, 5000) {other_backends}", [name])
            assert http.get(f"{url}/healthz").status_code == health
            assert trial.put(range(10), [1] * 10).status_code == upload


def test_full_disk_gives_507_and_fails_health_check_until_space_is_freed(tmp_path):
    with run_server_process(f"sqlite:///{tmp_path}/server.db", os.devnull) as (url, process):
        trial, server = RunningServer(url, tmp_path).create_study(), psutil.Process(process.pid)
        server.rlimit(psutil.RLIMIT_FSIZE, (2**19, psutil.RLIM_INFINITY))
        refused = trial.put(range(100_000), [1] * 100_000)
        assert (refused.status_code, "disk is full" in refused.text) == (507, True)
        assert (is_healthy(url), trial.records) == (False, 0)
        server.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY, psutil.RLIM_INFINITY))
        assert is_healthy(url)
