"""The ledger's file: corruption, backups, location and migrations."""

import errno
import resource
import signal
import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path
from unittest.mock import patch

import pytest

import privsurv
from privsurv import LedgerError, PrivacyStop
from privsurv._accounting import ledger_file
from privsurv._accounting.ledger import open_ledger
from privsurv._mechanisms import create_mechanism
from testing.cohorts import create_cohort
from tests.privacy.support import NO_ID, count_patients_by_alpha, list_release_states
from tests.support import COLUMNS, DATA

SECTOR = 512


def serialize_release(release):
    return create_mechanism(release.entry.study).serialize_release(release).body


def read_ledger(home):
    with open_ledger(home, create=False) as ledger:
        stored = [
            (r.entry, r.patients.keys.tobytes(), serialize_release(r)) for r in ledger.releases
        ]
        return ledger.hash_ids(["17"]).tolist(), stored


def load_dump(dump, home):
    home.mkdir(exist_ok=True)
    with closing(sqlite3.connect(home / "ledger.sqlite")) as database:
        database.executescript((DATA / dump).read_text())
    return home / "ledger.sqlite"


def test_zeroed_sector_or_flipped_bit_is_detected(trial, tabled):
    trial.site.submit(create_cohort(600), **COLUMNS)
    tabled.site.submit(create_cohort(100, 1, 1000), **COLUMNS)
    path, expected = trial.home / "ledger.sqlite", read_ledger(trial.home)
    original, refused = path.read_bytes(), 0
    for start in range(0, len(original), SECTOR):
        zeroed = original[:start] + bytes(SECTOR) + original[start + SECTOR :]
        flipped = bytearray(original)
        flipped[start + SECTOR - 9] ^= 1
        for damaged in zeroed, flipped:
            path.write_bytes(damaged)
            try:
                assert read_ledger(trial.home) == expected  # The damage was to unused space.
            except LedgerError:
                refused += 1
    assert refused > 60


@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM releases WHERE number = 1",
        "DELETE FROM contents",
        "DELETE FROM ledger",
        "UPDATE ledger SET secret = zeroblob(32)",
        "UPDATE releases SET entry = replace(entry, '\"alpha\":1.0', '\"alpha\":0.5')",
        "PRAGMA user_version = 0",
    ],
)
def test_valid_database_with_modified_rows_is_refused(trial, draws, change):
    for size in 100, 200:
        trial.site.submit(create_cohort()[:size], **COLUMNS)
    with closing(sqlite3.connect(trial.home / "ledger.sqlite")) as database, database:
        database.execute(change)
    with pytest.raises(LedgerError, match="damaged"):
        trial.site.submit(create_cohort(), **COLUMNS)
    assert draws == [100, 100]


@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.9])
def test_empty_or_truncated_ledger_is_refused(trial, second, draws, kept):
    trial.site.submit(create_cohort(), **COLUMNS)
    path = trial.home / "ledger.sqlite"
    part = path.read_bytes()[: int(kept * path.stat().st_size)]
    path.write_bytes(part)
    with pytest.raises(LedgerError, match="restore the ledger"):
        second.site.submit(create_cohort(), **COLUMNS)
    assert (draws, path.read_bytes()) == ([200], part)


def test_crash_during_ledger_creation_leaves_no_file(tmp_path):
    with patch("os.urandom", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        open_ledger(tmp_path, create=True).__enter__()
    assert not list(tmp_path.rglob("*.sqlite"))


def test_newer_ledger_version_is_refused(trial):
    trial.site.submit(create_cohort(), **COLUMNS)
    with closing(sqlite3.connect(trial.home / "ledger.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(LedgerError, match="newer privsurv"):
        trial.site.submit(create_cohort(), **COLUMNS)


@pytest.mark.parametrize("room", [0, 8192])
def test_backup_to_a_full_disk_leaves_no_file(trial, tmp_path, room):
    trial.site.submit(create_cohort(), **COLUMNS)
    limit, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.getsignal(signal.SIGXFSZ)
    with (
        open_ledger(trial.home, create=False) as ledger,
        pytest.raises(LedgerError, match="no backup"),
    ):
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limit[1]))
        try:
            ledger.write_backup(tmp_path / "copy.sqlite")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limit)
            signal.signal(signal.SIGXFSZ, handler)
    assert list(tmp_path.iterdir()) == []


