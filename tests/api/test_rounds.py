"""The life cycle of a pooled study's rounds, uploads and shares."""

from dataclasses import replace
from uuid import uuid4

import pytest

from privsurv_shared import limits
from privsurv_shared.release import compute_releases_digest
from testing.processes import ADMIN_TOKEN
from testing.rounds import PooledDriver, create_trustees, encode_bytes
from testing.studies import send_request

NORTH, SOUTH = [30, 2, 70], [11, 0, 40]


@pytest.fixture
def trial(server):
    """A study with an open round named 2026."""
    trial = PooledDriver(server)
    assert trial.create_round("2026").status_code == 201
    return trial


def assert_refused(response, status, text):
    assert response.status_code == status, response.text
    assert text in response.json()["detail"]


def list_upload_states(trial, token=ADMIN_TOKEN):
    uploads = trial.call(token, "GET", "/uploads").json()["uploads"]
    return [(upload["site"], upload["state"]) for upload in uploads]


def test_sum_is_the_latest_tables_plus_one_noise_vector_for_each_trustee(either_server):
    trial = PooledDriver(either_server)
    trial.get_token("site", "absent")
    created = trial.create_round("2026", alpha=0.5, cutoff="2026-12-31").json()
    assert (created["state"], created["alpha"], created["cutoff"]) == ("open", 0.5, "2026-12-31")
    superseded = trial.upload("2026", "north", [500, 500, 500])
    latest = trial.upload("2026", "north", NORTH)
    trial.upload("2026", "south", SOUTH)
    assert trial.send_upload(superseded).json()["state"] == "replaced"
    [listed] = trial.call(ADMIN_TOKEN, "GET", "/rounds").json()
    assert (listed["sites"], listed["pending_sites"]) == (["north", "south"], ["absent"])

    assert trial.close_round("2026").json()["pending_trustees"] == ["east", "west"]
    assert_refused(trial.send_upload(trial.create_upload("2026", "absent", SOUTH)), 409, "closed")
    east_share = trial.answer_round("2026", "east", [1, -4, 2])
    assert trial.get_round("2026")["pending_trustees"] == ["west"]
    assert trial.export_sums() == {}
    trial.answer_round("2026", "west", [-3, -1, 5])

    assert trial.export_sums() == {"2026": [39, -3, 117]}
    assert trial.send_share("2026", "east", east_share).json()["state"] == "complete"
    assert trial.send_upload(latest).status_code == 200
    assert trial.close_round("2026").json()["state"] == "complete"
    assert trial.export_sums() == {"2026": [39, -3, 117]}
    info = trial.admin.info()
    assert (info.records, info.releases, trial.get_round("2026")["records"]) == (153, 1, 153)
    for token in trial.site_token, trial.get_token("trustee", "east"):
        assert trial.open_study(token).info().records == 0
        assert trial.get_round("2026", token)["records"] is None
    assert list_upload_states(trial, trial.site_token) == [
        ("north", "replaced"),
        ("north", "active"),
    ]
    entries = trial.call(ADMIN_TOKEN, "GET", "/audit").json()["entries"]
    assert [(e["name"], e["action"]) for e in entries if "round 2026" in e["subject"]] == [
        ("admin", "create round"),
        ("north", "submit upload"),
        ("north", "replace upload"),
        ("south", "submit upload"),
        ("admin", "close round"),
        ("east", "fix manifest"),
        ("east", "submit share"),
        ("west", "submit share"),
        ("west", "complete round"),
    ]


def test_queries_take_round_and_refuse_site(server):
    trial = PooledDriver(server, causes=["relapse", "death"])
    trial.run_round("2025", {"north": [600, 200, 0, 1200]}, cutoff="2025-12-31")
    trial.run_round("2026", {"north": [100, 100, 0, 800], "south": [100, 100, 0, 800]})
    curves = trial.run_query("curves", by="_round", times=[10], cause="relapse")["curves"]
    assert [curve["incidence"][0] for curve in curves] == pytest.approx([0.3, 0.1], abs=0.01)
    answer = trial.run_query("summary", where={"_round": 2025})
    assert answer["study"]["cutoffs"] == ["2025-12-31"]
    assert answer["sites"] == {"2025": 2000, "2026": 0}
    assert trial.run_query("logrank", by="_round")["p_value"] < 1e-6
    assert trial.post("cox", formula="_round").status_code == 200
    for route, query in [
        ("curves", {"by": "_site"}),
        ("curves", {"at": {"_site": "north"}}),
        ("summary", {"where": {"_site": "north"}}),
        ("logrank", {"by": "_site"}),
        ("cox", {"formula": "_site"}),
    ]:
        assert_refused(trial.post(route, **query), 422, "only the sum")


