"""The requests that a submission sends."""

import io
import json
import random
import re
import stat
import subprocess
import time
from collections import Counter
from types import SimpleNamespace
from unittest.mock import patch
from uuid import uuid4

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import privsurv
from privsurv._accounting.ledger import open_ledger
from privsurv._mechanisms import noisy_table
from testing.cohorts import AGE_AND_SEX, create_cohort
from testing.processes import BIN
from tests.privacy.proxy import proxy_requests
from tests.privacy.support import ARGUMENTS, CAUSES, TABLE, list_release_states
from tests.support import COLUMNS

RECORD_PATIENT = st.tuples(
    st.sampled_from([0, -0.0, 1, 2]),  # Few values, so that many rows tie.
    st.sampled_from([50, 60, None]),
    st.sampled_from(["F", "M", None]),
    st.integers(0, 2),
)
TABLE_PATIENT = st.tuples(
    st.sampled_from([0, 1, 100, 101, 200, 201, 1000, 1001]),
    st.sampled_from([18, 64.9, 65, 110]),
    st.sampled_from(["F", "M"]),
    st.integers(0, 2),
)


def parse_rows(body):
    release = json.loads(body)
    return list(
        zip(release["time"], *release["covariates"].values(), release["noisy_event"], strict=True)
    )


def capture_seeded_submission(trial, proxy, patients, seed, **options):
    """Every request of a first submission: those before the release, and the release."""
    days, age, sex, died = map(list, zip(*patients, strict=True))
    data = {"mrn": range(len(days)), "days": days, "age": age, "sex": sex, "died": died}
    trial.home = trial.home.with_name(str(uuid4()))
    proxy.requests.clear()
    # The release is not passed on, so that every run meets the same server.
    proxy.behaviour = lambda method, _, forward: (400, {}, b"") if method == "PUT" else forward()
    with patch("os.urandom", random.Random(seed).randbytes), pytest.raises(privsurv.ServerError):
        trial.site.submit(data, **COLUMNS, **options)
    *before, (method, path, headers, body) = proxy.requests
    return before, (method, path, headers), body


@settings(max_examples=25)
@given(
    st.lists(RECORD_PATIENT, min_size=1, max_size=25),
    st.integers(0, 24),
    st.integers(1, 2),
    st.integers(),
)
def test_one_patients_status_changes_only_their_noisy_status(server, patients, chosen, shift, seed):
    chosen %= len(patients)
    *clear, status = patients[chosen]
    changed = [*patients[:chosen], (*clear, (status + shift) % 3), *patients[chosen + 1 :]]
    trial = server.create_study(AGE_AND_SEX, min_release=1, causes=["relapse", "death"])
    with proxy_requests(trial) as proxy:
        (*requests, body), (*other_requests, other_body) = (
            capture_seeded_submission(trial, proxy, rows, seed, **CAUSES)
            for rows in (patients, changed)
        )

    assert requests == other_requests  # Every path and header, lengths included.
    rows, other_rows = Counter(parse_rows(body)), Counter(parse_rows(other_body))
    [removed], [added] = (rows - other_rows).elements(), (other_rows - rows).elements()
    assert removed[:3] == added[:3] == patients[chosen][:3]

    # The rest of the body is the same bytes, and the order of the bits follows from the rows.
    def strip_statuses(text):
        start = text.index(b'"noisy_event":[')
        return text[:start] + text[text.index(b"]", start) :]

    assert strip_statuses(body) == strip_statuses(other_body)
    assert b"-0" not in body
    for ordered in parse_rows(body), parse_rows(other_body):
        assert ordered == sorted(ordered, key=lambda row: [(v is None, v) for v in row])


