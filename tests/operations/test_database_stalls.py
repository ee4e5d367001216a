"""Requests while the database is suspended, or while another connection holds its locks."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager

import psycopg
import pytest

from privsurv_server.storage import postgresql
from testing.processes import ADMIN_TOKEN, http, wait_until
from testing.studies import RunningServer, serve_database

REQUEST_COUNT = 50  # More than the server's connections and threads.


@pytest.fixture(autouse=True)
def _shorten_timeouts(monkeypatch):
    monkeypatch.setattr(postgresql, "_IDLE_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setitem(postgresql._CONNECTION_PARAMETERS, "connect_timeout", 2)  # The minimum.


@contextmanager
def hold_write_lock(database_url):
    if database_url.startswith("sqlite"):
        connection = sqlite3.connect(database_url.removeprefix("sqlite:///"), isolation_level=None)
        statement = "BEGIN IMMEDIATE"
    else:
        connection, statement = psycopg.connect(database_url), "LOCK studies IN EXCLUSIVE MODE"
    with closing(connection):
        connection.execute(statement)
        yield connection


def create_token(trial, index):
    body = {"role": "site", "name": f"site-{index}"}
    return trial.call(ADMIN_TOKEN, "POST", "/tokens", json=body).status_code


def count_requests_in_flight(url):
    lines = http.get(f"{url}/metrics", timeout=10).text.splitlines()
    return next(float(s.split()[1]) for s in lines if s.startswith("privsurv_requests_in_flight"))


def test_reads_continue_while_writers_wait_for_a_lock(empty_database, tmp_path):
    with serve_database(empty_database) as url, ThreadPoolExecutor(REQUEST_COUNT) as pool:
        trial = RunningServer(url, tmp_path).create_study()
        trial.put(range(10), [1] * 10)
        with hold_write_lock(empty_database):
            writes = [pool.submit(create_token, trial, index) for index in range(REQUEST_COUNT)]
            wait_until(lambda: count_requests_in_flight(url) > REQUEST_COUNT)
            assert trial.call(trial.analyst_token, "GET", timeout=10).json()["records"] == 10
            assert trial.get_curve()["patients"] == 10
            assert not wait(writes, timeout=1).done  # A lock wait outlasts the idle timeout.
        assert [write.result() for write in writes] == [201] * REQUEST_COUNT


def test_suspended_postgresql_gives_503_until_it_resumes(postgres, tmp_path):
    database_url = postgres.create_database()
    with serve_database(database_url) as url, ThreadPoolExecutor(REQUEST_COUNT + 1) as pool:
        trial = RunningServer(url, tmp_path).create_study()

        def describe_study(_=None):
            return trial.call(trial.analyst_token, "GET", timeout=20)

        with hold_write_lock(database_url) as connection:
            blocked_upload = pool.submit(trial.put, range(10), [1] * 10)
            wait_until(
                lambda: connection.execute("SELECT 1 FROM pg_locks WHERE NOT granted").rowcount
            )
            with postgres.suspend():
                responses = [
                    *pool.map(describe_study, range(REQUEST_COUNT)),
                    blocked_upload.result(),
                ]
        assert {(r.status_code, r.headers["retry-after"]) for r in responses} == {(503, "1")}
        wait_until(
            lambda: describe_study().is_success and trial.put(range(10), [1] * 10).is_success
        )
        assert trial.records == 10