def test_backup_is_private_complete_and_never_overwrites(trial, tmp_path):
    trial.site.submit(create_cohort(), **COLUMNS)
    copy = tmp_path / "ledger.sqlite"
    assert trial.run("ledger", "--backup", copy).exit_code == 0
    assert (copy.stat().st_mode & 0o777, read_ledger(tmp_path)) == (0o600, read_ledger(trial.home))
    assert "already exists" in trial.run("ledger", "--backup", copy).stderr


def test_connection_enables_full_fsync(tmp_path):
    with closing(ledger_file.connect_database(tmp_path / "ledger.sqlite")) as database:
        settings = [
            database.execute(f"PRAGMA {p}").fetchone() for p in ("fullfsync", "synchronous")
        ]
    assert settings == [(1,), (3,)]


def test_windows_default_is_profile_unless_older_ledger_exists(monkeypatch, tmp_path):
    monkeypatch.delenv("PRIVSURV_HOME")
    monkeypatch.setattr(Path, "home", lambda: tmp_path / "profile")
    monkeypatch.setattr("platformdirs.user_data_path", lambda _: tmp_path)
    monkeypatch.setattr(sys, "platform", "win32")
    assert (
        ledger_file.resolve_ledger_path(None, create=False)
        == tmp_path / "profile" / ".privsurv" / "ledger.sqlite"
    )
    (tmp_path / "ledger.sqlite").touch()
    assert ledger_file.resolve_ledger_path(None, create=False) == tmp_path / "ledger.sqlite"


def test_version_1_ledger_keeps_presumed_alpha(trial, another):
    """The dump's header says what was submitted, and what that version showed as spent."""
    load_dump("version-1/ledger-without-ids.sql", trial.home)
    assert (count_patients_by_alpha(trial), list_release_states(trial)) == (
        {1: 20, 3: 60},
        ["sent"] * 4,
    )
    with pytest.raises(PrivacyStop, match="with id_space='renal' again"):
        another().site.submit(create_cohort(20, 1), **COLUMNS)
    again = {"spend_again": True, "max_alpha": 9, "dry_run": True}
    assert (
        another()
        .site.submit(create_cohort(20, 1), **COLUMNS, **again, id_space="renal")
        .alpha_total
        == 2
    )
    assert another().site.submit(create_cohort(30), **NO_ID, **again).alpha_total == 4


def test_version_1_migration_charges_undetected_repeats(trial):
    """Files that differed at all had other fingerprints, and then nothing was presumed."""
    path = load_dump("version-1/ledger-without-ids.sql", trial.home)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE releases SET presumed = '{}', fingerprint = rowid || fingerprint")
    assert count_patients_by_alpha(trial) == {1: 20, 3: 3 * 30}


def test_corrupt_version_1_ledger_is_not_migrated(tmp_path):
    path = load_dump("version-1/ledger-without-ids.sql", tmp_path)
    original = path.read_bytes()
    keys = [keys for _, keys, _ in read_ledger(tmp_path)[1]]
    for start in range(0, len(original), SECTOR):
        path.write_bytes(original[:start] + bytes(SECTOR) + original[start + SECTOR :])
        with suppress(LedgerError):
            assert [keys for _, keys, _ in read_ledger(tmp_path)[1]] == keys


def test_version_2_ledger_loads_every_release(trial, another):
    load_dump("version-2/ledger.sql", trial.home)
    assert list_release_states(trial) == ["sent", "withdrawn", "replaced", "sent", "sent"]
    assert count_patients_by_alpha(trial) == {30: 16, 60: 12}
    *_, (_, _, table), (_, _, records) = read_ledger(trial.home)[1]
    assert table == b'{"alpha":30.0,"counts":[4,3,5]}'
    assert b'"noisy_event":[0,1,2,0,1,2,0,1,2,0,1,2],"entry":[0.0,1.0,2.0,' in records