@settings(max_examples=20)
@given(
    st.lists(TABLE_PATIENT, min_size=1, max_size=25), TABLE_PATIENT, TABLE_PATIENT, st.integers()
)
def test_one_patient_moves_at_most_two_counts_by_one_and_nothing_else(
    server, rest, one, other, seed
):
    trial = server.create_study(**TABLE, min_release=1, causes=["relapse", "death"])
    # Every censoring is rounded with one word, so the noise does not shift with the patient count.
    word = random.Random(seed).randbytes(8)
    rounding_source = SimpleNamespace(urandom=lambda size: word * (size // 8))
    with proxy_requests(trial) as proxy, patch("privsurv_shared.life_table.os", rounding_source):
        runs = [
            capture_seeded_submission(trial, proxy, rows, seed, **CAUSES)
            for rows in (rest, [one, *rest], [*rest, other])
        ]
    counts = []
    for before, (method, path, headers), body in runs:
        assert int(headers.pop("Content-Length")) == len(body)
        assert (before, (method, path, headers)) == runs[0][:2]
        counts.append(np.array(json.loads(body)["counts"]))
        assert body == b'{"alpha":1.0,"counts":[%s]}' % ",".join(map(str, counts[-1])).encode()
        assert len(counts[-1]) == 4 * (3 + 3 + 4)
    for with_one in counts[1:]:
        assert sorted(with_one - counts[0]) == [0] * 39 + [1]


def test_table_upload_and_ledger_hold_no_true_count(tabled):
    patients = create_cohort(1234).assign(days=2000, age=50, sex="F")  # All in the seventh count.
    with (
        proxy_requests(tabled) as proxy,
        patch.object(noisy_table, "sample_noise", lambda size, _: np.full(size, 9)),
    ):
        tabled.site.submit(patients, **COLUMNS)
    [body] = proxy.releases
    assert json.loads(body)["counts"] == [9] * 6 + [1243] + [9] * 21
    held = [tabled.admin.info(), *tabled.admin.releases(), *tabled.admin.audit_log()]
    for text in repr(proxy.requests), repr(held), tabled.admin.export().decode():
        assert not re.search(r"(?<![\w.-])1,?234(?![\w-])", text)
    with open_ledger(tabled.home, create=False) as ledger:
        [release] = ledger.releases
    assert release.counts.tolist() == json.loads(body)["counts"]
    assert release.patients.records.dtype.names == ("time", "x0", "x1")


@pytest.mark.parametrize(
    "definition", [{"covariates": AGE_AND_SEX}, TABLE], ids=["records", "table"]
)
def test_ledger_does_not_keep_the_files_order(server, definition):
    trial, patients = (
        server.create_study(**definition),
        create_cohort(400).assign(days=9, age=50, sex="F"),
    )
    trial.site.submit(patients.sort_values("died"), **COLUMNS)
    with open_ledger(trial.home, create=False) as ledger:
        [release] = ledger.releases
    keys, records = release.patients.keys.tolist(), release.patients.records.tolist()
    assert list(zip(records, keys, strict=True)) == sorted(zip(records, keys, strict=True))


def test_large_release_is_sent_as_npy_with_same_rows(server, monkeypatch):
    monkeypatch.setattr("privsurv._mechanisms.records._MAX_JSON_VALUES", 100)
    trial, patients = server.create_study(AGE_AND_SEX, alpha=30), create_cohort()
    with proxy_requests(trial) as proxy:
        trial.site.submit(patients, **COLUMNS, max_alpha=30)
    coded = patients.assign(sex=(patients["sex"] == "M") * 1).sort_values(
        ["days", "age", "sex", "died"]
    )
    expected = list(coded[["days", "died", "age", "sex"]].itertuples(index=False, name=None))
    assert np.load(io.BytesIO(*proxy.releases)).tolist() == expected
    assert trial.records == 200


def test_release_and_ledger_hold_no_id_or_true_status(trial):
    patients = create_cohort().assign(
        mrn=lambda frame: "MRN-" + frame["mrn"].astype(str), ward="WARD-9"
    )
    with (
        proxy_requests(trial) as proxy,
        patch("os.urandom", bytes),
    ):  # Zeros, so every status is flipped.
        trial.site.submit(patients, **COLUMNS)
    [body] = proxy.releases
    assert set(json.loads(body)) == {"alpha", "time", "noisy_event", "covariates"}
    flipped = patients.assign(died=1 - patients["died"])[["days", "age", "sex", "died"]]
    assert parse_rows(body) == sorted(flipped.itertuples(index=False, name=None))

    ledger = trial.home / "ledger.sqlite"
    with open_ledger(trial.home, create=False) as opened:
        [release] = opened.releases
    assert release.patients.records["noisy_event"].tolist() == json.loads(body)["noisy_event"]
    for text in repr(proxy.requests).encode(), ledger.read_bytes():
        assert b"mrn-" not in text.lower() and b"WARD-9" not in text
    assert [stat.S_IMODE(path.stat().st_mode) for path in (ledger, trial.home)] == [0o600, 0o700]


def test_two_ledgers_hash_an_id_differently(trial, server):
    keys = []
    for hospital in trial, server.create_study(AGE_AND_SEX):
        hospital.site.submit(create_cohort(), **COLUMNS)
        with open_ledger(hospital.home, create=False) as ledger:
            keys.append(set(ledger.releases[0].patients.keys))
    assert len(keys[0]) == 200
    assert not keys[0] & keys[1]


def test_retries_repeat_the_same_bytes(trial, draws):
    faults = [lambda _: (503, {}, b""), lambda forward: forward() and None]  # Then a lost answer.

    def inject_fault(method, _, forward):
        return faults.pop(0)(forward) if method == "PUT" and faults else forward()

    with proxy_requests(trial) as proxy:
        proxy.behaviour = inject_fault
        assert trial.site.submit(create_cohort(), **COLUMNS).released == 200
    assert (len(proxy.releases), len(set(proxy.releases))) == (3, 1)
    assert (draws, trial.records) == ([200], 200)


@pytest.mark.parametrize("arrives", [False, True])
def test_process_killed_during_upload_is_resumed_by_rerun(trial, tmp_path, arrives):
    create_cohort().to_csv(tmp_path / "export.csv", index=False)
    command = ["submit", tmp_path / "export.csv", "--study", trial.name, *ARGUMENTS, "--yes"]

    def kill_client(method, _, forward):
        if method != "PUT":
            return forward()
        process.kill()
        return arrives and forward() and None

    with proxy_requests(trial) as proxy:
        proxy.behaviour = kill_client
        process = subprocess.Popen(
            [BIN / "privsurv", *command], env=trial.get_environment(trial.site_token)
        )
        assert process.wait() == -9
        assert list_release_states(trial) == ["pending"]
        proxy.behaviour = lambda method, path, forward: forward()
        assert trial.run_json(*command)["released"] == 0
    assert (len(set(proxy.releases)), trial.records) == (1, 200)
    assert list_release_states(trial) == ["sent"]


def test_concurrent_processes_draw_once(trial, tmp_path):
    create_cohort().to_csv(tmp_path / "export.csv", index=False)
    command = [
        BIN / "privsurv",
        "submit",
        tmp_path / "export.csv",
        "--study",
        trial.name,
        *ARGUMENTS,
        "--yes",
    ]

    def delay_listing(method, path, forward):  # Widens the race window.
        answer = forward()
        time.sleep(path.endswith("/releases") * 0.7)
        return answer

    with proxy_requests(trial) as proxy:
        proxy.behaviour = delay_listing
        environment = trial.get_environment(trial.site_token)
        runs = [
            subprocess.Popen([*command, "--json"], env=environment, stdout=subprocess.PIPE)
            for _ in range(3)
        ]
        assert sorted(json.loads(run.communicate()[0])["released"] for run in runs) == [0, 0, 200]
    assert (len(proxy.releases), trial.records) == (1, 200)


@pytest.mark.parametrize("alpha", [b"1000", b"NaN", b"1e999", b"-1", b'"1"', b"30"])
def test_invalid_or_excessive_server_alpha_is_refused(trial, draws, alpha):
    def replace_alpha(method, path, forward):
        status, headers, body = forward()
        assert method == "GET"
        return status, headers, body.replace(b'"alpha":1.0', b'"alpha":' + alpha)

    with (
        proxy_requests(trial) as proxy,
        pytest.raises((privsurv.ServerError, privsurv.PrivacyStop)),
    ):
        proxy.behaviour = replace_alpha
        trial.site.submit(create_cohort(), **COLUMNS)
    assert draws == []


def test_server_cannot_change_a_studys_definition(trial):
    trial.site.submit(create_cohort(), **COLUMNS)

    def replace_time_step(method, path, forward):
        status, headers, body = forward()
        return status, headers, body.replace(b'"time_step":1.0', b'"time_step":0.001')

    with proxy_requests(trial) as proxy, pytest.raises(privsurv.PrivacyStop, match="never changes"):
        proxy.behaviour = replace_time_step
        trial.site.submit(create_cohort(300), **COLUMNS)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"time_unit"', b'"hide_times":true,"time_unit"'),
        (b'"name":"age"', b'"name":"age","blur":5'),
        (b'"mechanism":"records"', b'"mechanism":"shuffle"'),
    ],
)
def test_unknown_definition_field_stops_submission(trial, draws, old, new):
    def add_unknown_field(method, path, forward):
        status, headers, body = forward()
        return status, headers, body.replace(old, new)

    with (
        proxy_requests(trial) as proxy,
        pytest.raises(privsurv.PrivacyStop, match="Upgrade the client"),
    ):
        proxy.behaviour = add_unknown_field
        trial.site.submit(create_cohort(), **COLUMNS)
    assert (draws, proxy.releases) == ([], [])


