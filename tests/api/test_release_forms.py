"""Tables, causes, late entry, and large or .npy records, as uploads."""

import csv
import io
import json
import tracemalloc
from uuid import uuid4

import numpy as np
import pytest

from privsurv_server.mechanisms import create_server_mechanism
from privsurv_server.mechanisms.base import RequestBody
from privsurv_shared.study import StudyDefinition
from testing.cohorts import AGE_AND_SEX
from testing.processes import ADMIN_TOKEN

TABLE = {"mechanism": "table", "intervals": [10]}
RECORD_DTYPE = [("time", "<f8"), ("noisy_event", "u1"), ("x0", "<f8"), ("x1", "<i2")]


def export_rows(trial):
    return [row[3:] for row in csv.reader(io.StringIO(trial.admin.export().decode()))]


def put_npy(trial, records, alpha=1, release=None):
    np.save(file := io.BytesIO(), records)
    path, headers = (
        f"/releases/{release or uuid4()}?alpha={alpha}",
        {"Content-Type": "application/x-npy"},
    )
    return trial.call(trial.site_token, "PUT", path, content=file.getvalue(), headers=headers)


def test_table_is_stored_with_negative_counts(either_server):
    trial = either_server.create_study([{"name": "age", "edges": [18, 60, 99]}], **TABLE)
    assert trial.put_table([4, -2, 9, 0, 1, 7]).status_code == 201
    assert export_rows(trial) == [
        ["age", "_status", "_start", "_end", "_noisy_count"],
        ["18 to <60", "event", "0", "10", "4"],
        ["18 to <60", "censored", "0", "0", "-2"],
        ["18 to <60", "censored", "10", "10", "9"],
        ["60 to 99", "event", "0", "10", "0"],
        ["60 to 99", "censored", "0", "0", "1"],
        ["60 to 99", "censored", "10", "10", "7"],
    ]
    assert trial.admin.audit_log()[-2].subject.endswith("(a table at α = 1)")


def test_empty_study_exports_header_only(server):
    assert export_rows(server.create_study(**TABLE)) == [
        ["_status", "_start", "_end", "_noisy_count"]
    ]
    assert export_rows(server.create_study(AGE_AND_SEX)) == [["time", "noisy_event", "age", "sex"]]


@pytest.mark.parametrize(
    "counts", [[1, 2], [1, 2, 3, 4], [1, 2, 3.5], [1, 2, 10**30], [1, 2, None]]
)
def test_table_with_invalid_counts_is_rejected(server, counts):
    trial = server.create_study(**TABLE)
    response = trial.call(
        trial.site_token, "PUT", f"/releases/{uuid4()}", json={"alpha": 1, "counts": counts}
    )
    assert (response.status_code, "3 counts" in response.text) == (422, True)


def test_study_rejects_release_of_another_mechanism(server):
    table_study, record_study = server.create_study(**TABLE), server.create_study()
    assert table_study.put(range(10), [1] * 10).status_code == 422
    assert put_npy(table_study, np.zeros(10, RECORD_DTYPE[:1])).status_code == 422
    assert record_study.put_table([1, 2, 3]).status_code == 422
    assert record_study.put(range(10), [2] * 10).status_code == 422
    assert record_study.put(range(10), [1] * 10, entry=[0] * 10).status_code == 422
    assert (table_study.admin.releases(), record_study.admin.releases()) == ([], [])


def test_update_replaces_site_tables_atomically(either_server):
    trial = either_server.create_study(**TABLE)
    first, second, other_site_release, update = (uuid4() for _ in range(4))
    trial.put_table([1, 0, 0], release=first)
    trial.put_table([2, 0, 0], release=second)
    trial.put_table(
        [4, 0, 0], release=other_site_release, token=trial.admin.create_token("site", "south")
    )
    for invalid_id in other_site_release, uuid4(), update:
        assert (
            trial.put_table([8, 0, 0], release=update, replaces=[first, invalid_id]).status_code
            == 409
        )
        assert trial.records == 7
    attempts = [
        trial.put_table([8, 0, 0], release=update, replaces=[first, second]) for _ in range(2)
    ]
    assert [response.status_code for response in attempts] == [201, 200]
    assert trial.put_table([16, 0, 0], replaces=[first]).status_code == 409
    assert trial.put_table([1, 0, 0], release=first).status_code == 410
    assert trial.records == 12


