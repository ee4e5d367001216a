"""A withdrawal does not wait for a long reader, and its erasure is retried until it succeeds."""

import sqlite3
import struct
from contextlib import closing
from uuid import uuid4

import sqlalchemy as sa

from privsurv_server.running import serve_in_background
from privsurv_server.settings import Settings
from privsurv_server.storage.database import Database
from testing.processes import ADMIN_TOKEN, wait_until
from testing.studies import RunningServer

MARKER = 123456.789
COUNT_RELEASES = "SELECT count(data) FROM releases"


def is_marker_on_disk(directory):
    files = directory / "server.db", directory / "server.db-wal"
    return any(struct.pack("<d", MARKER) in file.read_bytes() for file in files)


def store_marked_release(url, directory):
    trial, release_id = RunningServer(url, directory).create_study([{"name": "x"}]), uuid4()
    assert trial.put(range(10), [1] * 10, release=release_id, x=[MARKER] * 10).status_code == 201
    return trial, f"/releases/{release_id}"


def test_withdrawal_returns_during_a_long_read_and_is_erased_after_it(empty_database, tmp_path):
    is_sqlite = empty_database.startswith("sqlite")
    settings = Settings(database_url=empty_database, admin_token=ADMIN_TOKEN)
    with serve_in_background(settings) as url, closing(Database(empty_database)) as database:
        trial, path = store_marked_release(url, tmp_path)
        with database.begin_consistent_read() as reader:
            assert reader.scalar(sa.text(COUNT_RELEASES)) == 1
            assert trial.call(trial.site_token, "DELETE", path, timeout=20).status_code == 204
            assert trial.records == 0
            assert not is_sqlite or is_marker_on_disk(tmp_path)
        assert database.fetch_rows(sa.text(COUNT_RELEASES)) == [(0,)]
        if is_sqlite:
            wait_until(lambda: not is_marker_on_disk(tmp_path), 20)


def test_erasure_pending_at_shutdown_completes_at_the_next_start(tmp_path):
    settings = Settings(database_url=f"sqlite:///{tmp_path}/server.db", admin_token=ADMIN_TOKEN)
    with closing(sqlite3.connect(tmp_path / "server.db")) as reader:
        with serve_in_background(settings) as url:
            trial, path = store_marked_release(url, tmp_path)
            reader.execute("BEGIN")
            reader.execute(COUNT_RELEASES).fetchall()
            trial.call(trial.site_token, "DELETE", path, timeout=20)
        reader.rollback()
        assert is_marker_on_disk(tmp_path)
        with serve_in_background(settings):
            assert not is_marker_on_disk(tmp_path)