OTHER_RELEASE = {
    "id": str(uuid4()),
    "site": "north",
    "alpha": 1,
    "records": 200,
    "withdrawn_at": None,
}


@pytest.mark.parametrize(
    "page",
    ["<html>Sign in</html>", "", json.dumps(OTHER_RELEASE | {"created_at": "2026-01-01T00:00Z"})],
)
def test_release_is_marked_sent_only_if_response_has_its_id(trial, draws, page):
    with (
        proxy_requests(trial) as proxy,
        pytest.raises(privsurv.ServerError, match="safe in the ledger"),
    ):
        answer = 200, {}, page.encode()
        proxy.behaviour = lambda method, _, forward: answer if method == "PUT" else forward()
        trial.site.submit(create_cohort(), **COLUMNS)
    assert (list_release_states(trial), trial.records) == (["pending"], 0)
    assert trial.site.submit(create_cohort(), **COLUMNS).resent == 200
    assert (list_release_states(trial), trial.records, draws) == (["sent"], 200, [200])


def test_dropped_withdrawal_raises_and_is_repeated(trial):
    release = trial.site.submit(create_cohort(), **COLUMNS).release
    with proxy_requests(trial) as proxy, pytest.raises(privsurv.ServerError, match="still holds"):
        proxy.behaviour = lambda method, _, forward: (
            forward() if method == "GET" else (200, {}, b"")
        )
        trial.site.withdraw(release)
    trial.site.submit(create_cohort(50, 1, 500), **COLUMNS)
    assert trial.records == 50


