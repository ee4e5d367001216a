"""Rounds through restores, crashes, replicas and damaged storage."""

import base64
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from copy import copy
from functools import partial
from itertools import count
from operator import call

import numpy as np
import pytest
import sqlalchemy as sa

from privsurv_server.settings import Settings
from privsurv_server.storage import backup, tables
from privsurv_server.storage.database import Database
from privsurv_server.storage.errors import UnusableDatabaseError
from testing.processes import ADMIN_TOKEN
from testing.rounds import TRUSTEE_NAMES, PooledDriver
from testing.studies import RunningServer, serve_database

NORTH, SOUTH, TOTAL = [123_457, 2, 70], [11, 0, 40], [123_468, 2, 110]


def create_trial(url, directory):
    trial = PooledDriver(RunningServer(url, directory))
    trial.get_token("site", "south")
    for trustee in TRUSTEE_NAMES:
        trial.get_token("trustee", trustee)
    return trial


def execute_statement(database_url, statement):
    with closing(Database(database_url)) as database, database.begin_write() as connection:
        connection.execute(statement)


def test_restored_round_completes_from_the_original_uploads_and_shares(empty_database, tmp_path):
    source_url, backup_file = f"sqlite:///{tmp_path}/source.db", tmp_path / "backup.db"
    with serve_database(source_url) as url:
        trial = create_trial(url, tmp_path)
        earlier = trial.run_round("2025", {"north": SOUTH}, cutoff="2025-12-31")
        trial.create_round("2026", replaces=["2025"])
        north = trial.upload("2026", "north", NORTH)
        backup.create_backup(sa.make_url(source_url), backup_file)
        south = trial.upload("2026", "south", SOUTH)
        trial.close_round("2026")
        east_share = trial.answer_round("2026", "east", noise=1)
        lost_id = trial.create_round("2027").json()["id"]
        lost_upload = trial.upload("2027", "south", SOUTH)
        trial.close_round("2027")
        lost_shares = {name: trial.answer_round("2027", name) for name in TRUSTEE_NAMES}
    assert backup.restore_backup(backup_file, sa.make_url(empty_database)).rounds == 2

    with serve_database(empty_database) as trial.url:
        assert trial.send_share("2026", "east", east_share).status_code == 423
        assert trial.get_round("2025") == earlier
        trial.create_round("2027", id=lost_id)
        trial.close_round("2027", allow_absent=True)
        trial.call(ADMIN_TOKEN, "POST", "/resume")
        trial.upload("2026", "north", [7, 7, 7])  # A scheduled job, before the round closes again.
        trial.close_round("2026")
        assert trial.send_upload(south).status_code == 409

        resent = trial.send_share("2026", "east", east_share).json()
        assert resent["missing_uploads"] == east_share["uploads"]
        assert trial.send_upload(trial.create_upload("2026", "south", SOUTH)).status_code == 409
        assert [trial.send_upload(upload).status_code for upload in (north, south)] == [200, 201]
        assert trial.get_round("2026")["missing_uploads"] == []
        trial.answer_round("2026", "west", noise=-1)

        for trustee, share in lost_shares.items():
            assert trial.send_share("2027", trustee, share).json()["state"] == "closed"
        trial.send_upload(lost_upload)
        assert trial.export_sums() == {"2026": TOTAL, "2027": SOUTH}


@contextmanager
def fail_at_write(write_index):
    """Abort the server's transaction at its nth write, as a crash there would."""
    write_indices = count()

    def fail_write(connection, cursor, statement, *arguments):
        if statement.startswith(("INSERT", "UPDATE")) and next(write_indices) == write_index:
            raise sa.exc.TimeoutError

    sa.event.listen(sa.Engine, "after_cursor_execute", fail_write)
    try:
        yield
    finally:
        sa.event.remove(sa.Engine, "after_cursor_execute", fail_write)


def test_crash_after_any_write_changes_nothing_and_the_retry_succeeds(empty_database, tmp_path):
    with serve_database(empty_database) as url, closing(Database(empty_database)) as database:
        trial = create_trial(url, tmp_path)
        trial.run_round("2025", {"north": SOUTH})

        def read_tables():
            return [
                set(map(str, database.fetch_rows(t.select())))
                for t in tables.metadata.sorted_tables
            ]

        def crash_at_each_write(send_request):
            before = read_tables()
            for write_index in count():
                with fail_at_write(write_index):
                    response = send_request()
                if response.is_success:
                    assert write_index >= 2
                    return
                assert response.status_code == 503
                assert read_tables() == before

        crash_at_each_write(partial(trial.create_round, "2026", replaces=["2025"]))
        for site, counts in ("north", SOUTH), ("north", NORTH), ("south", SOUTH):
            crash_at_each_write(
                partial(trial.send_upload, trial.create_upload("2026", site, counts))
            )
        crash_at_each_write(partial(trial.close_round, "2026"))
        for trustee in TRUSTEE_NAMES:
            share = trial.create_share("2026", trustee)
            crash_at_each_write(partial(trial.send_share, "2026", trustee, share))
        assert trial.export_sums() == {"2026": TOTAL}


