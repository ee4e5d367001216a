"""Storing releases, on both databases."""

import hashlib
import io
import sqlite3
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from uuid import uuid4

import numpy as np
import pytest

from privsurv_shared.release import compute_releases_digest
from testing.cohorts import AGE_AND_SEX

TIMES, STATUSES = list(range(1, 11)), [0, 1] * 5
CANARY = "MRN-7391"


def test_replay_is_idempotent_and_different_body_conflicts(either_server):
    trial, release = either_server.create_study(), uuid4()
    south = trial.admin.create_token("site", "south")
    attempts = [
        trial.put(TIMES, STATUSES, release=release),
        trial.put(TIMES, STATUSES, release=release),
        trial.put(TIMES, STATUSES[::-1], release=release),
        trial.put(TIMES, STATUSES, 0.9, release=release),
        trial.put(TIMES, STATUSES, release=release, token=south),
    ]
    assert [response.status_code for response in attempts] == [201, 200, 409, 409, 409]
    assert trial.records == 10


def test_concurrent_replays_store_one_release(either_server):
    trial, release = either_server.create_study(), uuid4()
    with ThreadPoolExecutor(8) as pool:
        responses = pool.map(lambda _: trial.put(TIMES, STATUSES, release=release), range(8))
    assert sorted(response.status_code for response in responses) == [200] * 7 + [201]
    assert trial.records == 10


def put_with_precondition(trial, release_id, digest):
    body = {"alpha": 1, "time": TIMES, "noisy_event": STATUSES}
    path = f"/releases/{release_id}?expected_releases={digest}"
    return trial.call(trial.site_token, "PUT", path, json=body).status_code


def test_precondition_admits_one_of_several_concurrent_uploads(either_server):
    trial, release_ids = either_server.create_study(), [uuid4() for _ in range(6)]
    digest = compute_releases_digest([])
    with ThreadPoolExecutor(6) as pool:
        statuses = list(
            pool.map(lambda id_: put_with_precondition(trial, id_, digest), release_ids)
        )
    assert sorted(statuses) == [201] + [412] * 5
    assert put_with_precondition(trial, release_ids[statuses.index(201)], digest) == 200
    assert (trial.records, len(trial.admin.releases())) == (10, 1)


def test_precondition_covers_withdrawn_releases_and_ignores_other_sites(either_server):
    trial, (first, second) = either_server.create_study(), sorted([uuid4(), uuid4()])
    trial.put(TIMES, STATUSES, release=second)
    trial.put(TIMES, STATUSES, release=first)
    trial.put(TIMES, STATUSES, token=trial.admin.create_token("site", "south"))
    trial.admin.withdraw(first)
    documented_digest = hashlib.sha256(f"{first},{second}".encode()).hexdigest()
    assert put_with_precondition(trial, uuid4(), compute_releases_digest([second])) == 412
    assert put_with_precondition(trial, uuid4(), "not-a-digest") == 422
    assert put_with_precondition(trial, uuid4(), documented_digest) == 201


def test_query_reflects_each_release_and_withdrawal(either_server):
    trial, release = either_server.create_study(), uuid4()
    trial.put(TIMES, STATUSES)
    assert trial.get_curve()["patients"] == 10
    trial.put(TIMES, STATUSES, release=release)
    assert trial.get_curve()["patients"] == 20
    trial.admin.withdraw(release)
    assert trial.get_curve()["patients"] == 10
    assert trial.put(TIMES, STATUSES, release=release).status_code == 410
    assert [r.withdrawn_at is None for r in trial.site.releases()] == [True, False]


def test_site_is_identified_by_name_and_sees_only_its_releases(either_server):
    trial, release = either_server.create_study(), uuid4()
    trial.put(TIMES, STATUSES, release=release)
    south, renewed = (trial.admin.create_token("site", name) for name in ("south", "north"))
    assert trial.open_study(south).releases() == []
    assert trial.call(south, "DELETE", f"/releases/{release}").status_code == 404
    assert [r.id for r in trial.open_study(renewed).releases()] == [release]
    assert trial.records == 10


def test_closed_study_accepts_only_replays(either_server):
    trial, release = either_server.create_study(), uuid4()
    trial.put(TIMES, STATUSES, release=release)
    trial.admin.close_to_releases()
    assert trial.put(TIMES, STATUSES).status_code == 409
    assert trial.put(TIMES, STATUSES, release=release).status_code == 200
    assert trial.get_curve()["patients"] == 10
    trial.admin.reopen()
    assert trial.put(TIMES, STATUSES).status_code == 201