def test_study_is_identified_by_id_not_url(trial, draws):
    trial.site.submit(create_cohort(), **COLUMNS)
    with proxy_requests(trial):
        assert trial.site.submit(create_cohort(), **COLUMNS).already_released == 200
    assert draws == [200]


@pytest.mark.parametrize("host", ["hospital.invalid", "127.0.0.1.invalid", "localhost.invalid"])
def test_plain_http_is_refused_off_loopback(host):
    with pytest.raises(privsurv.PrivacyStop, match="https://"):
        privsurv.Client(f"http://{host}", "token")


def test_redirect_is_not_followed(trial):
    with proxy_requests(trial) as proxy, pytest.raises(privsurv.ServerError, match="redirect"):
        proxy.behaviour = lambda _, path, __: (307, {"Location": proxy.target + path}, b"")
        trial.site.info()


def test_proxy_never_sees_a_plain_http_token(trial, monkeypatch):
    with proxy_requests(trial) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.delenv("NO_PROXY", raising=False)
        monkeypatch.delenv("no_proxy", raising=False)
        privsurv.Client(proxy.target, trial.site_token).study(trial.name).info()
    assert proxy.requests == []


def test_client_honours_retry_after(trial):
    answers = [(429, {"Retry-After": "7"}, b"")]
    with proxy_requests(trial) as proxy, patch("time.sleep") as sleep:
        proxy.behaviour = lambda _, __, forward: answers.pop() if answers else forward()
        assert trial.site.info().name == trial.name
    assert sleep.call_args.args[0] >= 7