def test_entry_is_rounded_down_and_must_precede_time(server):
    trial = server.create_study(late_entry=True, causes=["relapse", "death"], min_release=1)
    for entry in None, [5, 0], [-1, 0], [None, 0]:
        assert trial.put([5, 0], [2, 0], entry=entry).status_code == 422
    assert trial.put([5, 0], [3, 0], entry=[1, 0]).status_code == 422
    assert trial.put([4.5, 0], [2, 0], entry=[4.4, 0]).status_code == 201
    assert export_rows(trial) == [
        ["time", "noisy_event", "entry"],
        ["5", "2", "4"],
        ["0", "0", "0"],
    ]


@pytest.mark.parametrize("extra", [{}, TABLE, {"causes": ["a", "b"]}, {"late_entry": True}])
def test_min_release_is_an_integer_for_every_study(server, extra):
    trial = server.create_study(min_release=7, **extra)
    assert trial.admin.info().min_release == 7
    assert trial.call(ADMIN_TOKEN, "GET").json()["min_release"] == 7


def test_large_release_is_identical_as_json_and_npy(either_server):
    levels = ["a, b,", '",", ]', "é" * 50]
    trial, release = (
        either_server.create_study([{"name": "x"}, {"name": "g", "levels": levels}]),
        uuid4(),
    )
    rng, records = np.random.default_rng(0), np.zeros(230_000, RECORD_DTYPE)
    records["time"], records["noisy_event"] = (
        np.arange(len(records)),
        rng.integers(0, 2, len(records)),
    )
    records["x0"], records["x1"] = (
        rng.normal(size=len(records)),
        rng.integers(-1, 3, len(records)),
    )
    x, g = records["x0"], np.array([*levels, None])[records["x1"]]
    assert (
        trial.put(records["time"], records["noisy_event"], release=release, x=x, g=g).status_code
        == 201
    )
    assert put_npy(trial, records, release=release).status_code == 200
    assert export_rows(trial)[-1] == [
        "229999",
        str(records[-1][1]),
        repr(float(x[-1])),
        g[-1] or "",
    ]


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("time", np.nan, "time[11]"),
        ("noisy_event", 2, "noisy_event[11]"),
        ("x0", np.inf, "age[11]"),
        ("x1", 2, "sex[11]"),
    ],
)
def test_npy_records_are_validated_like_json(server, field, value, message):
    trial, records = server.create_study(AGE_AND_SEX), np.zeros(12, RECORD_DTYPE)
    assert put_npy(trial, records, alpha=2).status_code == 422
    assert put_npy(trial, records.astype([*RECORD_DTYPE[:3], ("mrn", "<i2")])).status_code == 422
    records[field][11] = value
    assert message in put_npy(trial, records).json()["detail"]
    assert trial.records == 0


def test_error_in_later_chunk_reports_its_row_index(server):
    time = [1] * 70_000
    time[54_321] = "soon"
    body = {"alpha": 1, "time": time, "noisy_event": [0] * len(time)}
    trial = server.create_study()
    assert (
        "time[54321]" in trial.call(trial.site_token, "PUT", f"/releases/{uuid4()}", json=body).text
    )


def test_parsing_peak_memory_is_below_twice_the_body_size():
    names, ones = [f"x{i}" for i in range(50)], [1] * 60_000
    study = StudyDefinition(
        name="s", alpha=1, time_unit="days", covariates=[{"name": n} for n in names]
    )
    release = {
        "alpha": 1,
        "time": ones,
        "noisy_event": ones,
        "covariates": dict.fromkeys(names, ones),
    }
    body = json.dumps(release).encode()
    tracemalloc.start()
    try:
        contribution = create_server_mechanism(study).validate_body(RequestBody(body))
        assert contribution.patient_count == 60_000
        assert tracemalloc.get_traced_memory()[1] < 2 * len(body)
    finally:
        tracemalloc.stop()
