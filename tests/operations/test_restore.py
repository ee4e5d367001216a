"""A restore undoes no revocation, withdrawal or closure without the admin's confirmation."""

import sqlite3
from contextlib import closing
from uuid import uuid4

import pytest
import sqlalchemy as sa

from privsurv_server.storage import backup, schema
from privsurv_server.storage.database import Database
from testing.processes import ADMIN_TOKEN
from testing.studies import RunningServer, send_request, serve_database
from tests.support import DATA

TIMES, STATUSES = range(1, 11), [0, 1] * 5


def test_restored_study_is_paused_until_admin_repeats_decisions(empty_database, tmp_path):
    source_url, backup_file = f"sqlite:///{tmp_path}/source.db", tmp_path / "backup.db"
    backed_up_id, later_id, tombstone_id = uuid4(), uuid4(), uuid4()
    with serve_database(source_url) as url:
        trial = RunningServer(url, tmp_path).create_study()
        trial.put(TIMES, STATUSES)
        trial.put(TIMES, STATUSES, release=backed_up_id)
        trial.call(ADMIN_TOKEN, "DELETE", f"/releases/{tombstone_id}")
        analyst_token_id = trial.admin.tokens()[1].id
        backup.create_backup(sa.make_url(source_url), backup_file)
        assert trial.put(TIMES, STATUSES, release=later_id).status_code == 201
    backup.restore_backup(backup_file, sa.make_url(empty_database))

    with serve_database(empty_database) as trial.url:
        refused = [
            trial.post("curves"),
            trial.put(TIMES, STATUSES, release=later_id),
            trial.call(trial.site_token, "GET"),
            trial.call(trial.site_token, "DELETE", f"/releases/{backed_up_id}"),
            send_request(trial.url, trial.analyst_token, "GET", "/v1/me"),
            trial.call(ADMIN_TOKEN, "POST", "/summary"),
            trial.call(ADMIN_TOKEN, "GET", "/export"),
        ]
        assert [response.status_code for response in refused] == [423] * len(refused)
        assert "privsurv study resume" in refused[0].json()["detail"]
        for path in "/tokens", "/releases", "/audit":
            assert trial.call(ADMIN_TOKEN, "GET", path).status_code == 200
        for method, path in [
            ("DELETE", f"/tokens/{analyst_token_id}"),
            ("DELETE", f"/releases/{backed_up_id}"),
            ("DELETE", f"/releases/{later_id}"),
            ("DELETE", f"/releases/{later_id}"),
            ("POST", "/reopen"),
            ("POST", "/close"),
        ]:
            assert trial.call(ADMIN_TOKEN, method, path).status_code == 204
        assert trial.call(ADMIN_TOKEN, "GET").json()["paused"]

        assert trial.call(ADMIN_TOKEN, "POST", "/resume").status_code == 204
        info = trial.call(ADMIN_TOKEN, "GET").json()
        assert (info["paused"], info["closed"], info["records"]) == (False, True, 10)
        assert trial.post("curves").status_code == 401
        assert trial.call(ADMIN_TOKEN, "POST", "/curves").status_code == 200
        for release_id in backed_up_id, later_id, tombstone_id:
            assert trial.put(TIMES, STATUSES, release=release_id).status_code == 410
        tombstones = trial.call(trial.site_token, "GET", "/releases").json()["tombstones"]
        assert set(tombstones) == {str(later_id), str(tombstone_id)}
        audit_log = trial.call(ADMIN_TOKEN, "GET", "/audit").json()["entries"]
        assert [entry["action"] for entry in audit_log[-3:]] == [
            "withdraw unknown release",
            "close study",
            "resume study",
        ]

    with serve_database(f"sqlite:///{backup_file}") as trial.url:  # The backup file, served as is.
        assert trial.post("curves").status_code == 423


@pytest.mark.parametrize("revision", ["1", "2", "3"])
def test_earlier_revision_is_paused_by_restore_but_not_by_migration(
    revision, empty_database, tmp_path
):
    old_file, backup_file = tmp_path / "old.db", tmp_path / "backup.db"
    with closing(sqlite3.connect(old_file)) as connection:
        connection.executescript((DATA / f"version-{revision}" / "server.sql").read_text())
    backup.create_backup(sa.make_url(f"sqlite:///{old_file}"), backup_file)
    backup.restore_backup(backup_file, sa.make_url(empty_database))
    for database_url, expected_paused in (empty_database, True), (f"sqlite:///{old_file}", False):
        with serve_database(database_url) as url:
            info = send_request(url, ADMIN_TOKEN, "GET", "/v1/studies/kept").json()
        assert (info["paused"], info["records"]) == (expected_paused, 3)


def test_migration_from_revision_2_leaves_existing_studies_unpaused(empty_database):
    with closing(Database(empty_database)) as database:
        schema.migrate_database(database, "2")
        with database.begin_write() as connection:
            connection.execute(
                sa.text(
                    "INSERT INTO studies VALUES"
                    f" ('{uuid4().hex}', 's', '{{}}', '{uuid4().hex}', false, '2026-01-01')"
                )
            )
        schema.migrate_database(database)
        assert database.fetch_rows(sa.text("SELECT name, paused FROM studies")) == [("s", False)]


def test_site_cannot_create_a_tombstone(either_server):
    trial, release_id = either_server.create_study(), uuid4()
    south_token = trial.admin.create_token("site", "south")
    assert trial.call(south_token, "DELETE", f"/releases/{release_id}").status_code == 404
    assert trial.put(TIMES, STATUSES, release=release_id).status_code == 201