def test_release_is_stored_as_npy_rounded_to_study_steps(server):
    covariates = [{"name": "age", "step": 5}]
    trial, release = server.create_study(covariates, time_step=0.1, min_release=1), uuid4()
    trial.put([0.1 + 0.2, 0.31, 0], [1, 0, 1], release=release, age=[62.4, 62.5, 70])
    with closing(sqlite3.connect(server.directory / "server.db")) as database:
        [data] = database.execute(
            "SELECT data FROM releases WHERE id = ?", [release.hex]
        ).fetchone()
    stored = np.load(io.BytesIO(data), allow_pickle=False)
    assert stored.tolist() == [(0.3, 1, 60), (0.4, 0, 65), (0, 1, 70)]


def test_withdrawn_records_are_erased_from_database_files(server):
    trial, release = server.create_study([{"name": "x"}]), uuid4()
    trial.put(TIMES, STATUSES, release=release, x=[123456.789] * 10)

    def is_on_disk():
        files = server.directory.glob("server.db*")
        return any(struct.pack("<d", 123456.789) in file.read_bytes() for file in files)

    assert is_on_disk()
    trial.site.withdraw(release)
    assert not is_on_disk()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"alpha": 0.4}, "from 0.5 to 1"),
        ({"alpha": 1.1}, "from 0.5 to 1"),
        ({"time": [*TIMES[1:], -7391]}, "time[9]"),
        ({"time": [*TIMES[1:], 7391e20]}, "time[9]"),
        ({"time": [*TIMES[1:], CANARY]}, "time[9]"),
        ({"time": TIMES[1:]}, "same length"),
        ({"noisy_event": [7391] * 10}, "noisy_event[0]"),
        ({"event": STATUSES}, "unknown"),
        ({CANARY: STATUSES}, "unknown"),
        ({"covariates": {"age": TIMES}}, "exactly the study's"),
        ({"covariates": {"age": TIMES, "sex": ["F"] * 10, CANARY: TIMES}}, "exactly the study's"),
        ({"covariates": {"age": TIMES, "sex": ["F"] * 10, CANARY: [{}]}}, "exactly the study's"),
        ({"covariates": {"age": TIMES, "sex": ["F"] * 10, f"[{CANARY}": [{}]}}, "covariates"),
        ({"covariates": {"age": TIMES, "sex": ["F"] * 9 + [CANARY]}}, "sex[9]"),
        ({"covariates": {"age": ["7391"] * 10, "sex": ["F"] * 10}}, "age is numeric"),
        ({"covariates": {"age": [7391] * 10, "sex": ["F"] * 10}}, "age[0] is not from 0 to 120"),
        (
            {"time": [1], "noisy_event": [1], "covariates": {"age": [1], "sex": ["F"]}},
            "at least 10 records",
        ),
    ],
)
def test_invalid_release_is_neither_stored_nor_echoed(server, change, message):
    trial = server.create_study([{"name": "age", "min": 0, "max": 120}, AGE_AND_SEX[1]])
    columns = {"age": TIMES, "sex": ["F"] * 10}
    body = {"alpha": 1, "time": TIMES, "noisy_event": STATUSES, "covariates": columns} | change
    response = trial.call(trial.site_token, "PUT", f"/releases/{uuid4()}", json=body)
    assert response.status_code == 422
    assert message in response.json()["detail"]
    assert "7391" not in response.text
    assert trial.records == 0


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\xff\xfe",
        b'{"alpha": 1, "time": [NaN], "noisy_event": [1]}',
        b"[" * 100_000,
        b'{"alpha": 1, "time": [' + b"1," * 2_000_000 + b'1], "noisy_event": []}',
        b"[" + b"1," * 5_000_000 + b"1]",
    ],
    ids=["empty", "binary", "NaN", "deep", "long", "longer"],
)
def test_malformed_body_is_rejected(server, content):
    trial = server.create_study()
    path = f"/releases/{uuid4()}"
    assert trial.call(trial.site_token, "PUT", path, content=content).status_code == 422


def test_listing_and_audit_log_name_what_was_replaced_withdrawn_or_revoked(either_server):
    trial = either_server.create_study(mechanism="table", intervals=[10])
    first_id, second_id, token_id = uuid4(), uuid4(), trial.admin.tokens()[1].id
    trial.put_table([5, 0, 9], release=first_id)
    trial.put_table([6, 0, 8], release=second_id, replaces=[first_id])
    trial.admin.withdraw(second_id)
    trial.admin.revoke_token(token_id)
    states = [(r.id, bool(r.withdrawn_at), r.replaced) for r in trial.admin.releases()]
    assert states == [(first_id, True, True), (second_id, True, False)]
    assert [(entry.action, entry.subject) for entry in trial.admin.audit_log()[-3:]] == [
        ("replace release", f"{first_id} (site north)"),
        ("withdraw release", f"{second_id} (site north)"),
        ("revoke token", f"{token_id} (analyst analyst)"),
    ]
