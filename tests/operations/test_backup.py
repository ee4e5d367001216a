"""Backup and restore, on both databases."""

import os
import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

from privsurv_server.cli import main
from privsurv_server.running import prepare_database, serve_in_background
from privsurv_server.settings import Settings
from testing.cohorts import AGE_AND_SEX, create_cohort
from testing.processes import ADMIN_TOKEN
from testing.studies import RunningServer, send_request
from tests.support import COLUMNS, DATA


def run_server_cli(database_url, *arguments):
    mask = os.umask(0o022)  # The command restricts it for the whole process.
    try:
        environment = {"PRIVSURV_DATABASE_URL": database_url}
        return CliRunner().invoke(
            main, list(map(str, arguments)), env=environment, catch_exceptions=False
        )
    finally:
        os.umask(mask)


@pytest.fixture
def revision_1_file(tmp_path):
    """A SQLite database at revision 1, the only file in its directory."""
    with closing(sqlite3.connect(tmp_path / "old.db")) as database:
        database.executescript((DATA / "version-1" / "server.sql").read_text())
    return tmp_path / "old.db"


def test_backup_restores_completely_into_the_other_database(empty_database, postgres, tmp_path):
    with serve_in_background(Settings(database_url=empty_database, admin_token=ADMIN_TOKEN)) as url:
        trial = RunningServer(url, tmp_path).create_study(AGE_AND_SEX)
        trial.site.submit(create_cohort(), **COLUMNS)
        trial.site.withdraw(trial.site.submit(create_cohort(20, 1, 500), **COLUMNS).release)
        table_study = RunningServer(url, tmp_path).create_study(mechanism="table", intervals=[1])
        table_study.put_table([5, -1, 30])
        exported = table_study.admin.export()
        before = trial.run_query("curves"), trial.site.releases(), trial.admin.audit_log()
        assert run_server_cli(empty_database, "backup", tmp_path / "backup.db").exit_code == 0
    assert (
        "already holds" in run_server_cli(empty_database, "restore", tmp_path / "backup.db").stderr
    )

    other = (
        postgres.create_database() if "sqlite" in empty_database else f"sqlite:///{tmp_path}/new.db"
    )
    assert run_server_cli(other, "restore", tmp_path / "backup.db").exit_code == 0
    with serve_in_background(Settings(database_url=other, admin_token=ADMIN_TOKEN)) as trial.url:
        audit_log, table_study.url = trial.open_study(ADMIN_TOKEN).audit_log(), trial.url
        for study in trial, table_study:
            study.call(ADMIN_TOKEN, "POST", "/resume")
        assert (trial.run_query("curves"), trial.site.releases(), audit_log) == before
        assert table_study.open_study(ADMIN_TOKEN).export() == exported
        assert trial.site.submit(create_cohort(20, 2, 900), **COLUMNS).released == 20


def test_backup_reports_counts_and_leaves_source_unchanged(revision_1_file, tmp_path):
    before = revision_1_file.read_bytes()
    saved = run_server_cli(f"sqlite:///{revision_1_file}", "backup", tmp_path / "a%20b?.db")
    assert "studies: 1, releases: 1, records: 3, tokens: 1" in saved.stderr
    piped = run_server_cli(f"sqlite:///{revision_1_file}", "backup", "-").stdout_bytes
    assert piped == (tmp_path / "a%20b?.db").read_bytes()
    assert revision_1_file.read_bytes() == before
    assert {path.name for path in tmp_path.iterdir()} == {"old.db", "a%20b?.db"}
    with closing(sqlite3.connect(tmp_path / "a%20b?.db")) as backup:
        assert backup.execute("SELECT * FROM alembic_version").fetchall() == [("1",)]


def test_backup_of_missing_database_creates_no_file(tmp_path, monkeypatch, postgres):
    monkeypatch.chdir(tmp_path)
    assert "no database at" in run_server_cli("", "backup", "backup.db").stderr
    assert (
        "holds no privsurv data"
        in run_server_cli(postgres.create_database(), "backup", "backup.db").stderr
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda content: b"", "holds no privsurv data"),
        (lambda content: b"not a database" * 100, "Cannot read"),
        (lambda content: content[: len(content) // 2], "Cannot read"),
        (lambda content: content.replace(b"noisy_event", b"noisy_evenT"), "is damaged"),
    ],
    ids=["empty", "text", "truncated", "flipped bit"],
)
def test_corrupt_backup_is_rejected_and_admin_token_is_kept(
    revision_1_file, tmp_path, corrupt, message
):
    revision_1_file.write_bytes(corrupt(revision_1_file.read_bytes()))
    settings = Settings(database_url=f"sqlite:///{tmp_path}/new.db")
    token = prepare_database(settings)
    refused = run_server_cli(settings.database_url, "restore", revision_1_file)
    assert (refused.exit_code, message in refused.stderr) == (1, True)
    with serve_in_background(settings) as url:
        assert send_request(url, token, "GET", "/v1/me").json()["studies"] == []


def test_backup_without_admin_token_keeps_target_token(revision_1_file, tmp_path):
    settings = Settings(database_url=f"sqlite:///{tmp_path}/new.db")
    token, before = prepare_database(settings), revision_1_file.read_bytes()
    assert run_server_cli(settings.database_url, "restore", revision_1_file).exit_code == 0
    assert revision_1_file.read_bytes() == before
    with serve_in_background(settings) as url:
        assert send_request(url, token, "GET", "/v1/studies/kept").json()["records"] == 3