def test_replacement_takes_effect_only_when_it_completes(either_server):
    trial = PooledDriver(either_server)
    first = trial.run_round("first", {"north": NORTH, "south": SOUTH})
    trial.run_round("other", {"south": SOUTH})
    assert trial.create_round("abandoned", replaces=["first"]).status_code == 201
    assert_refused(trial.create_round("second", replaces=["first"]), 409, "already replaces")
    assert_refused(trial.create_round("second", replaces=["abandoned"]), 409, "is open")
    assert_refused(trial.create_round("second", replaces=["unknown"]), 409, "does not exist")
    trial.call(ADMIN_TOKEN, "DELETE", "/rounds/abandoned")
    assert trial.create_round("second", replaces=["first"]).json()["replaced_ids"] == [first["id"]]

    trial.upload("second", "north", [50, 2, 50])
    assert_refused(trial.close_round("second"), 409, "no upload from south")
    assert trial.close_round("second", allow_absent=True).json()["state"] == "closed"
    trial.answer_round("second", "east")
    assert trial.export_sums() == {"first": [41, 2, 110], "other": SOUTH}
    assert sorted(trial.run_query("summary")["sites"]) == ["first", "other"]
    trial.answer_round("second", "west")
    assert trial.export_sums() == {"second": [50, 2, 50], "other": SOUTH}
    assert sorted(trial.run_query("summary")["sites"]) == ["other", "second"]
    assert trial.get_round("first")["state"] == "replaced"

    assert trial.call(ADMIN_TOKEN, "DELETE", "/rounds/second").status_code == 204
    assert list(trial.run_query("summary")["sites"]) == ["other"]


@pytest.mark.parametrize("counts", [[30, -10_000, 70], [2**40, 0, 0], [2**63 - 1, 2**63 - 1, 2]])
def test_implausible_sum_fails_the_round_and_replaces_nothing(server, counts):
    trial = PooledDriver(server)
    trial.run_round("first", {"north": NORTH})
    failed = trial.run_round("second", {"north": counts}, replaces=["first"])
    assert (failed["state"], failed["records"]) == ("failed", None)
    assert "No table plus noise" in failed["failure"]
    assert trial.export_sums() == {"first": NORTH}
    assert trial.create_round("third", replaces=["first"]).status_code == 201


def test_upload_can_be_withdrawn_until_the_manifest_is_fixed(trial):
    superseded, north = (trial.upload("2026", "north", NORTH) for _ in range(2))
    south = trial.upload("2026", "south", SOUTH)
    trial.close_round("2026")
    stale_share = trial.create_share("2026", "east")

    def withdraw_upload(site, upload):
        return trial.call(trial.get_token("site", site), "DELETE", f"/uploads/{upload.id}")

    assert withdraw_upload("north", south).status_code == 404
    assert_refused(withdraw_upload("north", superseded), 409, "withdraw the active one")
    assert [withdraw_upload("south", south).status_code for _ in range(2)] == [204, 204]
    assert trial.send_upload(south).status_code == 410
    assert_refused(trial.send_manifest("2026", "east", stale_share), 409, "Fetch the seeds again")
    assert_refused(trial.send_share("2026", "east", stale_share), 409, "south that was withdrawn")

    share = trial.create_share("2026", "east")
    assert trial.send_manifest("2026", "east", share).json()["has_manifest"]
    assert_refused(withdraw_upload("north", north), 409, "whole round")
    trial.send_share("2026", "east", share)
    trial.answer_round("2026", "west")
    assert trial.export_sums() == {"2026": NORTH}
    assert withdraw_upload("north", superseded).status_code == 409
    assert_refused(trial.call(ADMIN_TOKEN, "DELETE", f"/releases/{north.id}"), 409, "whole round")


def test_share_counts_only_for_its_round_and_its_uploads(trial):
    trial.upload("2026", "north", NORTH)
    early_share = trial.create_share("2026", "west")
    assert_refused(trial.send_share("2026", "west", early_share), 409, "is open")
    trial.upload("2026", "south", SOUTH)
    trial.close_round("2026")
    share = trial.answer_round("2026", "east")
    assert_refused(trial.send_share("2026", "west", early_share), 409, "covers other uploads")
    second_share = trial.create_share("2026", "east", noise=1)
    assert_refused(trial.send_share("2026", "east", second_share), 409, "another share")
    repeated_site = share | {"uploads": share["uploads"] * 2}
    assert_refused(trial.send_share("2026", "west", repeated_site), 422, "each site once")
    for change in {"values": encode_bytes(bytes(24))}, {"uploads": share["uploads"][:1]}:
        assert_refused(trial.send_share("2026", "west", share | change), 422, "digest")
    trial.create_round("2027")
    trial.upload("2027", "north", NORTH)
    trial.close_round("2027")
    assert_refused(trial.send_share("2027", "east", share), 409, "round_id")
    assert trial.get_round("2026")["pending_trustees"] == ["west"]