def test_concurrent_requests_to_two_replicas_count_once(empty_database, tmp_path):
    with ExitStack() as stack:
        urls = [stack.enter_context(serve_database(empty_database)) for _ in range(2)]
        pool = stack.enter_context(ThreadPoolExecutor(4))
        trial = create_trial(urls[0], tmp_path)
        replicas = [trial, copy(trial)]
        replicas[1].url = urls[1]
        trial.run_round("2025", {"north": SOUTH})
        assert list(replicas[1].run_query("summary")["sites"]) == ["2025"]

        def send_concurrently(requests):
            return sorted(response.status_code for response in pool.map(call, requests))

        assert send_concurrently(
            partial(replica.create_round, name, replaces=["2025"])
            for replica, name in zip(replicas, "ab", strict=True)
        ) == [201, 409]
        name = trial.call(ADMIN_TOKEN, "GET", "/rounds").json()[-1]["name"]
        assert (
            send_concurrently(
                partial(replica.send_upload, trial.create_upload(name, site, counts))
                for site, counts in [("north", NORTH), ("south", SOUTH)]
                for replica in replicas
            )
            == [201] * 4
        )
        trial.close_round(name)
        shares = {trustee: trial.create_share(name, trustee) for trustee in TRUSTEE_NAMES}
        assert (
            send_concurrently(
                partial(replica.send_share, name, trustee, share)
                for trustee, share in shares.items()
                for replica in replicas
            )
            == [200] * 4
        )
        for replica in replicas:
            assert replica.export_sums() == {name: TOTAL}
            assert list(replica.run_query("summary")["sites"]) == [name]


def test_damaged_data_are_never_summed_analysed_or_backed_up(empty_database, tmp_path):
    def assert_backup_refused(table_name):
        with pytest.raises(UnusableDatabaseError, match=f"{table_name} in .* is damaged"):
            backup.create_backup(Settings(database_url=empty_database).database, tmp_path / "b.db")

    with serve_database(empty_database) as url:
        trial = create_trial(url, tmp_path)
        trial.create_round("2026")
        north = trial.upload("2026", "north", NORTH)
        trial.upload("2026", "south", SOUTH)
        trial.close_round("2026")
        east_share = trial.answer_round("2026", "east")
        execute_statement(empty_database, tables.shares.update().values(data=bytes(24)))
        assert_backup_refused("shares")
        # This changes a count by 1, which no plausibility check could detect.
        damaged = bytes([north.masked_counts[0] ^ 1]) + north.masked_counts[1:]
        north_row = tables.uploads.update().filter_by(site="north")
        execute_statement(empty_database, north_row.values(masked_counts=damaged))
        trial.answer_round("2026", "west")

        info = trial.get_round("2026")
        assert (info["state"], info["pending_trustees"]) == ("closed", ["east"])
        assert [upload["site"] for upload in info["missing_uploads"]] == ["north"]
        trial.send_share("2026", "east", east_share)
        trial.send_upload(north)
        assert trial.export_sums() == {"2026": TOTAL}

        execute_statement(empty_database, tables.rounds.update().values(data=b"damaged"))
        response = trial.post("summary")
        assert response.status_code == 500
        assert "round 2026 fails its checksum" in response.json()["detail"]
        assert_backup_refused("rounds")


@pytest.mark.parametrize("outcome", ["complete", "failed", "withdrawn"])
def test_finished_round_leaves_no_upload_seed_or_share_on_disk(tmp_path, outcome):
    def is_on_disk(data):
        return any(data[:24] in file.read_bytes() for file in tmp_path.glob("server.db*"))

    with serve_database(f"sqlite:///{tmp_path}/server.db") as url:
        trial = create_trial(url, tmp_path)
        trial.create_round("2026")
        superseded, north = (trial.upload("2026", "north", NORTH) for _ in range(2))
        trial.upload("2026", "south", SOUTH)
        assert not is_on_disk(superseded.masked_counts)
        trial.close_round("2026")
        share = trial.answer_round("2026", "east")
        encoded = [north.body["masked_counts"], *north.body["sealed_seeds"], share["values"]]
        inputs = [*map(base64.b64decode, encoded)]
        assert all(map(is_on_disk, inputs))
        if outcome == "withdrawn":
            trial.call(ADMIN_TOKEN, "DELETE", "/rounds/2026")
        else:
            trial.answer_round("2026", "west", noise=-(2**50) if outcome == "failed" else 0)
        assert trial.get_round("2026")["state"] == outcome
        assert not any(map(is_on_disk, inputs))
        assert not is_on_disk(np.array(NORTH, "<i8").tobytes())
        assert is_on_disk(np.array(TOTAL, "<i8").tobytes()) == (outcome == "complete")