@pytest.mark.parametrize("dump", ["version-1/ledger-without-ids.sql", "version-2/ledger.sql"])
def test_older_ledger_is_migrated_by_first_write_and_not_by_backup(trial, tmp_path, dump):
    path = load_dump(dump, trial.home)
    original, (key, releases) = path.read_bytes(), read_ledger(trial.home)
    assert trial.run("ledger", "--backup", tmp_path / "ledger.sqlite").exit_code == 0
    others = {"data": create_cohort(50, 7, 5000), **COLUMNS, "id_space": "cardiology"}
    trial.site.submit(**others, dry_run=True)
    assert path.read_bytes() == original
    assert dump_database(tmp_path / "ledger.sqlite") == dump_database(path)

    trial.site.submit(**others)
    migrated_key, (*migrated, _) = read_ledger(trial.home)
    assert (dump_database(path)[0], migrated_key, migrated) == (3, key, releases)


def test_version_2_migration_charges_updates_to_old_ids(tabled):
    tabled.site.submit(create_cohort(), **COLUMNS)
    for seed in 1, 2:  # Neither ids nor rows match, so only the updates link these tables.
        tabled.site.submit(create_cohort(200, seed, 1000 * seed), **COLUMNS, update=True)
    with open_ledger(tabled.home, create=False) as ledger:  # Version 2 stored no links.
        ledger._set_field("presumed_releases", {r.entry.id: () for r in ledger.releases})
    assert count_patients_by_alpha(tabled) == {1: 200, 2: 200, 3: 200}
    with closing(sqlite3.connect(tabled.home / "ledger.sqlite")) as database:
        database.execute("PRAGMA user_version = 2")
    assert count_patients_by_alpha(tabled) == {3: 600}


def dump_database(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0], list(database.iterdump())


@pytest.fixture
def submit_with_default_home(monkeypatch, tmp_path):
    """Submit without PRIVSURV_HOME, in an account under `tmp_path`."""
    monkeypatch.delenv("PRIVSURV_HOME")
    monkeypatch.setenv("HOME", str(tmp_path / "account"))

    def submit(study, xdg_directory):
        monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / xdg_directory) if xdg_directory else "")
        site = privsurv.Client(study.url, study.site_token).study(study.name)
        return site.submit(create_cohort(), **COLUMNS)

    return submit


@pytest.mark.parametrize(("first", "then"), [(None, "xdg"), ("xdg", None), ("xdg", "other")])
def test_default_ledger_is_found_whatever_xdg_data_home_is(
    trial, second, submit_with_default_home, first, then
):
    assert "New ledger" in submit_with_default_home(trial, first).report()
    with pytest.raises(PrivacyStop, match="released before"):
        submit_with_default_home(second, then)
    assert "New ledger" not in submit_with_default_home(trial, then).report()


def test_missing_or_ambiguous_default_ledger_stops(trial, submit_with_default_home, tmp_path):
    submit_with_default_home(trial, "xdg")
    (tmp_path / "xdg").rename(tmp_path / "moved")
    with pytest.raises(LedgerError, match="is missing"):
        submit_with_default_home(trial, None)
    (tmp_path / "moved").copy(tmp_path / "xdg")
    with pytest.raises(LedgerError, match="several ledgers"):
        submit_with_default_home(trial, "moved")


def test_file_system_without_flock_is_refused(trial, draws):
    unsupported = OSError(errno.ENOSYS, "Function not implemented")
    with patch("fcntl.flock", side_effect=unsupported), pytest.raises(LedgerError, match="locks"):
        trial.site.submit(create_cohort(), **COLUMNS)
    assert draws == []


def test_listing_or_withdrawing_needs_no_ledger(trial):
    release = trial.site.submit(create_cohort(), **COLUMNS).release
    trial.admin.withdraw(release)
    assert len(trial.admin.releases()) == 1
    assert not (trial.home / "elsewhere").exists()