def test_invalid_or_replayed_upload_is_not_stored(trial):
    trial.create_round("2027")
    stored, fresh = (
        trial.upload("2026", "north", NORTH),
        trial.create_upload("2026", "north", NORTH),
    )
    for replayed in [
        replace(stored, site="south"),
        replace(stored, site="south", id=uuid4()),
        replace(stored, round_name="2027", id=uuid4()),
        replace(fresh, id=stored.id),
    ]:
        assert_refused(trial.send_upload(replayed), 409, "this id or this content")
    for change, text in [
        ({"masked_counts": encode_bytes(bytes(24))}, "does not match its digest"),
        ({"masked_counts": "not base64"}, "base64"),
        ({"sealed_seeds": [encode_bytes(bytes(32))] * 2}, "1168"),
    ]:
        assert_refused(trial.send_upload(replace(fresh, body=fresh.body | change)), 422, text)
    assert_refused(trial.send_upload(trial.create_upload("2026", "north", [1, 2])), 422, "hold 3")
    assert_refused(trial.put_table(NORTH), 422, "pooled study")
    stale_digest, digest = compute_releases_digest([]), compute_releases_digest([stored.id])
    assert trial.send_upload(fresh, expected_uploads=stale_digest).status_code == 412
    assert list_upload_states(trial) == [("north", "active")]
    assert trial.send_upload(fresh, expected_uploads=digest).status_code == 201


def test_round_has_a_site_limit_that_corrections_do_not_count_against(trial, monkeypatch):
    monkeypatch.setattr(limits, "SITES_PER_ROUND", 1)
    for _ in range(2):
        trial.upload("2026", "north", NORTH)
    assert_refused(trial.send_upload(trial.create_upload("2026", "south", SOUTH)), 409, "1 sites")


def test_closed_study_finishes_its_rounds_and_accepts_nothing_new(trial):
    trial.upload("2026", "north", NORTH)
    trial.call(ADMIN_TOKEN, "POST", "/close")
    assert_refused(trial.create_round("2027"), 409, "closed")
    assert_refused(trial.send_upload(trial.create_upload("2026", "south", SOUTH)), 409, "closed")
    trial.close_round("2026")
    for trustee in "east", "west":
        trial.answer_round("2026", trustee)
    assert trial.export_sums() == {"2026": NORTH}
    assert_refused(trial.call(ADMIN_TOKEN, "DELETE"), 409, "an upload")


def test_withdrawn_round_accepts_nothing(trial):
    upload = trial.upload("2026", "north", NORTH)
    trial.close_round("2026")
    share = trial.answer_round("2026", "east")
    trial.call(ADMIN_TOKEN, "DELETE", "/rounds/2026")
    responses = trial.send_upload(upload), trial.send_share("2026", "east", share)
    assert [response.status_code for response in responses] == [410, 410]
    assert list_upload_states(trial) == [("north", "withdrawn")]
    assert_refused(trial.create_round("2026"), 409, "another name")


def test_round_definition_and_trustee_token_are_validated(server, trial):
    assert_refused(trial.create_round("strong", alpha=2), 422, "from 0.5 to 1")
    assert_refused(trial.close_round("2026"), 409, "No site has uploaded")
    assert trial.close_round("unknown").status_code == 404
    request = {"role": "trustee", "name": "north"}
    assert_refused(trial.call(ADMIN_TOKEN, "POST", "/tokens", json=request), 409, "east, west")
    records = server.create_study()
    assert_refused(records.call(ADMIN_TOKEN, "POST", "/tokens", json=request), 409, "pooled")
    assert_refused(records.call(ADMIN_TOKEN, "POST", "/rounds", json={"name": "a"}), 409, "pooled")
    old_client = trial.call(trial.site_token, "GET", headers={"Privsurv-Protocol": "2"})
    assert old_client.status_code == 426
    assert trial.call(ADMIN_TOKEN, "DELETE").status_code == 204


EAST, WEST = create_trustees()


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"trustees": None}, "needs trustees"),
        ({"mechanism": "table"}, "Only a pooled study"),
        ({"trustees": [EAST, EAST | {"name": "west"}]}, "same public_key"),
        ({"trustees": [EAST, WEST | {"name": "East"}]}, "names must differ"),
        # The same key as EAST's, with other unused bits in its last character.
        ({"trustees": [EAST, WEST | {"public_key": EAST["public_key"][:-3] + "B=="}]}, "base64"),
        ({"trustees": [EAST | {"public_key": "AAAA"}]}, "trustee init"),
        ({"trustees": create_trustees("abcdef")}, "at most 5"),
        ({"min_release": 10}, "no min_release"),
    ],
)
def test_invalid_pooled_definition_is_refused(server, change, text):
    definition = {"name": "invalid", "alpha": 1, "time_unit": "days", "intervals": [10]}
    definition |= {"mechanism": "pooled", "trustees": [EAST, WEST]} | change
    response = send_request(server.url, ADMIN_TOKEN, "POST", "/v1/studies", json=definition)
    assert_refused(response, 422, text)


def test_server_never_stores_a_fingerprint(server):
    trial = PooledDriver(server, trustees=[EAST | {"fingerprint": "0123"}])
    assert trial.call(ADMIN_TOKEN, "GET").json()["trustees"] == [EAST]


def test_preview_compares_mechanisms_for_the_given_sites_and_updates(server):
    definition = {"name": "previewed", "alpha": 1, "time_unit": "days"}
    path = "/v1/previews?sites=20&updates=2"
    response = send_request(server.url, ADMIN_TOKEN, "POST", path, json=definition)
    comparison = " ".join(response.json()["comparison"])
    assert all(text in comparison for text in ("20 sites", "2 updates", "record", "pooled"))
